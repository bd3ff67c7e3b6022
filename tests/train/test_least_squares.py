import dataclasses

import numpy as np
import pytest
from ase import Atoms
from hypothesis import given
from hypothesis import strategies as st

import potfit
from potfit.inference.evaluator import Evaluator
from potfit.models import ACE, ZBL, PairSpline, Sum
from potfit.train.linear.solving import NormalEquations
from tests import argon
from tests.structures import mixed_frames, untrained

ELEMENTS = (6, 8)
MODEL = Sum(
    (
        ACE(ELEMENTS, 3.2, basis_size=120, body_order=5, typical_neighbors=8.0),
        ZBL(ELEMENTS, 3.2, ((2.0, 2.0), (2.0, 2.0))),
    )
)
TRUTH = untrained(MODEL, references={6: -1027.25, 8: -2037.5})


def fit_argon(train=argon.TRAIN, valid=argon.VALID, **settings):
    common = {"model": "pair", "cutoff": argon.CUTOFF, "verbose": False, "epochs": 1}
    # A spline is stiff in its first interval, which must be short to follow so steep a wall.
    common |= {} if settings.keys() & {"model", "start_from"} else {"knots": 80}
    return potfit.fit(train, valid, **common | settings)


@pytest.fixture(scope="module")
def labelled():
    """The labels come from the model's own code, which shares no derivative with the solver."""
    frames = [*mixed_frames(90), Atoms("CO", [[0, 0, 0], [9, 0, 0]])]
    for seed, frame in enumerate(frames):
        frame.rattle(0.1, seed=seed)
        frame.numbers[seed % len(frame)] = ELEMENTS[seed % 2]
    data = potfit.read(frames)
    found = Evaluator(TRUTH)(data)
    stresses = np.where(data.pbc.all(axis=1)[:, None], found.stresses, np.nan)
    return dataclasses.replace(
        data, energies=found.energies, forces=found.forces, stresses=stresses
    )


@pytest.fixture(scope="module")
def pair_fit(tmp_path_factory):
    out = tmp_path_factory.mktemp("pair")
    return fit_argon(test=argon.frames(6, seed=2), out=out), out


@given(st.integers(0, 1000), st.sampled_from([1e-1, 1e-4, 1e-9]))
def test_the_normal_equations_agree_with_an_augmented_system(seed, strength):
    random = np.random.default_rng(seed)
    matrix, labels, weights = random.normal(size=(8, 30)), random.normal(size=30), random.random(30)
    roughness = [np.diag(random.uniform(1, 9, 2)), np.triu(random.uniform(1, 2, (3, 3)))]
    equations = NormalEquations(8)
    for part in np.array_split(np.arange(30), 4):
        equations.add(matrix[:, part], labels[part], weights[part])
    (found,), _ = equations.solve(
        list(map(np.linalg.inv, roughness)), np.array([True, False, True]), (strength,)
    )

    scaled, penalty = (matrix * np.sqrt(weights)).T, np.zeros((5, 7))
    penalty[:2, :2], penalty[2:, 2:5] = roughness
    free = scaled[:, [5, 7]]
    rest = scaled[:, :5] - free @ np.linalg.lstsq(free, scaled[:, :5])[0]
    largest = np.linalg.norm(rest @ np.linalg.inv(penalty[:, :5]), 2)
    system = np.vstack([np.delete(scaled, 6, axis=1), np.sqrt(strength) * largest * penalty])
    expected = np.linalg.lstsq(system, np.r_[labels * np.sqrt(weights), np.zeros(5)])[0]
    np.testing.assert_allclose(found, np.insert(expected, 6, 0), atol=1e-9)


def test_an_expansion_is_recovered_from_its_own_labels_although_some_are_missing(labelled):
    train, valid = argon.with_gaps(labelled[12:]), labelled[:12]
    result = potfit.fit(train, valid, model=MODEL, epochs=1, verbose=False, ignore_faults=True)
    assert result.settings["optimizer"] == "least_squares"
    assert np.abs(valid.forces).mean() > 0.3
    for target in ("energy_per_atom", "forces", "stress"):
        assert result.errors["valid"][target].rmse < 1e-3
    for number, energy in TRUTH.reference_energies.items():
        assert result.potential.reference_energies[number] == pytest.approx(energy, abs=1e-3)


