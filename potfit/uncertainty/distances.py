"""The shortest distance of each pair of elements: in frames, and as a potential remembers them."""

import dataclasses
import math

import numpy as np

from potfit.graph.edges import Edges
from potfit.potential import Potential
from potfit.properties.scans import element_pairs

Pair = tuple[int, int]

_GROUP = "training_distances"


@dataclasses.dataclass(frozen=True)
class TrainingDistances:
    """Attributes:
    shortest: Two atomic numbers, the lighter first -> Å, or inf if never within the cutoff.
    complete: False if they are from a sample of the frames.
    """

    shortest: dict[Pair, float]
    complete: bool

    def attach_to(self, potential: Potential) -> Potential:
        arrays = {
            "pairs": np.array(list(self.shortest)),
            "shortest": np.array(list(self.shortest.values())),
            "complete": np.array(int(self.complete)),
        }
        return potential._attach(_GROUP, arrays)


def stored_distances(potential: Potential) -> TrainingDistances | None:
    """Those that `calibrate` attached."""
    arrays = potential._attached(_GROUP)
    if not arrays:
        return None
    pairs = zip(map(tuple, arrays["pairs"].tolist()), arrays["shortest"].tolist(), strict=True)
    unseen = dict.fromkeys(element_pairs(potential.elements), math.inf)
    return TrainingDistances(unseen | dict(pairs), bool(arrays["complete"]))


def edge_ends(edges: Edges) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Each (pairs,): the two atoms, counted through all frames, and their distance in Å."""
    centers = np.repeat(np.arange(len(edges.neighbor_counts)), edges.neighbor_counts)
    others = edges.neighbors + np.repeat(edges.first_atoms, edges.atom_counts)[centers]
    return centers, others, np.sqrt(np.einsum("ek,ek->e", edges.vectors, edges.vectors))


def shortest_distances(edges: Edges, numbers: np.ndarray) -> dict[Pair, float]:
    """Å, for the pairs of elements that have an edge. `numbers` (atoms,) are atomic numbers."""
    elements, species = np.unique(numbers, return_inverse=True)
    centers, others, lengths = edge_ends(edges)
    table = np.full(len(elements) ** 2, np.inf, lengths.dtype)
    np.minimum.at(table, species[centers] * len(elements) + species[others], lengths)
    table = table.reshape(len(elements), -1)
    return {
        (int(elements[first]), int(elements[second])): float(table[first, second])
        for first, second in np.argwhere(np.triu(np.isfinite(table)))
    }
