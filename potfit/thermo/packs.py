"""Labelled frames as packs of one shape, from which minibatches are drawn."""

from typing import Any

import jax

from potfit.data import Dataset
from potfit.graph import Batch
from potfit.graph.packing import plan_batches
from potfit.graph.shapes import group_frames
from potfit.potential import Potential

_PACK_ATOMS = 32


def all_packs(potential: Potential, data: Dataset) -> Batch:
    """Every frame, in a seeded order."""
    loader = potential.loader_for(data)
    plan = plan_batches(loader.edges, group_frames(loader.edges, _PACK_ATOMS, 1), 1, (0,))
    return loader.batch(plan[0][0], [packs[0] for _, packs in plan])


def packs_for(packs: Batch, atoms: int) -> int:
    """How many of them hold about so many atoms."""
    count, size = packs.frame_of_atom.shape
    return min(max(round(atoms / size), 1), count)


def some_packs(packs: Batch, indices: Any) -> Batch:
    return jax.tree.map(lambda array: array[indices], packs)
