"""Labels of a size that no matter has. They are faults at any number of frames.

Atoms that are pressed together do have huge labels. So a label is held against the squeeze of its
frame: a steep function of how many times closer than a bond its atoms are.
"""

import dataclasses
import functools
from collections.abc import Callable

import numpy as np

from potfit.audit import lengths, remedies, sampling
from potfit.audit.problem import Problem, frames_to_skip, name_files, spell_options
from potfit.audit.sampling import frames_by_part
from potfit.data import units
from potfit.data.dataset import Dataset
from potfit.neighbors import lattice

# For atoms no closer than a bond, and for a typical and a single frame: the force on an atom in
# eV/Å, the stress times the volume of an atom in eV, and the energy of an atom in eV.
_TYPICAL_FORCE, _SINGLE_FORCE = 15.0, 300.0
_TYPICAL_VIRIAL, _SINGLE_VIRIAL = 40.0, 300.0
_SINGLE_ENERGY = 50.0
# In a wide vacuum even a small error of the stress makes a large virial. In eV/Å³.
_ORDINARY_STRESS = 1.0
_TYPICAL_FRAMES = 15
# Of the frames with large labels, so many are measured, the largest first.
_MOST_MEASURED = 300

Squeezes = Callable[[int], np.ndarray]


def check_sizes(dataset: Dataset, parts: np.ndarray) -> list[Problem]:
    """Parts whose typical force or stress is impossible, and then single frames that have one."""

    @functools.cache
    def squeezes(frame: int) -> np.ndarray:
        closer = 1 / np.clip(lengths.contact_ratios(dataset, frame), 1e-3, 1)
        # Far inside a bond, labels may rise as steeply as a Lennard-Jones wall.
        return closer**6 * np.maximum(closer / 1.3, 1) ** 8

    forces = np.sqrt(np.nansum(dataset.forces**2, axis=1))
    largest = np.maximum.reduceat(forces, dataset.offsets[:-1])
    stresses = np.abs(np.nan_to_num(dataset.stresses)).max(axis=1)
    virials = stresses * lattice.volumes(dataset.cells) / dataset.atom_counts
    counted = np.where(stresses > _ORDINARY_STRESS, virials, 0)

    def force(frame: int) -> np.ndarray:
        return forces[slice(*dataset.offsets[frame : frame + 2])] / squeezes(frame)

    def virial(frame: int) -> np.ndarray:
        return counted[frame : frame + 1] / squeezes(frame).mean()

    problems = []
    for target, noun, unit, sizes, bounds, eased, typical, single in (
        ("forces", "force", "eV/Å", largest, largest, force, _TYPICAL_FORCE, _SINGLE_FORCE),
        ("stress", "stress", "eV/Å³", stresses, counted, virial, _TYPICAL_VIRIAL, _SINGLE_VIRIAL),
    ):
        found = []
        for frames in frames_by_part(parts):
            # Perfect crystals have no forces in any unit.
            labelled = frames[sizes[frames] > 1e-3]
            few = sampling.shuffled(labelled)[:_TYPICAL_FRAMES]
            if len(few) and np.median(bounds[few]) > typical:
                size = np.median([np.median(eased(frame)) for frame in few])
                if size > typical:
                    found.append((frames, size / typical, np.median(sizes[few])))
        if found:
            frames = np.sort(np.concatenate([frames for frames, _, _ in found]))
            finding = (
                f"{name_files(dataset, frames)}: a typical frame has a {noun} of "
                f"{found[0][2]:.3g} {unit}, which is impossible for atoms at these distances."
            )
            mend = _unit_mend(dataset, frames, target, found[0][1])
            problems.append(Problem(target, "unit", finding, tuple(frames.tolist()), mend, True))
            continue
        suspects = [f for f in _largest(bounds, single) if eased(f).max() > single]
        finding = f"a {noun} of up to {sizes[suspects].max(initial=0):.3g} {unit}"
        option = "force_unit" if target == "forces" else "stress_unit"
        advice = f"If the file is in another unit, read with {spell_options({option: 'UNIT'})}. "
        problems += _impossible(dataset, suspects, target, finding, advice)
    return problems + _check_energies(dataset, squeezes)


def _check_energies(dataset: Dataset, squeezes: Squeezes) -> list[Problem]:
    """The zero of energy is arbitrary, so a frame is held against the middle one of its formula."""
    frames = np.flatnonzero(np.isfinite(dataset.energies))
    energies = dataset.energies / dataset.atom_counts
    shares = dataset.compositions()[frames] / dataset.atom_counts[frames, None]
    formulas = np.unique(shares @ np.log(1.37 + np.array(dataset.elements)), return_inverse=True)[1]
    counts = np.bincount(formulas)
    rising = frames[np.lexsort([energies[frames], formulas])]
    middle = np.arange(len(dataset))
    middle[frames] = rising[np.cumsum(counts) - counts + (counts - 1) // 2][formulas]
    gaps = np.nan_to_num(energies - energies[middle])
    suspects = []
    for frame in _largest(np.abs(gaps), _SINGLE_ENERGY):
        higher = frame if gaps[frame] > 0 else middle[frame]
        if abs(gaps[frame]) > _SINGLE_ENERGY * squeezes(higher).mean():
            suspects.append(frame)
    finding = (
        f"an energy up to {np.abs(gaps[suspects]).max(initial=0):.3g} eV per atom from that of "
        "other frames of the same formula"
    )
    advice = (
        "They may be on another energy zero. If the file is in another unit, read with "
        f"{spell_options({'energy_unit': 'UNIT'})}. "
    )
    return _impossible(dataset, suspects, "energy", finding, advice)


def _largest(sizes: np.ndarray, least: float) -> list[int]:
    frames = np.flatnonzero(sizes > least)
    return frames[np.argsort(-sizes[frames], kind="stable")][:_MOST_MEASURED].tolist()


def _impossible(
    dataset: Dataset, frames: list[int], target: str, finding: str, advice: str
) -> list[Problem]:
    finding += ", which is impossible for atoms at these distances"
    found = frames_to_skip(dataset, np.sort(frames), target, "impossible", finding, advice)
    return [dataclasses.replace(problem, certain=True) for problem in found]


def _unit_mend(dataset: Dataset, frames: np.ndarray, target: str, excess: float) -> str:
    """Name the units in which labels that are `excess` times too large would be possible."""
    used = remedies.conventions_of(dataset, frames)
    names: tuple[str, ...]
    if target == "forces":
        unit, names, size = used.force_unit or "eV/Ang", remedies.FORCE_UNITS, units.force_factor
    else:
        unit, names, size = (
            used.stress_unit or "eV/Ang^3",
            remedies.STRESS_UNITS,
            units.stress_factor,
        )
    fitting = [name for name in names if size(name) * excess < size(unit)][:3]
    examples = f", such as {' or '.join(fitting)}" if fitting else ""
    if target == "forces":
        return (
            f"Read with {spell_options({'force_unit': 'UNIT'})}{examples}. If the energies are not "
            f"in eV either, give {spell_options({'energy_unit': 'UNIT'})}, which the forces follow."
        )
    if used.virial_key and not used.stress_key:
        key = used.virial_key.split(", ")[0]
        return (
            f"A virial must be in the unit of the energies. If it is a stress, read with "
            f"{spell_options({'stress_key': key, 'stress_unit': 'UNIT'})}."
        )
    return (
        f"Read with {spell_options({'stress_unit': 'UNIT'})}{examples}, or if it is a virial with "
        f"{spell_options({'virial_key': 'KEY'})}. Then check its sign. To leave it out, read with "
        f"{spell_options({'stress_key': 'none'})}."
    )
