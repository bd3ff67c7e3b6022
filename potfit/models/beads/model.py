"""A model of beads, and the check that a structure is made of them."""

import dataclasses
from typing import Any, ClassVar

import numpy as np

from potfit.data import Dataset
from potfit.data.elements import NAME_FIELD
from potfit.exceptions import PotfitError
from potfit.graph import Graph
from potfit.graph.graph import only_edges
from potfit.models.beads.bonded import partner_edges
from potfit.models.beads.topology import Topology, name_of, partners_within
from potfit.models.protocol import Abilities, Model, abilities_of
from potfit.models.sum import Sum, Terms


@dataclasses.dataclass(frozen=True)
class BeadModel(Terms):
    """A sum of `terms` over a topology, whose exclusions hold for the terms that are only pairs.

    Many-body terms see all beads, as they do in LAMMPS. The parameters are a list, as a sum's.
    """

    topology: Topology
    terms: tuple[Model, ...]

    version: ClassVar[int] = 1

    def __post_init__(self) -> None:
        object.__setattr__(self, "terms", tuple(self.terms))
        elements = self.topology.elements
        for term in self.terms:
            if tuple(getattr(term, "elements", elements)) != elements:
                raise PotfitError(
                    f"The {type(term).__name__} model has the elements {term.elements}. For these "
                    f"beads, give it topology.elements, which are {elements}."
                )
        Sum(self.terms)

    @property
    def abilities(self) -> Abilities:
        own = dataclasses.replace(super().abilities, topology=self.topology, linear=False)
        return (
            dataclasses.replace(own, form="beads", only_pairs=False) if self.topology.bonds else own
        )

    def _graph_for(self, term: Model, graph: Graph) -> Graph:
        graph = super()._graph_for(term, graph)
        partners = partners_within(self.topology, self.topology.exclusions)
        if not (partners.size and abilities_of(term).only_pairs):
            return graph
        return only_edges(graph, ~partner_edges(graph, partners).any(axis=-1), term.cutoff)


def is_bead_model(model: Any) -> bool:
    """Whether it is one model of beads, and no ensemble or sum of such."""
    return hasattr(model, "terms") and hasattr(model, "topology")


def refuse_beads(model: Any, what: str, instead: str) -> None:
    """Raise if the model is one of beads, which `what` cannot take."""
    if abilities_of(model).topology is not None:
        raise PotfitError(f"{what} is for atoms, and this potential is for beads. {instead}")


def require_beads(topology: Topology | None, numbers: np.ndarray, names: Any, place: str) -> None:
    """Raise unless a structure's atomic numbers, and its names if it has any, fit the topology."""
    if topology is None:
        return
    mend = "Make it with this topology's atoms or frames, or with thermo.coarse_grain."
    if topology.bonds and len(numbers) % len(topology.names):
        raise PotfitError(
            f"{place} has {len(numbers)} beads, which are not whole copies of the topology's "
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
