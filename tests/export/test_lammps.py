"""Every model in the real LAMMPS. ASE writes the data files and gives the expected results."""

import json
import os
import re
import shutil
import sys
from pathlib import Path

import ase.io
import numpy as np
import pytest
from ase import Atoms, units

import potfit
from potfit.export import to_lammps
from potfit.export.lammps.running import run_lammps
from tests.export.potentials import MODELS, crystal, in_ase, potential_of

NETWORKS = ["local", "equivariant", "eam_and_network"]
POINT = """
clear
shell cd {folder}
units {units}
processors * 1 1
read_data {name}.data
include potential.in
compute virial all pressure NULL virial
compute energy all pe/atom
compute stress all stress/atom NULL virial
thermo_style custom step pe vol c_virial[*]
dump atoms all custom 1000 {name}.dump id fx fy fz c_energy c_stress[*]
dump_modify atoms sort id format float %.15g
run 0 post no
print "$(pe) $(c_virial[1]) $(c_virial[2]) $(c_virial[3]) $(c_virial[6]) $(c_virial[5]) &
  $(c_virial[4])" file {name}.totals
undump atoms
"""
NPT = """
timestep 0.0002
velocity all create 300 1 mom yes
fix barostat all npt temp 300 300 0.05 tri 0 0 0.2
run 30 post no
write_data {name}.moved nocoeff
write_dump all custom {name}.last id fx fy fz modify sort id format float %.15g
"""


def point(folder, name, atoms, order, units="metal"):
    ase.io.write(folder / f"{name}.data", atoms, format="lammps-data", specorder=order, masses=True)
    return POINT.format(folder=folder, name=name, units=units)


def check(folder, name, expected):
    """Compares the totals and each atom's share, and returns the atoms' virials."""
    energy, *pressure = np.loadtxt(folder / f"{name}.totals")
    table = np.loadtxt(folder / f"{name}.dump", skiprows=9, ndmin=2)
    assert energy == pytest.approx(expected["energy"], abs=1e-5 * len(table))
    assert table[:, 4].sum() == pytest.approx(energy, abs=1e-7)
    np.testing.assert_allclose(table[:, 1:4], expected["forces"], atol=1e-4, rtol=0)
    stress = -np.array(pressure) * units.bar
    np.testing.assert_allclose(stress, expected["stress"], atol=1e-5, rtol=0)
    return table[:, 5:][:, [0, 1, 2, 5, 4, 3]] * units.bar


@pytest.mark.parametrize(
    ("name", "style"),
    [*((name, None) for name in MODELS), ("native_sum", "kim"), *((n, "mliap") for n in NETWORKS)],
)
def test_every_model_matches_ase_on_one_and_two_ranks_and_runs_npt(name, style, lmp, tmp_path):
    # Long enough that a rank has ghosts of the other's atoms at every depth.
    atoms = crystal((4, 1, 1))
    expected = in_ase(name, atoms)
    assert np.abs(expected["forces"]).max() > 0.02 and np.abs(expected["stress"]).min() > 2e-5
    orders = {tmp_path / "".join(order): order for order in (["C", "O"], ["O", "C"])}
    for folder, order in orders.items():
        out = tmp_path / "elsewhere"
        to_lammps(potential_of(name), out, elements=order, pair_style=style).rename(folder)
    packages = json.loads((folder / "export.json").read_text())["packages"]
    assert ("PYTHON" in packages) == (style == "mliap")
    assert ("KIM" in packages) == (style == "kim" or (name in NETWORKS and not style))

    virials = []
    for ranks in (1, 2):
        script = "".join(point(where, ranks, atoms, order) for where, order in orders.items())
        output = run_lammps(folder, script + NPT.format(name=ranks), ranks, lmp)
        assert f"on {ranks} procs for 30 steps" in output and "potfit:" not in output
        virials += [check(where, ranks, expected) for where in orders]

        moved = ase.io.read(folder / f"{ranks}.moved", format="lammps-data", atom_style="atomic")
        assert abs(moved.cell.volume / atoms.cell.volume - 1) > 1e-5
        forces = np.loadtxt(folder / f"{ranks}.last", skiprows=9)[:, 1:]
        np.testing.assert_allclose(forces, in_ase(name, moved)["forces"], atol=1e-4, rtol=0)
    total = virials[0].sum(axis=0) / atoms.cell.volume
    np.testing.assert_allclose(total, expected["stress"], atol=1e-5, rtol=0)
    for other in virials[1:]:
        np.testing.assert_allclose(other, virials[0], atol=1e-4, rtol=0)


