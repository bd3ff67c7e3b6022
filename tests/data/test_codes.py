"""The outputs of electronic-structure codes, against values worked out by hand."""

import json
import re
import shutil
import zlib

import ase.io
import lmdb
import numpy as np
import pytest
from ase.calculators.singlepoint import SinglePointCalculator
from ase.io import jsonio
from numpy.testing import assert_allclose

from potfit import PotfitError, read

HARTREE, BOHR = 27.211386, 0.52917721
CELL = [[4, 0, 0], [1, 5, 0], [0, 0, 6]]
FORCE = np.array([0.1, 0.2, 0.3])
ATOMIC_FORCE = np.array([0.514221, 1.028441, 1.542662])
STRESS = [-0.006242, -0.012483, -0.018725, -0.003121, -0.003745, -0.002497]
ATOMIC_ENERGIES = [-6.802847, -7.074960]


def close(actual, expected):
    assert np.shape(actual) == np.shape(expected)
    assert_allclose(actual, expected, rtol=1e-6, atol=1e-6)


@pytest.fixture
def codes(inputs):
    return inputs / "codes"


@pytest.fixture
def edited(codes, tmp_path):
    """A copy of a sample, in whose file `name` each old text is replaced by the new after it."""

    def edit(name, *texts):
        top = name.split("/")[0]
        if not (tmp_path / top).exists():
            (shutil.copytree if (codes / top).is_dir() else shutil.copy)(
                codes / top, tmp_path / top
            )
        text = (tmp_path / name).read_text() if texts else ""
        for old, new in zip(texts[::2], texts[1::2], strict=True):
            assert old in text
            text = text.replace(old, new)
            (tmp_path / name).write_text(text)
        return tmp_path / top

    return edit


@pytest.mark.parametrize(
    ("name", "energies", "force", "cell", "stress", "note"),
    [
        ("vasp_band_run", [-7.25], FORCE, CELL, STRESS, "ICHARG=11"),
        ("vasp_twins", [-7.25, -7.5], FORCE, CELL, STRESS, "vasprun.xml.relax1 holds too"),
        ("vasp_one_unconverged", [-7.25, -7.5], FORCE, CELL, STRESS, "job2"),
        ("vasp_one_killed", [-7.25, -7.5], FORCE, CELL, STRESS, "job2"),
        ("OUTCAR.lepsilon", [-7.25], FORCE, CELL, STRESS, ""),
        ("vasprun_ibrion8.xml", [-7.25], FORCE, CELL, STRESS, ""),
        ("ML_AB", [-7.25, -7.5], FORCE, CELL, STRESS, ""),
        ("aenet.xsf", [-7.25], FORCE, CELL, None, ""),
        ("fitsnap.json", [-7.25], FORCE, CELL, STRESS, ""),
        ("frames.aselmdb", [-7.25, -7.5], FORCE, np.diag([4, 5, 5]), None, ""),
        ("castep.md", ATOMIC_ENERGIES, ATOMIC_FORCE, np.diag([8, 10, 12]) * BOHR, None, ""),
        (
            "cp2k_angles",
            ATOMIC_ENERGIES,
            ATOMIC_FORCE,
            [[4, 0, 0], [2.5, 4.330127, 0], [0, 0, 6]],
            None,
            "",
        ),
        ("cp2k_force_unit", ATOMIC_ENERGIES, FORCE, np.diag([4, 5, 6]), None, ""),
        ("cp2k_energy_in_ev.log", [-7.25], ATOMIC_FORCE, np.diag([4, 5, 6]), None, ""),
        *(
            (name, ATOMIC_ENERGIES, ATOMIC_FORCE, np.diag([4, 5, 6]), None, "")
            for name in (
                "cp2k_forces_renamed",
                "cp2k_forces_renamed/forces.xyz",
                "cp2k_forces_filename",
                "cp2k_forces_filename/cu-pos-1.xyz",
                "cp2k_npt_no_cell_file",
            )
        ),
        (
            "cp2k_cut_then_rerun.log",
            [-6.802847],
            ATOMIC_FORCE,
            np.diag([4, 5, 6]),
            None,
            "not whole",
        ),
        (
            "pw_not_converged.out",
            [-6.802847],
            ATOMIC_FORCE / 2,
            np.diag([8, 10, 12]) * BOHR,
            None,
            "1 unconverged step",
        ),
    ],
)
def test_samples(codes, name, energies, force, cell, stress, note):
    data = read(codes / name)
    close(data.energies, energies)
    close(data.forces[:2], [force, -force])
    close(data.cells[0], cell)
    close(data.stresses[0], stress or np.full(6, np.nan))
    assert data.pbc.all()
    assert data.positions[1, 0] > 1.7
    assert note in data.summary()


