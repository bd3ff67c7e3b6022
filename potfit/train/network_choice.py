"""Choosing the depth and the angular degree of the network from the data and the budget."""

from typing import Any

import numpy as np

from potfit.graph.edges import Edges
from potfit.graph.shapes import frame_work
from potfit.train.model_names import parts_of_name
from potfit.train.settings import Settings

# Neighbors per atom from which a frame counts as a solid or a liquid, whose many angles need a
# finer resolution.
_DENSE = 20
# The second layer costs most of a step. It repays that from about this many seconds for each edge
# of work in a frame, where small frames count as the half of a batch that a core takes.
_SECONDS_PER_WORK = 0.05


def choose_network(settings: Settings, edges: Edges, seconds: float) -> dict[str, Any]:
    """The settings of the network that are still open, for a fit of about this length."""
    assert settings.batch_atoms
    neighbors = np.add.reduceat(edges.neighbor_counts, edges.first_atoms) / edges.atom_counts
    name, accurate = parts_of_name(settings.model).network, settings.preset == "accurate"
    layers = settings.layers or {"local": 1, "equivariant": 2}.get(str(name))
    if layers is None:
        frames = max(settings.batch_atoms / 2 / edges.atom_counts.mean(), 1)
        needed = _SECONDS_PER_WORK * frames * frame_work(edges).mean()
        # In a given number of steps, two layers learn more.
        layers = 1 if settings.time and not (settings.steps or accurate) and seconds < needed else 2
    return {
        "model": settings.model or ("local" if layers == 1 else "equivariant"),
        "layers": layers,
        "channels": settings.channels or 32,
        "max_degree": settings.max_degree or (5 if np.median(neighbors) >= _DENSE else 3),
    }
