"""A user's label and a model that predicts it, with public names alone."""

import csv
import dataclasses

import jax.numpy as jnp
import numpy as np
import pytest
from ase.io import write
from ase.neighborlist import neighbor_list

import potfit
from potfit.models import Abilities
from tests import argon

SHIELDING = potfit.Label("shielding", per="atom", unit="ppm", spellings=("nmr",))
SIZE = potfit.Label("size", per="frame", unit="Å³", extensive=True)


@dataclasses.dataclass(frozen=True)
class Shielded:
    """Lennard-Jones, a shielding that grows with the neighbors, and a size for each atom."""

    elements: tuple[int, ...] = (18,)
    cutoff: float = argon.CUTOFF

    abilities = Abilities(labels=(SHIELDING, SIZE))

    def init(self, key):
        return {"pair": argon.MODEL.init(key), "slope": jnp.zeros(()), "size": jnp.zeros(())}

    def __call__(self, params, graph):
        return argon.MODEL(params["pair"], graph)

    def predict_labels(self, params, graph):
        crowding = graph.sum_edges((1 - graph.distances / self.cutoff) ** 2)
        return {"shielding": params["slope"] * crowding, "size": params["size"] + 0 * crowding}


def shielding_of(atoms):
    centers, distances = neighbor_list("id", atoms, argon.CUTOFF)
    return 0.7 * np.bincount(centers, (1 - distances / argon.CUTOFF) ** 2, len(atoms))


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """Frames in a file, some under the other spelling and some without the label, and a store."""
    folder, frames = tmp_path_factory.mktemp("label"), argon.frames(24)
    for index, atoms in enumerate(frames):
        atoms.info["size"] = 0.4 * len(atoms)
        if index % 4:
            atoms.arrays["nmr" if index % 2 else "shielding"] = shielding_of(atoms)
    write(folder / "train.xyz", frames)
    potfit.read(folder / "train.xyz").write(folder / "train.h5")
    return folder


@pytest.fixture(scope="module")
def result(folder):
    store = folder / "train.h5"
    return argon.fit(
        store,
        None,
        test=store,
        model=Shielded(),
        steps=400,
        out=folder / "run",
        validation_fraction=0.25,
    )


def test_it_is_read_stored_and_fitted(result):
    assert result.potential.params["slope"] == pytest.approx(0.7, abs=2e-3)
    assert result.potential.params["size"] == pytest.approx(0.4, abs=2e-3)
    labelled = [atoms for index, atoms in enumerate(argon.frames(24)) if index % 4]
    errors = result.errors["test"]["shielding"]
    assert (errors.count, errors.unit) == (sum(map(len, labelled)), "ppm")


def test_the_history_has_its_loss_and_its_errors(result, folder):
    with (folder / "run/history.csv").open() as file:
        first, *_, last = csv.DictReader(file)
    for column in ("valid_shielding_loss", "valid_shielding_rmse", "valid_size_per_atom_mae"):
        assert float(last[column]) < 0.01 * float(first[column])
    assert float(last["train_shielding_count"]) > 0


def test_it_shows_in_the_error_table_a_parity_plot_and_the_report(result, folder):
    potential = potfit.load(folder / "run", model=Shielded())
    errors = potfit.evaluate(potential, folder / "train.xyz")
    expected = result.errors["test"]["shielding"]
    assert errors["shielding"].mae == pytest.approx(expected.mae, abs=1e-6)
    assert "shielding" in str(errors) and "shielding" in str(errors.by("config_type"))
    axes = potfit.plots.parity(errors, "shielding")
    assert "shielding" in axes.get_xlabel() and "ppm" in axes.get_xlabel()
    assert "shielding" in (folder / "run/report.html").read_text("utf-8")


def test_the_calculator_gives_it(result):
    atoms = argon.frames(2, seed=5)[1]
    found = potfit.Calculator(result.potential).get_property("shielding", atoms)
    np.testing.assert_allclose(found, shielding_of(atoms), rtol=5e-3)


def test_a_label_that_no_frame_has_is_not_left_untrained_in_silence():
    with pytest.raises(potfit.PotfitError, match="no training frame has a field shielding or nmr"):
        argon.fit(model=Shielded())
