"""Running a potential over a data set for its uncertainty, in batches and bounded memory."""

import os
from collections.abc import Iterator
from typing import Any

import jax
import numpy as np

from potfit.data import Dataset, read
from potfit.graph.edges import Edges, dataset_edges, dataset_species
from potfit.graph.packing import Group, plan_batches
from potfit.graph.shapes import frame_work, group_frames
from potfit.graph.table import Placement, Shape, tabulate
from potfit.inference.estimator import Readings, require_estimator
from potfit.inference.program import compiled_shapes, program_for
from potfit.models.beads.model import require_bead_frames
from potfit.potential import Potential, as_potential
from potfit.runtime import precision, prepare_runtime

_PACK_ATOMS = 128
_ATOMS_AT_ONCE = 20_000
# Evaluating this many edges takes about as long as compiling for one more shape.
_WORK_PER_SHAPE = 5_000_000


def force_uncertainty(potential: Potential | str | os.PathLike[str], data: Any) -> np.ndarray:
    """(atoms,) eV/Å for all atoms of a data set in order: what the calculator gives for each.

    Args:
        potential: A calibrated potential, or the path of its file.
        data: A data set, or anything that `potfit.read` takes. It needs no labels.
    """
    potential = as_potential(potential)
    estimator = require_estimator(potential)
    parts = [estimator(readings) for _, readings in read_in_parts(potential, read(data))]
    return np.concatenate([np.zeros(0), *parts])


def read_in_parts(potential: Potential, data: Dataset) -> Iterator[tuple[np.ndarray, Readings]]:
    """Runs of consecutive frames, each as its indices and its readings."""
    compiled: set[Shape] = set()
    bounds = np.flatnonzero(np.diff(data.offsets[:-1] // _ATOMS_AT_ONCE)) + 1
    for frames in np.split(np.arange(len(data)), bounds) if len(data) else ():
        part = data[frames]
        require_bead_frames(potential.topology, part)
        species = dataset_species(part, potential.elements)
        edges = dataset_edges(part, potential.cutoff, potential.dtype)
        most_shapes = min(1 + int(frame_work(edges).sum()) // _WORK_PER_SHAPE, 3)
        groups = group_frames(edges, _PACK_ATOMS, most_shapes, sorted(compiled))
        compiled |= {group.shape for group in groups}
        yield frames, take_readings(potential, edges, species, groups)


def one_shape(edges: Edges) -> list[Group]:
    """All frames in one group, which costs one compilation. It has room for others like them."""
    (group,) = group_frames(edges, _PACK_ATOMS, 1)
    rows = group.shape.extra_rows + group.shape.atoms // 8
    return [Group(group.shape._replace(extra_rows=rows), group.frames)]


def take_readings(
    potential: Potential, edges: Edges, species: np.ndarray, groups: list[Group]
) -> Readings:
    """The forces and features of the frames of the groups. Those of other frames are zero."""
    prepare_runtime()
    program = program_for(potential)
    forces = np.zeros((len(potential.members), len(species), 3))
    features: Any = None

    def keep(atoms: np.ndarray, results: Any) -> None:
        nonlocal features
        (_, own_forces, _), own_features = jax.device_get(results)
        if features is None:
            features = np.zeros((len(species), own_features.shape[1]), own_features.dtype)
        forces[:, atoms] = own_forces[..., : len(atoms), :]
        features[atoms] = own_features[: len(atoms)]

    with precision(potential.dtype):
        params = jax.device_put(potential.params)
        pending = []
        for shape, packs in plan_batches(edges, groups, 1):
            compiled_shapes(potential).add(shape)
            placement = Placement(edges, packs, shape)
            graph = jax.tree.map(lambda array: array[0], tabulate(edges, species, placement))
            pending.append((placement.atoms, program(params, graph)))
            if len(pending) > 1:
                keep(*pending.pop(0))
        keep(*pending.pop())
    return Readings(edges, species, forces, features)
