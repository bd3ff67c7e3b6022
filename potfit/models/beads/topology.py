"""`Topology`: beads with names and masses, and the bonds between them."""

import dataclasses
import itertools
import re
from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import Any

import numpy as np
from ase import Atoms
from ase.data import atomic_masses, atomic_numbers, chemical_symbols

from potfit.data import Dataset, read
from potfit.data.elements import NAME_FIELD
from potfit.exceptions import PotfitError

Indices = tuple[tuple[int, ...], ...]

# The kinds of bonded term, and the beads in one.
KINDS = {"bonds": 2, "angles": 3, "dihedrals": 4}
# LAMMPS knows no heavier element.
_LAST_STAND_IN = 103


@dataclasses.dataclass(frozen=True)
class Topology:
    """The beads of a molecule, or of a whole system. A structure is one or more copies in a row.

    Without bonds, a structure may have these beads in any number and order.

    Attributes:
        names: The type of each bead, in letters, digits and underscores.
        masses: Daltons, by name or for each bead.
        bonds: Pairs of beads, counted from 0.
        angles, dihedrals: Beads that are bonded in a row. By default, all such.
        exclusions: Pair terms skip beads that are up to this many bonds apart, from 0 to 3.
    """

    names: tuple[str, ...]
    masses: Any
    bonds: Indices = ()
    angles: Any = None
    dihedrals: Any = None
    exclusions: int = 2

    def __post_init__(self) -> None:
        names = self.names.split() if isinstance(self.names, str) else self.names
        object.__setattr__(self, "names", tuple(map(str, names)))
        if not self.names:
            raise PotfitError("A topology needs at least one bead. Give their names.")
        for name in self.names:
            if not re.fullmatch(r"\w{1,20}", name, re.ASCII):
                raise PotfitError(
                    f"MD codes cannot take the bead name {name!r}. Use up to 20 letters, digits "
                    "and underscores."
                )
        if len(set(self.names)) > _LAST_STAND_IN:
            raise PotfitError(f"A topology can have {_LAST_STAND_IN} names. Let beads share some.")
        if self.exclusions not in (0, 1, 2, 3):
            raise PotfitError(f"exclusions must be 0, 1, 2 or 3, not {self.exclusions!r}.")
        object.__setattr__(self, "exclusions", int(self.exclusions))
        object.__setattr__(self, "masses", self._checked_masses())
        object.__setattr__(self, "bonds", self._checked("bonds", self.bonds))
        for kind in ("angles", "dihedrals"):
            given = getattr(self, kind)
            rows = self._paths(KINDS[kind]) if given is None else self._checked(kind, given)
            object.__setattr__(self, kind, rows)

    @cached_property
    def types(self) -> dict[str, int]:
        """Each name, and the atomic number that stands in for it in data sets and in ASE."""
        names = sorted(set(self.names))
        own = {n: atomic_numbers[n] for n in names if atomic_numbers.get(n, 0) > 0}
        free = [number for number in range(1, _LAST_STAND_IN + 1) if number not in own.values()]
        others = [name for name in names if name not in own]
        own |= zip(others, free[len(free) - len(others) :], strict=True)
        return dict(sorted(own.items(), key=lambda item: item[1]))

    @property
    def elements(self) -> tuple[int, ...]:
        """What a model for these beads takes as its `elements`."""
        return tuple(self.types.values())

    def atoms(self, positions: Any, cell: Any = None) -> Atoms:
        """One structure, from positions (beads, 3) in Å. With a cell, it is periodic."""
        names, masses, numbers = self._repeated(len(positions))
        try:
            atoms = Atoms(numbers, positions, masses=masses, cell=cell, pbc=cell is not None)
        except (ValueError, AssertionError) as error:
            raise PotfitError(f"Give positions (beads, 3), and a cell as ASE's: {error}") from error
        atoms.arrays[NAME_FIELD] = names
        return atoms

    def frames(
        self, positions: Any, forces: Any = None, cell: Any = None, **options: Any
    ) -> Dataset:
        """A data set, from positions and forces (frames, beads, 3).

        Args:
            cell: (3, 3) or (frames, 3, 3), which makes the frames periodic.
            options: Those of `potfit.read`, such as `energy_unit` and `length_unit`.
        """
        if np.ndim(positions) != 3:
            raise PotfitError(f"Give positions (frames, beads, 3), not {np.shape(positions)}.")
        arrays = {"positions": positions, "forces": forces, "cells": cell}
        arrays = {name: array for name, array in arrays.items() if array is not None}
        numbers = self._repeated(np.shape(positions)[1])[2]
        return self._named(read(arrays | {"numbers": numbers}, **options))

    def _named(self, data: Dataset) -> Dataset:
        """Frames of equal size, with the beads' names and masses as their only per-atom fields."""
        columns = {name: np.full(len(data), None) for name in (NAME_FIELD, "masses")}
        arrays = self._repeated(data.atom_counts[0])
        for column, values in zip(columns.values(), arrays, strict=False):
            column.fill(values)
        return dataclasses.replace(data, atom_fields=columns)

    def _repeated(self, count: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The names, masses and atomic numbers of so many beads."""
        if not count or count % len(self.names):
            raise PotfitError(
                f"There are {count} positions, and the topology has {len(self.names)} beads. Give "
                "whole copies of it, one after another."
            )
        numbers = [self.types[name] for name in self.names]
        names, masses, tiled = (np.resize(own, count) for own in (self.names, self.masses, numbers))
        return names, masses, tiled

    def _checked_masses(self) -> tuple[float, ...]:
        given = self.masses
        try:
            listed = [given[name] for name in self.names] if isinstance(given, Mapping) else given
            masses = np.broadcast_to(np.array(listed, float), len(self.names))
        except (KeyError, TypeError, ValueError):
            masses = np.zeros(len(self.names))
        if not (np.isfinite(masses) & (masses > 0)).all():
            raise PotfitError(
                f"Give a positive mass in daltons for each of the names {', '.join(self.types)}, "
                f"or for each of the {len(self.names)} beads."
            )
        first: dict[str, float] = {}
        for name, mass in zip(self.names, masses.tolist(), strict=True):
            if abs(first.setdefault(name, mass) - mass) > 1e-6:
                raise PotfitError(
                    f"Beads named {name} have the masses {first[name]:g} and {mass:g}. Give them "
                    "one mass, or different names."
                )
        return tuple(first[name] for name in self.names)

    def _checked(self, kind: str, rows: Any) -> Indices:
        seen: dict[tuple[int, ...], None] = {}
        for row in rows:
            beads = np.atleast_1d(row)
            inside = beads.dtype.kind in "iu" and 0 <= beads.min() <= beads.max() < len(self.names)
            if not inside or beads.shape != (KINDS[kind],) or len(set(beads)) < len(beads):
                raise PotfitError(
                    f"{kind} has the entry {row}. Give {KINDS[kind]} different beads, from 0 to "
                    f"{len(self.names) - 1}."
                )
            own = tuple(beads.tolist())
            if own in seen or own[::-1] in seen:
                raise PotfitError(f"{kind} has the entry {own} twice. Remove one.")
            steps = itertools.pairwise(own) if kind != "bonds" else ()
            if missing := [step for step in steps if step[1] not in self._bonded[step[0]]]:
                raise PotfitError(
                    f"{kind} has the entry {own}, but {missing[0]} is not a bond. Add it."
                )
            seen[own] = None
        return tuple(seen)

    @cached_property
    def _bonded(self) -> list[list[int]]:
        """For each bead, those that it is bonded to."""
        partners: list[list[int]] = [[] for _ in self.names]
        for first, second in self.bonds:
            partners[first].append(second)
            partners[second].append(first)
        return partners

    def _paths(self, length: int) -> Indices:
        paths: list[tuple[int, ...]] = [(bead,) for bead in range(len(self.names))]
        for _ in range(length - 1):
            paths = [(*p, bead) for p in paths for bead in self._bonded[p[-1]] if bead not in p]
        return tuple(path for path in paths if path[0] < path[-1])


def partners_within(topology: Topology, bonds: int) -> np.ndarray:
    """(beads, most partners) the beads that are up to so many bonds from each, and -1 after."""
    partners: list[set[int]] = [set() for _ in topology.names]
    for length in range(2, bonds + 2):
        for first, *_, last in topology._paths(length):
            partners[first].add(last)
            partners[last].add(first)
    table = np.full((len(partners), max(map(len, partners))), -1, np.int32)
    for row, own in zip(table, partners, strict=True):
        row[: len(own)] = sorted(own)
    return table


def term_types(topology: Topology, kind: str) -> tuple[list[tuple[str, ...]], np.ndarray]:
    """The sorted types of the bonds, angles or dihedrals, and (terms,) the index of each one's."""
    keys = [type_key([topology.names[bead] for bead in row]) for row in getattr(topology, kind)]
    order = {key: index for index, key in enumerate(sorted(set(keys)))}
    return list(order), np.array([order[key] for key in keys], int)


def type_key(names: Sequence[str]) -> tuple[str, ...]:
    """A term is the same from either end."""
    return min(tuple(names), tuple(names)[::-1])


def name_of(number: int, topology: Topology | None) -> str:
    """The bead that an atomic number stands in for, or else the element."""
    names = {} if topology is None else {own: name for name, own in topology.types.items()}
    return names.get(number, chemical_symbols[number])


def mass_of(number: int, topology: Topology | None) -> float:
    """Daltons, likewise."""
    if topology is None:
        return float(atomic_masses[number])
    return topology.masses[topology.names.index(name_of(number, topology))]
