"""Real processes of the command line, on loopback."""

import contextlib
import csv
import os
import signal
import socket
import subprocess
import sys
import time

import numpy as np
import pytest

import potfit
from potfit.runs import processes
from potfit.train import connect
from tests import argon
from tests.argon import flat

TINY = ["--model", "local", "--dtype", "float64", "--epochs", "25", "--set", "channels=2"]
TINY += ["--set", "max_degree=1", "--set", "batch_atoms=20", "--set", "optimizer=sgd"]
TINY += ["--set", "learning_rate=0.003"]


@pytest.fixture(scope="module")
def store(tmp_path_factory):
    path = tmp_path_factory.mktemp("data") / "train.h5"
    argon.with_gaps(potfit.read(argon.frames(40))).write(path)
    return path


@contextlib.contextmanager
def started(store, out, count, *flags):
    """`count` processes that use two devices in all. The second has one to spare."""
    with socket.socket() as free:
        free.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{free.getsockname()[1]}"
    command = [sys.executable, "-m", "potfit", "fit", store, "--out", out, *TINY, *flags]
    processes = [
        subprocess.Popen(
            [*command, "--coordinator", address, "--processes", str(count), "--process-id", str(i)],
            env=os.environ | {"JAX_NUM_CPU_DEVICES": str(2 // count + i)},
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
        )
        for i in range(count)
    ]
    try:
        yield processes
    finally:
        for process in processes:
            process.kill()
            process.communicate()


def finish(processes, status=0):
    outputs = [process.communicate(timeout=300)[0] for process in processes]
    assert [process.returncode for process in processes] == [status] * len(processes), outputs
    return outputs


def latest_step(out):
    return max((int(path.stem[5:]) for path in out.glob("checkpoints/step-*.h5")), default=0)


def wait_for_step(out, step, processes):
    give_up = time.monotonic() + 300
    while latest_step(out) < step:
        assert time.monotonic() < give_up, "The processes hang."
        assert all(process.poll() is None for process in processes), finish(processes)
        time.sleep(0.01)


def test_two_processes_match_one_through_a_kill_and_a_signal(store, tmp_path):
    with started(store, tmp_path / "one", 1) as processes:
        finish(processes)

    out, often = tmp_path / "two", ("--set", "checkpoint_interval=0.1")
    with started(store, out, 2, *often) as processes:
        wait_for_step(out, 1, processes)
        processes[1].kill()
        assert "Another process of this fit has ended" in finish(processes[:1], 2)[0]
    with started(store, out, 2, *often) as processes:
        wait_for_step(out, latest_step(out) + 1, processes)
        processes[1].send_signal(signal.SIGTERM)
        assert "Interrupted after step" in finish(processes, 143)[0]
    with started(store, out, 2) as processes:
        leader, other = finish(processes)
    assert "Resuming from step" in leader and "Validation errors" not in other
    one, two = (flat(potfit.load(tmp_path / name)) for name in ("one", "two"))
    assert two == pytest.approx(one, rel=1e-9, abs=1e-12)


def test_two_processes_share_a_stream_and_no_compilations(store, tmp_path_factory, monkeypatch):
    tmp_path, cache = tmp_path_factory.mktemp("run"), tmp_path_factory.mktemp("cache")
    monkeypatch.setenv("JAX_COMPILATION_CACHE_DIR", str(cache))
    monkeypatch.setenv("JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS", "0")
    flags = ["--epochs", "2", "--set", "stream=true", "--set", "stream_atoms=50"]
    flags += ["--set", "validation_fraction=0", "--set", "micro_batches=2"]
    with started(store, tmp_path, 2, *flags) as processes:
        finish(processes)
    assert not list(cache.iterdir())
    data = potfit.read(store)
    with (tmp_path / "history.csv").open() as file:
        rows = list(csv.DictReader(file))[1:]
    assert [int(row["frames"]) for row in rows] == [40, 80]
    assert [int(row["train_forces_count"]) for row in rows] == [
        np.isfinite(data.forces).sum() / 3
    ] * 2


def test_only_a_slurm_step_of_several_tasks_is_joined(monkeypatch):
    calls = []
    monkeypatch.setattr(
        processes.jax.distributed, "initialize", lambda *a, **k: calls.append((a, k))
    )
    monkeypatch.setenv("SLURM_NTASKS", "8")
    monkeypatch.delenv("SLURM_STEP_NUM_TASKS", raising=False)
    connect()
    with pytest.raises(potfit.PotfitError, match="give all of"):
        connect(processes=2)
    monkeypatch.setenv("SLURM_STEP_NUM_TASKS", "8")
    connect(processes=1)
    assert not calls
    connect()
    assert calls[0][0] == (None, None, None) and calls[0][1]["cluster_detection_method"] == "slurm"


def test_sigterm_ends_a_joined_process_before_its_training_has_begun():
    with socket.socket() as free:
        free.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{free.getsockname()[1]}"
    script = (
        "import os, signal, sys; from potfit.runs.processes import connect; "
        f"connect({address!r}, 2, int(sys.argv[1])); "
        "signal.raise_signal(signal.SIGTERM); os._exit(0)"
    )
    processes = [subprocess.Popen([sys.executable, "-c", script, index]) for index in "01"]
    try:
        assert processes[0].wait(300) == -signal.SIGTERM
    finally:
        for process in processes:
            process.kill()
            process.wait()
