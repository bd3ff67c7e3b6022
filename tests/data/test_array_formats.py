"""npz files, the layouts of HDF5, and DeePMD's folders."""

import io
import shutil
import zipfile

import dpdata
import h5py
import numpy as np
import pytest
from numpy.testing import assert_allclose

from potfit import PotfitError, read

CELL = [[4, 0, 0], [1, 5, 0], [0, 0, 6]]


@pytest.fixture
def edited(inputs, tmp_path):
    """A copy of an HDF5 input, open for writing; `read` can open it meanwhile."""

    def copy(name):
        return h5py.File(shutil.copy(inputs / name, tmp_path / name), "r+")

    return copy


def read_open(file, **options):
    file.flush()
    return read(file.filename, **options)


@pytest.mark.parametrize("name", ["lattice_key.npz", "mace_preprocessed.h5", "deepmd.hdf5"])
def test_two_periodic_frames(inputs, name):
    data = read(inputs / name)
    assert (data.energies.tolist(), data.forces[0].tolist()) == ([-7.25, -7.5], [0.1, 0.2, 0.3])
    assert (data.cells.tolist(), data.pbc.all(), data.elements) == ([CELL] * 2, True, (29,))
    assert data.label_counts()["stress"] == 0


@pytest.mark.parametrize("frames", [1, 2, 3])
def test_cells_under_other_names_among_axes_of_length_three(frames):
    arrays = {"R": np.tile(np.eye(3), (frames, 1, 1)), "z": [8, 1, 1]}
    for key in ("unit_cell", "cell"):
        for cell in (CELL, [CELL] * frames, np.reshape([CELL] * frames, (-1, 9))):
            assert read(arrays | {key: cell}).cells.tolist() == [CELL] * frames
    assert read(arrays | {"box": [4, 5, 6]}).cells[-1].tolist() == np.diag([4, 5, 6]).tolist()
    with pytest.raises(PotfitError, match="'cell_parameters' seems to describe one"):
        read(arrays | {"cell_parameters": [4, 5, 6, 90, 90, 80]})
    with pytest.raises(PotfitError, match=r"'lattices' has shape \(5, 3, 3\)"):
        read(arrays | {"lattices": [CELL] * 5})


def test_padded_arrays(inputs):
    data = read(inputs / "padded.npz")
    assert (data.numbers.tolist(), data.offsets.tolist()) == ([8, 1, 1, 8, 1], [0, 3, 5])
    assert (data.energies.tolist(), data.forces[3, 0]) == ([-14.25, -7.5], 0.3)
    arrays = dict(np.load(inputs / "padded.npz"))
    charged = read(arrays | {"Q": [0, -1], "Qa": [[-2, 1, 1], [-2, 1, 0]]})
    assert charged.frame_fields["charge"].tolist() == [0, -1]
    assert charged.atom_fields["Qa"][1].tolist() == [-2, 1]
    with pytest.raises(PotfitError, match=r"frame 1: .*their number is given as 3"):
        read(arrays | {"N": [3, 3]})


@pytest.mark.parametrize("types", [[0, 1, 1], [1, 1, 0]])
def test_types_from_zero_are_no_padding(types):
    with pytest.raises(PotfitError, match="an atom has no element"):
        read({"R": [np.eye(3)], "Z": [types]})


def test_units_in_the_names_of_arrays(tmp_path):
    np.savez(tmp_path / "a.npz", R=np.eye(3), z=[8, 1, 1], energy_meV=5.0, forces_eV_A=np.eye(3))
    data = read(tmp_path / "a.npz")
    assert (data.energies[0], data.forces[0, 0]) == (0.005, 1)


def test_ani_with_atomic_numbers(inputs, edited):
    data = read(inputs / "ani_atomic_numbers.h5")
    assert data.numbers.tolist() == [8, 1, 1] * 2
    assert_allclose(data.energies, [-2078.949892, -2078.677778], rtol=1e-7)
    assert_allclose(data.forces[0], [0.272114, 0.544228, 0], atol=1e-6)
    with edited("ani_atomic_numbers.h5") as file:
        file["003/species"][:] = [3, 0, 0]
        with pytest.raises(PotfitError, match="which element"):
            read_open(file)
        assert read_open(file, elements="H,C,N,O").fingerprint() == data.fingerprint()


