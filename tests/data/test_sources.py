"""Globs, folders, options for single files, arrays and named sets."""

import functools
import hashlib
import http.server
import pickle
import sqlite3
import threading

import ase.io
import numpy as np
import pytest
from ase.build import bulk
from numpy.testing import assert_allclose, assert_array_equal

from potfit import PotfitError, read
from potfit.data.sources import named


def hydrogen(energy):
    return f"1\nenergy={energy}\nH 0 0 0\n"


def test_globs_and_folders_are_read_in_natural_order(file_of, tmp_path):
    for step in (10, 2, 1):
        file_of(hydrogen(step), f"runs/step_{step}/out.xyz")
    file_of("About these runs\n", "runs/README")
    assert read(f"{tmp_path}/runs/*/out.xyz").energies.tolist() == [1, 2, 10]
    folder = read(tmp_path / "runs")
    assert folder.energies.tolist() == [1, 2, 10]
    assert "not read from the folder: README" in folder.summary()


def test_a_damaged_file_in_a_folder_is_not_passed_over(file_of, tmp_path):
    file_of(hydrogen(1), "a.xyz")
    file_of(b"\x89HDF\r\n\x1a\n cut", "b.h5")
    with pytest.raises(PotfitError, match=r"b\.h5"):
        read(tmp_path)


def test_odd_names_and_missing_files(file_of, tmp_path):
    assert len(read(str(file_of(hydrogen(1), "run[1]@300 K.xyz")))) == 1
    file_of(hydrogen(1), "train.xyz")
    with pytest.raises(PotfitError, match=r"Did you mean 'train\.xyz'"):
        read(tmp_path / "trian.xyz")
    for nothing in ([], 3, str(tmp_path / "*.cfg")):
        with pytest.raises(PotfitError):
            read(nothing)


def test_options_for_single_files(file_of):
    a, b = file_of(hydrogen(1000), "a.xyz"), file_of(hydrogen(2), "b.xyz")
    listed = file_of("- a.xyz\n- {path: b.xyz, energy_unit: eV, weight: 3}\n", "sets.yaml")
    for source in (
        [a, {"path": b, "energy_unit": "eV", "weight": 3}],
        [a, f"{b}::energy-unit=eV::weight=3"],
        listed,
    ):
        data = read(source, energy_unit="meV")
        assert (data.energies.tolist(), data.frame_weights.tolist()) == ([1, 2], [1, 3])
    with pytest.raises(PotfitError, match="energy_unit has no value"):
        read(file_of("- path: a.xyz\n  energy_unit:\n", "empty.yaml"))
    with pytest.raises(PotfitError, match="must be a list of data files"):
        read(file_of("- loop.yaml\n", "loop.yaml"))


def test_plain_arrays(alloy):
    expected = read(alloy[:3])
    arrays = {
        "positions": [atoms.positions for atoms in alloy[:3]],
        "symbols": [atoms.get_chemical_symbols() for atoms in alloy[:3]],
        "cells": expected.cells,
        "energies": expected.energies,
        "forces": [atoms.get_forces() for atoms in alloy[:3]],
        "stresses": expected.stresses,
    }
    assert read(arrays).fingerprint() == expected.fingerprint()
    with pytest.raises(PotfitError, match=r"shape \(2,\), but there are 3 frames"):
        read(arrays | {"energies": [1.0, 2.0]})


def test_arrays_whose_axes_all_have_length_three():
    positions = np.arange(27.0).reshape(3, 3, 3)
    stress = np.arange(1, 4)[:, None, None] * np.eye(3)
    data = read(
        {"R": positions, "z": [8, 1, 1], "F": -positions, "cell": np.eye(3) * 40, "stress": stress}
    )
    assert data.numbers.tolist() == [8, 1, 1] * 3
    assert_array_equal(data.forces, -data.positions)
    assert data.stresses[:, 0].tolist() == [1, 2, 3]
    assert_allclose(data.cells[2], np.eye(3) * 40)


def test_other_formats_go_to_ase(tmp_path):
    ase.io.write(tmp_path / "POSCAR", bulk("NaCl", "rocksalt", a=5.6))
    data = read(tmp_path / "POSCAR")
    assert (data.elements, data.label_counts()["energy"]) == ((11, 17), 0)


class Trap:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return self.path.touch, ()


