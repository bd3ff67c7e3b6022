import dataclasses
import errno
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
import optax
import pytest

import potfit
from potfit.runs import folder as checkpoint_module
from potfit.runs.folder import Checkpoint
from potfit.train import run as run_module
from tests import argon
from tests.argon import TRAIN, VALID, Watch, fit, flat, timeless
from tests.train.killable import SETTINGS

ROOT = Path(__file__).parents[2]


def checkpoints(folder):
    return sorted((folder / "checkpoints").glob("step-*.h5"))


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("[!.]*") if path.is_file()}


def assert_same_state(first, second):
    ours, theirs = (Checkpoint.from_bytes(checkpoints(f)[-1].read_bytes()) for f in (first, second))
    assert {name: array.tobytes() for name, array in ours.arrays.items()} == {
        name: array.tobytes() for name, array in theirs.arrays.items()
    }
    for progress in (ours.progress, theirs.progress):
        progress.update(seconds=0, history=timeless(progress["history"]))
    assert ours.progress == theirs.progress


def begin(out, validations, **settings):
    """Leave a run after some validations."""
    with potfit.fit_stepwise(TRAIN, VALID, out=out, **argon.QUICK | settings) as run:
        for _ in range(validations):
            next(run)


@pytest.fixture(scope="module")
def unbroken(tmp_path_factory):
    folder = tmp_path_factory.mktemp("unbroken")
    result = fit(out=folder, **SETTINGS)
    rates = [row["learning_rate"] for row in result.history[1:]]
    # It has to meet a plateau and run out of patience, or a resume would not be tested on them.
    assert result.history[-1]["step"] > 30 and result.history[-1]["epoch"] < 40 and min(rates) < 0.1
    return folder


def test_a_run_that_is_killed_three_ways_ends_bit_for_bit_as_an_unbroken_one(unbroken, tmp_path):
    for number, step, interval, status, saved in [
        (signal.SIGTERM, 6, 1000, 143, 7),
        (signal.SIGKILL, 18, 1e-6, -9, 18),
        (signal.SIGINT, 28, 1000, -2, 29),
    ]:
        command = [
            sys.executable,
            "-m",
            "tests.train.killable",
            tmp_path,
            int(number),
            step,
            interval,
        ]
        process = subprocess.run(
            list(map(str, command)), cwd=ROOT, capture_output=True, timeout=300
        )
        assert process.returncode == status, process.stderr.decode()
        assert checkpoints(tmp_path)[-1].name == f"step-{saved:09}.h5"
        assert len(checkpoints(tmp_path)) == 2 and not (tmp_path / "potential.h5").exists()
    watch = Watch()
    result = fit(out=tmp_path, callbacks=[watch], **SETTINGS)
    assert len(watch.steps) == result.history[-1]["step"] - 29
    assert_same_state(tmp_path, unbroken)
    assert np.array_equal(flat(result.potential), flat(potfit.load(unbroken, model=argon.MODEL)))


def test_a_finished_run_says_so_and_does_nothing(unbroken, capsys):
    before, watch = contents(unbroken), Watch()
    result = fit(out=unbroken, callbacks=[watch], verbose=True, **SETTINGS)
    assert "already finished" in capsys.readouterr().out
    assert contents(unbroken) == before and not watch.steps
    errors = potfit.evaluate(result.potential, VALID)
    assert result.errors["valid"]["forces"].mae == pytest.approx(errors["forces"].mae, rel=1e-4)


def test_a_lost_potential_is_written_again(unbroken, tmp_path):
    shutil.copytree(unbroken, tmp_path / "run")
    (tmp_path / "run" / "potential.h5").write_bytes(b"")
    fit(out=tmp_path / "run", **SETTINGS)
    ours, theirs = (potfit.load(f, model=argon.MODEL) for f in (tmp_path / "run", unbroken))
    assert np.array_equal(flat(ours), flat(theirs))


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"seed": 1}, "seed was 0 and is now 1"),
        ({"learning_rate": 0.2, "extend": True}, "learning_rate was 0.3 and is now 0.2"),
        ({"plateau": None}, "plateau was .* and is now not set"),
        ({"epochs": 50}, r"epochs was 40 and is now 50\n.*--extend"),
        ({"train": TRAIN[:20]}, "training set had 24 frames and now has 20"),
        (
            {"valid": dataclasses.replace(VALID, forces=VALID.forces * 1.01)},
            "differs in its forces",
        ),
        ({"model": dataclasses.replace(argon.MODEL, sigma=3.0)}, "the model is another"),
        ({"optimizer": lambda learning_rate: optax.adam(learning_rate, 0.7)}, r"holds \[0.7\]"),
        ({"project": lambda params: params}, "project is new"),
    ],
    ids=lambda value: next(iter(value)) if isinstance(value, dict) else "",
)
def test_another_run_is_refused_with_what_differs(unbroken, change, message):
    before = contents(unbroken)
    with pytest.raises(potfit.PotfitError, match=message):
        fit(out=unbroken, **SETTINGS | change)
    assert contents(unbroken) == before


def test_a_folder_with_results_but_no_checkpoint_is_left_alone(tmp_path):
    (tmp_path / "potential.h5").write_text("mine")
    with pytest.raises(potfit.PotfitError, match="holds another run"):
        fit(out=tmp_path)
    assert (tmp_path / "potential.h5").read_text() == "mine"


