"""Files as other programs write them, against independent readers and hand calculation."""

import gzip
import shutil

import ase.db
import ase.io
import dpdata
import h5py
import numpy as np
import pytest
import znh5md
from numpy.testing import assert_allclose

from potfit import PotfitError, read

HARTREE, BOHR, KCAL, GPA = 27.211386, 0.52917721, 0.04336410, 1 / 160.21766


@pytest.fixture
def samples(public_data):
    return public_data / "formats"


def close(actual, expected, atol=1e-9):
    """Equal to within the differences between editions of the physical constants."""
    assert np.shape(actual) == np.shape(expected)
    assert_allclose(actual, expected, rtol=5e-7, atol=atol, equal_nan=False)


def voigt(matrices):
    return np.reshape(matrices, (-1, 9))[:, [0, 4, 8, 5, 2, 1]]


def assert_geometry(data, images):
    assert data.numbers.tolist() == [z for atoms in images for z in atoms.numbers]
    assert data.pbc.tolist() == [atoms.pbc.tolist() for atoms in images]
    close(data.positions, np.concatenate([atoms.positions for atoms in images]))
    close(data.cells, np.array([atoms.cell for atoms in images]))


def assert_like_dpdata(data, system, atol=1e-9):
    symbols = np.array(system["atom_names"])[system["atom_types"]]
    assert data.to_atoms()[0].get_chemical_symbols() == symbols.tolist()
    close(data.energies, system["energies"], atol)
    rotations = np.broadcast_to(np.eye(3), data.cells.shape)
    if "virials" in system.data:
        # dpdata turns each frame so that its cell is lower triangular.
        rotations = np.linalg.solve(system["cells"], data.cells)
        close(rotations @ rotations.mT, np.broadcast_to(np.eye(3), data.cells.shape), atol)
        virials = rotations.mT @ system["virials"] @ rotations
        close(data.stresses, -voigt(virials) / np.linalg.det(data.cells)[:, None], 1e-8)
    close(data.positions, (system["coords"] @ rotations).reshape(-1, 3), atol)
    close(data.forces, (system["forces"] @ rotations).reshape(-1, 3), atol)


@pytest.mark.parametrize(
    ("name", "energy", "forces", "virial"),
    [
        ("extxyz_ase/SPICE_small_with_charges.xyz", "energy", "forces", None),
        ("extxyz_ase/small_materials_test.extxyz", "energy", "forces", None),
        ("extxyz_gap/gap_sample.xyz", "energy", "force", None),
        ("extxyz_gap/uf3_w14_subset.xyz", "energy", "force", None),
        ("extxyz_gap/Si.np1.xyz", "dft_energy", "dft_force", "dft_virial"),
        ("extxyz_mace_ref/autoplex_REF.extxyz", "ref_energy", "ref_forces", "ref_virial"),
        ("extxyz_nep/PbTe_train.xyz", "energy", "force", None),
        ("extxyz_nep/fixture_train.xyz", "energy", "force", None),
        ("extxyz_nep/capitalised_keys.xyz", "energy", "forces", "virial"),
    ],
)
def test_extended_xyz_against_ase(samples, name, energy, forces, virial):
    options = {"labels": "dft", "isolated_atoms": "keep"} if "np1" in name else {}
    data, images = read(samples / name, **options), ase.io.read(samples / name, ":")
    assert_geometry(data, images)
    for frame, atoms in zip(data, images, strict=True):
        found = atoms.info | atoms.arrays | (atoms.calc.results if atoms.calc else {})
        found = {key.lower(): value for key, value in found.items()}
        assert frame.energies[0] == found[energy]
        close(frame.forces, found[forces])
        if virial in found:
            close(frame.stresses, -voigt(found[virial]) / atoms.get_volume(), 1e-7)
        elif virial is None and "stress" in found:
            close(frame.stresses[0], found["stress"])
        else:
            assert np.isnan(frame.stresses).all()


