"""No command, and no twin of one in Python, replaces an input or a file of someone else's."""

import errno
import io
import os
import shutil
import subprocess
import sys
from pathlib import Path

import ase.io
import filelock
import h5py
import numpy as np
import pytest
from ase.build import bulk
from ase.calculators.emt import EMT
from ase.calculators.lj import LennardJones as AseLennardJones

import potfit
from potfit.data.sources.store_view import StoreView, find_stores
from potfit.models import LennardJones
from potfit.runs.folder import RunFolder
from potfit.runs.progress import Progress
from potfit.support.destinations import atomic_path
from tests.structures import untrained

INPUTS = Path(__file__).parents[1] / "inputs"
POTENTIAL = untrained(LennardJones((29,), 4.0, epsilon=0.1, sigma=2.2))


@pytest.fixture
def run(run, monkeypatch):
    """In a folder with potential.h5 and train.xyz."""
    monkeypatch.setattr(potfit, "load", lambda path: POTENTIAL)
    shutil.copyfile(INPUTS / "clean.xyz", "train.xyz")
    POTENTIAL.save("potential.h5")
    return run


def contents():
    return {path: path.read_bytes() for path in Path().rglob("*") if path.is_file()}


def with_full_disk(blocks, line, folder):
    script = f'ulimit -f {blocks}; "$0" -m potfit {line}'
    words = ["sh", "-c", script, sys.executable]
    return subprocess.run(
        words, cwd=folder, capture_output=True, text=True, timeout=300, check=False
    )


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("eval potential.h5 store.h5 --predictions train.xyz", "one of the inputs"),
        ("convert store.h5 --out train.xyz --overwrite", "one of the inputs"),
        ("convert store.h5 --weight 2 --out moved.xyz --overwrite", "one of the inputs"),
        ("convert link.xyz --out train.xyz --overwrite", "one of the inputs"),
        ("select . train.xyz --count 1 --out potential.h5 --overwrite", "one of the inputs"),
        ("eval potential.h5 train.xyz --predictions other.xyz", "would be lost"),
        ("eval potential.h5 train.xyz --predictions mine.csv", "would be lost"),
        ("eval potential.h5 train.xyz --report mine.html", "would be lost"),
        ("calibrate potential.h5 train.xyz --out store.h5", "would be lost"),
        ("convert train.xyz --out folder.h5 --overwrite", "is a folder"),
        (f"convert train.xyz --out {'n' * 300}.h5", "too long"),
        (f"calibrate {'n' * 300} train.xyz", "too long"),
    ],
    ids=lambda text: text[:60],
)
def test_a_refused_output_leaves_every_file_as_it_was(run, line, message):
    shutil.copyfile(INPUTS / "slab.xyz", "other.xyz")
    shutil.copyfile(INPUTS / "slab.xyz", "second.xyz")
    potfit.read(["train.xyz", "second.xyz"]).write("store.h5")
    Path("second.xyz").rename("moved.xyz")
    Path("link.xyz").hardlink_to("train.xyz")
    Path("mine.csv").write_text("file,frame\n")
    Path("mine.html").write_text("<title>My report</title>")
    Path("folder.h5").mkdir()
    before = contents()
    status, text = run(line)
    assert status == 2 and message in text
    assert contents() == before


def test_a_companion_of_an_input_is_an_input(run):
    for kind, row in (("pos", "0.0 0.0 0.0"), ("frc", "0.1 0.0 0.0")):
        text = f"  1\n i =        0, time =        0.000, E =       -1.0\n Cu {row}\n"
        Path(f"job-{kind}-1.xyz").write_text(text)
    status, text = run("convert job-pos-1.xyz --cell 4,4,4 --out job-frc-1.xyz --overwrite")
    assert status == 2 and "one of the inputs" in text
    assert run("convert job-pos-1.xyz --cell 4,4,4 --out train.xyz --overwrite")[0] == 0


def test_python_replaces_its_own_files_and_no_others(run):
    data = potfit.read(INPUTS / "missing_labels.xyz")
    data.write("mine.h5")
    data[:1].write("mine.h5")
    data.write("first.xyz")
    shutil.copyfile("first.xyz", "same.xyz")
    data.write("same.xyz")
    POTENTIAL.save("potential.h5")
    before = contents()
    with pytest.raises(potfit.PotfitError, match="overwrite=True"):
        data.write("train.xyz")
    with pytest.raises(potfit.PotfitError, match="one of the inputs"):
        potfit.read("first.xyz")[:1].write("first.xyz", overwrite=True)
    with pytest.raises(potfit.PotfitError, match="would be lost"):
        POTENTIAL.save("mine.h5")
    assert contents() == before
    data.write("train.xyz", overwrite=True)
    assert potfit.read("train.xyz").fingerprint() == data.fingerprint()


@pytest.mark.parametrize("name", ["out.xyz", "out.xyz.gz", "out.csv"])
def test_predictions_replace_earlier_predictions(run, name):
    assert run(f"eval potential.h5 train.xyz --predictions {name}")[0] == 0
    first = Path(name).read_bytes()
    assert run(f"eval potential.h5 train.xyz --energy-unit meV --predictions {name}")[0] == 0
    assert Path(name).read_bytes() != first


