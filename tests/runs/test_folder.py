"""The folder of a fit under the faults of a cluster."""

import errno
import io
import os
import sys

import filelock
import pytest

import potfit
from potfit.runs.folder import RunFolder
from potfit.support import lock
from potfit.support.machine import job_limits
from tests.argon import TRAIN, VALID, fit


class Full(io.StringIO):
    def write(self, text):
        raise OSError(errno.ENOSPC, "No space left on device")


def solve(out, **settings):
    settings = {"model": "pair", "knots": 8, "report": False, "verbose": False} | settings
    return potfit.fit(TRAIN[:6], VALID[:2], out=out, **settings)


def test_a_fit_removes_only_its_own_leftovers_and_needs_no_stdout(tmp_path, monkeypatch):
    (tmp_path / "checkpoints").mkdir()
    theirs = [".notes.tmp.txt", ".potential.mine.tmp.h5", ".train.0123abcd.tmp.h5", "report.html"]
    theirs += ["checkpoints/.a.tmp.b", ".lock"]
    ours = [".potential.0123abcd.tmp.h5", "checkpoints/.step-000000007.0123abcd.tmp.h5"]
    for name in theirs + ours:
        (tmp_path / name).write_text("text")
    with pytest.raises(potfit.PotfitError, match=r"report\.html: the file exists already"):
        solve(tmp_path, report=True)
    monkeypatch.setattr(sys, "stdout", Full())
    monkeypatch.setattr(sys, "stderr", Full())
    assert fit(out=tmp_path, report=False, verbose=True, extend=True).history[-1]["epoch"] == 3
    assert all((tmp_path / name).read_text() == "text" for name in theirs)
    assert not any((tmp_path / name).exists() for name in ours)


def test_a_foreign_best_file_is_left_alone(tmp_path):
    (tmp_path / "checkpoints").mkdir()
    (tmp_path / "checkpoints" / "best.h5").write_text("of another code")
    with pytest.raises(potfit.PotfitError, match="holds another run"):
        fit(out=tmp_path)


def test_least_squares_resumes_after_a_kill_that_follows_the_saving(tmp_path, monkeypatch):
    def kill(*_):
        raise KeyboardInterrupt

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(RunFolder, "write_config", kill)
        solve(tmp_path)
    saved = potfit.load(tmp_path)
    (tmp_path / "potential.h5").write_text("torn")
    monkeypatch.setattr(sys, "stdout", None)
    assert solve(tmp_path, verbose=True).potential.reference_energies == saved.reference_energies
    assert (tmp_path / "history.csv").exists() and potfit.load(tmp_path).model == saved.model


def test_without_flock_a_live_run_is_respected_and_a_dead_one_is_not(tmp_path, monkeypatch):
    def unsupported(*_, **__):
        raise OSError(errno.ENOSYS, os.strerror(errno.ENOSYS))

    monkeypatch.setattr(filelock, "lock_descriptor", unsupported)
    monkeypatch.setattr(lock, "_LEASE_SECONDS", 1.0)
    first, second = RunFolder(tmp_path), RunFolder(tmp_path)
    first.lock()
    marker = (tmp_path / ".lease").read_text()
    with pytest.raises(potfit.PotfitError, match="in use"):
        second.lock()
    first.unlock()
    # As a killed job leaves it. The process that it names is alive, like one on another node.
    (tmp_path / ".lease").write_text(marker)
    second.lock()
    assert (tmp_path / ".lease").read_text() != marker
    second.unlock()


@pytest.mark.parametrize(
    ("groups", "files"),
    [
        (
            "5:cpu,cpuacct:/other\n4:memory:/slurm/job_1/step_0\n0::/\n",
            {
                "memory/slurm/job_1/step_0/memory.limit_in_bytes": 9223372036854771712,
                "memory/slurm/job_1/memory.limit_in_bytes": 4000,
                "memory/other/memory.limit_in_bytes": 1,
            },
        ),
        ("4:memory:/docker/not_mounted\n", {"memory/memory.limit_in_bytes": 4000}),
        ("0::/job/step\n", {"job/step/memory.max": "max", "job/memory.max": 4000}),
    ],
    ids=["v1", "container", "v2"],
)
def test_the_memory_limit_of_a_job_is_seen(tmp_path, groups, files):
    files = {f"sys/fs/cgroup/{name}": f"{value}\n" for name, value in files.items()}
    for name, text in (files | {"proc/self/cgroup": groups}).items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    assert min(job_limits(tmp_path)) == 4000
