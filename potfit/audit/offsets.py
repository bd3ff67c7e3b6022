"""Files on different energy zeros."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from potfit.audit.linear_fit import ERROR_LENGTH, Decorrelation, ForceFit
from potfit.audit.problem import Problem, name_files, spell_options
from potfit.audit.remedies import conventions_of
from potfit.data.dataset import Dataset
from potfit.data.elements import chemical_symbols
from potfit.data.options import parse_energy_shift
from potfit.data.references import reference_energies

# In eV per atom: the least shift between frames of one kind, and of different kinds, which other
# k-points alone can put 25 meV apart.
_LEAST_SHIFTS = (0.015, 0.04)
# The same for the error that does not average out, in units of a frame's error.
_FRAME_ERRORS = (2.5, 8.0)
# In eV per atom: two phases are seldom further from the fit than the first, and never the second.
_USUAL_PHASE_GAP, _LARGEST_PHASE_GAP = 1.0, 5.0
_MOST_FRAMES = 400
_MOST_GROUPS = 32
# Binding energies per atom lie between these, in eV. Tungsten's is -8.9, and near -12 against an
# atom without spin; tight binding overbinds by a few eV more.
_STRONGEST_BINDING, _WEAKEST_BINDING = -16.0, 0.5


def check_offsets(
    dataset: Dataset, fit: ForceFit | None, parts: np.ndarray, first_held_out: int
) -> list[Problem]:
    """Parts of a set, or else single files of many, that lie on another energy zero."""
    if fit is None or fit.explained < 0.7:
        return []
    files = dataset.origins[:, 0]
    frames = np.isfinite(fit.sample.data.energies) & (fit.trusted | np.isnan(fit.residuals))
    frames = np.flatnonzero(frames)[:_MOST_FRAMES]
    for groups in (parts, files)[: 1 + (len(np.unique(files)) > parts.max() + 1)]:
        # The training frames set the zero, however many are held out.
        sizes = np.bincount(groups, np.where(files < first_held_out, 1, 1e-9))
        sampled = groups[fit.sample.frames[frames]]
        largest = np.argsort(-sizes, kind="stable")
        largest = largest[np.bincount(sampled, minlength=len(sizes))[largest] >= 2][:_MOST_GROUPS]
        if len(largest) < 2:
            continue
        comparison = _Comparison(fit, frames, sampled, largest[::-1].tolist())
        if found := comparison.by_element() or comparison.by_atom():
            return [
                _problem(dataset, np.flatnonzero(groups == group), shifts, certain)
                for group, shifts, certain in found
            ]
    return []


# A group, its shift for each atomic number or for all alike, and whether that is certain.
_Shift = tuple[int, dict[int, float] | float, bool]


class _Comparison:
    """The energies of groups of frames against a fit to the forces, allowing for all that the
    forces leave open. Of two `suspects` that explain as much, the earlier is blamed."""

    def __init__(
        self, fit: ForceFit, frames: np.ndarray, groups: np.ndarray, suspects: list[int]
    ) -> None:
        data = fit.sample.data
        self._groups, self._suspects, self._elements = groups, suspects, data.elements
        counts, self._compositions = data.atom_counts[frames], data.compositions()[frames]
        noise = ERROR_LENGTH * fit.errors[frames] * np.sqrt(counts)
        self._noise = noise / counts
        self._whiten = Decorrelation(fit, fit.design.energies[frames], noise, self._compositions)
        self._residuals = self._whiten(data.energies[frames]) - self._whiten.predictions
        self._effects = {group: self._whiten((groups == group) * counts) for group in suspects}
        self._scatter = self._scatter_without(list(self._effects.values()))
        terms = fit.design.energies[frames] * fit.coefficients / counts[:, None]
        squares = (terms**2).sum(axis=1)
        self._distances = np.sqrt(np.abs(squares[:, None] + squares - 2 * terms @ terms.T))
        np.fill_diagonal(self._distances, np.inf)

    def by_atom(self) -> list[_Shift]:
        """Groups leave the common zero one at a time, the most telling first."""
        shifted: dict[int, float] = {}
        estimates = np.zeros(0)
        while len(shifted) < len(self._suspects) - 1:
            trials = {
                group: self._solve([self._effects[own] for own in (*shifted, group)])
                for group in self._suspects
                if group not in shifted
            }
            group = max(
                trials, key=lambda g: round(np.log1p(trials[g][0][-1] ** 2 / trials[g][1][-1]), 3)
            )
            shifts, variances = trials[group]
            least, gap = self._least(group, list(shifted), variances[-1], self._scatter)
            if abs(shifts[-1]) < max(least, min(gap, _USUAL_PHASE_GAP)):
                break
            shifted[group], estimates = max(least, min(gap, _LARGEST_PHASE_GAP)), shifts
        return [
            (group, float(shift), bool(abs(shift) > least))
            for (group, least), shift in zip(shifted.items(), estimates, strict=True)
        ]

    def by_element(self) -> list[_Shift]:
        """A group whose elements have shifts of their own, as from other pseudopotentials."""
        for group in self._suspects:
            own = self._groups == group
            columns = [self._whiten(own * counts) for counts in self._compositions.T]
            if min(own.sum(), (~own).sum()) < 4 + 2 * len(columns):
                continue
            scatter = self._scatter_without([*self._effects.values(), *columns])
            if scatter > self._scatter / 2:
                continue
            shifts = self._solve(columns)[0]
            by_frame = self._compositions[own] @ shifts / self._compositions[own].sum(axis=1)
            if by_frame.std() > max(self._least(group, [], 0.0, scatter)) / 2:
                return [(group, dict(zip(self._elements, shifts.tolist(), strict=True)), True)]
        return []

    def _solve(self, effects: list[np.ndarray]) -> tuple[np.ndarray, np.ndarray]:
        """The sizes of some effects in eV per atom, and their variances."""
        columns = np.column_stack(effects)
        covariance = np.linalg.pinv(columns.T @ columns + 1e-6 * np.eye(len(effects)), rcond=1e-20)
        return covariance @ columns.T @ self._residuals, covariance.diagonal()

    def _scatter_without(self, effects: list[np.ndarray]) -> float:
        """The errors that some effects leave, over those that the forces let expect."""
        columns = np.column_stack(effects)
        rest = self._residuals - columns @ np.linalg.lstsq(columns, self._residuals, 1e-8)[0]
        return max(1.0, float(np.sqrt(np.mean(rest**2))))

    def _least(
        self, group: int, shifted: list[int], variance: float, scatter: float
    ) -> tuple[float, float]:
        """The shifts that the fit's errors and a gap between phases could feign, in eV per atom.

        Both are small for frames that lie among the others, as those of a test set mostly do.
        """
        own, others = self._groups == group, ~np.isin(self._groups, [*shifted, group])
        nearest = self._distances[:, others].min(axis=1)
        fewest = min(own.sum(), others.sum())
        farther = np.mean(nearest[own, None] > nearest[others]) - 0.4 / np.sqrt(own.sum())
        apart = np.clip((farther - 0.5) / 0.2, 0, 1) if fewest >= 4 else 1.0
        lasting = np.interp(apart, (0, 1), _FRAME_ERRORS) * np.median(self._noise[own])
        error = (1 + 4 / fewest**1.5) * scatter * np.hypot(7 * np.sqrt(variance), lasting)
        # Forces do not fix the gap between two phases, which grows with that between their terms.
        gap = 0.25 * min(scatter, 2) * apart * np.median(nearest[own])
        return float(max(np.interp(apart, (0, 1), _LEAST_SHIFTS), error)), float(gap)


def _problem(
    dataset: Dataset, frames: np.ndarray, shifts: dict[int, float] | float, certain: bool
) -> Problem:
    if isinstance(shifts, dict):
        size = ", ".join(f"{shift:+.4g} ({chemical_symbols[z]})" for z, shift in shifts.items())
    else:
        size, shifts = f"{shifts:+.4g}", dict.fromkeys(dataset.elements, shifts)
    # The mend replaces the option, so it must include the shift that is applied already.
    earlier = parse_energy_shift(conventions_of(dataset, frames).energy_shift or 0)
    totals = {
        chemical_symbols[z]: round(float(earlier[z]) - shifts.get(z, 0.0), 4)
        for z in dataset.elements
    }
    by_element = ",".join(f"{symbol}:{total}" for symbol, total in totals.items())
    distinct = set(totals.values())
    options = {"energy_shift": distinct.pop() if len(distinct) == 1 else by_element}
    return Problem(
        "energy",
        "offset",
        f"{name_files(dataset, frames)}: the energies lie {size} eV per atom from what the other "
        "files imply for such frames. They count from another zero of energy, which happens with "
        "other pseudopotentials, functionals or units.",
        tuple(frames.tolist()),
        "Compute all frames with the same settings, or read these frames with "
        f"{spell_options({'energy_key': 'none'})} to use only their forces, or with "
        f"{spell_options(options)}, which is an estimate.",
        certain,
        options,
    )


def check_references(dataset: Dataset, given: Mapping[Any, float] | None) -> list[Problem]:
    """Whether frames are bound by a plausible energy against the given or isolated atoms."""
    if not (given or dataset.isolated_energies):
        return []
    references = reference_energies(dataset, given)
    origins = np.array(list(references.origins.values()))
    compositions = dataset.compositions()
    covered = ~compositions[:, ~np.isin(origins, ("given", "isolated atom"))].any(axis=1)
    frames = np.flatnonzero(covered & np.isfinite(dataset.energies) & (dataset.atom_counts > 1))
    if not len(frames):
        return []
    bindings = dataset.energies - compositions @ list(references.energies.values())
    bindings = bindings[frames] / dataset.atom_counts[frames]
    typical = float(np.median(bindings))
    if typical > _STRONGEST_BINDING and bindings.min() < _WEAKEST_BINDING:
        return []
    options = {} if "given" in origins else {"isolated_atoms": "drop"}
    remove = f"read with {spell_options(options)}" if options else "give none"
    return [
        Problem(
            "energy",
            "reference",
            f"{name_files(dataset, frames)}: against the reference energies, a typical frame has "
            f"{typical:+.4g} eV per atom, where a binding energy lies between 0 and about -10. The "
            "references come from another calculation, or are in another unit.",
            tuple(frames.tolist()),
            f"Compute them as the frames were, or {remove} so that they are fitted.",
            certain=typical < -50 or bool(bindings.min() > 50),
            options=options,
        )
    ]
