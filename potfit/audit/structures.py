"""Faults of the structures: close atoms, repeated frames, and mixed charges or spins."""

import collections
import dataclasses
from collections.abc import Iterator

import numpy as np

from potfit.audit import structures as electrons
from potfit.audit.problem import Problem, frames_to_skip
from potfit.data import elements as bonds
from potfit.data.dataset import Dataset
from potfit.data.states import ambiguous_spins, states
from potfit.exceptions import PotfitError

_SAME_POSITION = 1e-4  # Å
# H₂ at 0.2 Å, or Cu₂ at 0.8 Å: closer than in any scan of a dimer.
_CLOSEST_RATIO = 0.3


def geometry_of(dataset: Dataset, frame: int) -> bonds.Geometry:
    """A frame's numbers, positions, cell and pbc."""
    span = slice(*dataset.offsets[frame : frame + 2])
    return dataset.numbers[span], dataset.positions[span], dataset.cells[frame], dataset.pbc[frame]


def check_close_atoms(dataset: Dataset, frames: np.ndarray) -> list[Problem]:
    """Those of some frames in which two atoms nearly coincide."""
    close = []
    for frame in np.sort(frames):
        try:
            if bonds.bond_ratios(geometry_of(dataset, frame), 1.5).min() < _CLOSEST_RATIO:
                close.append(frame)
        except PotfitError:
            close.append(frame)
    finding = f"two atoms closer than {_CLOSEST_RATIO:.0%} of a bond length"
    return frames_to_skip(dataset, np.array(close, dtype=int), "geometry", "close_atoms", finding)


def check_duplicates(dataset: Dataset, originals: np.ndarray) -> list[Problem]:
    """Frames that repeat an earlier one; `originals` is from `first_occurrences`."""
    repeats = np.flatnonzero(originals != np.arange(len(dataset)))
    gaps = np.abs(dataset.energies[repeats] - dataset.energies[originals[repeats]])
    conflicts = repeats[gaps > 0.005 * dataset.atom_counts[repeats]]
    states = (
        "If they are of another total charge or spin, they are not duplicates: fit one potential "
        "to each state. Otherwise check both calculations. "
    )
    problems = []
    for frames, target, how, advice in (
        (np.setdiff1d(repeats, conflicts), "geometry", "", ""),
        (conflicts, "energy", " but another energy", states),
    ):
        if len(frames):
            first = dataset.place(originals[frames[0]])
            finding = f"the geometry of an earlier one{how} (the first repeats {first})"
            problems += frames_to_skip(dataset, frames, target, "duplicate", finding, advice)
    return problems


def check_overlap(dataset: Dataset, other: Dataset, role: str) -> list[Problem]:
    """Frames of `dataset` that are also in `other`, which is the test or the validation set."""
    originals = first_occurrences([other, dataset])[len(other) :]
    frames = np.flatnonzero(originals < len(other))
    if not len(frames):
        return []
    twin = other.place(originals[frames[0]])
    finding = (
        f"a copy in the {role} set, whose errors will therefore look too small (the first is "
        f"{twin})"
    )
    return frames_to_skip(dataset, frames, "geometry", "overlap", finding)


def first_occurrences(datasets: list[Dataset]) -> np.ndarray:
    """For the frames of some sets in a row, the index of the first with the same geometry.

    Geometries are the same if cells and positions are, in any order of the atoms. Frames of
    another total charge or spin are never the same.
    """
    keys = np.concatenate([_keys(dataset) for dataset in datasets])
    states = np.concatenate([electrons.states(dataset) for dataset in datasets])
    keys = np.hstack([states, keys])
    owners = [(dataset, frame) for dataset in datasets for frame in range(len(dataset))]
    originals = np.arange(len(keys))
    for run in _runs(keys):
        distinct: list[int] = []
        for index in run:
            geometry = geometry_of(*owners[index])
            twin = next(
                (i for i in distinct[-20:] if _same(geometry, geometry_of(*owners[i]))), None
            )
            if twin is None:
                distinct.append(index)
            else:
                originals[index] = twin
    return originals


def _keys(dataset: Dataset) -> np.ndarray:
    """(frames, 3) smooth functions of the geometry that hardly ever agree by chance."""
    waves = np.array([[0.913, 0.571, -0.337], [-0.419, 0.787, 0.653], [0.607, -0.283, 0.859]])
    phases = dataset.positions @ waves + 1.7 * dataset.numbers[:, None]
    means = np.add.reduceat(np.sin(phases), dataset.offsets[:-1]) / dataset.atom_counts[:, None]
    return means + (dataset.cells * dataset.pbc[:, :, None] * waves).sum(axis=1) / 3


def _runs(keys: np.ndarray) -> Iterator[list[int]]:
    """Groups of two or more frames whose keys agree."""
    labels = np.zeros(len(keys), dtype=np.int64)
    for column in keys.T:
        order = np.lexsort([column, labels])
        breaks = (np.diff(column[order]) > _SAME_POSITION) | (np.diff(labels[order]) != 0)
        labels[order] = np.concatenate([[0], np.cumsum(breaks)])
    shared = np.flatnonzero(np.bincount(labels)[labels] > 1)
    shared = shared[np.argsort(labels[shared], kind="stable")]
    for run in np.split(shared, np.flatnonzero(np.diff(labels[shared])) + 1):
        yield run.tolist()


def _same(first: bonds.Geometry, second: bonds.Geometry) -> bool:
    if len(first[0]) != len(second[0]) or not np.array_equal(first[3], second[3]):
        return False
    if (np.abs(first[2] - second[2])[first[3]] > _SAME_POSITION).any():
        return False
    tables = [np.column_stack(geometry[:2]) for geometry in (first, second)]
    if np.abs(tables[0] - tables[1]).max() > _SAME_POSITION:
        tables = [table[np.argsort(table @ [1000, 0.913, 0.571, -0.337])] for table in tables]
    return bool(np.abs(tables[0] - tables[1]).max() <= _SAME_POSITION)


def check_states(dataset: Dataset) -> list[Problem]:
    """The frames whose charge, or else whose spin, is not the commonest."""
    if len(frames := ambiguous_spins(dataset)):
        finding = "a spin of 1 where others have 0, which may mean a singlet or a triplet"
        advice = "Give every frame its 2S + 1 in a field named multiplicity, and remove spin. "
        (problem,) = frames_to_skip(dataset, frames, "energy", "spin", finding, advice)
        return [dataclasses.replace(problem, certain=True)]
    charges, spins = states(dataset).T
    # A lone atom has the spin of its ground state, whatever that of the other frames.
    for name, values, among in (
        ("charge", charges, np.ones(len(dataset), dtype=bool)),
        ("spin", spins, dataset.atom_counts > 1),
    ):
        counts = collections.Counter(values[among].tolist())
        if len(counts) > 1:
            usual = counts.most_common(1)[0][0]
            frames = np.flatnonzero(among & (values != usual))
            first, others = (_spell(name, value) for value in (values[frames[0]], usual))
            finding = f"another total {name} ({first} in the first) than the others ({others})"
            advice = (
                "A network takes the charge and the spin as inputs, but no other model can tell "
                "these states apart. For those, fit one potential to each state. "
            )
            return frames_to_skip(dataset, frames, "energy", name, finding, advice)
    return []


def _spell(name: str, value: float) -> str:
    if name == "charge":
        return f"{value:g}"
    return f"a multiplicity {value:g} above the lowest" if value else "the lowest, or none stated"