@pytest.mark.parametrize(
    ("name", "old", "new", "words"),
    [
        ("vasp_twins/OUTCAR.relax1", "ICHARG =      2", "ICHARG =     12", "ICHARG=12"),
        ("vasp_twins/OUTCAR.relax1", "ISTART =      0", "IALGO  =      2", "IALGO=2"),
        ("vasp_twins/OUTCAR.relax1", "EDIFF is reached", "hard stop was set", "2 unconverged"),
        ("pw_not_converged.out", "0.00000040", "0.00000140", "2 unconverged"),
        ("pw_repeated_force_line.out", "JOB", "JOB", "line 37: atom 1 is out of turn"),
        ("pw_not_converged.out", "     iteration # 20", " @ DRIVER MODE: Received", "driver mode"),
        ("pw_not_converged.out", "ATOMIC_POSITIONS", "", "did not print the positions"),
        ("gaussian_standard_orientation.log", " H        ", " H 1 R ", "standard orientation"),
        ("gaussian_standard_orientation.log", "   1.   ", "   1.89 ", "standard orientation"),
        (
            "gaussian_standard_orientation.log",
            " SCF",
            " Convergence criterion not met\n SCF",
            "1 unc",
        ),
        ("gaussian_standard_orientation.log", " *****", " Total Energy, E(TD-HF)", "excited"),
        (
            "cp2k_energy_in_ev.log",
            "FORCES|      2",
            "FORCES|      1",
            "line 26: expected the force",
        ),
        ("fitsnap.json", '"bar"', '"psi"', "psi"),
    ],
)
def test_what_is_no_label_is_refused(edited, tmp_path, name, old, new, words):
    edited(name, old, new)
    with pytest.raises(PotfitError, match=words):
        read(tmp_path / name)


@pytest.mark.parametrize("name", [None, "ase:gaussian-out", "GAUSSIAN"])
def test_gaussian_forces_and_positions_share_their_axes(codes, name):
    data = read(codes / "gaussian_standard_orientation.log", format=name)
    close(data.energies, [-2732.023157])
    close(data.forces[0], [2.571103, 0, 0])
    close(data.positions, [[0, 0, 0], [1, 0, 0]])


def test_gaussian_jobs_with_an_input_orientation(codes, file_of):
    text = (codes / "gaussian_standard_orientation.log").read_text()
    table = text[text.index("        Standard") : text.index(" SCF Done")]
    given = table.replace("Standard", "Input").replace(
        "0.000000   -0.900000", "1.000000    0.100000"
    )
    first = text.replace(table, given + table).replace(" Normal", " 1\\1\\GINC-A\\\\@\n Normal")
    second = first.replace("-100.4", "-100.1").replace(
        "=  0 Multiplicity = 1", "=  1 Multiplicity = 2"
    )
    data = read(file_of(first + first + second, "a.log"))
    close(data.energies / HARTREE, [-100.4, -100.1])
    close(data.positions[1] - data.positions[0], [0, 1, 0])
    assert data.frame_fields["charge"].tolist() == [0, 1]


def test_xsf_without_an_energy_is_in_hartree_and_aenet_molecules_are_not(codes, file_of):
    text = (codes / "aenet.xsf").read_text()
    close(read(codes / "aenet.xsf", format="ase:xsf").forces[0], FORCE)
    close(read(file_of(text[text.index("CRYSTAL") :], "a.xsf")).forces[0], FORCE * HARTREE)
    data = read(
        file_of("# total energy = -1.5 eV\n\nATOMS\n1 0 0 0 1 2 3\nH 1 0 0 0 0 0\n", "b.xsf")
    )
    assert (data.energies[0], data.forces[0, 2], data.pbc.any()) == (-1.5, 3, False)


