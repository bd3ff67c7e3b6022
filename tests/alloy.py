"""Frames of an alloy, as a fixture."""

import numpy as np
import pytest
from ase.build import bulk
from ase.calculators.emt import EMT
from ase.calculators.singlepoint import SinglePointCalculator


@pytest.fixture(scope="session")
def alloy():
    """Strained and rattled Cu-Au cells of two sizes, labelled by ASE's EMT potential."""
    random = np.random.default_rng(0)
    images = []
    for index in range(60):
        atoms = bulk("Cu", a=3.8, cubic=True).repeat((2, 2, 1 + index % 2))
        atoms.symbols[random.permutation(len(atoms))[: random.integers(3, 9)]] = "Au"
        strain = np.eye(3) + random.normal(0, 0.02, (3, 3))
        atoms.set_cell(atoms.cell @ strain, scale_atoms=True)
        atoms.positions += random.normal(0, random.uniform(0.04, 0.12), (len(atoms), 3))
        atoms.calc = EMT()
        results = {
            "energy": atoms.get_potential_energy(),
            "forces": atoms.get_forces(),
            "stress": atoms.get_stress(),
        }
        atoms.calc = SinglePointCalculator(atoms, **results)
        images.append(atoms)
    return images
