"""Fits that never do better than their start."""

import itertools

import jax
import numpy as np
import pytest

import potfit
from potfit.models import LennardJones
from potfit.train import DivergenceError
from tests import argon
from tests.argon import fit, flat
from tests.structures import untrained


class Drawn(LennardJones):
    """Its start is random, as that of a network is."""

    def init(self, key):
        return jax.tree.map(lambda own: own + 1e-3 * jax.random.normal(key), super().init(key))


MODEL = Drawn((18,), argon.CUTOFF, epsilon=0.04, sigma=3.1)


def test_an_untrained_start_is_never_saved_and_the_run_can_be_extended(tmp_path):
    # The first steps go uphill.
    settings = {"learning_rate": lambda step: -0.01 if step < 3 else 0.02, "out": tmp_path}
    settings |= {"model": MODEL, "schedule": "constant", "warmup_steps": 0}
    with potfit.fit_stepwise(argon.TRAIN, argon.VALID, **argon.QUICK | settings, steps=3) as run:
        list(itertools.islice(run, 1))
    for _ in range(2):
        with pytest.raises(potfit.PotfitError, match="3 steps the fit never did better"):
            fit(steps=3, **settings)
        assert [path.name for path in tmp_path.rglob("*.h*") if "step" not in path.name] == []
    assert fit(steps=30, extend=True, **settings).potential.metadata["step"] > 3
    assert (tmp_path / "potential.h5").exists()


def test_nor_is_it_saved_when_the_fit_diverges_at_once(tmp_path):
    with pytest.raises(DivergenceError, match="no potential") as caught:
        fit(
            model=MODEL,
            steps=20,
            penalties={"void": lambda params: np.nan * params["log_sigma"].sum()},
            out=tmp_path,
        )
    assert caught.value.result.history[-1]["skipped_steps"] == 5
    assert not (tmp_path / "potential.h5").exists()


def test_fine_tuning_keeps_a_start_that_it_cannot_improve(capsys):
    exact = untrained(LennardJones((18,), argon.CUTOFF, argon.EPSILON, argon.SIGMA))
    result = fit(model=None, start_from=exact, steps=3, learning_rate=0.1)
    assert flat(result.potential) == pytest.approx(flat(exact), abs=1e-4)
    assert "did not improve the starting potential" in capsys.readouterr().err