def test_an_unconverged_job_that_ase_would_read(codes, file_of):
    text = (codes / "pw_not_converged.out").read_text().replace("has been", "NOT", 1)
    with pytest.raises(PotfitError, match="line 32: a step did not converge"):
        read(file_of(text, "pw.out"), format="ase:espresso-out")


def test_a_diverged_step_with_overflowing_numbers_is_only_unconverged(codes, edited):
    edited("vasp_one_unconverged/job2/OUTCAR", " 0.200000", "*********")
    folder = edited("vasp_one_unconverged/job2/OUTCAR")
    assert read(folder).energies.tolist() == [-7.25, -7.5]


def test_a_response_that_was_killed_leaves_the_ground_state(codes, file_of):
    text = (codes / "OUTCAR.lepsilon").read_text()
    assert read(file_of(text[: text.index("Direction:   3")], "OUTCAR")).energies.tolist() == [
        -7.25
    ]


@pytest.mark.parametrize(
    ("name", "end"), [("OUTCAR.lepsilon", "  FREE ENERGIE"), ("pw_not_converged.out", "atom    2")]
)
def test_a_rerun_that_follows_a_cut_is_read(codes, file_of, name, end):
    text = (codes / name).read_text()
    data = read(file_of(text[: text.index(end)] + "\n" + text, name))
    assert data.fingerprint() == read(codes / name).fingerprint()
    assert "cut off at line" in data.summary()


def test_charged_cells_say_so(public_data, file_of, edited):
    for name, old, new in (
        ("vasp/OUTCAR.h2o.md", "NELECT =      16.0", "NELECT =      15.0"),
        ("vasp/vasprun.h2o.md.xml", '"NELECT">     16.0', '"NELECT">     15.0'),
        ("qe/Al.out", "electrons       =        12.00", "electrons       =        11.00"),
        ("cp2k/aimd_stress/cp2k.log", f"Charge{' ' * 67}0", "Charge   1"),
    ):
        path = public_data / "formats" / name
        assert "charge" not in read(path).frame_fields
        assert read(file_of(path.read_text().replace(old, new))).frame_fields["charge"][0] == 1


@pytest.mark.parametrize(
    "cell",
    [
        "ABC [nm] .4 .5 .6\nANGLE [rad] 1.5707963268 1.5707963268 1.0471975512",
        "@SET C 6.0\nABC 4 5 ${C}\n@IF 0\nANGLES 90 90 120\n@ENDIF\nalpha_beta_gamma 90 90 60",
        "@INCLUDE 'cell.inc'",
    ],
)
def test_cp2k_cells_as_people_write_them(codes, edited, cell):
    folder = edited("cp2k_angles/cu.inp", "ABC 4.0 5.0 6.0\n      ANGLES 90 90 60", cell)
    (folder / "cell.inc").write_text("A 4 0 0\nB 2.5 4.330127 0\nC 0 0 6\n")
    close(read(folder).cells, read(codes / "cp2k_angles").cells)


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("ANGLES 90 90 60", "SYMMETRY HEXAGONAL"),
        ("ANGLES 90 90 60", "CELL_FILE_NAME a.cif"),
        ("&MOTION", "&EXT_RESTART\nRESTART_FILE_NAME npt-1.restart\n&END\n&MOTION"),
    ],
)
def test_a_cp2k_cell_that_the_input_does_not_settle(edited, old, new):
    with pytest.raises(PotfitError, match="the cell is unknown"):
        read(edited("cp2k_angles/cu.inp", old, new))


def test_cp2k_units_of_the_trajectory_and_the_log(edited):
    section = "&TRAJECTORY\nUNIT bohr\n&END\n&FORCES ON"
    data = read(
        edited("cp2k_force_unit/cu.inp", "&FORCES ON", section, "eV*angstrom^-1", "nm^-1*kjmol")
    )
    close(data.positions[1], np.array([1.8, 1.6, 0]) * BOHR)
    close(data.cells[0], np.diag([4, 5, 6]))
    close(data.forces[0], FORCE / 964.85332)
    with pytest.raises(PotfitError, match=r"UNIT of &FORCES .*--force-unit"):
        read(edited("cp2k_force_unit/cu.inp", "nm^-1*kjmol", "N"))
    log = edited("cp2k_energy_in_ev.log", "[angstrom]", "[bohr]", "IN ANGSTROM", "IN BOHR")
    data = read(edited(log.name, "[hartree/bohr]", "[eV/angstrom]"))
    close(
        [data.cells[0, 0, 0], data.positions[1, 0], data.forces[0, 0]], [4 * BOHR, 1.8 * BOHR, 0.01]
    )