def test_pickles_are_never_loaded(file_of, tmp_path):
    trap = Trap(tmp_path / "sprung")
    np.savez(tmp_path / "a.npz", R=np.zeros((1, 1, 3)), z=[1], note=np.array([trap]))
    old = file_of(b"PickleTrajectory" + pickle.dumps(trap), "old.traj")
    for path in (tmp_path / "a.npz", old, file_of(pickle.dumps(trap), "b.pkl")):
        with pytest.raises(PotfitError, match="pickle"):
            read(path)
    assert not trap.path.exists()


def test_a_foreign_database_is_left_untouched(tmp_path):
    path = tmp_path / "other.db"
    connection = sqlite3.connect(path)
    connection.execute("CREATE TABLE notes (text)")
    connection.close()
    before = path.read_bytes()
    with pytest.raises(PotfitError, match="not an ASE database"):
        read(path)
    assert path.read_bytes() == before


@pytest.fixture
def mirror(tmp_path, monkeypatch):
    """A loopback server in place of the public repository, and an empty cache."""
    served = tmp_path / "served" / "dataset_acac"
    served.mkdir(parents=True)
    handler = functools.partial(http.server.SimpleHTTPRequestHandler, directory=served.parent)
    server = http.server.HTTPServer(("127.0.0.1", 0), handler)
    threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
    monkeypatch.setattr(named, "_ADDRESS", f"http://127.0.0.1:{server.server_port}")
    monkeypatch.setattr("pooch.os_cache", lambda name: tmp_path / "cache")
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    monkeypatch.delenv("POTFIT_DATA", raising=False)
    monkeypatch.chdir(tmp_path)
    yield served
    server.shutdown()
    server.server_close()


def test_named_sets_are_downloaded_checked_and_cached(mirror, monkeypatch):
    texts = {"train_300K": hydrogen(1), "isolated_atoms": hydrogen("2 config_type=isolated_atom")}
    checksums = {part: hashlib.sha256(text.encode()).hexdigest() for part, text in texts.items()}
    monkeypatch.setitem(named._CHECKSUMS, "acac", checksums)
    with pytest.raises(PotfitError, match="cannot be downloaded"):
        read("acac")
    (mirror / "train_300K.xyz").write_text("tampered")
    with pytest.raises(PotfitError, match="SHA256"):
        read("acac")
    for part, text in texts.items():
        (mirror / f"{part}.xyz").write_text(text)
    assert read("acac").isolated_energies == {1: 2}
    (mirror / "train_300K.xyz").unlink()
    assert read("acac").energies.tolist() == [1]


def test_named_sets_come_from_potfit_data(public_data, mirror, monkeypatch, file_of, tmp_path):
    monkeypatch.setenv("POTFIT_DATA", str(public_data))
    assert [len(read(name)) for name in ("acac", "acac:test_MD_600K", "ethanol")] == [
        500,
        650,
        1000,
    ]
    assert read("acac").isolated_energies[1] == -13.568422178253735
    for name, parts in named._CHECKSUMS.items():
        assert all(named.fetch(f"{name}:{part}")[0].parent == public_data / name for part in parts)
    with pytest.raises(PotfitError, match="Did you mean 'test_MD'"):
        read("ethanol:test_md_")
    file_of(hydrogen(1), "edited/acac/train_300K.xyz")
    monkeypatch.setenv("POTFIT_DATA", str(tmp_path / "edited"))
    with pytest.raises(PotfitError, match="differs from the published"):
        read("acac")


def test_yaml_values_mean_what_flags_do(file_of):
    file_of("".join(map(hydrogen, range(12))), "set[1]/a.xyz")

    def read_list(text):
        return read(file_of(text, "set[1]/list.yaml"))

    # YAML's own types would read 010 as 8, and 0:10 as 10.
    data = read_list("- path:\xa0a*.xyz\n  skip_frames: 010\n  pbc: no\n  keep_unconverged: yes\n")
    assert data.energies.tolist() == [*range(10), 11]
    with pytest.raises(PotfitError, match=r"list\.yaml, at a\.xyz: skip_frames cannot be '1:10'"):
        read_list("- path: a.xyz\n  skip_frames: 1:10\n")
    with pytest.raises(PotfitError, match=r"path is set twice\s+in line 2"):
        read_list("- path: a.xyz\n  path: b.xyz\n")


def test_a_wrong_option_of_one_file_names_the_file(file_of):
    with pytest.raises(PotfitError, match=r"a\.xyz: 'energy_units' .* Did you mean 'energy_unit'"):
        read(f"{file_of(hydrogen(1), 'a.xyz')}::energy_units=meV")
