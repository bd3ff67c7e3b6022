import runpy
import sys
from pathlib import Path

import ase.io
import numpy as np
import pytest
from ase import units

from tests.export.potentials import crystal, in_ase, need_module, potential_of


def test_the_example_runs_path_integrals_at_constant_pressure(tmp_path, monkeypatch):
    need_module("ipi")
    atoms = crystal()
    atoms.rotate(40, (1, 2, 3), rotate_cell=True)
    ase.io.write(tmp_path / "crystal.xyz", atoms)
    potential_of("eam").save(tmp_path / "potential.h5")
    paths = [str(tmp_path / name) for name in ("potential.h5", "crystal.xyz", "run")]
    monkeypatch.setattr(sys, "argv", ["", *paths, "10"])
    runpy.run_path(str(Path(__file__).parents[2] / "examples/ipi_dynamics.py"))

    steps, energies, volumes, pressures = np.loadtxt(tmp_path / "run/simulation.out").T
    expected = in_ase("eam", atoms)
    # The two codes have slightly different hartrees.
    assert energies[0] == pytest.approx(expected["energy"], rel=1e-6)
    assert volumes[0] == pytest.approx(atoms.cell.volume, rel=1e-5)
    # All beads start in one place, so they add the pressure of an ideal gas.
    ideal = len(atoms) * units.kB * 300 / atoms.cell.volume
    pressure = pressures[0] * units.bar
    assert pressure == pytest.approx(ideal - expected["stress"][:3].mean(), abs=0.5 * ideal)
    assert steps[-1] == 10 and abs(volumes[-1] - volumes[0]) > 1e-3