def test_cp2k_forces_of_another_size_than_the_log_has(codes, edited):
    folder = edited("cp2k_force_unit/cu.inp", "UNIT eV*angstrom^-1", "")
    log = (codes / "cp2k_cut_then_rerun.log").read_text().replace("ENERGY_FORCE", "MD")
    (folder / "cu.log").write_text(log.replace("E-02", "E-03"))
    with pytest.raises(PotfitError, match="100 times those of the log"):
        read(folder)


def test_cp2k_files_whose_names_say_nothing(edited):
    folder = edited("cp2k_forces_renamed/cu.inp")
    (folder / "forces.xyz").rename(folder / "f.xyz")
    with pytest.raises(PotfitError, match=r"whether f\.xyz holds the forces"):
        read(folder)
    edited("cp2k_forces_renamed/cu.inp", "&FORCES ON", "&FORCES\nFILENAME =f.xyz")
    close(read(folder).forces[0], ATOMIC_FORCE)
    (folder / "cu-pos-1.xyz").rename(folder / "p.xyz")
    close(read(folder).forces[0], ATOMIC_FORCE)
    (folder / "cu.inp").unlink()
    with pytest.raises(PotfitError, match="holds the positions"):
        read(folder)
    (folder / "p.xyz").unlink()
    with pytest.raises(PotfitError, match="not positions"):
        read(folder)


def test_cp2k_single_point_with_its_forces_in_a_file(codes, file_of):
    text = (codes / "cp2k_energy_in_ev.log").read_text()
    table = text[text.index(" FORCES|") : text.index("  **** ****")]
    file_of(table, "cu-forces-1_0.xyz")
    close(read(file_of(text.replace(table, ""), "cu.log").parent).forces[0], ATOMIC_FORCE)


def test_cp2k_single_points_appended_to_one_log(codes, file_of):
    text = (codes / "cp2k_energy_in_ev.log").read_text()
    second = text.replace("-7.25", "-7.50").replace("1.800000", "1.900000")
    data = read(file_of(text + text[: text.index("7.25") + 3] + second, "cu.log"))
    close(data.energies, [-7.25, -7.5])
    close(data.positions[[1, 3], 0], [1.8, 1.9])


def test_cp2k_fixed_atoms_have_no_forces(edited):
    edited("cp2k_angles/cu.inp", "&MOTION", "&MOTION\n&CONSTRAINT\n&FIXED_ATOMS\n&END\n&END")
    data = read(edited("cp2k_angles/cu-frc-1.xyz", " 0.0300000000", " 0.0000000000"))
    assert np.isnan(data.forces[:2]).tolist() == [[False, False, True], [False] * 3]