@pytest.mark.parametrize(
    "name",
    ["vasp/OUTCAR.h2o.md", "vasp/vasprun.h2o.md.xml", "vasp/vasprun.relax.xml", "ase/MoS2.traj"],
)
def test_free_energies_forces_and_stress_against_ase(samples, name):
    data, images = read(samples / name), ase.io.read(samples / name, ":")
    assert_geometry(data, images)
    close(data.energies, [atoms.calc.results["free_energy"] for atoms in images])
    close(data.forces, np.concatenate([atoms.calc.results["forces"] for atoms in images]))
    close(data.stresses, [atoms.get_stress(apply_constraint=False) for atoms in images], 1e-7)


@pytest.mark.filterwarnings("ignore:.*not collected")
@pytest.mark.parametrize(
    ("name", "indices", "note"),
    [
        ("OUTCAR.ch4.unconverged", [2], "2 unconverged steps (ending at NELM) left out"),
        ("OUTCAR.ch4.ml", [0, 1, 2, 5], "6 machine-learned steps left out"),
    ],
)
def test_vasp_steps_that_are_no_labels(samples, name, indices, note):
    data = read(samples / "vasp" / name)
    assert_like_dpdata(data, dpdata.LabeledSystem(samples / "vasp" / name, fmt="vasp/outcar"))
    assert data.origins[:, 1].tolist() == indices
    assert note in data.summary()


def test_vasprun_with_nelm_and_pstress(samples, file_of):
    text = (samples / "vasp/vasprun.h2o.md.xml").read_text()
    plain = read(file_of(text))
    capped = file_of(text.replace('"NELM">    60', '"NELM">    20'))
    assert read(capped).energies.tolist() == plain.energies[1:].tolist()
    assert len(read(capped, keep_unconverged=True)) == 3
    pressed = file_of(text.replace('"PSTRESS">      0.00000000', '"PSTRESS">     10.00000000'))
    close(read(pressed).energies, plain.energies - 1000 * GPA)


def test_a_run_is_read_once_from_its_folder(samples, tmp_path):
    shutil.copy(samples / "vasp/OUTCAR.h2o.md", tmp_path / "OUTCAR")
    shutil.copy(samples / "vasp/vasprun.h2o.md.xml", tmp_path / "vasprun.xml")
    assert len(read(tmp_path)) == 3
    assert len(read(samples / "cp2k/*.xyz")) == 5
    # The run in the subfolder adds one frame, and its converted copy none.
    assert len(read(samples / "cp2k")) == 6


@pytest.mark.parametrize(("name", "rydbergs"), [("01.out", -16.15090531), ("Al.out", -21.76175741)])
def test_espresso_takes_the_last_energy_of_a_step(samples, name, rydbergs):
    data, atoms = (
        read(samples / "qe" / name),
        ase.io.read(samples / "qe" / name, format="espresso-out"),
    )
    assert_geometry(data, [atoms])
    close(data.energies, [rydbergs * HARTREE / 2])
    close(data.forces, atoms.get_forces())
    close(data.stresses[0], atoms.get_stress())


def test_espresso_relaxation(samples, file_of):
    text = (samples / "qe/Al.out").read_text()
    step = text[text.rindex("!    total") : text.index("     Writing output")]
    cards = (
        "CELL_PARAMETERS (angstrom)\n 5 0 0\n 0 4 0\n 0 0 4\n\nATOMIC_POSITIONS (crystal)\n"
        "Al 0.1 0 0\nAl 0 0.5 0.5\nAl 0.5 0 0.5\nAl 0.5 0.5 0\n\n"
    )
    failed = cards + "     convergence NOT achieved after 200 iterations: stopping\n"
    data = read(
        file_of(text.replace(step, step + cards + step.replace("-21.76", "-21.86") + failed))
    )
    close(data.energies * 2 / HARTREE, [-21.76175741, -21.86175741])
    close(data.positions[4], [0.5, 0, 0])
    assert "1 unconverged step" in data.summary()


@pytest.mark.parametrize("name", ["DPGEN-pos-1.xyz", "DPGEN-frc-1.xyz"])
def test_cp2k_positions_and_forces(samples, name):
    data = read(samples / "cp2k" / name)
    positions, forces = (
        np.concatenate(
            [atoms.positions for atoms in ase.io.read(samples / f"cp2k/DPGEN-{kind}-1.xyz", ":")]
        )
        for kind in ("pos", "frc")
    )
    close(data.positions, positions)
    close(data.forces, forces * HARTREE / BOHR)
    close(data.energies[[0, 4]] / HARTREE, [-12660.6289171951, -12660.7172049178])
    close(data.cells[4], np.diag([10.451, 12.068, 39.754]))


