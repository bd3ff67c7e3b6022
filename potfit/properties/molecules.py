"""A molecule: its relaxed geometry, frequencies and torsion scans."""

import itertools
from collections.abc import Iterable
from typing import Any

import numpy as np
from ase import Atoms
from ase.constraints import FixInternals

from potfit.dynamics.molecules import bonds_of, torsions_of
from potfit.dynamics.relaxation import relax
from potfit.properties.values import Found, Value
from potfit.properties.vibrations import normal_modes

# eV/Å. Soft modes need the first; an energy along a scan is right to 1 meV with the second.
_RELAXED, _RELAXED_IN_SCAN = 1e-3, 0.01
_DISPLACEMENT = 0.005  # Å
_TURNS = np.arange(0.0, 360.0, 15.0)


class Molecule:
    """Its bonds are those of the given structure, so that two methods report on the same ones."""

    def __init__(self, atoms: Atoms, calculator: Any) -> None:
        self.bonded, self.torsions = bonds_of(atoms), torsions_of(atoms)
        self.atoms, self.calculator = atoms, calculator
        self.energy = relax(atoms, calculator, _RELAXED, 2000)
        self.subject = atoms.get_chemical_formula()

    def name_of(self, indices: Iterable[Any]) -> str:
        return "-".join(f"{self.atoms.symbols[own]}{own}" for own in indices)


def geometry(molecule: Molecule) -> Found:
    atoms, name_of = molecule.atoms, molecule.name_of
    bonds = np.argwhere(np.triu(molecule.bonded)).tolist()
    angles = [
        (first, middle, last)
        for middle, bonded in enumerate(molecule.bonded)
        for first, last in itertools.combinations(np.flatnonzero(bonded), 2)
    ]
    changed = "the bonds changed on relaxing" * bool((bonds_of(atoms) != molecule.bonded).any())
    measures = (
        ("bond_lengths", atoms.get_distance, "Å", bonds),
        ("bond_angles", atoms.get_angle, "°", angles),
    )
    yield [
        Value(
            name,
            np.array([measure(*own) for own in parts]),
            unit,
            changed,
            names=tuple(map(name_of, parts)),
        )
        for name, measure, unit, parts in measures
        if parts
    ] + [Value("positions", atoms.positions.copy(), "Å")]


def frequencies(molecule: Molecule) -> Found:
    atoms, calculator = molecule.atoms, molecule.calculator

    def forces(step: np.ndarray) -> np.ndarray:
        moved = atoms.copy()
        moved.positions += step.reshape(-1, 3)
        return calculator.get_forces(moved).ravel()

    rows = np.array([forces(-own) - forces(own) for own in _DISPLACEMENT * np.eye(3 * len(atoms))])
    found = normal_modes(atoms, (rows + rows.T) / (4 * _DISPLACEMENT)).frequencies
    remark = "negative ones are imaginary" * bool(found[0] < 0)
    names = tuple(f"mode {number}" for number in range(1, len(found) + 1))
    yield [Value("frequencies", found, "cm⁻¹", remark, names=names)]


def torsions(molecule: Molecule) -> Found:
    for chain, turning in molecule.torsions.items():
        atoms, energies = molecule.atoms.copy(), []
        for angle in atoms.get_dihedral(*chain) + _TURNS:
            atoms.set_constraint()
            atoms.set_dihedral(*chain, angle, indices=turning)
            atoms.set_constraint(FixInternals(dihedrals_deg=[[None, list(chain)]], epsilon=1e-6))
            energies.append(relax(atoms, molecule.calculator, _RELAXED_IN_SCAN) - molecule.energy)
        bond, remark = f"{chain[1]}_{chain[2]}", molecule.name_of(chain)
        yield [
            Value(f"torsion_barrier_{bond}", max(energies), "eV", remark),
            Value(f"torsion_{bond}", np.array(energies), "eV", remark, _TURNS, "Turned by (°)"),
        ]
