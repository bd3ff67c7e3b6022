import csv
import dataclasses
from pathlib import Path

import jax
import numpy as np
import pytest
import yaml

import potfit
from potfit.models import LennardJones
from potfit.train.gradient.programs import Programs
from tests import argon
from tests.argon import TRAIN, VALID, Watch, fit, flat

INPUTS = Path(__file__).parents[1] / "inputs"


def test_a_fit_recovers_the_potential_that_made_the_labels():
    train, test = (potfit.read(argon.frames(24, seed, offset=-14_000.0)) for seed in (0, 2))
    result = fit(train, None, test=test, epochs=120, optimizer="soap", validation_interval=20)
    params = result.potential.params
    assert np.exp(params["log_sigma"]) == pytest.approx(argon.SIGMA, rel=2e-3)
    assert np.exp(params["log_epsilon"]) == pytest.approx(argon.EPSILON, rel=2e-2)
    # float32 steps by 1 meV at this energy per atom.
    assert result.potential.reference_energies[18] == pytest.approx(-14_000.0, abs=5e-4)
    assert result.errors["test"]["energy_per_atom"].mae < 2e-4


def test_the_saved_file_is_what_was_validated_and_selected(tmp_path):
    settings = {"learning_rate": 0.3, "schedule": "constant", "average_decay": 0.3}
    result = fit(out=tmp_path, epochs=8, validation_steps=2, select_by="forces_rmse", **settings)
    scores = [row["valid_forces_rmse"] for row in result.history]
    assert 0 < np.argmin(scores) < len(scores) - 1
    for path in (tmp_path, tmp_path / "checkpoints" / "best.h5"):
        errors = potfit.evaluate(potfit.load(path, model=argon.MODEL), VALID)
        assert errors["forces"].rmse == pytest.approx(min(scores), rel=1e-4)
        for target, reported in result.errors["valid"].items():
            assert errors[target].mae == pytest.approx(reported.mae, rel=1e-3)
            assert errors[target].count == reported.count

    with (tmp_path / "history.csv").open() as file:
        rows = list(csv.DictReader(file))
    assert [float(row["valid_forces_rmse"]) for row in rows] == scores
    assert rows[0]["step"] == "0" and rows[0]["train_loss"] == ""
    for name in ("learning_rate", "gradient_norm", "parameter_norm", "seconds", "train_loss"):
        assert float(rows[-1][name]) > 0


def test_the_config_that_a_fit_writes_repeats_it(tmp_path):
    first = fit(out=tmp_path / "first", seed=3, loss={"energy": 7}, clip_norm=2.0)
    config = tmp_path / "first" / "config.yaml"
    assert yaml.safe_load(config.read_text()) == first.settings
    again = potfit.fit(TRAIN, VALID, config=config, model=argon.MODEL, verbose=False)
    assert np.array_equal(flat(again.potential), flat(first.potential))


def test_the_loss_is_the_weighted_mean_of_the_errors_that_ase_sees():
    data = argon.with_gaps(TRAIN)
    loss = {"energy": {"kind": "mse", "weight": 3}, "stress": {"kind": "huber", "delta": 1e-3}}
    loss["whole"] = {"target": "total_energy", "weight": 0.5}
    groups = {"slab": 3.0, "cluster": 0.0}
    settings = {"loss": loss, "group_weights": groups, "reference_energies": {"Ar": 0.0}}
    row = fit(data, data, steps=1, dtype="float64", **settings).history[0]

    start = argon.MODEL.init(jax.random.key(0))
    calculator = potfit.Calculator(potfit.Potential(argon.MODEL, start, dtype="float64"))
    errors = {name: [] for name in ("energy", "whole", "forces", "stress")}
    for frame, atoms in zip(data, data.to_atoms(), strict=True):
        atoms.calc = calculator
        weight = frame.frame_weights[0] * groups.get(atoms.info["config_type"], 1.0)
        miss = atoms.get_potential_energy() - frame.energies[0]
        errors["energy"].append(weight * (miss / len(atoms)) ** 2)
        errors["whole"].append(weight * abs(miss))
        lengths = np.linalg.norm(atoms.get_forces() - frame.forces, axis=1)
        errors["forces"].extend(weight * frame.atom_weights * lengths)
        miss = np.abs(atoms.get_stress() - frame.stresses[0])
        errors["stress"].extend(weight * np.where(miss < 1e-3, miss**2 / 2, 1e-3 * (miss - 5e-4)))
    for name, values in errors.items():
        assert row[f"valid_{name}_loss"] == pytest.approx(np.nanmean(values), rel=1e-5)
        assert row[f"valid_{name}_count"] == np.isfinite(values).sum()
    weights = {"energy": 3, "whole": 0.5, "forces": 1, "stress": 5}
    total = sum(weight * np.nanmean(errors[name]) for name, weight in weights.items())
    assert row["valid_loss"] == pytest.approx(total, rel=1e-5)


