"""A damaged file gives right values or a PotfitError, and nothing else."""

import gzip

import h5py
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from potfit import PotfitError, read

SAMPLES = {
    "extxyz_nep/fixture_train.xyz": {},
    "vasp/OUTCAR.h2o.md": {},
    "vasp/vasprun.h2o.md.xml": {},
    "qe/Al.out": {},
    "cp2k/aimd_stress/cp2k.log": {},
    "n2p2/H2O_RPBE-D3.input.data": {"length_unit": "Bohr"},
    "mtp/Mo_train.cfg": {"elements": "Mo"},
    "potfit/Si_sw.config": {},
    "lammps/uf3_test.lammpstrj": {"elements": "W", "energy_unit": "eV"},
    "ase/MoS2.traj": {},
    "ase/si16.db": {},
    "npz/md17_ethanol_200.npz": {"energy_unit": "kcal/mol"},
    "h5md/cu.h5md": {},
}
pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")


def attempt(path, content, **options):
    path.write_bytes(content)
    try:
        return read(path, **options)
    except PotfitError as error:
        assert path.name in str(error)
        return None


@pytest.fixture(scope="module")
def scratch(tmp_path_factory):
    return tmp_path_factory.mktemp("damage") / "sample"


@pytest.fixture(scope="module", params=SAMPLES)
def sample(request, public_data, scratch):
    content = (public_data / "formats" / request.param).read_bytes()
    return content, SAMPLES[request.param], attempt(scratch, content, **SAMPLES[request.param])


@settings(max_examples=15)
@given(random=st.randoms(use_true_random=True), keep=st.booleans())
def test_a_cut_file_gives_only_whole_frames(sample, scratch, random, keep):
    content, options, whole = sample
    cut = content[: random.randrange(len(content))]
    data = attempt(scratch, cut, keep_whole_frames=keep, **options)
    if data is not None:
        assert data.fingerprint() == whole[: len(data)].fingerprint()


@settings(max_examples=15)
@given(random=st.randoms(use_true_random=True), junk=st.binary(max_size=8) | st.just(b"9" * 12))
def test_junk_raises_nothing_else(sample, scratch, random, junk):
    content, options, whole = sample
    start = int(len(content) * random.random() ** 3)
    data = attempt(
        scratch, content[:start] + junk + content[start + random.randrange(20) :], **options
    )
    assert data is None or len(data) <= len(whole)


@pytest.mark.parametrize("name", ["clean.xyz", "windows.xyz", "atom_weights.xyz"])
def test_every_cut_of_a_small_file(inputs, scratch, name):
    content, whole = (inputs / name).read_bytes(), read(inputs / name)
    for length in range(len(content)):
        data = attempt(scratch, content[:length])
        if data is not None:
            assert data.fingerprint() == whole[: len(data)].fingerprint()
            # Only a cut between two frames can pass.
            assert content[:length].rstrip().endswith((b"-0.3", b"-0.3 0.0"))


@given(random=st.randoms(use_true_random=True), name=st.sampled_from(["a.h5", "a.xyz.gz"]))
def test_a_flipped_bit_never_changes_a_checksummed_file(alloy, scratch, random, name):
    whole = read(alloy[:6])
    path = scratch.with_name(name)
    whole.write(path, overwrite=True)
    content = bytearray(path.read_bytes())
    content[random.randrange(len(content))] ^= 1 << random.randrange(8)
    data = attempt(path, bytes(content))
    assert data is None or data.fingerprint() == whole.fingerprint()


def test_a_cut_archive(alloy, scratch):
    whole = read(alloy)
    whole.write(scratch.with_name("a.xyz"), overwrite=True)
    content = gzip.compress(scratch.with_name("a.xyz").read_bytes())
    scratch.write_bytes(content[: len(content) // 2])
    with pytest.raises(PotfitError, match="--keep-whole-frames"):
        read(scratch)
    data = read(scratch, keep_whole_frames=True)
    assert 20 < len(data) < 40
    assert data.fingerprint() == whole[: len(data)].fingerprint()


@pytest.mark.parametrize(
    "text",
    [
        "1000000000\nenergy=1\nH 0 0 0\n",
        "BEGIN_CFG\nSize\n1000000000\nEND_CFG\n",
        "#N 1000000000 1\n#F\n",
        "ITEM: TIMESTEP\n0\nITEM: NUMBER OF ATOMS\n1000000000\n",
        " vasp.6.3.0\n POTCAR: PAW_PBE H\n   ions per type = 1000000000\n",
    ],
)
def test_a_billion_atoms_are_refused_from_the_header(file_of, text):
    with pytest.raises(PotfitError, match="claims 1,000,000,000 atoms"):
        read(file_of(text, "sample"))


def test_an_hdf5_header_that_claims_a_billion_atoms(inputs, tmp_path):
    read(inputs / "clean.xyz").write(tmp_path / "a.h5")
    with h5py.File(tmp_path / "a.h5", "r+") as file:
        del file["positions"]
        file.create_dataset("positions", (10**9, 3), float, chunks=True)
    with pytest.raises(PotfitError, match=r"claims the shape \(1000000000, 3\)"):
        read(tmp_path / "a.h5")


def test_a_lost_column_does_not_lose_the_forces_quietly(file_of):
    table = "AtomData: type cartes_x cartes_y cartes_z fx fy\n0 0 0 0 1 1"
    text = f"BEGIN_CFG\nSize\n1\n{table}\nEND_CFG\n"
    with pytest.raises(PotfitError, match="fz is missing"):
        read(file_of(text, "a.cfg"), elements="H")
