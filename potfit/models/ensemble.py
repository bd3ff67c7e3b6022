"""Several sets of parameters for one model."""

import dataclasses
from collections.abc import Callable
from typing import Any, ClassVar

import jax
import jax.numpy as jnp

from potfit.exceptions import PotfitError
from potfit.graph import Graph
from potfit.models.protocol import (
    OPAQUE,
    Abilities,
    Model,
    abilities_of,
    check_model,
    labels_of,
    with_network,
)


class _Around:
    """A model that has the elements and the cutoff of its `member`."""

    member: Any

    @property
    def elements(self) -> tuple[int, ...]:
        return tuple(self.member.elements)

    @property
    def cutoff(self) -> float:
        return self.member.cutoff


@dataclasses.dataclass(frozen=True)
class Shifted(_Around):
    """A model plus energies per element: its parameters are "model" and "shifts" (elements,) eV."""

    member: Model

    @property
    def abilities(self) -> Abilities:
        return dataclasses.replace(abilities_of(self.member), members=1, **OPAQUE)

    def init(self, key: jax.Array) -> dict[str, Any]:
        return {"model": self.member.init(key), "shifts": jnp.zeros(len(self.elements))}

    def __call__(self, params: dict[str, Any], graph: Graph) -> jax.Array:
        return self._shifted(self.member(params["model"], graph), params, graph)

    def energies_and_features(self, params: dict[str, Any], graph: Graph) -> tuple[Any, Any]:
        energies, features = self.member.energies_and_features(params["model"], graph)  # type: ignore[attr-defined]
        return self._shifted(energies, params, graph), features

    def predict_labels(self, params: dict[str, Any], graph: Graph) -> dict[str, jax.Array]:
        return labels_of(self.member, params["model"], graph)

    def _shifted(self, energies: jax.Array, params: dict[str, Any], graph: Graph) -> jax.Array:
        if jnp.shape(energies) != graph.species.shape:
            raise PotfitError(
                f"The model returned the shape {jnp.shape(energies)} for {len(graph.species)} "
                "atoms. Return one energy for each; graph.sum_edges adds up the values of edges."
            )
        return energies + jnp.asarray(params["shifts"])[graph.species]


@dataclasses.dataclass(frozen=True)
class Ensemble(_Around):
    """The mean of `size` members. Parameters are those of `Shifted(member)`, stacked.

    Each member has shifts of its own, since each has fitted its own reference energies.
    """

    member: Model
    size: int

    version: ClassVar[int] = 1

    def __post_init__(self) -> None:
        check_model(self.member)
        if self.size < 2:
            raise PotfitError(f"An ensemble needs two members or more, not {self.size}.")

    @property
    def abilities(self) -> Abilities:
        own = Shifted(self.member).abilities
        return dataclasses.replace(own, members=self.size, edge_cost=self.size * own.edge_cost)

    def init(self, key: jax.Array) -> dict[str, Any]:
        return jax.vmap(Shifted(self.member).init)(jax.random.split(key, self.size))

    def __call__(self, params: dict[str, Any], graph: Graph) -> jax.Array:
        return jax.vmap(Shifted(self.member), (0, None))(params, graph).mean(axis=0)

    def with_network(self, params: Any, change: Callable[..., Any]) -> tuple[Any, Any]:
        member, own = with_network(self.member, params["model"], change)
        return Ensemble(member, self.size), params | {"model": own}

    def predict_labels(self, params: dict[str, Any], graph: Graph) -> dict[str, jax.Array]:
        by_member = jax.vmap(Shifted(self.member).predict_labels, (0, None))(params, graph)
        return {name: values.mean(axis=0) for name, values in by_member.items()}
