"""Units, cells and labels that a file states in a way of its own."""

import io

import ase.io
import numpy as np
import pytest
from ase import Atoms
from numpy.testing import assert_allclose

from potfit import PotfitError, read

HARTREE, BOHR, KCAL, GPA = 27.211386, 0.52917721, 0.04336410, 1 / 160.21766
CELL = [[4, 0, 0], [1, 5, 0], [0, 0, 6]]
BOX = 'Lattice="4 0 0 1 5 0 0 0 6" '


def frame(comment, columns="forces:R:3", values="1 2 3"):
    return (
        f"2\n{comment} Properties=species:S:1:pos:R:3:{columns}\n"
        f"Cu 0 0 0 {values}\nCu 2 1 0 {values}\n"
    )


def close(actual, expected):
    assert_allclose(actual, expected, rtol=2e-6, atol=1e-6)


def test_unit_keys_with_hyphens(inputs):
    data = read(inputs / "hyphen_unit_keys.xyz")
    close(data.energies, [-6.802847])
    close(data.forces[0], [0.514221, 1.028441, 1.542662])
    close(data.stresses[0], [0.006242, 0.012483, 0.018725, 0, 0, 0])


def test_units_in_the_names_of_keys(inputs):
    data = read(inputs / "units_in_key_names.xyz")
    close(data.energies, [-4.336410])
    close(data.forces[0], [0.514221, 1.028441, 1.542662])


@pytest.mark.parametrize(
    ("comment", "forces", "energy", "force"),
    [
        ("energy=2 EnergyUnits=Ha", "forces", HARTREE, HARTREE),
        ("energy=2 unit_energy=a.u. units_of_force=a.u.", "forces", HARTREE, HARTREE / BOHR),
        ('energy=2 e_unit="kcal mol-1"', "forces", KCAL, KCAL),
        ("energy=2 units=real", "forces", KCAL, KCAL),
        ('energy=2 units="eV, Angstrom"', "forces", 1, 1),
        ('energy=2 units="Ry Ry/Bohr"', "forces", HARTREE / 2, HARTREE / 2 / BOHR),
        ('energy=2 units="_JSON {\\"energy\\": \\"meV\\"}"', "forces", 1e-3, 1e-3),
        ("REF_energy=2 REF_energy_unit=Ha REF_forces_unit=eV/A", "REF_forces", HARTREE, 1),
        ("energy=2 Hartree force_unit=eV/Ang", "forces", HARTREE, 1),
        ("dft_energy_hartree=2", "dft_forces_hartree_per_bohr", HARTREE, HARTREE / BOHR),
        ("Energy[kcal/mol]=2", "Forces[kcal/mol/A]", KCAL, KCAL),
        ("energy_in_meV=2", "gradient_eV", 1e-3, -1),
        ("energy(eV)=2", "forces", 1, 1),
        ("energy=2 energy_meV=2000", "forces", 1, 1),
        ("energy_Au=2 dipole_unit=Debye unit=7", "forces", 1, 1),
    ],
)
def test_stated_units_are_applied_once(file_of, tmp_path, comment, forces, energy, force):
    data = read(file_of(frame(comment, f"{forces}:R:3")))
    assert_allclose([data.energies[0], data.forces[0, 0]], [2 * energy, force], rtol=1e-6)
    for name in ("again.xyz", "again.h5"):
        data.write(tmp_path / name)
        assert read(tmp_path / name, pbc="F").fingerprint() == data.fingerprint()


def test_units_of_the_stress_and_of_the_cell(file_of):
    data = read(file_of(frame(f'{BOX}energy=2 stress_GPa="1 2 3 4 5 6" cell_unit=nm')))
    close(data.stresses[0], np.arange(1, 7) * GPA)
    close(data.cells[0], np.multiply(CELL, 10))
    assert (data.energies[0], data.positions[1, 0]) == (2, 2)


@pytest.mark.parametrize(
    ("comment", "forces", "message", "mend", "energy", "force"),
    [
        (
            "energy=2 units=atomic",
            "forces",
            "units=atomic",
            {"energy_unit": "Ha"},
            HARTREE,
            HARTREE,
        ),
        ("energy_au=2", "forces", "no unit for 'forces'", {"force_unit": "eV/A"}, HARTREE, 1),
        ("energy=2", "forces_au", "no unit for 'energy'", {"energy_unit": "eV"}, 1, HARTREE / BOHR),
        ("energy_eV=2", "forces_Ha", "per length, but", {"force_unit": "Ha/A"}, 1, HARTREE),
        ("energy=2 e_unit=eV energy_unit=Ha", "forces", "another key", {"energy_unit": "eV"}, 1, 1),
        ("energy=2 energy_hartree=2.0", "forces", "differ", {"labels": "plain"}, 1, 1),
    ],
)
def test_unclear_units_are_asked_for(file_of, comment, forces, message, mend, energy, force):
    path = file_of(frame(comment, f"{forces}:R:3"))
    with pytest.raises(PotfitError, match=message):
        read(path)
    data = read(path, **mend)
    close([data.energies[0], data.forces[0, 0]], [2 * energy, force])