def export(case, folder):
    """`case` is a model's name, and perhaps a pair style."""
    name, *style = case.split()
    return to_lammps(potential_of(name), folder, pair_style=style[0] if style else None)


@pytest.mark.parametrize("case", ["pair", "eam", "ace", "equivariant", "equivariant mliap"])
def test_empty_ranks_lone_atoms_the_core_and_the_example(case, lmp, tmp_path):
    folder, name = export(case, tmp_path), case.split()[0]
    box = {"cell": [40, 12, 12], "pbc": True}
    structures = {
        "empty": Atoms("COO", [[9, 5, 5], [10.3, 5, 5.2], [8, 5.9, 5]], **box),
        "lone": Atoms("COC", [[9, 5, 5], [10.3, 5, 5.2], [30, 5, 5]], **box),
        "core": Atoms("CO", [[19.7, 5, 5], [20.3, 5.1, 5]], **box),
    }
    script = "".join(point(folder, key, atoms, ["C", "O"]) for key, atoms in structures.items())
    output = run_lammps(folder, script + "clear\ninclude example.in\n", 2, lmp)
    assert "for 100 steps" in output
    for key, atoms in structures.items():
        check(folder, key, in_ase(name, atoms))


@pytest.mark.parametrize("name", ["pair", "equivariant"])
def test_real_units_are_converted(name, lmp, tmp_path):
    folder, atoms = export(name, tmp_path), crystal()
    run_lammps(folder, point(folder, "real", atoms, ["C", "O"], "real"), 1, lmp)
    expected, unit = in_ase(name, atoms), units.kcal / units.mol
    assert np.loadtxt(folder / "real.totals")[0] * unit == pytest.approx(expected["energy"])
    forces = np.loadtxt(folder / "real.dump", skiprows=9)[:, 1:4] * unit
    np.testing.assert_allclose(forces, expected["forces"], atol=1e-4)


def setup(before="", after="", unit_style="metal", data="example.data"):
    return f"units {unit_style}\n{before}\nread_data {data}\ninclude potential.in\n{after}\nrun 0\n"


def write_bonded(folder):
    atoms = crystal((4, 1, 1))
    ase.io.write(folder / "plain.data", atoms, format="lammps-data", atom_style="full", masses=True)
    text = (folder / "plain.data").read_text()
    text = re.sub(r"(\d+ atom types)", r"\1\n1 bonds\n1 bond types", text)
    (folder / "bonded.data").write_text(text + "\nBonds\n\n1 1 1 2\n")
    return atoms


@pytest.mark.parametrize("name", ["pair", "equivariant"])
def test_bonded_atoms_interact_and_other_masses_are_pointed_out(name, lmp, tmp_path):
    folder = export(name, tmp_path)
    atoms = write_bonded(folder)
    script = POINT.format(folder=folder, name="bonded", units="metal\natom_style full")
    output = run_lammps(folder, script.replace("include", "mass 1 13.003\ninclude"), 1, lmp)
    check(folder, "bonded", in_ase(name, atoms))
    assert re.findall("WARNING: potfit: atom type (.)", output) == ["1"]


