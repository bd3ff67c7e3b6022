"""Coordinates in which the features of one element's training atoms have unit variance."""

from typing import NamedTuple

import numpy as np

# More features than this are projected at random, which keeps squared lengths to about 12%.
MOST_DIRECTIONS = 128
# The prior, in atoms' worth of each standardised feature's variance.
_RIDGE = 0.1
# A feature that hardly varies is measured against its own size, and against the others' spread.
_SMALLEST_OWN_SPREAD, _SMALLEST_SPREAD = 1e-3, 1e-4


class Whitening(NamedTuple):
    """Attributes:
    mean: (features,).
    matrix: (features, directions).
    """

    mean: np.ndarray
    matrix: np.ndarray

    def __call__(self, features: np.ndarray) -> np.ndarray:
        """(atoms, directions). The squared length is about 1 for atoms like those of training."""
        return (features - self.mean) @ self.matrix


def fit_whitening(features: np.ndarray) -> Whitening:
    """From the features (atoms, features) of one or more atoms, in float64.

    A squared length is then the variance of a Bayesian linear model's prediction for that atom.
    """
    from scipy.linalg import cholesky, solve_triangular

    atoms, count = features.shape
    centered = features.astype(np.float64)
    mean = centered.mean(axis=0)
    centered -= mean
    spreads = np.maximum(centered.std(axis=0), _SMALLEST_OWN_SPREAD * np.abs(mean))
    varying = spreads > 0
    typical = float(np.median(spreads[varying])) if varying.any() else 1.0
    spreads = np.maximum(spreads, _SMALLEST_SPREAD * typical)

    scaled = centered[:, varying] / spreads[varying]
    covariance = (scaled.T @ scaled + _RIDGE * np.eye(varying.sum())) / atoms
    directions = _directions(count)
    # What was zero throughout training, such as a spline below the shortest bond, has the prior.
    matrix = directions * np.sqrt(atoms / _RIDGE) / typical
    if varying.any():
        solved = solve_triangular(cholesky(covariance), directions[varying])
        matrix[varying] = solved / spreads[varying, None]
    # The features are no more precise than float32, and it halves the cost of an MD step's share.
    return Whitening(mean.astype(np.float32), (matrix / np.sqrt(count)).astype(np.float32))


def _directions(count: int) -> np.ndarray:
    """(count, directions), which keeps the length of a row vector exactly or on average."""
    if count <= MOST_DIRECTIONS:
        return np.eye(count)
    bits = np.random.PCG64(0).random_raw((count, MOST_DIRECTIONS)) >> np.uint64(63)
    return (2.0 * bits - 1) / np.sqrt(MOST_DIRECTIONS)
