"""`ACE`. docs/fast_models.md explains the design."""

import dataclasses
from typing import Any, ClassVar

import jax
import jax.numpy as jnp
import numpy as np

from potfit.exceptions import PotfitError
from potfit.graph import Graph
from potfit.models.ace import basis as radial
from potfit.models.ace.basis import Basis, build_basis
from potfit.models.basis import sphere
from potfit.models.basis.lengths import Lengths, settle_lengths
from potfit.models.basis.linear import Linear, Polynomials
from potfit.models.basis.matmul import chunk_rows, in_chunks, matmul
from potfit.models.protocol import Abilities
from potfit.support.limits import MOST_BASIS_FUNCTIONS
from potfit.support.machine import device_profile


@dataclasses.dataclass(frozen=True)
class ACE(Linear):
    """A linear atomic cluster expansion, after Drautz, Phys. Rev. B 99, 014104.

    Attributes:
        elements: Atomic numbers.
        cutoff: Å.
        basis_size: At most this many functions of three or more bodies, for each element.
        body_order: The most atoms in a term, from 3 to 5.
        max_degree: The highest angular degree l.
        starts: (elements, elements) Å, the shortest distances in the data. The radial functions
            level off further in. By default, 0.7 covalent bonds.
        typical_neighbors: The usual number of neighbors, which the sums are scaled by.
    """

    elements: tuple[int, ...]
    cutoff: float = 5.0
    basis_size: int = 400
    body_order: int = 4
    max_degree: int = 5
    starts: Lengths = ()
    typical_neighbors: float = 30.0

    version: ClassVar[int] = 1

    def __post_init__(self) -> None:
        if not (
            0 < self.basis_size <= MOST_BASIS_FUNCTIONS
            and 3 <= self.body_order <= 5
            and 0 <= self.max_degree <= 6
            and self.typical_neighbors > 0
        ):
            raise PotfitError(
                f"ACE needs a basis_size from 1 to {MOST_BASIS_FUNCTIONS:,}, a body_order from 3 "
                "to 5, a max_degree from 0 to 6, and positive typical_neighbors."
            )
        settle_lengths(self, "starts", 0.7, 0.9 * self.cutoff)

    @property
    def abilities(self) -> Abilities:
        form = "ace" if type(self) is ACE else None
        return Abilities(reach=1, form=form, linear=True, shortest=self.starts)

    def init(self, key: jax.Array) -> dict[str, jax.Array]:
        return {"weights": jnp.zeros((len(self.elements), len(self.basis.functions)))}

    def __call__(self, params: dict[str, jax.Array], graph: Graph) -> jax.Array:
        return self.energies_and_features(params, graph)[0]

    def energies_and_features(
        self, params: dict[str, jax.Array], graph: Graph
    ) -> tuple[jax.Array, jax.Array]:
        """(atoms,) eV, and the basis functions (atoms, functions)."""
        own, other = graph.species[graph.centers], graph.species[graph.neighbors]
        rows_at_once = chunk_rows(other.shape[1])
        sums = in_chunks(self._sum_edges, rows_at_once, own, other, graph.vectors)
        # The products of an atom take about eight times the memory of a network's features.
        values = in_chunks(
            self.polynomials, device_profile().atoms_at_once // 8, graph.sum_rows(sums)
        )
        return (values * jnp.asarray(params["weights"])[graph.species]).sum(axis=1), values

    @property
    def basis(self) -> Basis:
        return build_basis(len(self.elements), self.basis_size, self.body_order, self.max_degree)

    @property
    def radial_coefficients(self) -> np.ndarray:
        """(elements, elements, waves, radial functions)."""
        return radial.coefficients(self.starts, self.cutoff) / np.sqrt(self.typical_neighbors)

    @property
    def polynomials(self) -> Polynomials:
        return self.basis.polynomials

    def edge_functions(self, own: jax.Array, other: jax.Array, vectors: jax.Array) -> jax.Array:
        radial_values, harmonics = self._expand(own, other, vectors)
        radial_indices, components = self.used_functions()
        return radial_values[:, radial_indices] * harmonics[:, components]

    def covariance(self, likeness: np.ndarray) -> np.ndarray:
        return self.basis.covariance(likeness)

    def _expand(self, own: Any, other: Any, vectors: jax.Array) -> tuple[jax.Array, jax.Array]:
        """Radial functions (edges, radial) and harmonics (edges, components)."""
        distances = jnp.sqrt(sum(vectors[:, axis] ** 2 for axis in range(3)))
        table = self.radial_coefficients.astype(vectors.dtype)
        pairs = len(self.elements) ** 2
        table = np.moveaxis(table, 2, 0).reshape(radial.WAVES, -1)
        every = matmul(radial.waves(distances, self.cutoff), table).reshape(-1, pairs, radial.COUNT)
        is_own = (own * len(self.elements) + other)[:, None] == np.arange(pairs)
        x, y, z = (vectors[:, axis] / distances for axis in range(3))
        harmonics = sphere.harmonics(x, y, z, len(self.basis.radial_counts) - 1)
        return jnp.where(is_own[..., None], every, 0).sum(axis=1), jnp.stack(harmonics, axis=1)

    def _sum_edges(self, own: jax.Array, other: jax.Array, vectors: jax.Array) -> jax.Array:
        """(rows, elements × functions of an edge)."""
        rows, width = other.shape
        values, harmonics = self._expand(
            jnp.repeat(own, width), other.ravel(), vectors.reshape(-1, 3)
        )
        of_element = jax.nn.one_hot(other.ravel(), len(self.elements), dtype=values.dtype)
        values = (of_element[:, :, None] * values[:, None]).reshape(rows, width, -1)
        sums = matmul(values.transpose(0, 2, 1), harmonics.reshape(rows, width, -1))
        radial_indices, components = self.used_functions()
        flat = sums.reshape(rows, len(self.elements), -1)
        return flat[:, :, radial_indices * harmonics.shape[1] + components].reshape(rows, -1)

    def used_functions(self) -> np.ndarray:
        """(2, functions of an edge): the radial function and the harmonic of each."""
        return np.transpose(
            [
                (index, component)
                for degree, count in enumerate(self.basis.radial_counts)
                for index in range(count)
                for component in range(degree**2, (degree + 1) ** 2)
            ]
        )
