"""What least squares asks of a model: sparse polynomials of an atom's sums over its neighbors."""

import abc
import dataclasses
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from ase.data import covalent_radii

# Two elements of one size are expected to be this alike, and less so as the logarithms of their
# radii part by this much.
_MOST_LIKENESS, _RADIUS_SPREAD = 0.995, 0.6


class Products(NamedTuple):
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
    terms: tuple[Products, ...]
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


class Linear(abc.ABC):
    """A model whose only parameters are "weights" (elements, basis functions).

    The total energy is the sum over atoms of their element's weights times their basis functions.
    These are polynomials of the sums of `edge_functions` over the neighbors of each element.
    """

    @abc.abstractmethod
    def edge_functions(self, own: jax.Array, other: jax.Array, vectors: jax.Array) -> jax.Array:
        """Species (edges,) and vectors (edges, 3) in Å -> (edges, functions), 0 past the cutoff."""

    @property
    @abc.abstractmethod
    def polynomials(self) -> Polynomials:
        """The basis functions."""

    @abc.abstractmethod
    def covariance(self, likeness: np.ndarray) -> np.ndarray:
        """(basis functions, basis functions): what one element's weights are expected to be like
        before any data, if the elements of its neighbors have this `element_likeness`."""


def element_likeness(elements: tuple[int, ...]) -> np.ndarray:
    """(elements, elements) the expected correlation of two elements' weights.

    It lets a combination that the data lack inherit from those that they have.
    """
    sizes = np.log(covalent_radii[list(elements)]) / _RADIUS_SPREAD
    likeness = _MOST_LIKENESS * np.exp(-0.5 * (sizes[:, None] - sizes) ** 2)
    np.fill_diagonal(likeness, 1)
    return likeness
