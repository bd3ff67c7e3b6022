"""Several sets of parameters for one model."""

import dataclasses
from typing import Any, ClassVar

import jax
import jax.numpy as jnp

from potfit.exceptions import PotfitError
from potfit.graph import Graph
from potfit.models.protocol import Model, check_model


@dataclasses.dataclass(frozen=True)
class Shifted:
    """A model plus energies per element: its parameters are "model" and "shifts" (elements,) eV."""

    model: Model

    @property
    def elements(self) -> tuple[int, ...]:
        return tuple(self.model.elements)

    @property
    def cutoff(self) -> float:
        return self.model.cutoff

    def init(self, key: jax.Array) -> dict[str, Any]:
        return {"model": self.model.init(key), "shifts": jnp.zeros(len(self.elements))}

    def __call__(self, params: dict[str, Any], graph: Graph) -> jax.Array:
        energies = self.model(params["model"], graph)
        if jnp.shape(energies) != graph.species.shape:
            raise PotfitError(
                f"The model returned the shape {jnp.shape(energies)} for {len(graph.species)} "
                "atoms. Return one energy for each; graph.sum_edges adds up the values of edges."
            )
        return energies + jnp.asarray(params["shifts"])[graph.species]


@dataclasses.dataclass(frozen=True)
class Ensemble:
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
    def elements(self) -> tuple[int, ...]:
        return tuple(self.member.elements)

    @property
    def cutoff(self) -> float:
        return self.member.cutoff

    def init(self, key: jax.Array) -> dict[str, Any]:
        return jax.vmap(Shifted(self.member).init)(jax.random.split(key, self.size))

    def __call__(self, params: dict[str, Any], graph: Graph) -> jax.Array:
        return jax.vmap(Shifted(self.member), (0, None))(params, graph).mean(axis=0)
