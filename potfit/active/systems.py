"""`System`: a given structure, and the kinds of structures that are made from it."""

from collections.abc import Iterator

import numpy as np
from ase import Atoms
from ase.data import covalent_radii

from potfit.active.store import KIND, SYSTEM
from potfit.data.states import stated_state
from potfit.dynamics.molecules import bonds_of, is_molecular, torsions_of
from potfit.exceptions import PotfitError
from potfit.graph.edges import structure_edges
from potfit.properties import lattices
from potfit.properties.crystals import copy_moments
from potfit.properties.defects import interstitial_starts

BULK, COMPRESSED, MELT, SURFACE = "bulk", "compressed", "melt", "surface"
THERMAL, HOT_BONDS = "thermal", "hot_bonds"
# Each kind's share of the labels.
WEIGHTS = {
    BULK: 3.0, COMPRESSED: 1.0, "vacancy": 1.5, "interstitial": 0.7, SURFACE: 2.5,
    "composition": 2.0, MELT: 2.5, THERMAL: 3.0, "torsion": 3.0, HOT_BONDS: 1.0,
}  # fmt: skip
_FEWEST_ATOMS, _MOST_SLAB_ATOMS = 30, 100
_THICKNESS, _GAP = 7.5, 12.0  # Å, of a slab and its vacuum.
# Atoms of one column stand in for each other, and so do all metals, which are in none of these.
_COLUMNS = (
    (1,),
    (2, 10, 18, 36, 54),
    (5,),
    (6, 14, 32),
    (7, 15, 33),
    (8, 16, 34, 52),
    (9, 17, 35, 53),
)


class System:
    """Attributes:
    atoms: The structure, repeated until its atoms can move as in bulk.
    kinds: What can be made of it, among `WEIGHTS`.
    scale: Of all its lengths, once a potential knows the lattice better than the user did.
    """

    def __init__(self, given: Atoms, index: int) -> None:
        atoms = Atoms(given.numbers, given.positions, cell=given.cell, pbc=given.pbc)
        if given.has("initial_magmoms"):
            atoms.set_initial_magnetic_moments(given.get_initial_magnetic_moments())
        charge, spin = stated_state(given.info, given.numbers)
        lowest = 1 + round(given.numbers.sum() - np.nan_to_num(charge)) % 2
        state = {"charge": charge, "spin": lowest + spin}
        state = {name: round(own) for name, own in state.items() if not np.isnan(own)}
        # A cell with a charge or a spin of its own cannot be repeated or cut.
        is_plain = not np.nan_to_num([charge, spin]).any()
        state = {} if is_plain and atoms.pbc.any() else state
        self._info, self.scale = state | {SYSTEM: index}, 1.0
        self.is_molecular = is_molecular(atoms) or not atoms.pbc.any()
        self.is_bulk = lattices.is_bulk(atoms)
        self._closest = min(0.65, 0.8 * closest_share(atoms))
        self.atoms = _repeated(atoms) if is_plain else atoms
        self._torsions = {} if atoms.pbc.any() else torsions_of(atoms)
        is_solid = self.is_bulk and is_plain and not self.is_molecular
        self._slabs, self._families = _slabs(atoms) if is_solid else [], _families(atoms)
        possible = {
            BULK: self.is_bulk, COMPRESSED: self.is_bulk, "vacancy": is_solid,
            "interstitial": is_solid, SURFACE: self._slabs,
            "composition": is_solid and self._families,
            THERMAL: not self.is_bulk, "torsion": self._torsions,
            HOT_BONDS: not atoms.pbc.any() and bonds_of(atoms).any(),
        }  # fmt: skip
        self.kinds = [kind for kind, applies in possible.items() if applies]

    def is_sound(self, atoms: Atoms) -> bool:
        """Whether no two atoms are so close that a label would be wasted."""
        return closest_share(atoms) > self._closest

    def made(self, kind: str, random: np.random.Generator, rattle: float = 0.02) -> Atoms:
        """A structure of this kind. Each coordinate is moved by about `rattle` in Å."""
        for _ in range(100):
            atoms = self._changed(kind, random)
            atoms.positions += random.normal(0, rattle, (len(atoms), 3))
            if self.is_sound(atoms):
                atoms.info = self._info | {KIND: kind}
                return atoms
        raise PotfitError(
            f"Every {kind} structure made from {self.atoms.get_chemical_formula()} has atoms that "
            "are far too close. Check the structure, and that its lengths are in Å."
        )

    def _changed(self, kind: str, random: np.random.Generator) -> Atoms:
        sources = self._slabs if kind == SURFACE else [self.atoms]
        atoms, stretch = sources[random.integers(len(sources))].copy(), self.scale
        if kind == "vacancy":
            del atoms[_any_site(atoms, random)]
        elif kind == "interstitial":
            starts = list(interstitial_starts(atoms, _any_site(atoms, random)))
            atoms, stretch = starts[random.integers(len(starts))][1], 1.01 * stretch
        elif kind == "composition":
            self._decorate(atoms, random)
            stretch *= (
                covalent_radii[atoms.numbers].mean() / covalent_radii[self.atoms.numbers].mean()
            )
        elif kind == "torsion":
            self._turn(atoms, random)
        elif kind == HOT_BONDS:
            site, other = random.choice(np.argwhere(bonds_of(atoms)))
            atoms.set_distance(site, other, random.uniform(0.85, 1.25), factor=True)
        if self.is_bulk:
            low, high = {COMPRESSED: (0.93, 0.98), MELT: (1.02, 1.05)}.get(kind, (0.985, 1.025))
            shear = random.normal(0, random.uniform(0, 0.01 if kind == SURFACE else 0.025), (3, 3))
            strain = random.uniform(low, high) * stretch * (np.eye(3) + (shear + shear.T) / 2)
            atoms.set_cell(atoms.cell.array @ strain, scale_atoms=True)
        return atoms

    def _decorate(self, atoms: Atoms, random: np.random.Generator) -> None:
        """A few antisites, a random alloy of any composition, or a pure element."""
        how = random.integers(4)
        for family in self._families:
            sites = np.flatnonzero(np.isin(atoms.numbers, family))
            sites = random.choice(sites, min(3, len(sites)), replace=False) if how == 0 else sites
            shares = random.dirichlet(np.ones(len(family)))
            atoms.numbers[sites] = random.choice(family, 1 if how == 1 else len(sites), p=shares)
        copy_moments(self.atoms, atoms)

    def _turn(self, atoms: Atoms, random: np.random.Generator) -> None:
        chains, apart = list(self._torsions), atoms.get_all_distances() > 2.4
        limits = 1.5 * np.add.outer(*[covalent_radii[atoms.numbers]] * 2).clip(1.15)
        for index in random.choice(len(chains), min(2, len(chains)), replace=False):
            turned = atoms.copy()
            turning = self._torsions[chains[index]]
            turned.rotate_dihedral(*chains[index], random.uniform(0, 360), indices=turning)
            # Groups that are turned into each other would react.
            if (turned.get_all_distances() > limits)[apart].all():
                atoms.positions = turned.positions


