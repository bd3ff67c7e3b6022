"""A pair potential of any shape."""

import dataclasses
from typing import ClassVar

import jax
import jax.numpy as jnp
import numpy as np

from potfit.exceptions import PotfitError
from potfit.graph import Graph
from potfit.models.lengths import Lengths, settle_lengths
from potfit.models.linear import Linear
from potfit.models.pairwise import Pairwise
from potfit.models.polynomials import Polynomials, Terms
from potfit.models.splines import radial_spline


@dataclasses.dataclass(frozen=True)
class PairSpline(Pairwise, Linear):
    """A cubic spline for each pair of elements, which goes smoothly to zero at the cutoff.

    Attributes:
        elements: Atomic numbers.
        cutoff: Å.
        knots: The coefficients of each spline, evenly spaced.
        starts: (elements, elements) Å, the first knot. Inside it the energy is a straight line,
            so put it at the shortest distance in the data. By default, 0.7 covalent bonds.
    """

    elements: tuple[int, ...]
    cutoff: float = 6.0
    knots: int = 24
    starts: Lengths = ()

    version: ClassVar[int] = 1

    def __post_init__(self) -> None:
        if self.knots < 4:
            raise PotfitError(f"A spline needs 4 knots or more, not {self.knots}.")
        settle_lengths(self, "starts", 0.7, 0.9 * self.cutoff)

    def init(self, key: jax.Array) -> dict[str, jax.Array]:
        return {"weights": jnp.zeros((len(self.elements), len(self.elements) * self.knots))}

    def pair_energies(
        self, params: dict[str, jax.Array], own: jax.Array, other: jax.Array, distances: jax.Array
    ) -> jax.Array:
        halves = jnp.reshape(params["weights"], (len(self.elements), -1, self.knots))
        whole = halves + halves.transpose(1, 0, 2)
        return radial_spline(whole, self.starts, self.cutoff, own, other, distances)

    def energies_and_features(
        self, params: dict[str, jax.Array], graph: Graph
    ) -> tuple[jax.Array, jax.Array]:
        """(atoms,) eV, and the basis functions (atoms, elements × knots)."""
        own, other = graph.species[graph.centers, None], graph.species[graph.neighbors]
        basis = self._basis(own, other, jax.lax.stop_gradient(graph.distances))
        of_element = jax.nn.one_hot(other, len(self.elements), dtype=basis.dtype)
        sums = graph.sum_rows(jnp.einsum("rwe,rwk->rek", of_element, basis))
        return self(params, graph), sums.reshape(len(sums), -1)

    def edge_functions(self, own: jax.Array, other: jax.Array, vectors: jax.Array) -> jax.Array:
        return self._basis(own, other, jnp.linalg.norm(vectors, axis=-1))

    @property
    def polynomials(self) -> Polynomials:
        indices = np.arange(len(self.elements) * self.knots)
        terms = Terms(indices, np.ones(len(indices)), indices[:, None])
        return Polynomials(len(indices), (terms,), (0, self.knots))

    def roughness(self) -> np.ndarray:
        # Second differences, so that the spline runs straight where it has no data.
        differences = np.diff(np.eye(self.knots + 2, self.knots), 2, axis=0)
        return np.kron(np.eye(len(self.elements)), differences)

    def _basis(self, own: jax.Array, other: jax.Array, distances: jax.Array) -> jax.Array:
        def single(unit: jax.Array) -> jax.Array:
            everywhere = jnp.broadcast_to(unit, (*np.shape(self.starts), self.knots))
            return radial_spline(everywhere, self.starts, self.cutoff, own, other, distances)

        return jax.vmap(single, out_axes=-1)(jnp.eye(self.knots, dtype=distances.dtype))