def one_gradient_step(**settings):
    """Plain descent shows a wrong factor in the gradient, which Adam would hide."""
    watch = Watch()
    fit(
        argon.with_gaps(TRAIN)[:7],
        steps=1,
        optimizer="sgd",
        learning_rate=0.01,
        warmup_steps=0,
        average_decay=0,
        dtype="float64",
        penalties={"pull": lambda params: 0.1 * params["log_sigma"].sum() ** 2},
        callbacks=[watch],
        **{"batch_atoms": 400, "packs": 4} | settings,
    )
    return watch.steps[0], flat(watch.potentials[0])


@pytest.fixture(scope="module")
def whole_step():
    return one_gradient_step(packs=1)


@pytest.mark.parametrize(
    "settings",
    [
        {"devices": 2, "packs": 2},
        {"devices": 4},
        {"devices": 4, "batch_atoms": 64},
        {"devices": 1, "batch_atoms": 64},
        {"devices": 2, "micro_batches": 7},
    ],
    ids=str,
)
def test_loss_and_gradient_do_not_depend_on_devices_or_pieces(whole_step, settings):
    report, params = one_gradient_step(**settings)
    assert report["train_stress_count"] == 18
    assert report == pytest.approx(whole_step[0], rel=1e-12)
    assert params == pytest.approx(whole_step[1], rel=1e-12)


def test_a_memory_limit_splits_batches_without_changing_the_result(monkeypatch, capsys):
    needs = []
    memory = Programs.memory

    def noting(self, purpose, shape):
        needs.append(memory(self, purpose, shape))
        return needs[-1]

    monkeypatch.setattr(Programs, "memory", noting)
    settings = {"batch_atoms": 80, "dtype": "float64", "train": argon.with_gaps(TRAIN)}
    whole = fit(**settings)
    limit = max(needs) // 3
    split = fit(**settings, memory_limit=limit, verbose=True)
    assert "added up from pieces" in capsys.readouterr().out
    assert max(needs[-2:]) <= limit
    assert flat(split.potential) == pytest.approx(flat(whole.potential), rel=1e-9)


def test_a_frame_beyond_the_memory_limit_is_named_before_training(tmp_path):
    frames = argon.frames(12)
    large = frames[0] * 4
    large.calc = argon.AseLennardJones(epsilon=0.02, sigma=3.3, rc=6.0, smooth=True)
    large.get_forces()
    watch = Watch()
    with pytest.raises(potfit.PotfitError, match=r"frame 5, with 256 atoms, needs .* memory_limit"):
        fit(
            [*frames[:5], large, *frames[5:]], memory_limit="200kB", callbacks=[watch], out=tmp_path
        )
    assert not watch.steps and not (tmp_path / "config.yaml").exists()


def test_nothing_is_compiled_once_training_has_begun(monkeypatch):
    compiled = []
    lower = Programs._lower
    monkeypatch.setattr(Programs, "_lower", lambda *a: compiled.append(a[1]) or lower(*a))
    with potfit.fit_stepwise(TRAIN, VALID, **argon.QUICK, epochs=3, max_shapes=3) as run:
        next(run)
        before = list(compiled)
        list(run)
    assert compiled == before and before.count("step") <= 3 and before.count("score") == 1


