import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from potfit.inference.estimator import _RIDGE, MOST_DIRECTIONS, fit_whitening
from potfit.inference.scale import fit_scale
from potfit.uncertainty import INTERVAL_90


def squared_lengths(whitening, features):
    return (whitening(features).astype(float) ** 2).sum(axis=1)


def bayesian_variances(train, features):
    scaled = (train - train.mean(axis=0)) / train.std(axis=0)
    new = (features - train.mean(axis=0)) / train.std(axis=0)
    precision = scaled.T @ scaled + _RIDGE * np.eye(train.shape[1])
    return np.einsum("af,fa->a", new, np.linalg.solve(precision, new.T)) * len(train) / len(new.T)


@given(st.integers(2, 60), st.integers(1, 30), st.integers(0, 1000))
def test_squared_lengths_are_the_variances_of_bayesian_regression(atoms, count, seed):
    random = np.random.default_rng(seed)
    train, new = random.normal(size=(atoms, count)), random.normal(size=(5, count))
    train -= train.mean(axis=0)
    found = squared_lengths(fit_whitening(train), new)
    np.testing.assert_allclose(found, bayesian_variances(train, new), rtol=1e-2)


def test_many_ill_conditioned_features_keep_their_variances_in_few_directions():
    random = np.random.default_rng(0)
    mixing = np.logspace(0, -8, 400)[:, None] * random.normal(size=(400, 400))
    train, new = (random.normal(size=(atoms, 400)) @ mixing for atoms in (300, 50))
    whitening = fit_whitening(train.astype(np.float32))
    assert whitening.matrix.shape == (400, MOST_DIRECTIONS)
    ratios = squared_lengths(whitening, new.astype(np.float32)) / bayesian_variances(train, new)
    assert np.abs(np.log(ratios)).max() < 0.4


def test_a_feature_that_training_never_moved_makes_an_atom_stand_out():
    train = np.random.default_rng(0).normal(size=(200, 4)) * [1, 1, 0, 0] + [0, 0, 0, 5]
    usual, unused, constant = squared_lengths(
        fit_whitening(train), np.array([[1, 1, 0, 5], [1, 1, 0.5, 5], [1, 1, 0, 5.5]])
    )
    assert min(unused, constant) > 100 * usual


@pytest.mark.parametrize("train", [np.zeros((3, 4)), np.ones((1, 4))])
def test_features_that_never_vary_give_finite_lengths(train):
    assert 0 < squared_lengths(fit_whitening(train), np.full((1, 4), 2.0))[0] < np.inf


@pytest.mark.parametrize("exponent", [0.7, 1.3])
def test_the_scale_recovers_a_known_law(exponent):
    random = np.random.default_rng(0)
    scores, species = np.exp(random.normal(0, 0.7, 4000)), random.integers(2, size=4000)
    sigmas = np.array([0.01, 0.03])[species] * scores**exponent
    scale = fit_scale(scores, species, sigmas[:, None] * random.normal(size=(4000, 3)), 3)
    assert scale.exponent == pytest.approx(exponent, abs=0.06)
    np.testing.assert_allclose(scale.factors[:2], [0.01, 0.03], rtol=0.06)
    assert scale.factors[0] < scale.factors[2] < scale.factors[1]


def test_long_tails_missing_labels_and_a_wrong_label_leave_the_coverage_at_90_percent():
    random = np.random.default_rng(0)
    scores, species = np.exp(random.normal(0, 0.5, 20_000)), random.integers(2, size=20_000)
    errors = scores[:, None] * random.standard_t(3, (20_000, 3))
    given = errors[:500].copy()
    given[::3, 1], given[7] = np.nan, 1e6
    scale = fit_scale(scores[:500], species[:500], given, 2)
    inside = np.abs(errors) < INTERVAL_90 * scale(scores, species)[:, None]
    for element in (0, 1):
        assert inside[species == element].mean() == pytest.approx(0.9, abs=0.025)
