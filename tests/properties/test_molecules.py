import numpy as np
import pytest
from ase.build import molecule
from ase.optimize import BFGS
from ase.vibrations import Vibrations
from tblite.ase import TBLite

import potfit
from potfit.dynamics.methods import calculator_for
from potfit.dynamics.molecules import torsions_of
from potfit.properties import molecules


def relaxed(atoms):
    atoms.calc = TBLite(verbosity=0)
    BFGS(atoms, logfile=None).run(1e-3)
    return atoms


def test_ethane_against_ase(tmp_path, monkeypatch):
    monkeypatch.setattr(molecules, "_TURNS", np.array([0.0, 30, 60, 120]))
    found, atoms = potfit.compute_properties("xtb", molecule("C2H6")), relaxed(molecule("C2H6"))
    lengths = dict(zip(found["bond_lengths"].names, found["bond_lengths"].value, strict=True))
    assert len(lengths) == 7 and lengths["C0-C1"] == pytest.approx(
        atoms.get_distance(0, 1), abs=1e-3
    )
    theirs = Vibrations(atoms, name=tmp_path / "modes")
    theirs.run()
    assert found["frequencies"].value == pytest.approx(theirs.get_frequencies().real[6:], abs=4)
    # By symmetry, the eclipsed form stays eclipsed as it relaxes.
    eclipsed = atoms.copy()
    eclipsed.rotate_dihedral(2, 0, 1, 5, 60, indices=[5, 6, 7])
    barrier = relaxed(eclipsed).get_potential_energy() - atoms.get_potential_energy()
    assert found["torsion_barrier_0_1"].value == pytest.approx(barrier, abs=1e-3)
    assert found["torsion_0_1"].value[[0, -1]] == pytest.approx(0, abs=1e-3)


@pytest.mark.parametrize(
    ("name", "count"), [("trans-butane", 3), ("C6H6", 0), ("C2H4", 0), ("CH3CN", 0), ("CH3COOH", 2)]
)
def test_only_single_bonds_outside_rings_turn(name, count):
    assert len(torsions_of(molecule(name))) == count


def test_xtb_gets_the_charge_and_the_spin():
    atoms = molecule("O2")
    atoms.info = {"charge": 1, "spin": 4}
    expected = TBLite(charge=1, multiplicity=4, verbosity=0).get_potential_energy(atoms)
    assert calculator_for("xtb", atoms).get_potential_energy(atoms) == pytest.approx(expected)
