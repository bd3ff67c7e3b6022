"""A model of beads, and the check that a structure is made of them."""

import dataclasses
from functools import cached_property
from typing import Any, ClassVar

import jax
import numpy as np

from potfit.data import Dataset
from potfit.data.elements import NAME_FIELD
from potfit.exceptions import PotfitError
from potfit.graph import Graph
from potfit.models.beads.bonded import partner_edges
from potfit.models.beads.topology import Topology, name_of, partners_within
from potfit.models.ensemble import Ensemble
from potfit.models.pairwise import is_pair_term
from potfit.models.protocol import Model
from potfit.models.sum import Sum, has_features, only_edges


@dataclasses.dataclass(frozen=True)
class BeadModel:
    """A sum of `terms` over a topology, whose exclusions hold for the terms that are only pairs.

    Many-body terms see all beads, as they do in LAMMPS. The parameters are a list, as a sum's.
    """

    topology: Topology
    terms: tuple[Model, ...]

    version: ClassVar[int] = 1

    def __post_init__(self) -> None:
        object.__setattr__(self, "terms", tuple(self.terms))
        for term in self.terms:
            if tuple(getattr(term, "elements", self.elements)) != self.elements:
                raise PotfitError(
                    f"The {type(term).__name__} model has the elements {term.elements}. For these "
                    f"beads, give it topology.elements, which are {self.elements}."
                )
        Sum(self.terms)

    @property
    def elements(self) -> tuple[int, ...]:
        return self.topology.elements

    @property
    def cutoff(self) -> float:
        return self._sum.cutoff

    @property
    def shows_features(self) -> bool:
        return has_features(self._sum)

    def init(self, key: jax.Array) -> list[Any]:
        return self._sum.init(key)

    def __call__(self, params: list[Any], graph: Graph) -> jax.Array:
        return self._sum(params, graph)

    def energies_and_features(self, params: list[Any], graph: Graph) -> tuple[jax.Array, jax.Array]:
        return self._sum.energies_and_features(params, graph)

    @cached_property
    def _sum(self) -> Sum:
        partners = partners_within(self.topology, self.topology.exclusions)
        return Sum(
            tuple(
                _Excluding(term, partners) if partners.size and is_only_pairs(term) else term
                for term in self.terms
            )
        )


class _Excluding:
    """A model that does not see the edges to each bead's partners."""

    def __init__(self, model: Any, partners: np.ndarray) -> None:
        self._model, self._partners = model, partners
        self.elements, self.cutoff, self.init = model.elements, model.cutoff, model.init
        self.shows_features = has_features(model)

    def __call__(self, params: Any, graph: Graph) -> jax.Array:
        return self._model(params, self._without_partners(graph))

    def energies_and_features(self, params: Any, graph: Graph) -> tuple[jax.Array, jax.Array]:
        return self._model.energies_and_features(params, self._without_partners(graph))

    def _without_partners(self, graph: Graph) -> Graph:
        return only_edges(graph, ~partner_edges(graph, self._partners).any(axis=-1), self.cutoff)


def is_only_pairs(model: Any) -> bool:
    """Whether it is a pair term, or a sum of such."""
    return all(map(is_only_pairs, model.terms)) if isinstance(model, Sum) else is_pair_term(model)


def topology_of(model: Any) -> Topology | None:
    """The topology of a model of beads, wherever in the model it is."""
    if isinstance(model, BeadModel):
        return model.topology
    if isinstance(model, Ensemble):
        return topology_of(model.member)
    terms = model.terms if isinstance(model, Sum) else ()
    return next(filter(None, map(topology_of, terms)), None)


def refuse_beads(model: Any, what: str, instead: str) -> None:
    """Raise if the model is one of beads, which `what` cannot take."""
    if topology_of(model) is not None:
        raise PotfitError(f"{what} is for atoms, and this potential is for beads. {instead}")


def require_beads(topology: Topology | None, numbers: np.ndarray, names: Any, place: str) -> None:
    """Raise unless a structure's atomic numbers, and its names if it has any, fit the topology."""
    if topology is None:
        return
    mend = "Make it with this topology's atoms or frames, or with thermo.coarse_grain."
    if topology.bonds and len(numbers) % len(topology.names):
        raise PotfitError(
            f"{place} has {len(numbers)} beads, which are no whole copies of the topology's "
            f"{len(topology.names)}. {mend}"
        )
    if topology.bonds:
        wanted, _, own = topology._repeated(len(numbers))
        wrong = (numbers != own) | (False if names is None else np.asarray(names, str) != wanted)
    elif names is None:
        wrong = ~np.isin(numbers, topology.elements)
    else:
        wrong = numbers != [topology.types.get(name, 0) for name in map(str, names)]
    if wrong.any():
        bead = int(wrong.argmax())
        found = name_of(numbers[bead], topology) if names is None else names[bead]
        expected = wanted[bead] if topology.bonds else " or ".join(topology.types)
        fault = f"is {found}, but the topology has {expected} there"
        if found in (expected, *(() if topology.bonds else topology.types)):
            fault = f"is a {found} of another topology"
        raise PotfitError(f"{place}: bead {bead} {fault}. {mend}")


def require_bead_frames(topology: Topology | None, data: Dataset) -> None:
    """`require_beads` for each frame."""
    if topology is None:
        return
    names: Any = data.atom_fields.get(NAME_FIELD, [None] * len(data))
    seen = set()
    for frame, numbers in enumerate(np.split(data.numbers, data.offsets[1:])[:-1]):
        key = numbers.tobytes(), names[frame] is None or tuple(names[frame].tolist())
        if key not in seen:
            seen.add(key)
            require_beads(topology, numbers, names[frame], data.place(frame))