def test_cp2k_changing_cells(codes, edited):
    close(read(codes / "cp2k_npt_no_cell_file").cells[1], np.diag([4.04, 5.05, 6.06]))
    edges = " MD| Cell lengths [ang]"
    folder = edited(
        "cp2k_npt_no_cell_file/cu.log", edges, f" MD| Cell angles [deg] 90 91 90\n{edges}"
    )
    with pytest.raises(PotfitError, match=r"frame 1: .*orientation"):
        read(folder)
    # After a restart, step 1 is there twice.
    for name in ("cu-pos-1.xyz", "cu-frc-1.xyz"):
        text = (folder / name).read_text()
        (folder / name).write_text(text + text[len(text) // 2 :].replace("-0.26", "-0.27"))
    rows = (f"{step} 0.0 {edge} 0 0 0 5 0 0 0 6 120\n" for step, edge in ((0, 4), (1, 5), (1, 6)))
    (folder / "cu-1.cell").write_text("".join(rows))
    assert read(folder).cells[:, 0, 0].tolist() == [4, 5, 6]


def test_cp2k_takes_the_cell_of_the_run_that_wrote_the_frames(codes, edited):
    folder = edited("cp2k_force_unit/cu.inp")
    log = (codes / "cp2k_npt_no_cell_file/cu.log").read_text().replace("NPT_I", "NVE")
    stale = log.replace("-0.2", "-0.3").replace("4.000     0.000", "4.500     0.000")
    (folder / "cu.log").write_text(stale + log)
    assert read(folder).cells[:, 0, 0].tolist() == [4, 4]


def test_castep_against_what_ase_writes(alloy, tmp_path):
    for name in ("castep-md", "castep-geom"):
        images = [atoms.copy() for atoms in alloy[:2]]
        for atoms, labelled in zip(images, alloy, strict=False):
            results = labelled.calc.results
            atoms.calc = SinglePointCalculator(atoms, free_energy=results["energy"], **results)
            atoms.set_velocities(np.full((len(atoms), 3), 0.02 * (name == "castep-md")))
        ase.io.write(tmp_path / name, images, format=name)
        data, expected = read(tmp_path / name), read(alloy[:2])
        for array in ("positions", "energies", "forces", "stresses"):
            close(getattr(data, array), getattr(expected, array))


def test_fitsnap_units(codes, edited):
    data = read(edited("fitsnap.json", '"bar"', '"kB"'))
    close(data.stresses / 1000, [STRESS])


def test_aselmdb_rows_that_are_refused(codes, tmp_path):
    def database(name, row):
        with lmdb.open(str(tmp_path / name), subdir=False) as file, file.begin(write=True) as write:
            write.put(b"1", row)
        return tmp_path / name

    row = {"numbers": [1], "positions": [[0, 0, 0]], "cell": np.eye(3), "pbc": [False] * 3}
    assert (
        read(database("a", zlib.compress(jsonio.encode(row | {"energy": 2.0}).encode()))).energies
        == 2
    )
    huge = {"positions": {"__ndarray__": [[10**9, 3], "float64", [0]]}}
    with pytest.raises(PotfitError, match="claims the shape"):
        read(database("b", zlib.compress(json.dumps(huge).encode())))
    with pytest.raises(PotfitError, match="pickles"):
        read(database("c", b"\x80\x04N."))
    (tmp_path / "d").write_bytes((codes / "frames.aselmdb").read_bytes()[:8192])
    with pytest.raises(PotfitError, match="cut off"):
        read(tmp_path / "d")


@pytest.mark.parametrize(
    ("name", "table"),
    [
        ("OUTCAR.lepsilon", "0.100000"),
        ("vasprun_ibrion8.xml", "0.10000000"),
        ("ML_AB", "0.10000000"),
        ("aenet.xsf", "0.10000000"),
        ("castep.md", "<-- F"),
        ("cp2k_energy_in_ev.log", "FORCES|      "),
        ("pw_not_converged.out", "force =    "),
        ("gaussian_standard_orientation.log", "0.050000000 "),
    ],
)
def test_a_damaged_line_of_forces_changes_nothing_or_is_named(codes, tmp_path, name, table):
    lines, whole = (codes / name).read_text().splitlines(keepends=True), read(codes / name)
    rows = [at for at, line in enumerate(lines) if table in line]
    assert rows
    for at in rows:
        for damaged in ([], [lines[at]] * 2, [lines[at].replace(".", ".x")]):
            (tmp_path / name).write_text("".join([*lines[:at], *damaged, *lines[at + 1 :]]))
            try:
                assert read(tmp_path / name).fingerprint() == whole.fingerprint()
            except PotfitError as error:
                assert re.search(r"line \d", str(error))


@pytest.mark.parametrize(
    "text",
    ["GIN_CFG\nSize\n1\nEND_CFG\n", "N 1 1\n#X 9 0 0\n#Y 0 9 0\n#Z 0 0 9\n#F\n0 0 0 0 0 0 0\n"],
)
def test_a_damaged_first_line_is_named(file_of, text):
    with pytest.raises(PotfitError, match=r"frame 0, line 1: (?!cannot be read)"):
        read(file_of(text, "a.cfg"))