def test_extending_goes_on_from_the_last_step(tmp_path):
    settings = {"schedule": "constant", "warmup_steps": 0}
    fit(out=tmp_path / "extended", epochs=2, **settings)
    with pytest.raises(potfit.PotfitError, match="greater total length"):
        fit(out=tmp_path / "extended", epochs=1, extend=True, **settings)
    for _ in range(2):
        extended = fit(out=tmp_path / "extended", epochs=5, extend=True, **settings)
    direct = fit(epochs=5, **settings)
    assert timeless(extended.history) == timeless(direct.history)
    assert np.array_equal(flat(extended.potential), flat(direct.potential))


def test_an_extended_run_decays_as_one_of_its_new_length(tmp_path):
    ours, theirs = Watch(), Watch()
    fit(out=tmp_path, steps=10, warmup_steps=2)
    fit(out=tmp_path, steps=30, warmup_steps=2, extend=True, callbacks=[ours])
    fit(steps=30, warmup_steps=2, callbacks=[theirs])
    assert ours.column("learning_rate") == pytest.approx(theirs.column("learning_rate")[10:])


@pytest.mark.parametrize("damage", ["cut", "flipped", "empty"])
def test_a_torn_checkpoint_falls_back_to_the_one_before(unbroken, tmp_path, capsys, damage):
    begin(tmp_path, 4, checkpoint_interval=1e-6, checkpoints_kept=3, **SETTINGS)
    assert len(checkpoints(tmp_path)) == 3
    latest = checkpoints(tmp_path)[-1]
    content = latest.read_bytes()
    flipped = content.replace(b'"frames_seen": ', b'"frames_seen":1')
    latest.write_bytes({"cut": content[:-900], "flipped": flipped, "empty": b""}[damage])
    fit(out=tmp_path, **SETTINGS)
    assert f"{latest.name} is damaged" in capsys.readouterr().err
    assert_same_state(tmp_path, unbroken)


def test_checkpoints_that_are_all_torn_or_newer_are_not_overwritten(tmp_path, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(checkpoint_module, "FORMAT_VERSION", 99)
        begin(tmp_path, 2, epochs=3)
    with pytest.raises(potfit.PotfitError, match="Upgrade potfit"):
        fit(out=tmp_path)
    for path in checkpoints(tmp_path):
        path.write_bytes(b"torn")
    before = contents(tmp_path)
    with pytest.raises(potfit.PotfitError, match=r"Every checkpoint .* is damaged"):
        fit(out=tmp_path)
    assert contents(tmp_path) == before


def test_a_full_disk_loses_nothing_that_was_saved(unbroken, tmp_path, monkeypatch, capsys):
    begin(tmp_path, 3, **SETTINGS)
    before = contents(tmp_path / "checkpoints")
    write_bytes = Path.write_bytes

    def fill_up(path, content):
        write_bytes(path, content[:100])
        raise OSError(errno.ENOSPC, "No space left on device")

    with monkeypatch.context() as patch:
        patch.setattr(Path, "write_bytes", fill_up)
        with pytest.raises(potfit.PotfitError, match="No space left"):
            fit(out=tmp_path, checkpoint_interval=1e-6, **SETTINGS)
    assert "Training goes on" in capsys.readouterr().err
    assert contents(tmp_path / "checkpoints") == before and not list(tmp_path.rglob("*.tmp*"))
    fit(out=tmp_path, **SETTINGS)
    assert_same_state(tmp_path, unbroken)


def test_two_runs_cannot_share_a_folder(tmp_path):
    with potfit.fit_stepwise(TRAIN, VALID, out=tmp_path, epochs=3, **argon.QUICK) as run:
        next(run)
        with pytest.raises(potfit.PotfitError, match="in use by a fit"):
            fit(out=tmp_path)
    assert fit(out=tmp_path).history[-1]["epoch"] == 3


def test_a_run_can_move_to_fewer_devices(tmp_path):
    settings = {"epochs": 3, "dtype": "float64", "devices": 2}
    begin(tmp_path, 2, **settings)
    moved = fit(out=tmp_path, **settings | {"devices": 1})
    assert flat(moved.potential) == pytest.approx(flat(fit(**settings).potential), rel=1e-10)


def test_a_timed_run_keeps_its_budget_over_a_break_and_its_config_repeats_it(tmp_path, monkeypatch):
    class Clock(potfit.train.Callback):
        now = 0.0

        def on_step_end(self, status):
            self.now += 0.5 if status.step < 60 else 1.0

    clock = Clock()
    monkeypatch.setattr(run_module, "monotonic", lambda: clock.now)
    monkeypatch.setattr("potfit.runs.progress.monotonic", lambda: clock.now)
    # What follows the training takes no time on this clock.
    monkeypatch.setattr("potfit.train.gradient.loop.closing_seconds", lambda *_: 0)
    settings = {"time": 100, "validation_steps": 10, "callbacks": [clock], "report": False}
    begin(tmp_path, 5, **settings)
    clock.now += 5000
    timed = fit(out=tmp_path, **settings)
    assert timed.history[-1]["seconds"] == pytest.approx(100, rel=0.04)
    assert timed.history[-1]["learning_rate"] < 0.05 * timed.settings["learning_rate"]
    again = fit(config=tmp_path / "config.yaml")
    assert timeless(again.history) == timeless(timed.history)
    assert np.array_equal(flat(again.potential), flat(timed.potential))
    longer = fit(out=tmp_path, extend=True, **settings | {"time": 300})
    assert longer.history[-1]["seconds"] == pytest.approx(300, rel=0.04)
