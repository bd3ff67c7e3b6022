"""The shortest distance of each pair of elements: in frames, and as a potential remembers them."""

import dataclasses
import itertools
import math
from typing import Any

import numpy as np

from potfit.graph.edges import Edges
from potfit.potential import Potential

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
        return potential.attach(_GROUP, arrays)


def stored_distances(potential: Potential) -> TrainingDistances | None:
    """Those that `calibrate` attached."""
    arrays = potential.attached(_GROUP)
    if not arrays:
        return None
    pairs = zip(map(tuple, arrays["pairs"].tolist()), arrays["shortest"].tolist(), strict=True)
    unseen = dict.fromkeys(element_pairs(potential.elements), math.inf)
    return TrainingDistances(unseen | dict(pairs), bool(arrays["complete"]))


def shortest_distances(edges: Edges, numbers: np.ndarray) -> dict[Pair, float]:
    """Å, for the pairs of elements that have an edge. `numbers` (atoms,) are atomic numbers."""
    elements, species = np.unique(numbers, return_inverse=True)
    table = edges.shortest(species, len(elements))
    return {
        (int(elements[first]), int(elements[second])): float(table[first, second])
        for first, second in np.argwhere(np.triu(np.isfinite(table)))
    }


def element_pairs(elements: Any) -> list[tuple[int, int]]:
    """Each pair of these atomic numbers once, the lighter first."""
    return list(itertools.combinations_with_replacement(sorted(map(int, elements)), 2))