def first_structures(
    systems: list[System], count: int, random: np.random.Generator
) -> Iterator[Atoms]:
    """Strained, rattled and redecorated copies, with each kind in its share."""
    kinds = [(system, kind) for system in systems for kind in system.kinds]
    for index in apportioned(np.array([WEIGHTS[kind] for _, kind in kinds]), count):
        system, kind = kinds[index]
        most = 0.07 if system.is_molecular else 0.1 * covalent_radii[system.atoms.numbers].mean()
        yield system.made(kind, random, most * random.uniform(0.15, 1))


def apportioned(weights: np.ndarray, count: int) -> np.ndarray:
    """(count,) indices in proportion to the weights. Each one occurs before any occurs twice."""
    claims = weights[:, None] / (np.arange(count) + 1e-6)
    return np.argsort(-claims.ravel(), kind="stable")[:count] // count


def closest_share(atoms: Atoms) -> float:
    """The shortest distance as a share of the two covalent radii, and 1 at the most."""
    radii = covalent_radii[atoms.numbers]
    edges = structure_edges(atoms, 2 * radii.max())
    return float((edges.lengths / (radii[edges.centers] + radii[edges.others])).min(initial=1))


def _any_site(atoms: Atoms, random: np.random.Generator) -> int:
    """Each element is as likely, however rare."""
    return int(
        random.choice(np.flatnonzero(atoms.numbers == random.choice(np.unique(atoms.numbers))))
    )


def _repeated(atoms: Atoms) -> Atoms:
    if len(atoms) < _FEWEST_ATOMS and lattices.is_bulk(atoms):
        # The conventional cell is rounder, but only an exact and unmagnetic crystal has one.
        found = None if atoms.has("initial_magmoms") else lattices.symmetry_of(atoms)
        cell = lattices.conventional_cell(found[1]) if found else atoms
        atoms = cell if len(cell) <= 2 * _FEWEST_ATOMS else atoms
    repeats = np.ones(3, int)
    while atoms.pbc.any() and len(atoms) * repeats.prod() < _FEWEST_ATOMS:
        repeats[np.where(atoms.pbc, repeats * atoms.cell.lengths(), np.inf).argmin()] += 1
    return atoms.repeat(repeats)


def _slabs(atoms: Atoms) -> list[Atoms]:
    """Of the crystal, or for a random alloy of its lattice, with the elements drawn anew."""
    alike = Atoms(np.full(len(atoms), atoms.numbers[0]), atoms.positions, cell=atoms.cell, pbc=True)
    ordered = lattices.ideal_crystal(atoms)
    is_alloy = ordered is None and any(
        len(own) == len(set(atoms.numbers)) for own in _families(atoms)
    )
    crystal = lattices.ideal_crystal(alike) if is_alloy else ordered
    if crystal is None or (found := lattices.symmetry_of(crystal)) is None:
        return []
    cell, random, result = lattices.conventional_cell(found[1]), np.random.default_rng(0), []
    for indices in lattices.low_indices(found[1]):
        for slab in lattices.slabs(cell, indices, _THICKNESS, _GAP)[:2]:
            while len(slab) < 0.8 * _FEWEST_ATOMS:
                slab = slab.repeat(
                    (2, 1, 1) if np.less_equal(*slab.cell.lengths()[:2]) else (1, 2, 1)
                )
            if is_alloy:
                slab.numbers = random.choice(atoms.numbers, len(slab))
            copy_moments(atoms, slab)
            result += [slab] * (len(slab) <= _MOST_SLAB_ATOMS)
    return result


def _families(atoms: Atoms) -> list[list[int]]:
    """The groups of two or more of its elements that may take each other's sites."""
    families: dict[int, list[int]] = {}
    for number in np.unique(atoms.numbers).tolist():
        column = next((index for index, own in enumerate(_COLUMNS) if number in own), -1)
        families.setdefault(column, []).append(number)
    return [own for own in families.values() if len(own) > 1]
