"""A sum of models is a model."""

import dataclasses
from collections.abc import Callable, Iterator
from typing import Any, ClassVar

import jax
import jax.numpy as jnp
import numpy as np

from potfit.exceptions import PotfitError
from potfit.graph import Graph
from potfit.graph.graph import only_edges
from potfit.models.protocol import (
    Abilities,
    Model,
    abilities_of,
    add_elements,
    check_model,
    labels_of,
    with_network,
)


class Terms:
    """What sums of `terms` share. The parameters are a list of theirs."""

    terms: tuple[Any, ...]

    @property
    def elements(self) -> tuple[int, ...]:
        return tuple(self.terms[0].elements)

    @property
    def cutoff(self) -> float:
        return max(term.cutoff for term in self.terms)

    @property
    def abilities(self) -> Abilities:
        parts = list(map(abilities_of, self.terms))
        reaches = [own.reach for own in parts if own.reach]
        tables = [own.shortest for own in parts if len(own.shortest)]
        return Abilities(
            labels=tuple(dict.fromkeys(label for own in parts for label in own.labels)),
            inputs=tuple(dict.fromkeys(name for own in parts for name in own.inputs)),
            reach=max(reaches) if len(reaches) == len(parts) else None,
            features=any(own.features for own in parts),
            form="sum",
            only_pairs=all(own.only_pairs for own in parts),
            linear=any(own.linear for own in parts) and all(p.linear or p.core for p in parts),
            core=all(own.core for own in parts),
            topology=next(filter(None, (own.topology for own in parts)), None),
            network=next(filter(None, (own.network for own in parts)), None),
            shortest=np.min(tables, axis=0) if tables else (),
            compile_seconds=sum(own.compile_seconds for own in parts),
            edge_cost=sum(own.edge_cost for own in parts),
        )

    def init(self, key: jax.Array) -> list[Any]:
        return [term.init(jax.random.fold_in(key, index)) for index, term in enumerate(self.terms)]

    def __call__(self, params: list[Any], graph: Graph) -> jax.Array:
        first, *rest = (term(*arguments) for term, *arguments in self._calls(params, graph))
        return sum(rest, first)

    def energies_and_features(self, params: list[Any], graph: Graph) -> tuple[jax.Array, jax.Array]:
        """Energies (atoms,), and side by side the features of the terms that have any."""
        none = jnp.zeros((len(graph.species), 0), graph.vectors.dtype)
        pairs = (
            term.energies_and_features(*own) if abilities_of(term).features else (term(*own), none)
            for term, *own in self._calls(params, graph)
        )
        energies, features = zip(*pairs, strict=True)
        return sum(energies[1:], energies[0]), jnp.concatenate(features, axis=1)

    def predict_labels(self, params: list[Any], graph: Graph) -> dict[str, jax.Array]:
        """Terms that predict the same label add up."""
        totals: dict[str, Any] = {}
        for term, *arguments in self._calls(params, graph):
            for name, values in labels_of(term, *arguments).items():
                totals[name] = totals.get(name, 0) + values
        return totals

    def with_network(self, params: list[Any], change: Callable[..., Any]) -> tuple[Any, Any]:
        pairs = zip(self.terms, params, strict=True)
        terms, own = zip(*(with_network(*pair, change) for pair in pairs), strict=True)
        return dataclasses.replace(self, terms=terms), list(own)  # type: ignore[type-var]

    def _calls(self, params: list[Any], graph: Graph) -> Iterator[tuple[Any, Any, Graph]]:
        for term, own in zip(self.terms, params, strict=True):
            yield term, own, self._graph_for(term, graph)

    def _graph_for(self, term: Model, graph: Graph) -> Graph:
        if term.cutoff == self.cutoff:
            return graph
        return only_edges(graph, graph.distances < term.cutoff, term.cutoff)


@dataclasses.dataclass(frozen=True)
class Sum(Terms):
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

    def adapted(self, params: list[Any], *wanted: Any) -> tuple["Sum", list[Any]]:
        pairs = zip(self.terms, params, strict=True)
        terms, params = zip(*(add_elements(*pair, *wanted) for pair in pairs), strict=True)
        return dataclasses.replace(self, terms=terms), list(params)


def plain_terms(model: Any, params: Any = None) -> list[tuple[Any, Any]]:
    """The terms of a model that are no sums themselves, each with its parameters if given."""
    if abilities_of(model).form != "sum":
        return [(model, params)]
    pairs = zip(model.terms, params or [None] * len(model.terms), strict=True)
    return [plain for term, own in pairs for plain in plain_terms(term, own)]
