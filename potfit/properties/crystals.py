"""A perfect crystal: its lattice, equation of state, elastic constants and Bain path."""

import itertools
import math
from typing import Any

import numpy as np
from ase import Atoms, units
from ase.stress import voigt_6_to_full_3x3_strain

from potfit.dynamics.relaxation import relax
from potfit.exceptions import PotfitError
from potfit.properties.lattices import conventional_cell, parent_lattice, symmetry_of
from potfit.properties.values import Found, Value

_STRAIN = 0.005
_VOLUME_RATIOS = np.linspace(0.85, 1.15, 13)
_BAIN_RATIOS = np.linspace(0.9, 1.6, 29)
# By the lowest space group of each crystal system.
_CONSTANTS = {195: "11 12 44", 168: "11 12 13 33 44", 1: "11 12 13 22 23 33 44 55 66"}


class Bulk:
    """A crystal, which is relaxed in place with its cell until forces are below `force` in eV/Å.

    Attributes:
        atoms, conventional: The primitive cell and the conventional one, in the same axes.
        symmetry: spglib's data set.
        energy: eV per atom.
    """

    def __init__(
        self, atoms: Atoms, calculator: Any, force: float = 1e-3, steps: int = 400
    ) -> None:
        self.calculator, self._limits = calculator, (force, steps)
        relax(atoms, calculator, force, steps, with_cell=True)
        if (found := symmetry_of(atoms)) is None:
            raise PotfitError(f"The atoms of {atoms.get_chemical_formula()} came too close.")
        self.atoms, self.symmetry = found
        self.conventional = conventional_cell(self.symmetry)
        for own in (self.atoms, self.conventional):
            copy_moments(atoms, own)
        self.energy = self.deformed(np.eye(3))[0]
        self.subject = f"{self.atoms.get_chemical_formula()}, {self.symmetry.international}"

    def deformed(self, deformation: np.ndarray) -> tuple[float, Atoms]:
        """The energy in eV per atom and the primitive cell, with its atoms relaxed."""
        atoms = self.atoms.copy()
        atoms.set_cell(atoms.cell.array @ deformation, scale_atoms=True)
        return relax(atoms, self.calculator, *self._limits) / len(atoms), atoms

    def elastic_constants(self) -> np.ndarray:
        """(6, 6) GPa in Voigt order, from the stress at small strains."""

        def stress(strain: np.ndarray) -> np.ndarray:
            return self.deformed(voigt_6_to_full_3x3_strain(strain))[1].get_stress()

        columns = np.array([stress(own) - stress(-own) for own in _STRAIN * np.eye(6)])
        return (columns + columns.T) / (4 * _STRAIN * units.GPa)


def copy_moments(source: Atoms, target: Atoms) -> None:
    """Each atom gets the initial magnetic moment that its element first has in `source`."""
    if source.has("initial_magmoms"):
        firsts = (source.numbers == target.numbers[:, None]).argmax(axis=1)
        target.set_initial_magnetic_moments(source.get_initial_magnetic_moments()[firsts])


def lattice(bulk: Bulk) -> Found:
    number, sizes = bulk.symmetry.number, bulk.conventional.cell.cellpar().tolist()
    free = "a" if number >= 195 else "a c" if number >= 75 else "a b c"
    free += " alpha beta gamma" * (number < 16)
    named = zip(("a", "b", "c", "alpha", "beta", "gamma"), sizes, "ÅÅÅ°°°", strict=True)
    found = [Value(f"lattice_{n}", size, unit) for n, size, unit in named if n in free.split()]
    yield [*found, Value("volume", bulk.atoms.cell.volume / len(bulk.atoms), "Å³/atom")]


def equation_of_state(bulk: Bulk) -> Found:
    ratios = _VOLUME_RATIOS
    energies = [bulk.deformed(own ** (1 / 3) * np.eye(3))[0] - bulk.energy for own in ratios]
    # The equation of Birch and Murnaghan is a cubic in this strain.
    cubic, square = np.polyfit(ratios ** (-2 / 3) - 1, energies, 3)[:2]
    yield [
        Value("equation_of_state", np.array(energies), "eV/atom", "", ratios, "Volume / relaxed"),
        Value("bulk_modulus_derivative", 4 + 2 * cubic / square, ""),
    ]


def elastic(bulk: Bulk) -> Found:
    constants, number = bulk.elastic_constants(), bulk.symmetry.number
    usual = next(names for lowest, names in _CONSTANTS.items() if number >= lowest).split()
    found = [
        Value(f"c{name}", constants[row, column], "GPa")
        for row, column in itertools.combinations_with_replacement(range(6), 2)
        if (name := f"{row + 1}{column + 1}") in usual
        or (number < 168 and abs(constants[row, column]) > 1)
    ]
    remark = "the crystal is unstable" * bool(np.linalg.eigvalsh(constants)[0] <= 0)
    yield [*found, Value("bulk_modulus", constants[:3, :3].mean(), "GPa", remark)]


def bain(bulk: Bulk) -> Found:
    start = {"bcc": 1, "fcc": math.sqrt(2)}.get(str(parent_lattice(bulk.atoms)))
    if start is None or bulk.symmetry.number < 195:
        return
    stretches = [np.diag([1, 1, own]) / own ** (1 / 3) for own in _BAIN_RATIOS / start]
    energies = np.array([bulk.deformed(own)[0] for own in stretches]) - bulk.energy
    yield [Value("bain_path", energies, "eV/atom", "", _BAIN_RATIOS, "c/a (bcc at 1, fcc at 1.41)")]
