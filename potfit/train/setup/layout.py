"""The devices of a fit, and the sharing of a step's packs among them."""

import math
from collections.abc import Sequence

import jax
import numpy as np

from potfit.exceptions import PotfitError
from potfit.graph.edges import Edges
from potfit.graph.packing import Group, Pack, fill_packs, frame_extra_rows
from potfit.graph.table import Shape
from potfit.runs.processes import Processes


class Layout:
    """Attributes:
    devices: Those of all processes, in the order of the processes.
    own_packs: The part of a list of one pack per device that is this process's.
    """

    def __init__(self, wanted: int | None, processes: Processes) -> None:
        by_process = [jax.local_devices(process) for process in range(processes.size)]
        available = min(map(len, by_process))
        if (wanted or 0) > available:
            raise PotfitError(
                f"devices is {wanted}, but jax has {available} here. Lower or remove that "
                "setting; on a CPU, JAX_NUM_CPU_DEVICES sets the number."
            )
        self.processes, self.local_count = processes, wanted or available
        self.devices = [device for own in by_process for device in own[: self.local_count]]
        self.own_packs = slice(
            processes.index * self.local_count, (processes.index + 1) * self.local_count
        )


def piece_shape(edges: Edges, group: Group, pieces: int) -> Shape:
    """A shape for about that share of a group's packs, which still holds each of its frames."""
    shape = group.shape
    if pieces == 1:
        return shape
    sizes, rows = (
        edges.atom_counts[group.frames],
        frame_extra_rows(edges, shape.width)[group.frames],
    )
    atoms = max(math.ceil(shape.atoms / pieces), int(sizes.max()))
    extra = max(math.ceil(shape.extra_rows * atoms / shape.atoms), int(rows.max()))
    return Shape(min(shape.frames, atoms // int(sizes.min())), atoms, extra, shape.width)


def cut_into_pieces(
    edges: Edges,
    plan: Sequence[tuple[Shape, list[Pack]]],
    smaller: dict[Shape, Shape],
    devices: int,
) -> list[tuple[Shape, list[list[Pack]]]]:
    """Each step of a plan as pieces of one pack per device, repacked to its `smaller` shape."""
    rows = {small: frame_extra_rows(edges, small.width) for small in smaller.values()}
    steps = []
    for shape, packs in plan:
        small = smaller[shape]
        if small != shape:
            frames = np.array([frame for pack in packs for frame in pack], int)
            frames = frames[np.argsort(-edges.atom_counts[frames], kind="stable")]
            demands = np.stack([frames, edges.atom_counts[frames], rows[small][frames]], axis=1)
            packs = fill_packs(demands.tolist(), small)
        padded = packs + [[] for _ in range(-len(packs) % devices)]
        steps.append((small, [padded[i : i + devices] for i in range(0, len(padded), devices)]))
    return steps
