"""Regularised least squares from normal equations, whose size does not grow with the data."""

import numpy as np
from scipy import linalg

# Relative to the best determined direction. Below these, rounding in the equations would count.
STRENGTHS = tuple(float(f"{10 ** (-step / 2):.0e}") for step in range(8, 30))


class NormalEquations:
    """Sums of products over weighted equations, in float64."""

    def __init__(self, unknowns: int) -> None:
        # Only the upper triangle is filled. The last column is that of the labels.
        self._products = np.zeros((unknowns + 1, unknowns + 1), order="F")
        self._count = 0

    def add(self, matrix: np.ndarray, labels: np.ndarray, weights: np.ndarray) -> None:
        """Add the equations `unknowns @ matrix = labels`; the matrix is (unknowns, labels)."""
        if len(labels):
            rows = np.concatenate([matrix, labels[None]]) * np.sqrt(weights)
            linalg.blas.dsyrk(1.0, rows.T, 1.0, self._products, trans=True, overwrite_c=True)
            self._count += int(np.count_nonzero(weights))

    def solve(
        self, spreads: list[np.ndarray], free: np.ndarray, strengths: tuple[float, ...]
    ) -> tuple[np.ndarray, np.ndarray]:
        """Solutions (strengths, unknowns), and their scores in generalised cross-validation.

        Args:
            spreads: Square matrices along a diagonal. The first unknowns are its product with a
                vector that is kept short.
            free: For each of the other unknowns, whether it is fitted. It is not regularised.
            strengths: The factors of that penalty, relative to the largest eigenvalue.
        """
        count = sum(map(len, spreads))
        products = self._products + np.triu(self._products, 1).T
        kept, unpenalised = np.r_[:count, -1], count + np.flatnonzero(free)
        across = products[np.ix_(unpenalised, kept)]
        # Compositions may leave the reference energies open; they then change the least.
        inverse = np.linalg.pinv(products[np.ix_(unpenalised, unpenalised)], 1e-12, hermitian=True)
        following = inverse @ across
        products = products[np.ix_(kept, kept)] - across.T @ following

        bounds = np.cumsum([0, *map(len, spreads)])
        blocks = list(zip(map(slice, bounds, bounds[1:]), spreads, strict=True))
        for part, smoothing in blocks:
            products[part] = smoothing.T @ products[part]
            products[:, part] = products[:, part] @ smoothing
        values, vectors = linalg.eigh(products[:count, :count], driver="evd")
        values, projected = np.maximum(values, 0), products[:count, -1] @ vectors
        damped = values + np.array(strengths)[:, None] * (values[-1] or 1.0)
        amounts = projected / damped

        solutions = np.zeros((len(strengths), count + len(free)))
        for part, smoothing in blocks:
            solutions[:, part] = amounts @ vectors[part].T @ smoothing.T
        solutions[:, unpenalised] = following[:, -1] - solutions[:, :count] @ following[:, :-1].T
        squares = products[-1, -1] - (amounts * (2 * projected - amounts * values)).sum(axis=1)
        spare = self._count - np.linalg.matrix_rank(inverse) - (values / damped).sum(axis=1)
        return solutions, np.maximum(squares, 0) / np.maximum(spare, 1e-3) ** 2
