"""Reference energies that do not match the frames, and files on different energy zeros."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from potfit.data.audit.linear_fit import ERROR_LENGTH, ForceFit, Whitening
from potfit.data.audit.problem import Problem, name_files, spell_options
from potfit.data.dataset import Dataset
from potfit.data.elements import chemical_symbols
from potfit.data.options import parse_energy_shift
from potfit.data.references import reference_energies

# Binding energies per atom lie between these, in eV. Tungsten's is -8.9, and near -12 against an
# atom without spin; tight binding overbinds by a few eV more.
_STRONGEST_BINDING, _WEAKEST_BINDING = -16.0, 0.5
_LARGEST_PHASE_GAP = 1.0  # eV per atom
_MOST_FRAMES = 400
_MOST_FILES = 32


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


def check_offsets(dataset: Dataset, fit: ForceFit | None, first_suspect: int = 0) -> list[Problem]:
    """Fit a shift per atom for each file, allowing for all that the forces leave open.

    The sources before `first_suspect` are taken to be on the right zero.
    """
    if fit is None or fit.explained < 0.7:
        return []
    data = fit.sample.data
    frames = np.flatnonzero(np.isfinite(data.energies) & fit.trusted)[:_MOST_FRAMES]
    sources, counts = data.origins[frames, 0], data.atom_counts[frames]
    sizes = np.bincount(dataset.origins[:, 0])
    largest_first = np.argsort(-sizes, kind="stable").tolist()
    files = [s for s in largest_first if (sources == s).sum() >= 2][:_MOST_FILES]
    if len(files) < 2:
        return []
    noise = ERROR_LENGTH * fit.errors[frames] * np.sqrt(counts)
    whitening = Whitening(fit, fit.design.energies[frames], noise, data.compositions()[frames])
    residuals = whitening(data.energies[frames]) - whitening.predictions
    effects = {s: whitening((sources == s) * counts) for s in files}
    all_effects = np.column_stack(list(effects.values()))
    rest = residuals - all_effects @ np.linalg.lstsq(all_effects, residuals, rcond=1e-8)[0]
    scatter = max(1.0, float(np.sqrt(np.mean(rest**2))))
    terms = fit.design.energies[frames] * fit.coefficients / counts[:, None]

    # Files leave the common zero one at a time, the most telling first, and of two the smaller.
    shifted: list[int] = []
    estimates: dict[int, tuple[float, float]] = {}
    suspects = [s for s in files[::-1] if s >= first_suspect]
    while len(shifted) < min(len(suspects), len(files) - 1):
        trials = {
            s: _fit_shifts(effects, [*shifted, s], residuals) for s in suspects if s not in shifted
        }
        source = max(
            trials, key=lambda s: round(np.log1p(trials[s][0][-1] ** 2 / trials[s][1][-1]), 3)
        )
        shifts, variances = trials[source]
        own, others = sources == source, ~np.isin(sources, [*shifted, source])
        # The model's own error per atom does not average out over frames that are alike.
        doubt = scatter * np.sqrt(variances[-1] + np.median(noise[own] / counts[own]) ** 2)
        # Nor do forces fix the gap between two phases, which grows with that between their terms.
        gaps = np.linalg.norm(terms[own][:30, None] - terms[others], axis=2).min(axis=1)
        least = max(0.02, 7 * doubt, min(_LARGEST_PHASE_GAP, 0.35 * np.median(gaps)))
        if abs(shifts[-1]) < least:
            break
        shifted.append(source)
        estimates[source] = (0.0, least)
        estimates = {s: (shift, estimates[s][1]) for s, shift in zip(shifted, shifts, strict=True)}
    return [
        _offset_problem(dataset, source, float(shift), bool(abs(shift) > max(0.5, 5 * least)))
        for source, (shift, least) in estimates.items()
    ]


def _fit_shifts(
    effects: dict[int, np.ndarray], files: list[int], residuals: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """The shifts of some files in eV per atom, and their variances."""
    columns = np.column_stack([effects[source] for source in files])
    covariance = np.linalg.pinv(columns.T @ columns + 1e-6 * np.eye(len(files)), rcond=1e-20)
    return covariance @ columns.T @ residuals, covariance.diagonal()


def _offset_problem(dataset: Dataset, source: int, shift: float, certain: bool) -> Problem:
    # The mend replaces the option, so it must include the shift that is applied already.
    earlier = parse_energy_shift(dataset.sources[source].conventions.energy_shift or 0)
    totals = {chemical_symbols[z]: round(float(earlier[z]) - shift, 3) for z in dataset.elements}
    by_element = ",".join(f"{symbol}:{total}" for symbol, total in totals.items())
    distinct = set(totals.values())
    options = {"energy_shift": distinct.pop() if len(distinct) == 1 else by_element}
    return Problem(
        "energy",
        "offset",
        f"{dataset.sources[source].name}: the energies lie {shift:+.4g} eV per atom from what "
        "the other files imply for such frames. It is on another energy "
        "zero, as from other pseudopotentials, functionals or units.",
        tuple(np.flatnonzero(dataset.origins[:, 0] == source).tolist()),
        f"Compute all alike, or read this file with {spell_options({'energy_key': 'none'})} to "
        f"use only its forces, or with {spell_options(options)}, which is an estimate.",
        certain,
        options,
    )