@pytest.mark.parametrize("name", ["", "cp2k.log", "DPGEN-pos-1.xyz"])
def test_cp2k_log_with_stress(samples, name):
    run = samples / "cp2k/aimd_stress"
    data = read(run / name)
    assert_like_dpdata(data, dpdata.LabeledSystem(run / "deepmd", fmt="deepmd/npy"))
    assert "6 steps of the log without positions left out" in data.summary()


NEW_CP2K_LOG = """
 CP2K| version string:                       CP2K version 2025.1
 CELL| Vector a [angstrom]:       8.000     0.000     0.000   |a| =     8.000000
 CELL| Vector b [angstrom]:       0.000     9.000     0.000   |b| =     9.000000
 CELL| Vector c [angstrom]:       0.000     0.000     7.000   |c| =     7.000000
 CELL| Periodicity                                                    XY
 MODULE QUICKSTEP: ATOMIC COORDINATES IN ANGSTROM

   Atom Kind Element         X             Y             Z       Z(eff)     Mass
      1    1 H     1      0.000000      0.000000      0.000000   1.0000   1.0079
      2    1 H     1      0.750000      0.000000      0.000000   1.0000   1.0079

  *** SCF run converged in     9 steps ***
 ENERGY| Total FORCE_EVAL ( QS ) energy [hartree]             -1.150000000000

 FORCES| Atomic forces [hartree/bohr]
 FORCES|   Atom     x               y               z               |f|
 FORCES|      1  1.00000000E-02  0.00000000E+00  0.00000000E+00   1.00000000E-02
 FORCES|      2 -1.00000000E-02  0.00000000E+00  0.00000000E+00   1.00000000E-02
 FORCES| Sum     0.00000000E+00  0.00000000E+00  0.00000000E+00

 STRESS| Analytical stress tensor [bar]
 STRESS|                        x                   y                   z
 STRESS|      x       -2.00000000000E+04   1.00000000000E+04   0.00000000000E+00
 STRESS|      y        1.00000000000E+04   0.00000000000E+00   0.00000000000E+00
 STRESS|      z        0.00000000000E+00   0.00000000000E+00   0.00000000000E+00
  PROGRAM ENDED AT
"""


def test_cp2k_single_point_in_the_newer_layout(file_of):
    data = read(file_of(NEW_CP2K_LOG, "h2.out"))
    close(data.energies, [-1.15 * HARTREE])
    close(data.forces[:, 0], np.array([0.01, -0.01]) * HARTREE / BOHR)
    close(data.stresses[0], np.array([2, 0, 0, 0, 0, -1]) * GPA)
    assert (data.positions[1, 0], data.pbc[0].tolist()) == (0.75, [True, True, False])
    with pytest.raises(PotfitError, match="1 unconverged step"):
        read(file_of(NEW_CP2K_LOG.replace("run converged", "run NOT converged"), "h2.out"))


def test_cp2k_cells_and_mismatched_files(file_of):
    def xyz(energy):
        return "".join(
            f"1\n i = {i}, time = 0.5, E = {energy - i}\nH 0.1 0.2 0.3\n" for i in (0, 1)
        )

    path = file_of(xyz(-1.0), "md-pos-1.xyz")
    with pytest.raises(PotfitError, match="the cell is unknown"):
        read(path)
    text = "&SUBSYS\n&CELL\nABC [bohr] 10 10 20\n&END CELL\n&END SUBSYS\n"
    file_of(text, "md.inp")
    close(read(path).cells[1], np.diag([10, 10, 20]) * BOHR)
    file_of("ENSEMBLE NPT_I\n" + text, "md.inp")
    with pytest.raises(PotfitError, match="the cell changes"):
        read(path)
    file_of("# Step\n0 0.0 5 0 0 0 5 0 0 0 5 125\n1 0.5 6 0 0 1 6 0 0 0 6 216\n", "md-1.cell")
    close(read(path).cells[1], [[6, 0, 0], [1, 6, 0], [0, 0, 6]])
    file_of(xyz(-7.0), "md-frc-1.xyz")
    with pytest.raises(PotfitError, match="must come from one run"):
        read(path)


