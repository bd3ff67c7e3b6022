"""A pair potential of any shape."""

import dataclasses
from typing import Any, ClassVar

import jax
import jax.numpy as jnp
import numpy as np

from potfit.exceptions import PotfitError
from potfit.graph import Graph
from potfit.models.basis.lengths import Lengths, held_apart, seeing_down_to, settle_lengths
from potfit.models.basis.linear import Linear, Polynomials, Products
from potfit.models.basis.splines import spline
from potfit.models.pairwise import Pairwise
from potfit.models.protocol import Abilities


@dataclasses.dataclass(frozen=True)
class PairSpline(Pairwise, Linear):
    """A cubic spline for each pair of elements, which goes smoothly to zero at the cutoff.

    Attributes:
        elements: Atomic numbers.
        cutoff: Å.
        knots: The coefficients of each spline, evenly spaced.
        starts: (elements, elements) Å, the first knot. Inside it the energy is a straight line,
            so put it at the shortest distance in the data. By default, 0.7 covalent bonds.
        closest: (elements, elements) Å, where that line levels off for a core to take over. By
            default it never does.
    """

    elements: tuple[int, ...]
    cutoff: float = 6.0
    knots: int = 24
    starts: Lengths = ()
    closest: Lengths = ()

    version: ClassVar[int] = 2

    def __post_init__(self) -> None:
        if self.knots < 4:
            raise PotfitError(f"A spline needs 4 knots or more, not {self.knots}.")
        settle_lengths(self, "starts", 0.7, 0.9 * self.cutoff)
        if len(self.closest):
            settle_lengths(self, "closest", 1.0, self.cutoff)

    @property
    def abilities(self) -> Abilities:
        return dataclasses.replace(super().abilities, linear=True, shortest=self.starts)

    def adapted(self, params: Any, _: Any, nearest: np.ndarray, least: Any) -> tuple[Any, Any]:
        return seeing_down_to(self, nearest), params

    def init(self, key: jax.Array) -> dict[str, jax.Array]:
        return {"weights": jnp.zeros((len(self.elements), len(self.elements) * self.knots))}

    def pair_energies(
        self, params: dict[str, jax.Array], own: jax.Array, other: jax.Array, distances: jax.Array
    ) -> jax.Array:
        halves = jnp.reshape(params["weights"], (len(self.elements), -1, self.knots))
        whole = halves + halves.transpose(1, 0, 2)
        return self.radial(whole, own, other, distances)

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
        terms = Products(indices, np.ones(len(indices)), indices[:, None])
        return Polynomials(len(indices), (terms,), (0, self.knots))

    def covariance(self, likeness: np.ndarray) -> np.ndarray:
        # Second differences, so that the spline runs straight where it has no data.
        differences = np.diff(np.eye(self.knots + 2, self.knots), 2, axis=0)
        return np.kron(likeness, np.linalg.inv(differences.T @ differences))

    def radial(
        self, coefficients: jax.Array, own: Any, other: Any, distances: jax.Array
    ) -> jax.Array:
        """Splines (elements, elements, count) of the distance, from each start to the cutoff."""
        if self.closest:
            distances = held_apart(
                distances, jnp.asarray(self.closest, distances.dtype)[own, other]
            )
        elements, _, count = coefficients.shape
        start = jnp.asarray(self.starts, distances.dtype)[own, other]
        places = (distances - start) / (self.cutoff - start) * (count + 1)
        return spline(coefficients.reshape(-1, count), own * elements + other, places)

    def _basis(self, own: jax.Array, other: jax.Array, distances: jax.Array) -> jax.Array:
        def single(unit: jax.Array) -> jax.Array:
            everywhere = jnp.broadcast_to(unit, (*np.shape(self.starts), self.knots))
            return self.radial(everywhere, own, other, distances)

        return jax.vmap(single, out_axes=-1)(jnp.eye(self.knots, dtype=distances.dtype))