def test_a_cell_under_the_key_cell(inputs):
    data = read(inputs / "cell_key.xyz")
    assert (data.cells[0].tolist(), data.pbc.all(), data.energies[0]) == (CELL, True, -7.25)
    # ASE makes a molecule of it, and says so in pbc.
    assert "read as not periodic" in read(ase.io.read(inputs / "cell_key.xyz")).summary()


@pytest.mark.parametrize(
    ("comment", "cell"),
    [
        ("Lattice_Vectors=[[4,0,0],[1,5,0],[0,0,6]]", CELL),
        ('unit-cell="4 0 0 1 5 0 0 0 6"', CELL),
        ('box="4 5 6"', np.diag([4, 5, 6])),
        (f'{BOX}cell="2 2 2"', CELL),
        (
            'cell="0 0 0" cell_type=fcc box_id=3 stress="0 0 0 0 0 0" virial="1 1 1 0 0 0"',
            np.zeros((3, 3)),
        ),
    ],
)
def test_other_keys_of_the_cell(file_of, comment, cell):
    data = read(file_of(frame(comment)))
    close(data.cells[0], cell)
    assert data.pbc.all() == np.any(cell)


@pytest.mark.parametrize(
    "comment",
    [
        'cellpar="4 5 6 90 90 80"',
        "box=12.4",
        'supercell="4 0 0 1 5 0 0 0 6"',
        'cell="4,0 5,0 6,0"',
        'stress="1 2 3 4 5 6"',
        "Lattice: 4 0 0 1 5 0 0 0 6",
        "box 12.4 x 12.4 x 12.4",
        "12.4 12.4 12.4",
    ],
)
def test_a_frame_that_shows_a_cell_is_no_molecule_unasked(file_of, comment):
    path = file_of(f"2\n{comment}\nCu 0 0 0\nCu 2 1 0\n")
    with pytest.raises(PotfitError, match=r"frame 0, line 2: the frame has no cell.*--pbc F"):
        read(path)
    assert not read(path, pbc="F").pbc.any()
    assert read(path, cell="4 5 6").pbc.all()


def test_positions_of_ipi(inputs, tmp_path):
    data = read(inputs / "ipi_positions.xyz")
    assert (len(data), data.pbc.all(), sum(data.label_counts().values())) == (2, True, 0)
    close(data.cells[0], [[4.233418, 0, 0], [2.645886, 4.582809, 0], [0, 0, 6.350127]])
    close(data.positions[1], [1.85212, 1.587532, 0])
    data.write(tmp_path / "again.xyz")
    assert read(tmp_path / "again.xyz").fingerprint() == data.fingerprint()


@pytest.mark.parametrize(
    "cell",
    ["(abcABC): 8 9 10 70 80 100", "{H}: 8 1 2 0 9 3 0 0 10", "[GENH]: 8 0 0 1 9 0 2 3 10"],
)
def test_cells_and_units_against_ipi_itself(file_of, cell):
    from ipi.utils.io import read_file

    text = f"2\n# CELL{cell} positions{{angstrom}} cell{{atomic_unit}}\nCu 0 0 0\nCu 2 1 0.5\n"
    data, theirs = read(file_of(text)), read_file("xyz", io.StringIO(text))
    close(data.cells[0], np.array(theirs["cell"].h).T * BOHR)
    close(data.positions.ravel(), np.array(theirs["atoms"].q) * BOHR)


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("positions{", "forces{", "holds i-PI's forces, not positions"),
        ("positions{atomic_unit}", "", "--length-unit"),
        ("60.00000", "", "'Step:' is not a number"),
        ("90.00000", "10.00000", "no cell can have"),
    ],
)
def test_files_of_ipi_that_cannot_be_taken(inputs, file_of, old, new, message):
    with pytest.raises(PotfitError, match=f"line 2: .*{message}"):
        read(file_of((inputs / "ipi_positions.xyz").read_text().replace(old, new)))


