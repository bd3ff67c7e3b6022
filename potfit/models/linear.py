"""What least squares asks of a model."""

import abc

import jax
import numpy as np

from potfit.models.polynomials import Polynomials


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
    def roughness(self) -> np.ndarray:
        """An invertible (basis functions, basis functions). Regularisation keeps its product with
        each element's weights short."""
