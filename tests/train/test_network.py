"""Ensembles and fine-tuning, with a small network on the bundled molecules."""

import dataclasses
from pathlib import Path

import numpy as np
import pytest

import potfit
from tests.argon import flat

ALL = potfit.read(Path(__file__).parents[2] / "data" / "molecules_train.xyz")[::6]
HAS_NITROGEN = ALL.compositions()[:, ALL.elements.index(7)] > 0
OLD, NEW = ALL[~HAS_NITROGEN], ALL[HAS_NITROGEN]
COMMON = {"devices": 1, "verbose": False, "max_shapes": 1, "batch_atoms": 30}
SMALL = COMMON | {"channels": 8, "max_degree": 1}


def shifted(data, per_atom):
    """The same frames from a code with another energy zero, and no isolated atoms."""
    energies = data.energies + per_atom * data.atom_counts
    return dataclasses.replace(data, energies=energies, isolated_energies={})


def results(potential, data):
    atoms = data[0].to_atoms()[0]
    atoms.calc = potfit.Calculator(potential)
    atoms.get_forces()
    return atoms.calc.results


@pytest.fixture(scope="module")
def pretrained(tmp_path_factory):
    folder = tmp_path_factory.mktemp("pretrained")
    history = potfit.fit(OLD, out=folder, epochs=25, **SMALL).history
    assert history[-1]["valid_forces_rmse"] < history[0]["valid_forces_rmse"] / 4
    return folder


def test_fine_tuning_starts_where_the_potential_is_on_a_new_energy_zero(pretrained):
    before, data = potfit.evaluate(pretrained, OLD), shifted(OLD, -500.0)
    with potfit.fit_stepwise(data, data, start_from=pretrained, steps=5, **COMMON) as run:
        row = next(run).history[0]
    assert row["valid_forces_rmse"] == pytest.approx(before["forces"].rmse, rel=1e-4)
    assert row["valid_energy_per_atom_rmse"] <= 1.001 * before["energy_per_atom"].rmse


def test_fine_tuning_learns_a_new_element_and_starts_with_the_old_ones_intact(pretrained, tmp_path):
    settings = COMMON | {"start_from": pretrained, "epochs": 15, "out": tmp_path}
    settings["frozen"] = "radial.basis"
    with potfit.fit_stepwise(NEW, NEW, **settings) as run:
        start = next(run).potential
    old = potfit.load(pretrained)
    assert start.elements == (*old.elements, 7)
    for name in ("energy", "forces"):
        assert results(start, OLD)[name] == pytest.approx(results(old, OLD)[name], abs=1e-4)

    # No other binding energy for nitrogen would start closer to the labels.
    calculator, shares = potfit.Calculator(start), NEW.compositions()[:, 2] / NEW.atom_counts
    energies = [calculator.get_potential_energy(atoms) for atoms in NEW.to_atoms()]
    misses = (energies - NEW.energies) / NEW.atom_counts
    assert misses @ shares / (shares @ shares) == pytest.approx(0, abs=2e-3)

    result = potfit.fit(NEW, NEW, **settings)
    first, tuned = result.history[0], potfit.load(tmp_path)
    assert potfit.evaluate(tuned, NEW)["forces"].rmse < first["valid_forces_rmse"] / 2
    assert tuned.reference_energies[7] == ALL.isolated_energies[7]
    assert np.array_equal(tuned.params[0]["radial"]["basis"], old.params[0]["radial"]["basis"])


def test_what_a_starting_potential_decides_cannot_be_set(pretrained):
    for settings in (
        {"channels": 16},
        {"cutoff": potfit.load(pretrained).cutoff + 1},
        {"ensemble": 3},
    ):
        with pytest.raises(potfit.PotfitError, match="Leave the setting out"):
            potfit.fit(NEW, start_from=pretrained, **settings)


def test_an_ensemble_is_its_members_fitted_apart_and_gives_their_mean_and_spread(tmp_path):
    # With one batch for all frames, the seed decides nothing but the starting weights.
    data = shifted(OLD[::8], 0.0)
    settings = SMALL | {"model": "local", "dtype": "float64", "steps": 12, "batch_atoms": 1000}
    settings |= {"optimizer": "adam", "clip_norm": 0.1, "validation_steps": 12, "devices": 2}
    result = potfit.fit(data, data, ensemble=3, seed=4, out=tmp_path, **settings)
    ensemble = potfit.load(tmp_path)
    alone = potfit.fit(data, data, seed=6, **settings).potential
    assert flat(ensemble.members[2]) == pytest.approx(flat(alone), rel=1e-6, abs=1e-8)

    together = results(ensemble, data)
    apart = [results(member, data) for member in ensemble.members]
    for name in ("energy", "forces"):
        values = [own[name] for own in apart]
        assert together[name] == pytest.approx(np.mean(values, axis=0), abs=1e-9)
        assert together[f"{name}_spread"] == pytest.approx(np.std(values, 0, ddof=1), abs=1e-9)
    assert together["energy_spread"] > 1e-3
    errors = potfit.evaluate(ensemble, data)
    for name in ("energy", "forces"):
        assert errors[name].rmse == pytest.approx(result.errors["valid"][name].rmse, rel=1e-6)

    tuning = COMMON | {"start_from": ensemble, "steps": 2, "micro_batches": 2}
    with potfit.fit_stepwise(data, data, frozen="reference_energies", **tuning) as run:
        start = next(run).potential
        list(run)
    for before, after in zip(ensemble.members, start.members, strict=True):
        assert flat(after) == pytest.approx(flat(before), rel=1e-12)
    assert run.result.history[0]["valid_forces_rmse"] == pytest.approx(errors["forces"].rmse)