def test_a_certain_fault_stops_the_fit_unless_it_is_overridden(tmp_path, capsys):
    gradients = potfit.read(argon.frames(60))
    gradients = dataclasses.replace(gradients, forces=-gradients.forces)
    with pytest.raises(potfit.PotfitError, match=r"(?s)force_sign.*--ignore-faults"):
        fit(gradients, None, out=tmp_path)
    result = fit(gradients, None, out=tmp_path, ignore_faults=True, epochs=1)
    assert "force_sign" in capsys.readouterr().err
    assert result.history[-1]["epoch"] == 1


def test_a_millielectronvolt_survives_beside_all_electron_energies():
    data = potfit.read(INPUTS / "all_electron.xyz")
    model = LennardJones(data.elements, 4.0, epsilon=1e-9, sigma=2.0)
    row = fit(data, data, model=model, steps=1, ignore_faults=True).history[0]
    assert row["valid_energy_loss"] == pytest.approx(0.5e-3 / data.atom_counts[0], rel=1e-3)


@pytest.mark.parametrize(
    ("name", "counts"), [("slab.xyz", (1, 2, None)), ("missing_labels.xyz", (2, 5, 6))]
)
def test_only_the_labels_that_exist_are_trained_on(name, counts):
    data = potfit.read(INPUTS / name)
    model = LennardJones(data.elements, 4.0, sigma=2.0)
    row = fit(data, None, model=model, epochs=1, ignore_faults=True).history[-1]
    assert tuple(row.get(f"train_{t}_count") for t in ("energy", "forces", "stress")) == counts
    assert np.isfinite(row["train_loss"]) and not row["skipped_steps"]


def test_a_fit_can_do_without_validation():
    watch = Watch()
    result = fit(valid=None, validation_fraction=0, callbacks=[watch])
    assert not result.errors and "valid_loss" not in result.history[-1]
    assert result.history[-1]["frames"] == 3 * len(TRAIN)
    assert np.array_equal(flat(result.potential), flat(watch.potentials[-1]))


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"loss": {"energy": 0, "forces": 0, "stress": 0}}, "nothing to fit"),
        ({"loss": {"force": 1}}, "Did you mean 'forces'"),
        ({"group_weights": {"slabs": 2}}, "Did you mean 'slab'"),
        ({"frozen": ["log_sigm"]}, "Did you mean 'log_sigma'"),
        ({"frozen": ["*"]}, "Every parameter is frozen"),
        ({"optimizer": "adamm"}, "Did you mean 'adam"),
        ({"optimizer_options": {"beta": 1}}, "optimizer_options"),
        ({"optimizer_options": {"b1": "high"}}, "optimizer_options"),
        ({"valid": dataclasses.replace(VALID, frame_weights=np.zeros(6))}, "cannot select"),
        ({"select_by": "force_rmse"}, "Did you mean 'valid_forces_rmse'"),
        ({"valid": None, "validation_fraction": 0, "patience": 2}, "patience needs validation"),
        ({"devices": 99}, "jax has 4"),
        ({"cutoff": 4.0}, "cutoff is decided by your own model"),
        ({"stream": True}, "potfit convert"),
        ({"targets": {"charge": lambda params, graph: 0}}, "field 'charge'"),
        ({"callbacks": [print]}, "list of Callback"),
    ],
    ids=lambda value: next(iter(value)) if isinstance(value, dict) else "",
)
def test_a_setting_that_cannot_work_is_explained_and_leaves_no_run(tmp_path, settings, message):
    with pytest.raises(potfit.PotfitError, match=message):
        fit(out=tmp_path, **settings)
    assert {path.name for path in tmp_path.iterdir()} <= {".lock"}


def test_the_energy_zero_leaves_room_for_the_cohesion_that_a_model_starts_with():
    data = potfit.read(argon.frames(12, offset=-500.0))
    exact = LennardJones((18,), argon.CUTOFF, epsilon=argon.EPSILON, sigma=argon.SIGMA)
    result = fit(data, data, model=exact, steps=1, learning_rate=1e-9)
    assert result.potential.reference_energies[18] == pytest.approx(-500.0, abs=1e-5)
