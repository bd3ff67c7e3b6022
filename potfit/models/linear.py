"""What least squares asks of a model."""

import abc

import jax
import numpy as np
from ase.data import covalent_radii

from potfit.models.polynomials import Polynomials

# Two elements of one size are expected to be this alike, and less so as the logarithms of their
# radii part by this much.
_MOST_LIKENESS, _RADIUS_SPREAD = 0.995, 0.6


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