def test_attributes_state_units_and_charges(edited):
    with edited("ani_atomic_numbers.h5") as file:
        file.attrs["energy_unit"], file["003"].attrs["charge"] = np.bytes_("eV"), -1
        data = read_open(file)
    assert (data.energies[0], data.frame_fields["charge"].tolist()) == (-76.4, [-1, -1])


def test_aimnet_with_charges_and_multiplicities(public_data):
    path = public_data / "charges/ions_and_radicals.h5"
    data = read(path)
    with h5py.File(path) as file:
        for name, found in (data.frame_fields | {"energy": data.energies}).items():
            if name in ("energy", "charge", "mult"):
                assert found.tolist() == [x for group in file.values() for x in group[name][()]]
    assert (len(data), set(data.frame_fields["mult"])) == (195, {1, 2, 3})


@pytest.mark.parametrize(
    ("name", "group"),
    [
        ("ani_atomic_numbers.h5", "/003"),
        ("deepmd.hdf5", "/Cu2"),
        ("deepmd.hdf5", "/Cu2/set.000"),
        ("mace_preprocessed.h5", "/config_batch_0/config_1"),
    ],
)
def test_links_do_not_repeat_frames(inputs, edited, name, group):
    with edited(name) as file:
        file[f"{group}_soft"], file[f"{group}_hard"] = h5py.SoftLink(group), file[group]
        file["more/again"], file["more/loop"] = h5py.SoftLink(group), h5py.SoftLink("/")
        assert read_open(file).fingerprint() == read(inputs / name).fingerprint()


@pytest.mark.parametrize("link", [h5py.SoftLink("/gone"), h5py.ExternalLink("other.h5", "/003")])
def test_links_that_lead_out_lose_no_frames_quietly(edited, link):
    with edited("ani_atomic_numbers.h5") as file:
        file["004"] = link
        with pytest.raises(PotfitError, match="h5: /004 cannot be opened"):
            read_open(file)


@pytest.mark.parametrize(
    ("name", "member", "value", "message"),
    [
        ("ani_atomic_numbers.h5", "003/energies", [1.0], "in /003, 'energies' has shape"),
        ("ani_atomic_numbers.h5", "003/species", [1, 1], "frame 0: in /003, .*2 elements"),
        ("ani_atomic_numbers.h5", "003/coordinates", 1.0, "in /003, positions or elements"),
        ("deepmd.hdf5", "Cu2/type.raw", [0.5, 0], "type.raw in /Cu2 must hold a whole number"),
        ("deepmd.hdf5", "Cu2/set.000/box.npy", None, "/Cu2/set.000 has no box"),
        ("deepmd.hdf5", "Cu2/set.000/energy.npy", [b"a", b"b"], "energy.npy in /Cu2/set.000"),
        ("mace_preprocessed.h5", "config_batch_0/config_1/positions", None, "in .*/config_1, "),
        ("mace_preprocessed.h5", "config_batch_0/config_1", 1.0, "no group 'config_1'"),
    ],
)
def test_damage_is_named_with_its_group(edited, name, member, value, message):
    with edited(name) as file:
        del file[member]
        if value is not None:
            file[member] = value
        with pytest.raises(PotfitError, match=message):
            read_open(file)


def test_a_damaged_npz_names_the_array(inputs, file_of):
    content = (inputs / "lattice_key.npz").read_bytes()
    changed = content.replace(np.float64(-7.25).tobytes(), np.float64(-7.75).tobytes())
    with pytest.raises(PotfitError, match="npz: energies is damaged"):
        read(file_of(changed, "a.npz"))