def test_a_spline_finds_the_lennard_jones_curve_and_repels_inside_the_data(pair_fit):
    calculator = potfit.Calculator(pair_fit[0].potential)

    def energies(distances):
        dimers = (Atoms("Ar2", [[0, 0, 0], [distance, 0, 0]]) for distance in distances)
        return np.array([calculator.get_potential_energy(dimer) for dimer in dimers])

    distances = np.linspace(3.3, 3.9, 7)
    attraction = (argon.SIGMA / distances) ** 6
    expected = 4 * argon.EPSILON * attraction * (attraction - 1)
    np.testing.assert_allclose(energies(distances), expected, atol=2e-4)
    core = energies(np.linspace(0.5, 3.3, 30))
    assert (np.diff(core) < 0).all()
    assert core[0] > 100


def test_the_kept_regularisation_has_the_best_score_and_the_saved_file_its_errors(pair_fit):
    result, out = pair_fit
    best = min(result.history, key=lambda row: row["valid_pooled_loss"])
    assert len({row["regularisation"] for row in result.history}) > 10
    assert result.potential.metadata["step"] == best["step"]
    for target, errors in potfit.evaluate(out, argon.VALID).items():
        assert errors.rmse == pytest.approx(best[f"valid_{target}_rmse"], rel=1e-5)
        assert errors.mae == pytest.approx(best[f"valid_{target}_mae"], rel=1e-5)
        assert errors.rmse == pytest.approx(result.errors["valid"][target].rmse)


def test_the_same_command_recalls_the_fit_and_its_config_repeats_it(pair_fit, capsys):
    result, out = pair_fit
    again = fit_argon(test=argon.frames(6, seed=2), out=out, verbose=True)
    assert "already finished" in capsys.readouterr().out
    assert again.errors["test"] == result.errors["test"]
    repeated = potfit.fit(argon.TRAIN, argon.VALID, config=out / "config.yaml", verbose=False)
    np.testing.assert_array_equal(argon.flat(repeated.potential), argon.flat(result.potential))


def test_a_streamed_set_gives_the_solution_of_one_in_memory(pair_fit, tmp_path, small_device):
    small_device(part_atoms=50)
    argon.TRAIN.write(tmp_path / "train.h5")
    streamed = fit_argon(tmp_path / "train.h5", stream=True).potential
    np.testing.assert_allclose(argon.flat(streamed), argon.flat(pair_fit[0].potential), atol=1e-8)


def test_a_weight_of_two_counts_like_a_frame_given_twice():
    model, data = PairSpline((18,), argon.CUTOFF, 8, ((3.0,),)), argon.TRAIN
    common = {"model": model, "regularisation": 1e-6, "loss": {"energy": 0, "stress": 0}}
    twice = fit_argon(data[[0, *range(len(data))]], **common).potential
    weights = np.r_[2.0, np.ones(len(data) - 1)]
    weighted = fit_argon(dataclasses.replace(data, frame_weights=weights), **common).potential
    np.testing.assert_allclose(weighted.params["weights"], twice.params["weights"], atol=1e-11)


def test_without_validation_frames_cross_validation_chooses():
    result = fit_argon(valid=None, validation_fraction=0)
    assert potfit.evaluate(result.potential, argon.VALID)["forces"].rmse < 2e-3


def test_fine_tuning_stays_at_the_start_where_the_new_data_say_nothing(pair_fit):
    start = pair_fit[0].potential
    found = Evaluator(start)(argon.TRAIN[:2])
    stresses = np.where(np.isfinite(found.data.stresses), found.stresses, np.nan)
    few = dataclasses.replace(
        found.data,
        energies=found.energies + 0.5 * found.data.atom_counts,
        forces=found.forces,
        stresses=stresses,
    )
    tuned = fit_argon(few, None, model=None, start_from=start, regularisation=1e-3).potential
    np.testing.assert_allclose(tuned.params[0]["weights"], start.params[0]["weights"], atol=1e-8)
    assert tuned.reference_energies[18] == pytest.approx(start.reference_energies[18] + 0.5)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"learning_rate": 0.1}, "cannot have learning_rate"),
        ({"ensemble": 3}, "cannot have an ensemble"),
        ({"callbacks": [argon.Watch()]}, "cannot have callbacks"),
        ({"loss": {"forces": {"kind": "mae"}}}, "loss.forces"),
        ({"model": "eam", "optimizer": "least_squares"}, "needs a linear model"),
        ({"model": "eam", "regularisation": 1e-6}, "setting of least squares"),
        ({"basis_size": 100}, "setting of the model named ace"),
        ({"model": "ace", "channels": 8}, "setting of a network"),
        ({"pair_form": "morse", "knots": 12}, "setting of the splines"),
        ({"preset": "accurate"}, "setting of a network"),
        ({"model": "ace+eam"}, "one fast model and one network"),
        ({"model": "aec+local"}, "ace"),
    ],
)
def test_a_setting_that_would_do_nothing_is_refused(settings, message):
    with pytest.raises(potfit.PotfitError, match=message):
        fit_argon(**settings)
