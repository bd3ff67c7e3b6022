"""Choosing the frames that stand for a data set in a check."""

from typing import NamedTuple

import numpy as np
from ase import Atoms

from potfit.data import Dataset
from potfit.data.elements import chemical_symbols
from potfit.data.states import states
from potfit.dynamics.probe import STATE

_MOST_KINDS = 40
# Fewer atoms than this cannot move as they would in bulk, so their cell is repeated.
_FEWEST_ATOMS = 8


class Start(NamedTuple):
    """A structure without labels or fields, and its file and index."""

    atoms: Atoms
    place: str

    @property
    def system(self) -> str:
        return system_of(self.atoms.numbers)


def frame_at(data: Dataset, index: int) -> Start:
    span = slice(*data.offsets[index : index + 2])
    atoms = Atoms(
        data.numbers[span], data.positions[span], cell=data.cells[index], pbc=data.pbc[index]
    )
    atoms.info[STATE] = tuple(states(data[index])[0].tolist())
    return Start(atoms, data.place(index))


def system_of(numbers: np.ndarray) -> str:
    """The elements among these atomic numbers, such as "Nb-Mo"."""
    return "-".join(chemical_symbols[number] for number in np.unique(numbers))


def kinds_of_frames(data: Dataset) -> tuple[list[np.ndarray], int]:
    """The frames of each composition and periodicity, calmest first, and the number of systems.

    A system is a set of elements, periodic or not. One kind for each system comes first, and of
    those the fewest that hold every element. Training sets hold wild frames on purpose, and no
    potential is to blame if those fly apart.
    """
    compositions = data.compositions()
    periodic = data.pbc.any(axis=1)
    compositions[periodic] //= np.gcd.reduce(compositions[periodic], axis=1)[:, None]
    keys, kinds = np.unique(np.column_stack([compositions, data.pbc]), axis=0, return_inverse=True)
    # Energy tells a strained crystal, whose forces vanish by symmetry, from a relaxed one.
    forces = np.fmax.reduceat(np.abs(data.forces).max(axis=1), data.offsets[:-1])
    order = np.lexsort((forces, data.energies / data.atom_counts))
    order = order[(periodic | (data.atom_counts > 1))[order]]
    if not len(order):
        return [], 0
    kinds, formulas = kinds.ravel()[order], keys[:, :-3]
    # An even mixture stands for an alloy better than a dilute one does.
    rarest = np.where(formulas > 0, formulas, np.inf).min(axis=1) / formulas.sum(axis=1)
    weights = rarest * np.bincount(kinds, data.atom_counts[order], len(keys))
    ranked = np.argsort(-weights, kind="stable")[: np.count_nonzero(weights)]
    systems = np.column_stack([formulas > 0, keys[:, -3:].any(axis=1)])[ranked]
    firsts = np.sort(np.unique(systems, axis=0, return_index=True)[1])
    leading = ranked[firsts[_covering_first(systems[firsts])]].tolist()
    chosen = list(dict.fromkeys([*leading, *ranked.tolist()]))[: _MOST_KINDS + len(data.elements)]
    return [order[kinds == kind] for kind in chosen], len(leading)


def _covering_first(systems: np.ndarray) -> list[int]:
    """An order of rows (systems, elements + 1) whose last column says "periodic"."""
    # A set of molecules and crystals starts with one of each.
    marks = np.column_stack([systems, ~systems[:, -1]])
    chosen, wanted = [], marks.any(axis=0)
    while wanted.any():
        chosen.append(int(marks[:, wanted].sum(axis=1).argmax()))
        wanted &= ~marks[chosen[-1]]
    simplest = np.argsort(systems[:, :-1].sum(axis=1), kind="stable")
    return list(dict.fromkeys([*chosen, *simplest.tolist()]))


def starting_frames(data: Dataset, kinds: list[np.ndarray], count: int) -> list[Start]:
    """The calmest frame of each kind in turn, and then others from each kind's calmer half."""
    rounds = -(-count // max(len(kinds), 1))
    indices = [
        int(kind[turn * max(len(kind) // (2 * rounds), 1)])
        for turn in range(rounds)
        for kind in kinds
        if turn < len(kind)
    ]
    return [_large_enough(frame_at(data, index)) for index in indices[:count]]


def _large_enough(frame: Start) -> Start:
    atoms = frame.atoms
    while atoms.pbc.any() and len(atoms) < _FEWEST_ATOMS:
        shortest = np.where(atoms.pbc, atoms.cell.lengths(), np.inf).argmin()
        atoms = atoms.repeat(1 + (np.arange(3) == shortest))
    return Start(atoms, frame.place)