def test_deepmd_against_dpdata(samples, public_data):
    raw = samples / "deepmd/raw_h2o"
    with pytest.raises(PotfitError, match="--elements 0:SYMBOL,1:SYMBOL"):
        read(raw)
    expected = dpdata.LabeledSystem(raw, fmt="deepmd/raw", type_map=["O", "H"])
    assert_like_dpdata(read(raw, elements="O,H"), expected)
    for folder, periodic in (
        (samples / "deepmd/nopbc_C3H3O4", False),
        (public_data / "water/data_1", True),
    ):
        data = read(folder)
        assert_like_dpdata(data, dpdata.LabeledSystem(folder, fmt="deepmd/npy"))
        assert (data.pbc == periodic).all()
    assert len(read(public_data / "water")) == 400


def test_deepmd_mixed_types_and_unequal_files(file_of, tmp_path):
    for name, text in {
        "type.raw": "0 0\n",
        "type_map.raw": "O H\n",
        "nopbc": "",
        "real_atom_types.raw": "0 1\n1 -1\n",
        "coord.raw": "0 0 0 1 0 0\n2 0 0 0 0 0\n",
        "energy.raw": "1\n2\n",
    }.items():
        file_of(text, name)
    data = read(tmp_path, isolated_atoms="keep")
    assert (data.numbers.tolist(), data.positions[:, 0].tolist()) == ([8, 1, 1], [0, 1, 2])
    file_of("1\n", "energy.raw")
    with pytest.raises(PotfitError, match="does not fit 2 frames"):
        read(tmp_path)


def test_formats_through_dpdata(samples):
    path = samples / "vasp/OUTCAR.h2o.md"
    data = read(path, format="dpdata:vasp/outcar")
    close(data.stresses, read(path).stresses, 1e-8)
    close(data.energies, read(path).energies)


def test_n2p2_in_atomic_units_and_not(samples):
    water, sulfide = samples / "n2p2/H2O_RPBE-D3.input.data", samples / "n2p2/Cu2S_PBE.input.data"
    data, images = read(water), ase.io.read(water, ":", format="runnerdata")
    assert_geometry(data, images)
    close(data.energies, [atoms.get_potential_energy() for atoms in images])
    close(data.forces, np.concatenate([atoms.get_forces() for atoms in images]))
    # This one comes from VASP in eV and Å: in Bohr its Cu-S bonds would be 1.2 Å long.
    with pytest.raises(PotfitError, match="--length-unit Ang"):
        read(sulfide)
    with pytest.raises(PotfitError, match="--energy-unit"):
        read(sulfide, length_unit="Ang")
    data = read(sulfide, length_unit="Ang", energy_unit="eV")
    assert (len(data), data.energies[0], data.cells[0, 2, 0]) == (20, -567.404752, -6.055885795)
    assert data.forces[0].tolist() == [0.107416, 0.024235, -0.891279]


def test_mtp_by_hand(samples, file_of):
    data = read(samples / "mtp/Mo_train.cfg", elements="Mo")
    assert (len(data), data.elements, data.energies[0]) == (10, (42,), -581.6806102)
    assert data.forces[0].tolist() == [0.657488, -0.288644, -1.848937]
    virial = np.array([40.332803, 39.686612, 40.379478, 0.460838, -3.186849, -1.136375])
    close(data.stresses[0], -virial / 9.450121**3)

    text = (
        "BEGIN_CFG\nSize\n1\nSupercell\n2 0 0\n0 2 0\n0 0 2\n"
        "AtomData: id type direct_x direct_y direct_z\n1 1 0.5 0 0\n"
        "PlusStress: xx yy zz xy yz xz\n8 16 24 32 40 48\nFeature EFS_by VASP\nEND_CFG\n"
    )
    data = read(file_of(text, "a.cfg"), elements="Cu,Au")
    assert (data.numbers[0], data.positions[0, 0], data.frame_fields["EFS_by"][0]) == (
        79,
        1,
        "VASP",
    )
    close(data.stresses[0], [-1, -2, -3, -5, -6, -4])


