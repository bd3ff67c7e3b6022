"""The audit in two depths: quick before a fit, and full for `potfit inspect`."""

import dataclasses
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from potfit.audit import (
    consistency,
    electric,
    false_labels,
    lengths,
    offsets,
    outliers,
    sampling,
    sizes,
    structures,
)
from potfit.audit import structures as electrons
from potfit.audit.features import count_terms
from potfit.audit.linear_fit import ForceFit
from potfit.audit.problem import Problem, for_its_files_alone
from potfit.audit.sampling import parts_of
from potfit.data.dataset import Dataset, join
from potfit.data.states import states

# Work is counted in pairs of atoms, so that the result does not depend on the machine.
_PAIRS_PER_SECOND = 350_000
_LEAST_SECONDS = 0.25
_FULL_PAIRS = 5_000_000
# The fit holds three float32 for each atom and term.
_MOST_MATRIX_BYTES = 400e6
_CUTOFF = 4.5  # Å
# No test of a whole file gains from more frames than this.
_ENOUGH_FRAMES = 250
_WRONG_LABELS = ("sign", "unit", "order", "virial", "placeholder", "mismatch")
_STATES = ("charge", "spin")


class Audit(NamedTuple):
    """Attributes:
    problems: certain ones first.
    tested: for "forces" and "stress", the evidence on their sign and unit, if there was any.
    frames_fitted: how many frames were searched for outliers.
    """

    problems: list[Problem]
    tested: dict[str, str]
    frames_fitted: int


def quick_checks(
    dataset: Dataset,
    valid: Dataset | None = None,
    seconds: float = 1.0,
    references: Mapping[Any, float] | None = None,
    test: Dataset | None = None,
) -> list[Problem]:
    """The faults that would spoil a fit: signs, units, sizes, charges and energy zeros.

    Args:
        valid, test: held-out sets. They are checked together with `dataset`, and for frames that
            they share with it.
        seconds: about how long one core may take. It sets the size of the sample, so the result is
            the same on every machine.
        references: the user's reference energies, by element, in eV.
    """
    if not len(dataset):
        return []
    budget = _PAIRS_PER_SECOND * max(seconds, _LEAST_SECONDS)
    held_out = {role: own for role, own in (("validation", valid), ("test", test)) if own}
    problems = _check_files(dataset, list(held_out.values()), budget, references)[0]
    if len(dataset.numbers) < 10 * budget:
        for role, other in held_out.items():
            problems += _worded(structures.check_overlap(dataset, other, role), dataset, True)
    return sorted(problems, key=lambda problem: not problem.certain)


def full_checks(dataset: Dataset, test: Dataset | None = None) -> Audit:
    """The quick checks on a larger sample, and the search for single frames at fault."""
    if not len(dataset):
        return Audit([], {}, 0)
    found, tested = _check_files(dataset, [test] if test else [], 3 * _PAIRS_PER_SECOND, None)
    own = [problem for problem in found if problem.frames]
    frames = sampling.spread_over_files(dataset, np.arange(len(dataset)))
    problems, fit, searched = [], None, 0
    if not any(problem.target == "geometry" or problem.kind in _STATES for problem in own):
        affordable = np.cumsum(dataset.atom_counts[frames] + 100) < _FULL_PAIRS
        problems += structures.check_close_atoms(dataset, frames[affordable])
        impossible = [frame for p in own if p.kind == "impossible" for frame in p.frames]
        fit = _fit_all(dataset, frames[~np.isin(frames, impossible)])
    # Against labels in a wrong unit or sign, every frame would be an outlier.
    spoiled = {problem.target for problem in own if problem.kind in _WRONG_LABELS}
    if fit is not None and outliers.is_usable(fit) and "forces" not in spoiled:
        problems += [p for p in outliers.check_outliers(dataset, fit) if p.target not in spoiled]
        searched = len(fit.sample.frames)
    problems += outliers.check_net_forces(dataset)
    problems += structures.check_duplicates(dataset, structures.first_occurrences([dataset]))
    if test:
        problems += structures.check_overlap(dataset, test, "test")
    problems = found + _worded(problems, dataset, bool(test))
    return Audit(sorted(problems, key=lambda problem: not problem.certain), tested, searched)


