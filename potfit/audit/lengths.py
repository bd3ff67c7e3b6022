"""The unit of length, from the lengths of bonds and from the forces."""

import dataclasses
import math
from collections.abc import Callable

import numpy as np

from potfit.audit import sampling
from potfit.audit.problem import Problem, name_files, spell_options
from potfit.audit.remedies import conventions_of, length_options
from potfit.audit.sampling import frames_by_part
from potfit.audit.structures import geometry_of
from potfit.audit.verdicts import Verdict
from potfit.data import elements as bonds
from potfit.data import units
from potfit.data.dataset import Dataset
from potfit.exceptions import PotfitError

# Noble gases form no bonds. They touch at about this many times their covalent radii.
_NOBLE_GASES, _NOBLE_CONTACT = (2, 10, 18, 36, 54, 86), 1.6
_HEAVIEST_BEAD = 9  # Coarse-grained beads mostly stand in as C, N or O.
# Lengths in Bohr make bonds 1.89 times as long, and the short ones of hot metals 1.5 times.
_STRETCHED = (1.4, 2.4)
_SQUEEZED, _COLLAPSED = 0.6, 0.2
_FEWEST_FOR_CERTAINTY = 10


def contact_ratios(dataset: Dataset, frame: int) -> np.ndarray:
    """(atoms,) each atom's least distance over that of a bond, or in a noble gas of a contact."""
    geometry = geometry_of(dataset, frame)
    try:
        return bonds.bond_ratios(geometry, 4.5) / _contact(geometry[0])
    except PotfitError:
        return np.zeros(len(geometry[0]))


def bond_ratio(dataset: Dataset, frames: np.ndarray) -> float:
    """`bonds.typical_bond_ratio` of a few of some frames; 0 if they are absurdly dense."""
    frames = sampling.spread_over_files(dataset, frames[dataset.atom_counts[frames] > 1])[:24]
    frames = frames[np.cumsum(dataset.atom_counts[frames]) - dataset.atom_counts[frames] < 500]
    ratio = np.inf
    try:
        # A long cutoff is tried only once a short one has shown that it is affordable.
        for cutoff in (1.0, 3.0, 7.0, 11.0):
            ratio = bonds.typical_bond_ratio((geometry_of(dataset, f) for f in frames), cutoff)
            if ratio < np.inf:
                break
    except PotfitError:
        return 0.0
    return ratio


def check_lengths(
    dataset: Dataset, parts: np.ndarray, judge_forces: Callable[[Dataset], Verdict | None]
) -> list[Problem]:
    """Parts whose bonds are all far too short or too long.

    Args:
        judge_forces: Tests the forces of some frames against their energies.
    """
    suspects: dict[tuple[str, bool], list[tuple[np.ndarray, float]]] = {}
    measured = 0
    for frames in frames_by_part(parts):
        if not len(bodies := frames[dataset.atom_counts[frames] > 2]):
            continue
        measured += 1
        numbers = geometry_of(dataset, bodies[0])[0]
        ratio = bond_ratio(dataset, bodies)
        ratio /= _contact(numbers) if ratio > 1 else 1
        if ratio < _SQUEEZED or _STRETCHED[0] < ratio < _STRETCHED[1]:
            used = units.length_factor(conventions_of(dataset, frames).length_unit or "Ang")
            gaps = {
                name: abs(math.log(max(ratio, 0.1) * factor / used))
                for name, factor in units.LENGTH_UNITS.items()
            }
            # Gases and coarse-grained beads have no short bonds.
            bonded = (1 in numbers and numbers.max() > 1) or numbers.max() > _HEAVIEST_BEAD
            key = (min(gaps, key=gaps.__getitem__), bonded and _contact(numbers) == 1)
            suspects.setdefault(key, []).append((frames, ratio))
    problems = []
    for (unit, bonded), found in suspects.items():
        frames = np.sort(np.concatenate([frames for frames, _ in found]))
        typical = len(found) == measured or len(frames) >= _FEWEST_FOR_CERTAINTY
        problems += _judge(dataset, frames, found[0][1], unit, bonded, typical, judge_forces)
    return problems


def _judge(
    dataset: Dataset,
    frames: np.ndarray,
    ratio: float,
    unit: str,
    bonded: bool,
    typical: bool,
    judge_forces: Callable[[Dataset], Verdict | None],
) -> list[Problem]:
    """The problem of frames whose bonds would have their usual length in `unit`, if any."""
    used = conventions_of(dataset, frames)
    factor = units.length_factor(unit) / units.length_factor(used.length_unit or "Ang")
    message = (
        f"{name_files(dataset, frames)}: a typical bond has {ratio:.2f} times the length that "
        "covalent radii give."
    )
    options, mend = {}, "Check the unit of length and the elements of the atom types."
    certain = ratio < _COLLAPSED
    if factor != 1:
        own = dataset[frames]
        positions, cells = own.positions * factor, own.cells * factor
        verdict = judge_forces(dataclasses.replace(own, positions=positions, cells=cells))
        if verdict and abs(math.log(abs(verdict.ratio))) < 0.3:
            options, certain = length_options(used, unit), True
            mend = f"The forces match lengths in {unit}. Read with {spell_options(options)}."
        else:
            options = {"length_unit": unit}
            certain |= bonded and typical and ratio > 1 and _has_no_bond(own)
            mend = (
                f"If lengths are in {unit}, read with {spell_options(options)}. Forces and stress "
                f"then count per {unit} too, unless force_unit and stress_unit say otherwise. "
                "Check the unit of energy as well."
            )
    if not certain and (1 < ratio < 1.6 or (ratio > 1 and not bonded)):
        return []
    return [Problem("geometry", "unit", message, tuple(frames.tolist()), mend, certain, options)]


def _has_no_bond(dataset: Dataset) -> bool:
    """Whether hardly an atom has a neighbor at the distance of a bond, as none has in Bohr.

    Scans of the volume and vapours do have such frames.
    """
    frames = sampling.shuffled(np.arange(len(dataset)))[:40]
    frames = frames[np.cumsum(dataset.atom_counts[frames]) - dataset.atom_counts[frames] < 3000]
    ratios = np.concatenate([contact_ratios(dataset, frame) for frame in frames])
    return bool(np.mean(ratios < 1.25) < 0.01)


def _contact(numbers: np.ndarray) -> float:
    return _NOBLE_CONTACT if np.isin(numbers, _NOBLE_GASES).any() else 1.0
