"""A sum of models is a model."""

import dataclasses
from typing import Any, ClassVar, Protocol, TypeGuard

import jax
import jax.numpy as jnp

from potfit.exceptions import PotfitError
from potfit.graph import Graph
from potfit.models.protocol import Model, check_model


@dataclasses.dataclass(frozen=True)
class Sum:
    """Adds the energies of `terms`, which have the same elements and any cutoffs."""

    terms: tuple[Model, ...]

    version: ClassVar[int] = 1

    def __post_init__(self) -> None:
        object.__setattr__(self, "terms", tuple(self.terms))
        for term in self.terms:
            check_model(term)
        orders = [tuple(term.elements) for term in self.terms]
        if len(set(orders)) != 1:
            raise PotfitError(
                f"The terms of a Sum have the elements {orders}. Give one term or more, all with "
                "the same elements in the same order."
            )

    @property
    def elements(self) -> tuple[int, ...]:
        return tuple(self.terms[0].elements)

    @property
    def cutoff(self) -> float:
        return max(term.cutoff for term in self.terms)

    @property
    def shows_features(self) -> bool:
        return any(map(has_features, self.terms))

    def init(self, key: jax.Array) -> list[Any]:
        return [term.init(jax.random.fold_in(key, index)) for index, term in enumerate(self.terms)]

    def __call__(self, params: list[Any], graph: Graph) -> jax.Array:
        energies = [
            term(own, self._graph_for(term, graph))
            for term, own in zip(self.terms, params, strict=True)
        ]
        return sum(energies[1:], energies[0])

    def energies_and_features(self, params: list[Any], graph: Graph) -> tuple[jax.Array, jax.Array]:
        """Energies (atoms,), and side by side the features of the terms that have any."""
        energies, features = [], [jnp.zeros((len(graph.species), 0), graph.vectors.dtype)]
        for term, own in zip(self.terms, params, strict=True):
            if has_features(term):
                energy, feature = term.energies_and_features(own, self._graph_for(term, graph))
                features.append(feature)
            else:
                energy = term(own, self._graph_for(term, graph))
            energies.append(energy)
        return sum(energies[1:], energies[0]), jnp.concatenate(features, axis=1)

    def _graph_for(self, term: Model, graph: Graph) -> Graph:
        if term.cutoff == self.cutoff:
            return graph
        return only_edges(graph, graph.distances < term.cutoff, term.cutoff)


class Featured(Model, Protocol):
    """A model that shows its last layer, which gives it an uncertainty."""

    def energies_and_features(self, params: Any, graph: Graph) -> tuple[jax.Array, jax.Array]:
        """The energies of `__call__`, and invariants (atoms, features) that they are linear in."""


def has_features(model: Model) -> TypeGuard[Featured]:
    """Whether `energies_and_features` gives this model's energies and at least one feature."""
    for kind in type(model).__mro__:
        if "energies_and_features" in vars(kind):
            return getattr(model, "shows_features", True)
        # A subclass with energies of its own would inherit those of its parent with the features.
        if "__call__" in vars(kind):
            break
    return False


def only_edges(graph: Graph, kept: jax.Array, cutoff: float) -> Graph:
    """The graph with all edges but `kept` (rows, width) turned into padding for this cutoff."""
    mask = graph.edge_mask & kept
    padding = jnp.array([cutoff, 0, 0], graph.vectors.dtype)
    vectors = jnp.where(mask[..., None], graph.vectors, padding)
    return dataclasses.replace(graph, vectors=vectors, edge_mask=mask)


def plain_terms(model: Model, params: Any) -> list[tuple[Model, Any]]:
    """The terms of a model that are no sums themselves, each with its parameters."""
    if not isinstance(model, Sum):
        return [(model, params)]
    pairs = zip(model.terms, params, strict=True)
    return [plain for term, own in pairs for plain in plain_terms(term, own)]
