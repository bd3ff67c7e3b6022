"""What the models that are sums over pairs have in common."""

import abc
from collections.abc import Iterable
from typing import Any

import jax
import jax.numpy as jnp

from potfit.graph import Graph
from potfit.models.protocol import Abilities


class Pairwise(abc.ABC):
    """A model whose energy is a sum over pairs, so that an MD code can take it as a table."""

    @property
    def abilities(self) -> Abilities:
        return Abilities(reach=1, form="pairs", only_pairs=True, compile_seconds=0.1, edge_cost=0.1)

    @abc.abstractmethod
    def pair_energies(
        self, params: Any, own: jax.Array, other: jax.Array, distances: jax.Array
    ) -> jax.Array:
        """eV for a whole pair, zero from the cutoff on. The arrays broadcast with each other.

        Args:
            params: The model's parameters.
            own, other: The species of the two atoms, which may be swapped.
            distances: Å.
        """

    def __call__(self, params: Any, graph: Graph) -> jax.Array:
        own, other = graph.species[graph.centers, None], graph.species[graph.neighbors]
        return graph.sum_edges(self.pair_energies(params, own, other, graph.distances)) / 2


def summed_pair_energies(
    terms: Iterable[tuple[Any, Any]], own: Any, other: Any, distances: Any
) -> Any:
    """`pair_energies` for several models with their parameters, each up to its own cutoff."""
    first, *rest = (
        jnp.where(distances >= term.cutoff, 0, term.pair_energies(params, own, other, distances))
        for term, params in terms
    )
    return sum(rest, first)


def switch(distances: jax.Array, cutoff: float, onset: float) -> jax.Array:
    """From 1 at the share `onset` of the cutoff to 0 at the cutoff, with a continuous gradient."""
    depth = jnp.clip((1 - (distances / cutoff) ** 2) / (1 - onset**2), 0, 1)
    return depth**2 * (3 - 2 * depth)
