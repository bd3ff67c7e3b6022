"""Basis functions as sparse polynomials of an atom's sums over its neighbors."""

import dataclasses
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np


class Terms(NamedTuple):
    """Products of equally many sums.

    Attributes:
        functions: (terms,) the basis function that each is added to, rising.
        coefficients: (terms,).
        factors: (terms, order) indices of sums.
    """

    functions: np.ndarray
    coefficients: np.ndarray
    factors: np.ndarray


@dataclasses.dataclass(frozen=True)
class Polynomials:
    """The sums are ordered by the neighbors' element, and then by the function of the edge.

    Attributes:
        size: The number of basis functions.
        terms: One entry for each order. All terms of a function have one order.
        blocks: Bounds that cut the functions of an edge into groups which are used together.
    """

    size: int
    terms: tuple[Terms, ...]
    blocks: tuple[int, ...]

    def __call__(self, sums: jax.Array) -> jax.Array:
        """(atoms, sums) -> (atoms, size)."""
        # With the atoms last, each factor is a copy of whole rows.
        rows = sums.T
        values = jnp.zeros((self.size, sums.shape[0]), sums.dtype)
        for functions, coefficients, factors in self.terms:
            products = coefficients.astype(sums.dtype)[:, None]
            # jax mistakes int64 indices in float32 once it has seen them in float64.
            functions, factors = functions.astype(np.int32), factors.astype(np.int32)
            for column in factors.T:
                products = products * rows.at[column].get(mode="promise_in_bounds")
            values = values.at[functions].add(
                products, indices_are_sorted=True, mode="promise_in_bounds"
            )
        return values.T