@pytest.mark.parametrize(("name", "elements"), [("Si", (14,)), ("CdTe", (30, 80))])
def test_potfit_configurations_by_hand(samples, file_of, name, elements):
    path = samples / f"potfit/{name}_sw.config"
    data, table = read(path), np.loadtxt(path)
    assert data.elements == elements
    close(data.energies, [-4.6575851700265787 * 128])
    close(data.stresses[0], [-1, -2, -3, -5, -6, -4])
    close(np.hstack([data.positions, data.forces]), table[:, 1:])
    unused = read(file_of(path.read_text().replace("#N 128 1", "#N 128 0\n#W 2.5"), "a.config"))
    assert unused.label_counts() == {"energy": 1, "forces": 0, "stress": 0}
    assert unused.frame_weights.tolist() == [2.5]


def test_md17_needs_its_unit(samples):
    path = samples / "npz/md17_ethanol_200.npz"
    with pytest.raises(PotfitError, match="eV, meV, Hartree, Rydberg, kcal/mol, kJ/mol"):
        read(path)
    data, arrays = read(path, energy_unit="kcal/mol"), np.load(path)
    close(data.energies, arrays["E"][:, 0] * KCAL)
    close(data.forces, arrays["F"].reshape(-1, 3) * KCAL)
    close(data.positions, arrays["R"].reshape(-1, 3))


def test_rmd17_and_units_in_the_archive(tmp_path):
    ones = np.ones((2, 1, 3))
    arrays = {"nuclear_charges": [1], "coords": ones, "energies": [1.0, 2.0], "forces": ones}
    np.savez(
        tmp_path / "a.npz", **arrays, old_energies=[5.0, 6], old_forces=-ones, e_unit=b"kcal/mol"
    )
    data = read(tmp_path / "a.npz")
    close(data.energies, [KCAL, 2 * KCAL])
    close(data.forces, np.full((2, 3), KCAL))


def test_ani(samples):
    path = samples / "hdf5/s66x8_wb97x6-31gd.h5"
    data = read(path)
    with h5py.File(path) as file:
        groups = list(file["s66x8"].values())
        close(data.energies, np.concatenate([group["energies"][()] for group in groups]) * HARTREE)
        forces = np.concatenate([group["forces"][()].reshape(-1, 3) for group in groups])
    close(data.forces, forces.astype(float) * HARTREE)
    assert data.numbers[:6].tolist() == [8, 1, 1, 8, 1, 1]


def test_spice(tmp_path):
    with h5py.File(tmp_path / "spice.hdf5", "w") as file:
        group = file.create_group("hydrogen")
        group["atomic_numbers"] = [1, 1]
        group["conformations"] = [[[0, 0, 0], [1.4, 0, 0]]]
        group["dft_total_energy"], group["formation_energy"] = [-1.17], [-0.17]
        group["dft_total_gradient"] = [[[0.01, 0, 0], [-0.01, 0, 0]]]
        group["dft_total_gradient"].attrs["units"] = "hartree/bohr"
        group["smiles"] = np.array(["[H][H]"], dtype=h5py.string_dtype())
    data = read(tmp_path / "spice.hdf5")
    close([data.energies[0], data.positions[1, 0]], [-1.17 * HARTREE, 1.4 * BOHR])
    close(data.forces[0, 0], -0.01 * HARTREE / BOHR)
    assert data.frame_fields["smiles"][0] == "[H][H]"


def test_h5md_sample(samples):
    data = read(samples / "h5md/cu.h5md")
    with h5py.File(samples / "h5md/cu.h5md") as file:
        close(data.energies, file["observables/atoms/energy/value"][()])
        close(data.forces, file["particles/atoms/forces/value"][()].reshape(-1, 3))
        close(data.cells, file["particles/atoms/box/edges/value"][()])
    assert (data.elements, data.pbc.all()) == ((29,), True)


def test_h5md_as_znh5md_writes_it(alloy, tmp_path):
    znh5md.write(tmp_path / "a.h5", alloy[:3])
    assert read(tmp_path / "a.h5").fingerprint() == read(alloy[:3]).fingerprint()