@pytest.mark.parametrize(
    ("name", "script", "message"),
    [
        ("pair", setup(unit_style="lj"), "requires metal units"),
        ("eam", setup(unit_style="si"), "requires metal units"),
        ("ace", setup(unit_style="real"), "require 'metal' units"),
        ("ace", setup("newton off"), "newton pair on"),
        ("pair", setup(data="example.data extra/atom/types 1"), "number of atom types"),
        ("eam", setup(data="swapped.data"), "type 1 has the mass of O"),
        ("local", setup(unit_style="si"), "needs units metal or units real"),
        ("local", setup(data="swapped.data"), "type 1 has the mass of O"),
        ("local mliap", setup(unit_style="real"), "needs `units metal`"),
        ("local mliap", setup("newton off"), "newton pair on"),
        ("equivariant mliap", setup(after="comm_modify cutoff 6"), "exceeds ghost atom range"),
        ("equivariant mliap", setup("neighbor 3 bin"), "exceeds ghost atom range"),
    ],
)
def test_a_wrong_setup_stops(name, script, message, lmp, tmp_path):
    folder = export(name, tmp_path)
    ase.io.write(
        folder / "swapped.data", crystal(), format="lammps-data", specorder=["O", "C"], masses=True
    )
    with pytest.raises(potfit.PotfitError, match=message):
        run_lammps(folder, script, 1, lmp)


@pytest.mark.parametrize("case", ["local", "local mliap"])
def test_excluded_bonds_stop_a_network_on_all_ranks(case, lmp, tmp_path):
    folder = export(case, tmp_path)
    write_bonded(folder)
    script = setup("atom_style full", "special_bonds lj/coul 0 0 0", data="bonded.data")
    with pytest.raises(potfit.PotfitError, match="must see bonded neighbors"):
        run_lammps(folder, script, 2, lmp)


def test_a_python_without_potfit_is_named(lmp, tmp_path, monkeypatch):
    monkeypatch.setenv("POTFIT_PYTHON", str(tmp_path / "python"))
    with pytest.raises(potfit.PotfitError, match=r"does not start in .*POTFIT_PYTHON"):
        run_lammps(export("local mliap", tmp_path), setup(), 1, lmp)


def test_a_deeper_potential_cannot_be_slipped_into_a_moved_folder(lmp, tmp_path, monkeypatch):
    folder = export("local mliap", tmp_path / "local")
    shutil.copy(export("equivariant mliap", tmp_path / "deep") / "exported.h5", folder)
    # On another machine the exporting Python is gone, and that on PATH is taken.
    record = json.loads((folder / "export.json").read_text()) | {"python": str(tmp_path / "gone")}
    (folder / "export.json").write_text(json.dumps(record))
    monkeypatch.setenv("PATH", str(Path(sys.executable).parent), prepend=os.pathsep)
    with pytest.raises(potfit.PotfitError, match="written for another potential"):
        run_lammps(folder, setup(), 1, lmp)


def test_verify_takes_a_subset_or_repeats_of_the_elements(lmp, tmp_path):
    potential = potential_of("eam")
    for elements in (["O"], ["O", "C", "o"]):
        folder = to_lammps(potential, tmp_path, elements=elements)
        differences = potfit.export.verify(potential, folder, lmp=lmp).differences
        assert list(differences) == ["energy", "forces", "stress"]
        assert 0 < differences["forces"] < 1e-4


def test_verify_fails_on_a_mismatch(lmp, tmp_path):
    script = to_lammps(potential_of("pair"), tmp_path) / "potential.in"
    script.write_text(script.read_text().replace("pairs.table C-O", "pairs.table O-O"))
    with pytest.raises(potfit.PotfitError, match=r"(?s)does not match.*forces"):
        potfit.export.verify(potential_of("pair"), tmp_path, lmp=lmp)


def test_verify_names_a_missing_package_or_program(tmp_path):
    folder, program = to_lammps(potential_of("ace"), tmp_path / "out"), tmp_path / "lmp"
    with pytest.raises(potfit.PotfitError, match="is no program"):
        potfit.export.verify(potential_of("ace"), folder, lmp=program)
    program.write_text(
        '#!/bin/sh\n[ "$1" = -h ] || exit 1\n'
        "printf 'Installed packages:\\n\\nMANYBODY ML-IAP\\n\\nList of individual style options'\n"
    )
    program.chmod(0o755)
    with pytest.raises(potfit.PotfitError, match=r"lacks the LAMMPS package ML-PACE\."):
        potfit.export.verify(potential_of("ace"), folder, lmp=program)
