"""Weights of single labels, in the loss and in least squares."""

import numpy as np
import pytest

import potfit
from potfit.models import PairSpline
from tests import argon


def weighted(**weights):
    images = argon.TRAIN.to_atoms()
    for index, atoms in enumerate(images):
        atoms.info |= {key: np.resize(own, len(images))[index] for key, own in weights.items()}
    return potfit.read(images)


def test_each_weight_scales_its_own_term_of_the_loss():
    data = weighted(config_energy_weight=2.0, config_forces_weight=3.0, config_stress_weight=5.0)
    sets = (argon.TRAIN[:3], data[:3])
    plain, scaled = (argon.fit(own, own, steps=1).history[0] for own in sets)
    for name, factor in (("energy", 2), ("forces", 3), ("stress", 5)):
        key = f"valid_{name}_loss"
        assert scaled[key] == pytest.approx(factor * plain[key], rel=1e-4)


def test_three_equal_weights_are_the_frames_weight_also_when_streamed(tmp_path):
    values = [0.1, 1.0, 30.0, 4.0]
    keys = [f"config_{label}_weight" for label in ("energy", "forces", "stress")]
    weighted(**dict.fromkeys(keys, values)).write(tmp_path / "train.h5")
    model = PairSpline((18,), argon.CUTOFF, 8, ((3.0,),))
    common = {"model": model, "regularisation": 1e-6, "verbose": False, "epochs": 1}
    by_label = potfit.fit(tmp_path / "train.h5", argon.VALID, stream=True, **common)
    by_frame = potfit.fit(weighted(weight=values), argon.VALID, **common)
    np.testing.assert_allclose(
        argon.flat(by_label.potential), argon.flat(by_frame.potential), atol=1e-8
    )