def _check_files(
    dataset: Dataset, held_out: list[Dataset], budget: float, references: Mapping[Any, float] | None
) -> tuple[list[Problem], dict[str, str]]:
    """Check a set and its held-out sets as one. Returns the problems and `Audit.tested`."""
    # Isolated atoms that disagree would stop the join, and only the training set's are used.
    both = join([dataset, *(dataclasses.replace(own, isolated_energies={}) for own in held_out)])
    problems = electrons.check_states(both)
    if problems:
        # The energies of another state would be taken for wrong labels, and advised on wrongly.
        _, kinds, counts = np.unique(states(both), axis=0, return_inverse=True, return_counts=True)
        usual = kinds.ravel() == counts.argmax()
        both = dataclasses.replace(both, energies=np.where(usual, both.energies, np.nan))
    problems += electric.check_electric(both)
    both = dataclasses.replace(both, frame_fields={}, atom_fields={})
    found, tested = _check_labels(both, len(dataset.sources), budget, references)
    problems += found
    return [
        dataclasses.replace(problem, frames=tuple(f for f in problem.frames if f < len(dataset)))
        for problem in _worded(problems, both, False)
    ], tested


def _check_labels(
    dataset: Dataset, first_held_out: int, budget: float, references: Mapping[Any, float] | None
) -> tuple[list[Problem], dict[str, str]]:
    parts = parts_of(dataset, first_held_out)
    problems = lengths.check_lengths(
        dataset, parts, lambda own: consistency.judge_forces_alone(own, budget / 2, _CUTOFF)
    )
    if any(problem.certain for problem in problems):
        # In a wrong unit of length the forces look wrong too, and the mend for them would mislead.
        return problems, {}
    cutoff = _cutoff_for(dataset)
    frames = np.arange(len(dataset))
    fit = consistency.fit_frames(dataset, frames, budget, cutoff, parts, _ENOUGH_FRAMES)
    found, tested = consistency.check_consistency(
        dataset, fit, parts, first_held_out, budget, cutoff
    )
    problems += found + false_labels.check_placeholders(dataset)
    doubts = [problem for problem in problems if problem.target in ("energy", "forces")]
    if not any(problem.certain for problem in doubts):
        shifted = offsets.check_offsets(dataset, fit, parts, first_held_out)
        # A doubt about the very frames that are shifted is the likelier cause.
        problems += [p for p in shifted if not any(d.frames == p.frames for d in doubts)]
    if not doubts:
        problems += offsets.check_references(dataset, references)
    if "forces" not in tested and not any(p.target in ("energy", "forces") for p in problems):
        problems += false_labels.check_mismatch(dataset, fit)
    for impossible in sizes.check_sizes(dataset, parts):
        problems = _with_impossible(problems, impossible)
    return problems, tested


def _with_impossible(problems: list[Problem], impossible: Problem) -> list[Problem]:
    """Add a label of an impossible size. A known cause has the better mend, and is now certain."""
    targets, frames = ("geometry", impossible.target), set(impossible.frames)
    causes = [
        problem
        for problem in problems
        if problem.kind in ("unit", "virial", "offset", "placeholder")
        and problem.target in targets
        and problem.options
        and frames.intersection(problem.frames)
    ]
    if not causes:
        vague = [p for p in problems if (p.target, p.kind) == (impossible.target, "unit")]
        return [p for p in problems if p.certain or p not in vague] + [impossible]
    return [dataclasses.replace(p, certain=True) if p in causes else p for p in problems]


def _worded(problems: list[Problem], dataset: Dataset, others_are_read: bool) -> list[Problem]:
    return [for_its_files_alone(problem, dataset, others_are_read) for problem in problems]


def _cutoff_for(dataset: Dataset) -> float:
    """Å; longer for gases and coarse-grained beads, whose neighbors are far."""
    ratio = lengths.bond_ratio(dataset, np.arange(len(dataset)))
    return _CUTOFF * float(np.clip(ratio / 1.3, 1, 2))


def _fit_all(dataset: Dataset, frames: np.ndarray) -> ForceFit | None:
    elements = min(len(dataset.elements), sampling.MOST_ELEMENTS)
    most_atoms = _MOST_MATRIX_BYTES / (12 * count_terms(elements))
    fitting = np.cumsum(dataset.atom_counts[frames]) <= most_atoms
    return consistency.fit_frames(dataset, frames[fitting], _FULL_PAIRS, _cutoff_for(dataset))