def test_h5md_with_own_steps_and_units(tmp_path):
    with h5py.File(tmp_path / "a.h5md", "w") as file:
        file.create_group("h5md")
        for name, steps, value, unit in (
            ("particles/all/position", [0, 5], np.ones((2, 1, 3)), "nm"),
            ("particles/all/force", [5], np.ones((1, 1, 3)), "kJ mol-1 nm-1"),
            ("observables/potential_energy", [5, 10], [96.485332, 0], "kJ mol-1"),
            ("observables/total_energy", [0, 5], [7.0, 7.0], "kJ mol-1"),
        ):
            file[f"{name}/step"], file[f"{name}/value"] = steps, value
            file[f"{name}/value"].attrs["unit"] = unit
        file["particles/all/species"], file["particles/all/box/edges"] = [1], [2.0, 3.0, 4.0]
        file["particles/all/box"].attrs["boundary"] = ["periodic", "periodic", "none"]
    data = read(tmp_path / "a.h5md", elements="Ar", isolated_atoms="keep")
    assert data.label_counts() == {"energy": 1, "forces": 3, "stress": 0}
    close([data.energies[1], data.forces[1, 0], data.cells[1, 2, 2]], [1, 1 / 964.85332, 40])


def test_ase_databases(samples, alloy, tmp_path):
    row, data = ase.db.connect(samples / "ase/si16.db").get(1), read(samples / "ase/si16.db")
    close(data.energies, row.data["energy"])
    close(data.forces, row.data["forces"])
    close(data.stresses, voigt(row.data["stress"]))

    path = samples / "ase/test_ethanol.db"
    with pytest.raises(PotfitError, match="name no units"):
        read(path)
    rows, data = list(ase.db.connect(path).select()), read(path, energy_unit="kcal/mol")
    close(data.energies, np.concatenate([row.data["energy"] for row in rows]) * KCAL)
    close(data.forces, np.concatenate([row.data["forces"] for row in rows]) * KCAL)

    ase.io.write(tmp_path / "a.db", alloy[:2])
    (tmp_path / "a.db.gz").write_bytes(gzip.compress((tmp_path / "a.db").read_bytes()))
    assert read(tmp_path / "a.db.gz").fingerprint() == read(alloy[:2]).fingerprint()


def test_lammps_dump_gets_no_energy(samples):
    path = samples / "lammps/uf3_test.lammpstrj"
    with pytest.raises(PotfitError, match="names no units"):
        read(path, elements="W")
    data = read(path, elements="W", energy_unit="eV")
    images = ase.io.read(path, ":", format="lammps-dump-text", specorder=["W"])
    assert_geometry(data, images)
    close(data.forces, np.concatenate([atoms.get_forces() for atoms in images]))
    assert data.label_counts()["energy"] == 0


@pytest.mark.parametrize(
    "box",
    ["xy xz yz pp pp ff\n0 7 1\n0 5 -1\n0 6 0", "abc origin pp pp ff\n5 0 0 1\n1 5 0 0\n-1 0 6 0"],
)
def test_lammps_tilted_scaled_and_unsorted(file_of, box):
    text = (
        f"ITEM: UNITS\nreal\nITEM: TIMESTEP\n0\nITEM: NUMBER OF ATOMS\n2\nITEM: BOX BOUNDS {box}\n"
        "ITEM: ATOMS id element xs ys zs fx fy fz\n2 H 0.5 0.5 0.5 1 0 0\n1 O 0 0 0 -1 0 0\n"
    )
    data = read(file_of(text, "dump"))
    assert (data.numbers.tolist(), data.pbc[0].tolist()) == ([8, 1], [True, True, False])
    close(data.cells[0], [[5, 0, 0], [1, 5, 0], [-1, 0, 6]])
    close(data.positions, [[1, 0, 0], [3.5, 2.5, 3]])
    close(data.forces[:, 0], [-KCAL, KCAL])


def test_ase_does_not_get_to_make_up_the_energy_of_a_dump(samples):
    with pytest.raises(PotfitError, match="make up labels"):
        read(samples / "lammps/uf3_test.lammpstrj", format="ase:lammps-dump-text")


