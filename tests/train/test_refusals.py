"""What a fit refuses before it trains."""

import dataclasses
from pathlib import Path

import numpy as np
import pytest
from ase import Atoms

import potfit
from potfit.models import PairSpline
from potfit.train.linear.solving import require_memory
from potfit.train.settings.groups import Settings
from potfit.train.settings.hooks import Hooks
from potfit.train.settings.resolve import settle
from potfit.train.setup.inputs import audit
from tests import argon

INPUTS = Path(__file__).parents[1] / "inputs"


def refusal(train, valid=None, **settings):
    with pytest.raises(potfit.PotfitError) as caught:
        potfit.fit(train, valid, **{"model": "PAIR", "verbose": False} | settings)
    return str(caught.value)


def test_an_impossible_stress_stops_a_fit_that_would_use_it():
    path = INPUTS / "stress_in_bar.xyz"
    assert "stress_unit='bar'" in refusal(path)
    warnings = []
    audit(potfit.read(path), None, settle(Settings(loss={"stress": 0}), Hooks()), warnings.append)
    assert "stress_unit='bar'" in warnings[0]


@pytest.mark.parametrize("role", ["valid", "test"])
def test_a_held_out_set_on_another_zero_stops_the_fit(role):
    train, other = potfit.read(argon.frames(30)), potfit.read(argon.frames(12, seed=5))
    other = dataclasses.replace(other, energies=other.energies + 0.1 * other.atom_counts)
    assert "another zero of energy" in refusal(train, **{role: other})


def test_an_ion_in_a_streamed_store_stops_the_fit(tmp_path, monkeypatch):
    monkeypatch.setattr("potfit.train.setup.stream_summary._SAMPLE_FRAMES", 2)
    images = potfit.read(argon.frames(30)).to_atoms()
    for index, atoms in enumerate(images):
        atoms.info["charge"] = int(index == 17)
    potfit.read(images).write(tmp_path / "a.h5")
    message = refusal(tmp_path / "a.h5", stream=True)
    assert "another total charge" in message and "frame 17" in message


def test_least_squares_is_refused_before_it_takes_the_memory():
    message = refusal(argon.TRAIN, knots=200, memory_limit="1MB")
    assert all(part in message for part in ("201 unknowns", "limit of 1 MB", "knots", "soap"))
    with pytest.raises(potfit.PotfitError, match=r"38,440 unknowns needs 82\.7 GB"):
        require_memory(PairSpline(tuple(range(21, 61))), [], Settings(memory_limit="2GB"))


def test_least_squares_names_a_frame_that_is_too_large():
    line = Atoms("Ar9000", 3.5 * np.arange(9000)[:, None] * [1, 0, 0])
    data, model = potfit.read([line[:5], line]), PairSpline((18,), knots=100)
    require_memory(model, [data[:1]], Settings(memory_limit="50MB"))
    with pytest.raises(potfit.PotfitError, match=r"frame 1, with 9,000 atoms, needs 1\d\d MB"):
        require_memory(model, [data], Settings(memory_limit="50MB"))