def test_the_older_layout_of_mace(tmp_path):
    with h5py.File(tmp_path / "a.h5", "w") as file:
        for index in range(11):
            values = {"atomic_numbers": [8, 1, 1], "positions": np.eye(3), "energy": float(index)}
            values |= {"forces": np.zeros((3, 3)), "forces_weight": 0.0, "energy_weight": 2.0}
            values |= {"stress": np.zeros(6), "stress_weight": 0.0, "cell": "None", "pbc": "None"}
            file.create_group(f"config_batch_0/config_{index}").update(values)
    data = read(tmp_path / "a.h5")
    assert (data.energies.tolist(), data.pbc.any()) == (list(range(11)), False)
    assert data.label_counts() == {"energy": 11, "forces": 0, "stress": 0}
    assert data.frame_fields["config_energy_weight"][0] == 2


def test_deepmd_hdf5_as_dpdata_writes_it(public_data, tmp_path):
    folders = [public_data / "formats/deepmd" / name for name in ("nopbc_C3H3O4", "raw_h2o")]
    systems = [
        dpdata.LabeledSystem(folders[0], fmt="deepmd/npy"),
        dpdata.LabeledSystem(folders[1], fmt="deepmd/raw", type_map=["O", "H"]),
    ]
    for system, folder, options in zip(systems, folders, ({}, {"elements": "O,H"}), strict=True):
        system.to("deepmd/hdf5", str(tmp_path / "a.hdf5"), set_size=2, comp_prec=np.float64)
        data, expected = read(tmp_path / "a.hdf5"), read(folder, **options)
        assert data.pbc.tolist() == expected.pbc.tolist()
        for name in ("numbers", "positions", "energies", "forces", "stresses"):
            assert_allclose(getattr(data, name), getattr(expected, name))


def test_deepmd_with_another_number_of_atoms(inputs, tmp_path):
    folder = inputs / "deepmd_wrong_atom_count"
    with pytest.raises(PotfitError, match=r"type\.raw has 3 atoms.*line of coord\.raw .* has 2"):
        read(folder)
    copy = shutil.copytree(folder, tmp_path / "system")
    (copy / "coord.raw").write_text("0 0 0 1 1 1 2 2 2\n0 0 0 1 1 1\n")
    with pytest.raises(PotfitError, match=r"coord\.raw, line 2: expected 9 numbers, found 6"):
        read(copy)
    (copy / "set.000").mkdir()
    np.save(copy / "set.000/coord.npy", np.loadtxt(folder / "coord.raw"))
    with pytest.raises(PotfitError, match=r"row of coord\.npy in set\.000 has 2"):
        read(copy)


def test_h5md_with_a_box_in_another_unit(tmp_path):
    with h5py.File(tmp_path / "a.h5md", "w") as file:
        file.create_group("h5md")
        file["particles/all/position/value"] = np.ones((1, 1, 3))
        file["particles/all/species"], file["particles/all/box/edges"] = [1], [2.0, 3.0, 4.0]
        file["particles/all/position/value"].attrs["unit"] = "Angstrom"
        file["particles/all/box/edges"].attrs["unit"] = "nm"
        file["particles/all/box"].attrs["boundary"] = ["periodic"] * 3
    data = read(tmp_path / "a.h5md", elements="Ar")
    assert (data.cells[0, 0, 0], data.positions[0, 0]) == (20, 1)


@pytest.mark.parametrize("shape", [(10**9, 3, 3), (10**9, 0, 3), (100, 3, 3)])
def test_shapes_that_are_only_declared(edited, tmp_path, shape):
    header = io.BytesIO()
    layout = {"descr": "<f8", "fortran_order": False, "shape": shape}
    np.lib.format.write_array_header_1_0(header, layout)
    with zipfile.ZipFile(tmp_path / "a.npz", "w") as archive:
        archive.writestr("R.npy", header.getvalue())
    with pytest.raises(PotfitError, match=r"a\.npz: R claims the shape"):
        read(tmp_path / "a.npz")
    with edited("ani_atomic_numbers.h5") as file:
        del file["003/forces"]
        file.create_dataset("003/forces", shape, float)
        with pytest.raises(PotfitError, match=r"h5: /003/forces (claims the shape|has parts that)"):
            read_open(file)
