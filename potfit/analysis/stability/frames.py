"""Choosing the frames that stand for a data set in a check."""

from typing import NamedTuple

import numpy as np
from ase import Atoms

from potfit.data import Dataset

_MOST_KINDS = 40
# Fewer atoms than this cannot move as they would in bulk, so their cell is repeated.
_FEWEST_ATOMS = 8


class Frame(NamedTuple):
    """A structure without labels or fields, and its file and index."""

    atoms: Atoms
    place: str


def frame_at(data: Dataset, index: int) -> Frame:
    span = slice(*data.offsets[index : index + 2])
    atoms = Atoms(
        data.numbers[span], data.positions[span], cell=data.cells[index], pbc=data.pbc[index]
    )
    return Frame(atoms, data.place(index))


def kinds_of_frames(data: Dataset) -> list[np.ndarray]:
    """The frames of each composition and periodicity, calmest first. The kinds with most atoms
    in all come first.

    Training sets hold wild frames on purpose, and no potential is to blame if those fly apart.
    """
    compositions = data.compositions()
    periodic = data.pbc.any(axis=1)
    compositions[periodic] //= np.gcd.reduce(compositions[periodic], axis=1)[:, None]
    keys = np.column_stack([compositions, data.pbc])
    kinds = np.unique(keys, axis=0, return_inverse=True)[1].ravel()
    # Energy tells a strained crystal, whose forces vanish by symmetry, from a relaxed one.
    forces = np.fmax.reduceat(np.abs(data.forces).max(axis=1), data.offsets[:-1])
    order = np.lexsort((forces, data.energies / data.atom_counts))
    order = order[(periodic | (data.atom_counts > 1))[order]]
    totals = np.bincount(kinds[order], data.atom_counts[order])
    commonest = np.argsort(-totals, kind="stable")[:_MOST_KINDS]
    return [order[kinds[order] == kind] for kind in commonest if totals[kind]]


def starting_frames(data: Dataset, kinds: list[np.ndarray], count: int) -> list[Frame]:
    """The calmest frame of each kind in turn, and then others from each kind's calmer half."""
    by_periodicity = {bool(data.pbc[kind[0]].any()): kind for kind in reversed(kinds)}
    # A set of molecules and crystals starts with one of each.
    kinds = sorted(kinds, key=lambda kind: all(kind is not own for own in by_periodicity.values()))
    rounds = -(-count // max(len(kinds), 1))
    indices = [
        int(kind[turn * max(len(kind) // (2 * rounds), 1)])
        for turn in range(rounds)
        for kind in kinds
        if turn < len(kind)
    ]
    return [_large_enough(frame_at(data, index)) for index in indices[:count]]


def _large_enough(frame: Frame) -> Frame:
    atoms = frame.atoms
    while atoms.pbc.any() and len(atoms) < _FEWEST_ATOMS:
        shortest = np.where(atoms.pbc, atoms.cell.lengths(), np.inf).argmin()
        atoms = atoms.repeat(1 + (np.arange(3) == shortest))
    return Frame(atoms, frame.place)


def is_bulk(atoms: Atoms) -> bool:
    """Whether it is periodic along all axes, and no slab, wire or molecule in a box."""
    if not atoms.pbc.all():
        return False
    from ase.geometry import minkowski_reduce

    cell = minkowski_reduce(atoms.cell.array)[0]
    inverse = np.linalg.inv(cell)
    ordered = np.sort(atoms.positions @ inverse % 1, axis=0)
    gaps = np.diff(ordered, axis=0, append=ordered[:1] + 1).max(axis=0)
    # Å; the layers of graphite and of solid caesium are closer.
    return bool((gaps / np.linalg.norm(inverse, axis=0)).max() < 5.0)
