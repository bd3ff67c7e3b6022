"""The embedded-atom method."""

import dataclasses
from typing import Any, ClassVar

import jax
import jax.numpy as jnp
import numpy as np

from potfit.exceptions import PotfitError
from potfit.graph import Graph
from potfit.models.basis.lengths import Lengths, seeing_down_to, settle_lengths
from potfit.models.basis.splines import spline
from potfit.models.pair_spline import PairSpline
from potfit.models.protocol import Abilities

# The embedding energy is constant from this density on, so that a table of it leaves nothing out.
HIGHEST_DENSITY = 16.0
# With this power, the usual density of 1 lies in the middle of the embedding function's knots.
SATURATION = 11
_EMBEDDING_INTERVALS = 8
# In eV, down to -4 at the highest density.
STARTING_EMBEDDING = -4.0 * np.arange(_EMBEDDING_INTERVALS + 2) / _EMBEDDING_INTERVALS
# What a parameter of 1 adds to the root of a density, and in eV to either side of a pair.
_ROOT_UNIT, PAIR_UNIT = 0.3, 0.1


@dataclasses.dataclass(frozen=True)
class EAM:
    """F(Σ ρ(r)) + ½ Σ φ(r) for each atom, with splines for all three functions.

    As in the form of Finnis and Sinclair, the density ρ depends on the elements of both atoms.

    Attributes:
        elements: Atomic numbers.
        cutoff: Å.
        knots: The coefficients of each φ. Each ρ has half as many.
        starts: (elements, elements) Å, the first knots, as for `PairSpline`.
        typical_density: The usual sum over an atom's neighbors of `starting_density`.
        closest: (elements, elements) Å, where φ and ρ level off, as for `PairSpline`.
    """

    elements: tuple[int, ...]
    cutoff: float = 5.0
    knots: int = 24
    starts: Lengths = ()
    typical_density: float = 8.0
    closest: Lengths = ()

    version: ClassVar[int] = 2

    def __post_init__(self) -> None:
        if self.knots < 8 or not self.typical_density > 0:
            raise PotfitError("EAM needs 8 knots or more, and a positive typical_density.")
        settle_lengths(self, "starts", 0.7, 0.9 * self.cutoff)
        object.__setattr__(self, "closest", self.pair.closest)

    @property
    def abilities(self) -> Abilities:
        return Abilities(reach=1, form="eam" if type(self) is EAM else None, shortest=self.starts)

    def adapted(self, params: Any, _: Any, nearest: np.ndarray, least: Any) -> tuple[Any, Any]:
        return seeing_down_to(self, nearest), params

    def init(self, key: jax.Array) -> dict[str, jax.Array]:
        """Each is a change from a plausible function, or for pairs from none."""
        elements = len(self.elements)
        return {
            "pair": self.pair.init(key)["weights"],
            "density": jnp.zeros((elements, elements, self.knots // 2)),
            "embedding": jnp.zeros((elements, _EMBEDDING_INTERVALS + 2)),
        }

    def like_pair(self, weights: np.ndarray, binding: np.ndarray) -> dict[str, np.ndarray]:
        """The parameters that give `pair` with these weights, plus `binding` (elements,) in eV for
        each atom with 0.4 of the usual density or more."""
        return {
            "pair": weights / PAIR_UNIT,
            "density": np.zeros((len(binding), len(binding), self.knots // 2)),
            "embedding": np.outer(binding, STARTING_EMBEDDING < 0) - STARTING_EMBEDDING,
        }

    def __call__(self, params: dict[str, jax.Array], graph: Graph) -> jax.Array:
        return self._energies(params, graph)[0]

    def energies_and_features(
        self, params: dict[str, jax.Array], graph: Graph
    ) -> tuple[jax.Array, jax.Array]:
        """(atoms,) eV, and their gradients by the pair and embedding coefficients (atoms, ...)."""
        energies, densities = self._energies(params, graph)

        def single(unit: jax.Array) -> jax.Array:
            return _embed(unit[None], 0, densities)

        units = jnp.eye(_EMBEDDING_INTERVALS + 2, dtype=densities.dtype)
        _, pairs = self.pair.energies_and_features({"weights": params["pair"]}, graph)
        return energies, jnp.concatenate([pairs, jax.vmap(single, out_axes=-1)(units)], axis=1)

    def pair_energies(
        self, params: dict[str, jax.Array], own: Any, other: Any, distances: jax.Array
    ) -> jax.Array:
        """φ in eV, for species and distances in Å that broadcast with each other."""
        weights = {"weights": PAIR_UNIT * params["pair"]}
        return self.pair.pair_energies(weights, own, other, distances)

    def densities(
        self, params: dict[str, jax.Array], own: Any, other: Any, distances: jax.Array
    ) -> jax.Array:
        """ρ at an atom of species `own`, from one of species `other`."""
        # A square is never negative.
        root = self.pair.radial(self.density_roots(params), own, other, distances)
        return root**2 / self.typical_density

    def density_roots(self, params: dict[str, Any]) -> Any:
        """(elements, elements, knots / 2) the coefficients of the splines whose squares are ρ."""
        count, own = self.knots // 2, params["density"]
        start = np.sqrt(starting_density(np.arange(count) / (count + 1))).astype(own.dtype)
        return start + _ROOT_UNIT * own

    def embedding_energies(
        self, params: dict[str, jax.Array], species: Any, densities: jax.Array
    ) -> jax.Array:
        """F in eV, which is 0 without neighbors."""
        start = STARTING_EMBEDDING.astype(densities.dtype)
        return _embed(start + params["embedding"], species, densities)

    @property
    def pair(self) -> PairSpline:
        """The pair model that it contains."""
        return PairSpline(self.elements, self.cutoff, self.knots, self.starts, self.closest)

    def _energies(self, params: dict[str, jax.Array], graph: Graph) -> tuple[jax.Array, jax.Array]:
        edges = graph.species[graph.centers, None], graph.species[graph.neighbors], graph.distances
        densities = graph.sum_edges(self.densities(params, *edges))
        pairs = graph.sum_edges(self.pair_energies(params, *edges)) / 2
        return pairs + self.embedding_energies(params, graph.species, densities), densities


def starting_density(places: np.ndarray) -> np.ndarray:
    """Before training and scaling, at places from 0 at the first knot to 1 at the cutoff."""
    return (1 - places) ** 4


def _embed(coefficients: jax.Array, species: Any, densities: jax.Array) -> jax.Array:
    filled = 1 - jnp.maximum(1 - densities / HIGHEST_DENSITY, 0) ** SATURATION
    ends = jnp.stack([_EMBEDDING_INTERVALS * filled, jnp.zeros_like(filled)])
    values = spline(coefficients, species, ends)
    return values[0] - values[1]
