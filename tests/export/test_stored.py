"""What a release exported, which must go on running."""

import sys
import zipfile
from pathlib import Path

import pytest
from ase import Atoms

import potfit
from potfit.models import ZBL, PairSpline, Sum
from tests.export.potentials import need_module
from tests.structures import untrained

STORED = Path(__file__).parents[1] / "stored"


def test_a_lammps_folder_of_version_1_gives_the_forces_of_its_network(lmp, tmp_path, monkeypatch):
    monkeypatch.setenv("POTFIT_PYTHON", sys.executable)
    with zipfile.ZipFile(STORED / "lammps_1.zip") as archive:
        archive.extractall(tmp_path)
    found = potfit.export.verify(STORED / "calibrated_1" / "equivariant.h5", tmp_path, lmp=lmp)
    assert found.differences["forces"] < 1e-8


def test_an_openmm_system_that_version_1_saved_gives_the_energy_of_its_potential():
    openmm = need_module("openmm")
    system = openmm.XmlSerializer.deserialize((STORED / "openmm_system_1.xml").read_text())
    context = openmm.Context(system, openmm.VerletIntegrator(0.001))
    atoms = Atoms("CO", [(0, 0, 0), (1.1, 0.2, 0)])
    context.setPositions(atoms.positions / 10)
    energy = context.getState(energy=True).getPotentialEnergy()._value / 96.48533212
    core = ZBL((6, 8), 2.4, ((1.2, 1.3), (1.3, 1.1)))
    atoms.calc = potfit.Calculator(untrained(Sum((PairSpline((6, 8), 4.0, knots=4), core))))
    assert energy == pytest.approx(atoms.get_potential_energy(), rel=1e-6)
