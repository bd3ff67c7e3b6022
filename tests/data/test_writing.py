"""Round trips through the store, extended XYZ and Atoms."""

import errno
import os
import shutil
from pathlib import Path

import ase.io
import h5py
import numpy as np
import pytest
from ase import Atoms
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_array_equal, assert_equal

from potfit import PotfitError, read
from potfit.support.destinations import atomic_path

VERSION_1 = Path(__file__).with_name("store_version_1.h5")
reals = st.floats(-1e9, 1e9)
labels = reals | st.just(np.nan)
field_values = st.one_of(
    st.text(),
    st.sampled_from(["007", "1e5", "T", "1 2", "nan", '_JSON "x"', "a=b", "[1]", "'", "\\", "a\\"]),
    st.integers(),
    st.booleans(),
    st.floats(),
    st.lists(reals, min_size=1, max_size=4).map(np.array),
    st.just(np.arange(6).reshape(2, 3)),
    st.dictionaries(st.text(max_size=3), st.integers() | st.text(max_size=3), max_size=2),
)


@st.composite
def frames(draw):
    def array(elements, *shape):
        size = int(np.prod(shape))
        return np.reshape(draw(st.lists(elements, min_size=size, max_size=size)), shape)

    count = draw(st.integers(1, 3))
    atoms = Atoms(
        numbers=array(st.integers(1, 118), count),
        positions=array(st.floats(0, 0.5), count, 3) + np.arange(count)[:, None],
        cell=array(st.floats(-1, 1), 3, 3) + 9 * np.eye(3),
        pbc=array(st.booleans(), 3),
    )
    names = st.sampled_from(["note", "odd key", "é/ü", 'say "x"', "gap_sigma", "homo_energy"])
    atoms.info = draw(st.dictionaries(names, field_values, max_size=3))
    atoms.info |= {
        "energy": draw(labels),
        "stress": array(labels, 6),
        "weight": draw(st.floats(0, 9)),
    }
    atoms.info["config_type"] = draw(st.text(max_size=8))
    if count == 1:
        # A neutral lone atom would be a reference energy and no frame.
        atoms.info["charge"] = 1
    atoms.arrays["forces"] = array(labels, count, 3)
    words = st.text(st.characters(categories=["L", "N", "P", "S"]) | st.just(" "), max_size=4)
    for name, elements in (
        ("atom_weight", st.floats(0, 9)),
        ("tag", st.integers(-9, 9)),
        ("site", words),
        ("free", st.booleans()),
    ):
        if draw(st.booleans()):
            atoms.arrays[name] = array(elements, count)
    return atoms


@pytest.mark.parametrize("name", ["set.h5", "set.xyz", "set.extxyz.gz", None])
@given(images=st.lists(frames(), min_size=1, max_size=3), isolated=reals)
def test_round_trips_lose_nothing(tmp_path_factory, name, images, isolated):
    atom = Atoms("H", info={"config_type": "IsolatedAtom", "energy": isolated})
    data = read([*images, atom])
    if name is None:
        again = read([*data.to_atoms(), atom])
    else:
        data.write(tmp_path_factory.getbasetemp() / name)
        again = read(tmp_path_factory.getbasetemp() / name)
    assert again.fingerprint() == data.fingerprint()
    for kind in ("frame_fields", "atom_fields"):
        before, after = ({k: list(v) for k, v in getattr(d, kind).items()} for d in (data, again))
        assert_equal(after, before)
        assert all(list(map(type, after[key])) == list(map(type, before[key])) for key in before)


def test_ase_reads_what_is_written(alloy, tmp_path):
    read(alloy[:4]).write(tmp_path / "set.xyz")
    for written, original in zip(ase.io.read(tmp_path / "set.xyz", ":"), alloy[:4], strict=True):
        assert written == original
        assert_equal(written.calc.results, original.calc.results)


@pytest.mark.parametrize("name", ["set.h5", "set.xyz"])
def test_the_choice_of_labels_survives_and_can_be_changed(inputs, tmp_path, name):
    read(inputs / "two_label_sets.xyz", labels="scan").write(tmp_path / name)
    assert read(tmp_path / name).energies.tolist() == [-21.5]
    assert read(tmp_path / name, labels="pbe").energies.tolist() == [-7.25]
    assert read(tmp_path / name, force_sign="gradient").forces[0].tolist() == [-0.2, -0.1, -0.3]


def test_a_store_of_version_1_stays_readable(inputs):
    names = ("atom_weights", "isolated_atom", "missing_labels", "fixed_atom", "slab")
    data = read(VERSION_1)
    assert data.fingerprint() == read([inputs / f"{name}.xyz" for name in names]).fingerprint()
    assert data.frame_fields["config_type"][0] == "<b>défaut</b> & =1+1"
    assert_array_equal(data.atom_fields["move_mask"][6], [False, True])


def test_a_newer_store_is_refused(tmp_path):
    path = shutil.copy(VERSION_1, tmp_path)
    with h5py.File(path, "r+") as file:
        assert file["positions"].chunks
        file.attrs["version"] = 2
    with pytest.raises(PotfitError, match=r"version 2.*Upgrade"):
        read(path)


def test_a_failed_write_keeps_the_old_file(inputs, tmp_path):
    path = tmp_path / "set.xyz"
    path.write_text("old")
    with pytest.raises(PotfitError, match="No space"), atomic_path(path) as temporary:
        temporary.write_text("half")
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
    with pytest.raises(PotfitError, match="'handle' cannot be written"):
        read(Atoms("H", info={"handle": object()})).write(path)
    with pytest.raises(PotfitError, match="which format"):
        read(inputs / "clean.xyz").write(tmp_path / "set.csv")
    with pytest.raises(PotfitError, match="cannot be written"):
        read(inputs / "clean.xyz").write(path / "inside.h5")
    assert ([*tmp_path.iterdir()], path.read_text()) == ([path], "old")
