"""The frames that a fit validates on."""

import dataclasses
import itertools

import numpy as np
import pytest

import potfit
from potfit.train.setup import preparation
from tests.argon import QUICK
from tests.data.test_splitting import trajectory

DATA = potfit.read(trajectory(100, element="Ar"))
DATA = dataclasses.replace(DATA, energies=np.linspace(0, 1, 100))


def settings(seen):
    def watch(validation):
        seen.append(validation.data.origins[:, 1].tolist())
        return 0.0

    return QUICK | {"metrics": {"watch": watch}, "validation_fraction": 0.1, "steps": 4}


@pytest.mark.parametrize("stream", [False, True])
def test_a_stretch_is_held_out_unless_the_run_began_with_single_frames(
    stream, tmp_path, monkeypatch
):
    DATA.write(tmp_path / "data.h5")
    seen = []

    def begin(out):
        own = settings(seen) | {"stream": stream, "validation_steps": 1}
        with potfit.fit_stepwise(tmp_path / "data.h5", out=out, **own) as run:
            list(itertools.islice(run, 1))

    begin(None)
    assert np.diff(seen[-1]).tolist() == [1] * 9
    with monkeypatch.context() as patch:
        patch.setattr(preparation, "SPLIT_VERSION", 1)
        begin(tmp_path / "run")
    for _ in range(2):
        begin(tmp_path / "run")
    order = np.argsort(np.random.PCG64(0).random_raw(100))
    assert seen[1:] == [sorted(order[:10])] * 3