def test_forces_in_three_columns(inputs, file_of):
    assert read(inputs / "force_columns.xyz").forces[0].tolist() == [0.1, 0.2, 0.3]
    for stem, sign in (("Force_", 1), ("dft_f", 1), ("grad_", -1)):
        columns = ":".join(f"{stem}{axis}:R:1" for axis in "zyx")
        assert (sign * read(file_of(frame("", columns))).forces[0]).tolist() == [3, 2, 1]
    with pytest.raises(PotfitError, match="only 2 of the columns fx, fy, fz"):
        read(file_of(frame("", "fx:R:1:fy:R:1:q:R:1")))
    with pytest.raises(PotfitError, match="2 sets"):
        read(file_of(frame("", "fx:R:1:fy:R:1:fz:R:1:forces:R:3", "1 2 3 4 5 6")))


def test_an_energy_beside_a_different_one(inputs):
    path = inputs / "energy_and_ref_energy.xyz"
    with pytest.raises(PotfitError, match=r"'energy' and 'REF_energy'.*--labels ref,plain"):
        read(path)
    data = read(path, labels="ref,plain")
    assert (data.energies.tolist(), data.forces[0].tolist()) == ([-7.25, -7.5], [0.1, 0.2, 0.3])
    assert read(path, labels="plain").energies.tolist() == [-7.0, -7.1]


def test_a_stress_beside_a_different_virial(file_of):
    path = file_of(frame(f'{BOX}energy=1 stress="1 1 1 0 0 0" dft_virial="120 0 0 0 0 0"'))
    with pytest.raises(PotfitError, match="'stress' and 'dft_virial'"):
        read(path)
    assert read(path, virial_key="dft_virial", labels="plain").stresses[0, 0] == pytest.approx(-1)


@pytest.mark.parametrize(
    "other",
    ["REF_energy=-7.25000001", "energy_method=PBE", "xc_energy=-1.5", "predicted_energy=-7.2"],
)
def test_keys_that_are_no_rivals(file_of, other):
    assert read(file_of(frame(f"energy=-7.25 {other}"))).energies.tolist() == [-7.25]


def test_a_key_without_a_value(inputs, file_of):
    with pytest.raises(PotfitError, match="frame 1, line 6: Energy= has no value"):
        read(inputs / "empty_energy.xyz")
    with pytest.raises(PotfitError, match="stress= has no value"):
        read(file_of("1\nenergy=1 stress=\nH 0 0 0\n"))
    with pytest.raises(PotfitError, match="'energy' must be a number, but it has no value"):
        read(file_of(frame("energy")))
    assert read(file_of(frame("note= energy=1"))).frame_fields["note"][0] == ""


def test_names_that_differ_in_every_frame_take_one_field(file_of):
    data = read(file_of("".join(f"1\nmol_{i} energy_b3lyp={i}\nH 0 0 0\n" for i in range(1500))))
    assert list(data.frame_fields) == ["rare_fields"]
    assert (data.energies[17], data.frame_fields["rare_fields"][17]) == (17, {"mol_17": True})
    images = [Atoms("H") for _ in range(1001)]
    for index, atoms in enumerate(images):
        atoms.arrays[f"column_{index}"] = np.zeros(1)
    with pytest.raises(PotfitError, match="keys of the atoms is 1,001, but the limit is 1,000"):
        read(images)


def test_choices_in_any_letter_case(file_of):
    data = read(file_of(frame("energy=1")), force_sign="Gradient", energy_key="NONE")
    assert (data.forces[0, 0], data.label_counts()["energy"]) == (-1, 0)
    with pytest.raises(PotfitError, match="whole number from 1"):
        read(file_of(frame("energy=1")), every=0)


@pytest.mark.parametrize(("keyword", "sign"), [("PlusStress", "compression"), ("Stress", None)])
def test_only_the_newer_keyword_of_mtp_states_its_sign(file_of, keyword, sign):
    text = (
        "BEGIN_CFG\nSize\n1\nSupercell\n2 0 0\n0 2 0\n0 0 2\nAtomData: type direct_x direct_y "
        f"direct_z\n0 0 0 0\n{keyword}: xx yy zz yz xz xy\n8 0 0 0 0 0\nEND_CFG\n"
    )
    data = read(file_of(text, "a.cfg"), elements="Cu")
    assert data.sources[0].conventions.stress_sign == sign
    close(data.stresses[0, 0], -1)
    close(read(file_of(text, "a.cfg"), elements="Cu", stress_sign="tension").stresses[0, 0], 1)
