"""Masses, the order of atom types and units, in the real LAMMPS."""

import re

import ase.io
import numpy as np
import pytest
from ase import units

import potfit
from potfit import thermo
from potfit.export import to_lammps
from potfit.export.lammps.running import run_lammps
from tests.export.potentials import crystal, potential_of
from tests.thermo.systems import TEMPERATURE, chain_priors, chains

EMPTY_BOX = "region box block 0 9 0 9 0 9\ncreate_box 2 box"


@pytest.fixture(scope="module")
def folders(tmp_path_factory):
    """Exports for C and O, by whether that order was stated. Their eam/fs file holds masses."""
    found = {}
    for stated in (False, True):
        folder = tmp_path_factory.mktemp("export")
        found[stated] = to_lammps(potential_of("morse"), folder, elements="C O" if stated else None)
        ase.io.write(folder / "bare.data", crystal(), format="lammps-data", specorder=["C", "O"])
    return found


def test_only_unset_masses_are_set(folders, lmp):
    bare, oxygen_only = "read_data bare.data", "read_data bare.data\nset group all type 2"
    cases = [
        (False, f"{bare}\nmass 1 13.00335\nmass 2 17.99916", [13.00335, 17.99916], [3, 5]),
        (False, f"{bare}\nmass 1 13.00335", [13.00335, 15.999], [3, 5]),
        (True, bare, [12.011, 15.999], [3, 5]),
        (True, f"{bare}\nmass * 1", [1, 1], [3, 5]),
        (False, f"{oxygen_only}\nmass 1 13.00335", [13.00335, 15.999], [0, 8]),
        (False, f"{EMPTY_BOX}\nmass 2 17.99916", [12.011, 17.99916], [0, 0]),
    ]
    script = "".join(
        f"clear\nshell cd {folders[stated]}\nunits metal\n{before}\ninclude potential.in\n"
        f"write_data {folders[True]}/{index}.out nocoeff\n"
        for index, (stated, before, _, _) in enumerate(cases)
    )
    run_lammps(folders[True], script, 1, lmp)
    for index, (_, _, masses, counts) in enumerate(cases):
        text = (folders[True] / f"{index}.out").read_text()
        assert [float(mass) for mass in re.findall(r"(?m)^[12] ([\d.]+)$", text)] == masses
        types = re.findall(r"(?m)^\d+ ([12])(?: \S+){6}$", text)
        assert [types.count("1"), types.count("2")] == counts


@pytest.mark.parametrize(
    ("masses", "message"),
    [
        ("", "order of types is unknown"),
        ("mass * 1", "type 1 has no mass of C"),
        ("mass 1 17.999\nmass 2 13.003", "type 1 has no mass of C"),
        ("mass 1 12.011\nmass 2 14.007", "type 2 has no mass of O"),
    ],
)
def test_an_order_that_was_only_assumed_must_show_in_the_masses(masses, message, folders, lmp):
    script = f"units metal\nread_data bare.data\n{masses}\ninclude potential.in\n"
    with pytest.raises(potfit.PotfitError, match=f"{message}.*--elements"):
        run_lammps(folders[False], script, 1, lmp)


def test_beads_of_one_mass_need_their_order_stated(tmp_path):
    beads = thermo.Topology("A B", 72.0)
    priors = thermo.make_priors(beads, beads.atoms(3 * np.eye(3)[:2]), TEMPERATURE, repulsion=4.0)
    with pytest.raises(potfit.PotfitError, match="B and A have the same mass"):
        to_lammps(priors, tmp_path)
    assert "1 A, 2 B" in (to_lammps(priors, tmp_path, elements="A B") / "potential.in").read_text()


BEADS = """
clear
units {0}
atom_style molecular
read_data example.data
velocity all create 300 1
write_dump all custom {0}.before vx vy vz modify sort id format float %.17g
include potential.in
run 0 post no
print "$(pe)" file {0}.energy
write_dump all custom {0}.after vx vy vz fx fy fz modify sort id format float %.17g
"""


@pytest.mark.parametrize("wall", [False, 3.4])
def test_bonded_terms_are_right_in_real_units_and_refuse_others(wall, lmp, tmp_path):
    potential = chain_priors(wall)
    folder = to_lammps(potential, tmp_path, atoms=chains())
    run_lammps(folder, BEADS.format("metal") + BEADS.format("real"), 1, lmp)
    atoms = ase.io.read(folder / "example.data", format="lammps-data", atom_style="molecular")
    atoms = potential.topology.atoms(atoms.positions, atoms.cell.array)
    atoms.calc = potfit.Calculator(potential, dtype="float64")
    for name, unit in {"metal": 1, "real": units.kcal / units.mol}.items():
        energy = np.loadtxt(folder / f"{name}.energy") * unit
        assert energy == pytest.approx(atoms.get_potential_energy(), rel=1e-5)
        before, after = (
            np.loadtxt(folder / f"{name}.{n}", skiprows=9) for n in ("before", "after")
        )
        np.testing.assert_allclose(after[:, 3:] * unit, atoms.get_forces(), atol=1e-4)
        np.testing.assert_array_equal(after[:, :3], before)
    with pytest.raises(potfit.PotfitError, match="needs units metal or units real"):
        run_lammps(folder, BEADS.format("electron" if wall else "lj"), 1, lmp)