@pytest.mark.parametrize("encoding", ["latin-1", "utf-8"])
def test_vasprun_with_accents_in_its_title(samples, file_of, encoding):
    path = samples / "vasp/vasprun.h2o.md.xml"
    text = path.read_text().replace('name="SYSTEM">', 'name="SYSTEM">10 Å box')
    assert "Å" in text
    assert read(file_of(text.encode(encoding), "run.xml")).fingerprint() == read(path).fingerprint()


def test_an_option_that_overrules_the_format_is_noted(samples):
    path = samples / "vasp/OUTCAR.h2o.md"
    assert "stress_unit=bar is used in place of the file's own, kbar" in (
        read(path, stress_unit="bar").summary()
    )
    assert "in place of" not in read(path, stress_unit="kB").summary()


@pytest.mark.parametrize("name", ["raw_h2o", "nopbc_C3H3O4"])
def test_deepmd_with_compressed_files(samples, file_of, tmp_path, name):
    folder = samples / "deepmd" / name
    for path in filter(lambda path: path.is_file(), folder.rglob("*")):
        file_of(gzip.compress(path.read_bytes()), f"{path.relative_to(folder)}.gz")
    options = {"elements": "O,H"} if name == "raw_h2o" else {}
    assert read(tmp_path, **options).fingerprint() == read(folder, **options).fingerprint()


def test_loose_arrays_get_advice(samples, tmp_path):
    with pytest.raises(PotfitError, match=r"Read its folder, .*nopbc_C3H3O4\."):
        read(samples / "deepmd/nopbc_C3H3O4/set.000/coord.npy")
    np.save(tmp_path / "positions.npy", np.zeros((1, 1, 3)))
    with pytest.raises(PotfitError, match=r"numpy\.savez"):
        read(tmp_path / "positions.npy")


def test_h5md_takes_the_unit_of_the_chosen_labels(tmp_path):
    path = tmp_path / "a.h5md"
    with h5py.File(path, "w") as file:
        file.create_group("h5md")
        file["particles/all/position/value"] = np.zeros((1, 1, 3))
        file["particles/all/species"] = [1]
        file.create_group("particles/all/box").attrs["boundary"] = ["none"] * 3
        for name, unit in (("energy", "eV"), ("dft_energy", "Hartree"), ("xtb_energy", None)):
            file[f"observables/{name}/value"] = [1.0 + len(name)]
            if unit:
                file[f"observables/{name}/value"].attrs["unit"] = unit
    close(read(path, elements="H", labels="plain").energies, [7])
    close(read(path, elements="H", labels="dft").energies, [11 * HARTREE])
    with pytest.raises(PotfitError, match="no unit for 'xtb_energy'"):
        read(path, elements="H", labels="xtb")


def test_hdf5_groups_take_the_unit_of_the_chosen_labels(tmp_path):
    path = tmp_path / "a.h5"

    def add_group(name, units):
        with h5py.File(path, "a") as file:
            file[f"{name}/atomic_numbers"], file[f"{name}/coordinates"] = [1], np.zeros((1, 1, 3))
            for slot, (key, unit) in enumerate(units.items()):
                file[f"{name}/{key}"] = [1.0 + slot]
                file[f"{name}/{key}"].attrs["units"] = unit

    add_group("first", {"cc_energy": "hartree", "mm_energy": "kcal/mol"})
    close(read(path, labels="cc").energies, [HARTREE])
    close(read(path, labels="mm").energies, [2 * KCAL])
    add_group("second", {"cc_energy": "eV"})
    with pytest.raises(PotfitError, match="cc_energy is in eV in /second"):
        read(path, labels="cc")


def test_tables_with_comments_and_blank_lines_keep_their_line_numbers(file_of):
    header = "#N 2 1\n#C H\n#X 9 0 0\n#Y 0 9 0\n#Z 0 0 9\n#F\n"
    plain = f"{header}0 0 0 0 1 2 3\n0 1 0 0 4 5 6\n"
    spaced = f"{header}0 0 0 0 1 2 3\n## seven words in this comment line\n\n0 1 0 0 4 5 6\n"
    assert read(file_of(spaced + plain + spaced, "a.config")).forces[:, 0].tolist() == [1, 4] * 3
    with pytest.raises(PotfitError, match="frame 2, line 26: 'x'"):
        read(file_of(spaced + plain + plain.replace("5", "x"), "a.config"))