def test_predictions_that_were_labelled_since_are_someone_elses(run):
    run("eval potential.h5 train.xyz --predictions out.xyz")
    frames = ase.io.read("out.xyz", ":")
    for atoms in frames:
        atoms.calc = EMT()
        atoms.get_forces()
    ase.io.write("out.xyz", frames)
    assert "would be lost" in run("eval potential.h5 train.xyz --predictions out.xyz")[1]


def test_frames_without_labels_get_predictions(run):
    frames = [bulk("Cu", cubic=True), bulk("Cu", cubic=True)[:3]]
    frames[0].rattle(0.1, seed=0)
    frames[1].pbc = False
    ase.io.write("bare.xyz", frames)
    status, text = run("eval potential.h5 bare.xyz")
    assert status == 2 and "no energies" in text
    assert run("eval potential.h5 bare.xyz --predictions out.csv --json") == (0, "{}\n")
    status, text = run("eval potential.h5 bare.xyz --predictions out.xyz")
    assert status == 0 and "no labels" in text
    for written in ase.io.read("out.xyz", ":"):
        assert written.calc is None and "energy_error" not in written.info
        written.calc = AseLennardJones(epsilon=0.1, sigma=2.2, rc=4.0, smooth=True)
        assert written.info["predicted_energy"] == pytest.approx(written.get_potential_energy())
        assert written.arrays["predicted_forces"] == pytest.approx(written.get_forces(), abs=1e-9)
    assert len(potfit.read("out.xyz")) == 2


def test_calibrate_stays_out_of_a_running_fit_and_holds_the_folder_itself(run, monkeypatch):
    folder = RunFolder(".")
    folder.lock()
    assert "in use by a fit" in run("calibrate . train.xyz")[1]
    folder.unlock()
    monkeypatch.setattr(potfit, "load", lambda path: folder.lock())
    assert "in use by a fit or a calibration" in run("calibrate potential.h5 train.xyz")[1]


def test_python_does_not_save_over_the_result_of_a_running_fit(run):
    with Path(".lock").open("w") as other_process:
        assert filelock.lock_descriptor(other_process.fileno(), blocking=False)
        with pytest.raises(potfit.PotfitError, match="in use by a fit"):
            POTENTIAL.save("potential.h5")
        POTENTIAL.save("copy.h5")
    POTENTIAL.save("potential.h5")


def test_a_folder_without_permission_is_named(run, monkeypatch):
    # Tests may run as root, whom permissions do not bind.
    with monkeypatch.context() as patch:
        patch.setattr(os, "access", lambda path, mode: mode == os.R_OK)
        status, text = run("convert train.xyz --out new/set.h5")
    assert status == 2 and "you may not write to" in text

    def refuse(path):
        raise PermissionError(errno.EACCES, "Permission denied", str(path))

    monkeypatch.setattr(potfit, "load", refuse)
    status, text = run("eval theirs/run train.xyz")
    assert status == 2 and "theirs/run: Permission denied" in text


def test_a_replaced_file_stays_private_and_may_have_the_longest_name(tmp_path):
    path = tmp_path / f"{'Å' * 125}.xyz"
    path.touch(0o600)
    with atomic_path(path) as temporary:
        temporary.write_text("new")
    assert (path.read_text(), path.stat().st_mode & 0o777) == ("new", 0o600)


def test_a_full_disk_ends_a_conversion_with_an_error(tmp_path):
    potfit.read([bulk("Cu") * 10] * 8).write(tmp_path / "set.xyz")
    (tmp_path / "set.h5").write_text("old")
    result = with_full_disk(100, "convert set.xyz --out set.h5 --overwrite", tmp_path)
    assert result.returncode == 2 and "File too large" in result.stderr
    assert (tmp_path / "set.h5").read_text() == "old" and len([*tmp_path.iterdir()]) == 2


def test_a_result_that_cannot_be_printed_is_an_error(tmp_path):
    result = with_full_disk(0, "--version > log", tmp_path)
    assert result.returncode == 2 and result.stderr.startswith("Error: File too large")


@pytest.mark.parametrize("locking", [True, False])
def test_files_that_the_user_holds_open_can_be_read(tmp_path, locking):
    data = potfit.read(INPUTS / "clean.xyz")
    store, saved = tmp_path / "set.h5", tmp_path / "potential.h5"
    data.write(store)
    POTENTIAL.save(saved)
    with h5py.File(store, "r", locking=locking), h5py.File(saved, "r", locking=locking):
        streamed = StoreView(find_stores(store)).read(np.arange(2))
        assert potfit.read(store).fingerprint() == streamed.fingerprint() == data.fingerprint()
        assert potfit.load(saved).model == POTENTIAL.model


@pytest.mark.skipif(not Path("/dev/full").exists(), reason="needs a device that is always full")
@pytest.mark.parametrize("buffering", [0, -1])
def test_a_fit_whose_log_is_lost_exits_with_0(run, monkeypatch, buffering):
    monkeypatch.setattr("potfit.train.fitting.complete", lambda run: Progress(True).say("a row"))
    with Path("/dev/full").open("wb", buffering) as full, monkeypatch.context() as patch:
        patch.setattr(sys, "stdout", io.TextIOWrapper(full, write_through=True))
        assert run("fit train.xyz") == (0, "")
