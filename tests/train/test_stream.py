import itertools
import os

import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import potfit
from potfit.data.sources.store_view import StoreView
from potfit.learn import Loss
from potfit.train.setup import stream_summary
from tests import argon
from tests.argon import VALID, Watch, fit, flat, timeless

STREAM = {"stream": True, "stream_atoms": 120}


def numbered_frames():
    frames = argon.frames(70)
    for index, atoms in enumerate(frames):
        atoms.info["number"] = float(index)
        if index % 3:
            atoms.arrays["mark"] = np.full((len(atoms), 2), index)
    return potfit.read(frames)


DATA = numbered_frames()


@pytest.fixture(scope="module")
def stores(tmp_path_factory):
    folder = tmp_path_factory.mktemp("stores")
    DATA[:30].write(folder / "first.h5")
    DATA[30:].write(folder / "second.h5")
    return [folder / "first.h5", folder / "second.h5"]


@given(st.sets(st.integers(0, len(DATA) - 1)))
def test_any_frames_read_from_disk_are_those_in_memory(stores, chosen):
    frames = np.array(sorted(chosen), int)
    ours, theirs = StoreView(stores, ["config_type", "number", "mark"]).read(frames), DATA[frames]
    assert ours.fingerprint() == theirs.fingerprint()
    for kind in ("frame_fields", "atom_fields"):
        np.testing.assert_equal(
            *(
                {name: list(column) for name, column in getattr(d, kind).items()}
                for d in (ours, theirs)
            )
        )


def test_each_epoch_trains_on_every_frame_once_also_those_beyond_the_sample(stores, monkeypatch):
    # So small a sample leaves frames that fit none of its shapes.
    monkeypatch.setattr(stream_summary, "_SAMPLE_FRAMES", 0)
    monkeypatch.setattr(
        stream_summary.StreamSummary, "sample", lambda self: self.view.read(np.array([2, 5]))
    )

    def squares(prediction, batch):
        return Loss.of("any", batch.fields["number"] ** 2, batch.frames >= 0)

    watch = Watch()
    extras = {"terms": {"squares": squares}, "fields": ["number"], "callbacks": [watch]}
    history = fit(stores, dtype="float64", **STREAM, **extras).history
    assert [row["epoch"] for row in history] == [0, 1, 2, 3]
    for row in history[1:]:
        assert row["train_squares_count"] == 70 and row["train_forces_count"] == len(DATA.numbers)
        assert row["train_squares_loss"] == pytest.approx(np.mean(np.arange(70) ** 2))
    means = watch.column("train_squares_loss")
    assert not np.array_equal(means[:5], means[history[1]["step"] :][:5])
    assert watch.column("learning_rate")[-1] < 0.1 * watch.column("learning_rate").max()


def test_a_stream_gives_the_gradient_of_the_same_frames_in_memory(stores):
    settings = {"steps": 2, "batch_atoms": 1000, "optimizer": "sgd", "dtype": "float64"}
    settings |= {"group_weights": {"slab": 2.0}, "average_decay": 0, "max_shapes": 1}
    streamed, loaded = (fit(stores, stream=stream, **settings) for stream in (True, False))
    assert timeless(streamed.history)[-1] == pytest.approx(timeless(loaded.history)[-1], rel=1e-9)


def test_held_out_frames_are_not_trained_on(stores):
    def numbers(prediction, batch):
        return Loss.of("any", jnp.nan_to_num(batch.fields["number"]), batch.frames >= 0)

    extras = {"terms": {"number": numbers}, "fields": ["number"], "dtype": "float64"}
    row = fit(stores, None, validation_fraction=0.2, epochs=1, **STREAM, **extras).history[-1]
    assert (row["train_number_count"], row["valid_number_count"]) == (56, 14)
    assert 56 * row["train_number_loss"] + 14 * row["valid_number_loss"] == pytest.approx(69 * 35)


def test_a_stream_resumes_bit_for_bit_and_its_config_repeats_it(stores, tmp_path):
    settings = argon.QUICK | STREAM | {"epochs": 3, "validation_steps": 11, "micro_batches": 2}
    for _ in range(2):
        with potfit.fit_stepwise(stores, VALID, out=tmp_path, **settings) as run:
            list(itertools.islice(run, 2))
    resumed, unbroken = fit(stores, out=tmp_path, **settings), fit(stores, **settings)
    repeated = fit(stores, config=tmp_path / "config.yaml")
    assert timeless(resumed.history) == timeless(unbroken.history) == timeless(repeated.history)
    assert np.array_equal(flat(resumed.potential), flat(unbroken.potential))
    last = fit(stores, out=tmp_path, extend=True, **settings | {"epochs": 4}).history[-1]
    assert (last["epoch"], last["frames"]) == (4, 4 * len(DATA))


def test_a_store_that_changes_or_is_damaged_is_an_error(tmp_path):
    path = tmp_path / "data.h5"
    DATA.write(path)
    view = StoreView([path])
    content = path.read_bytes()
    path.write_bytes(content.replace(DATA.positions[5].tobytes(), bytes(24)))
    os.utime(path, (1, 1))
    with pytest.raises(potfit.PotfitError, match="changed during the fit"):
        view.read(np.arange(3))
    with pytest.raises(potfit.PotfitError, match=r"data\.h5: the store cannot be read"):
        fit(path, **STREAM)
