"""Neighbor tables for several frames of one system, and the graphs that they give."""

import math
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from potfit.export.neighbor_table import in_rows
from potfit.neighbors.search import neighbor_pairs
from potfit.support.machine import for_frames
from potfit.thermo.observables.geometry import duals, half_widths

# Up to this many atoms, all pairs cost less than a search.
_FEW_ATOMS = 64


class Neighbors(NamedTuple):
    """Each array has a leading axis of frames, left out here.

    Attributes:
        indices: (atoms, width), -1 for padding. None stands for all pairs.
        shifts: (3, atoms, width) the cell of each neighbor. None stands for the nearest image.
        positions, cell: (atoms, 3) and (3, 3) Å at the search.
        dual: (3, 3) 1/Å, as `duals` gives it for that cell.
    """

    indices: Any
    shifts: Any
    positions: Any
    cell: Any
    dual: Any


def find_neighbors(
    positions: np.ndarray, cells: np.ndarray, pbc: np.ndarray, reach: float, width: int = 0
) -> Neighbors:
    """The pairs within `reach` Å, in tables that are at least so wide and otherwise just fit."""
    atoms, cells = positions.shape[1], cells * pbc[:, None]
    common = positions, cells, duals(cells, pbc).astype(positions.dtype)

    one_image = reach <= half_widths(cells, pbc).min()

    def search(frame: int) -> tuple[Any, ...]:
        centers, others, shifts = neighbor_pairs(positions[frame], cells[frame], pbc, reach)
        counts = np.bincount(centers, minlength=atoms)
        return counts, others.astype(np.int32), None if one_image else shifts.astype(np.int32)

    may_take_all = one_image and not width and atoms > 1
    if may_take_all and (atoms <= _FEW_ATOMS or atoms <= 2 * search(0)[0].max()):
        return Neighbors(None, None, *common)
    found = for_frames(search, range(len(positions)), atoms)
    most = max(int(counts.max()) for counts, _, _ in found)
    # Each width is compiled once, so they come in steps.
    width = width if most <= width > 0 else 8 * math.ceil((1.04 * most + 1) / 8)
    indices = np.empty((len(found), atoms, width), np.int32)
    shifts = None if one_image else np.empty((len(found), 3, atoms, width), np.int32)
    for frame, (counts, others, own) in enumerate(found):
        indices[frame] = in_rows(others, counts, width, -1)
        if shifts is not None:
            shifts[frame] = in_rows(own, counts, width, 0).transpose(2, 0, 1)
    return Neighbors(indices, shifts, *common)


def edge_vectors(
    neighbors: Neighbors, positions: jax.Array, cell: jax.Array
) -> tuple[jax.Array, list[jax.Array]]:
    """For one frame, the neighbors (atoms, width), and the x, y and z of the vectors to them.

    The cell may have been scaled since the search. The axes are apart since that runs faster.
    """
    indices, shifts, atoms = neighbors.indices, neighbors.shifts, len(positions)
    if indices is None:
        indices = jnp.asarray(_all_pairs(atoms))
    safe = jnp.maximum(indices, 0)
    steps = [own.at[safe].get(mode="promise_in_bounds") - own[:, None] for own in positions.T]
    if shifts is None:
        dual = neighbors.dual / stretch(neighbors, cell)
        shifts = [-jnp.round(sum(row[axis] * steps[axis] for axis in range(3))) for row in dual]
    return indices, [
        steps[axis] + sum(shifts[row] * cell[row, axis] for row in range(3)) for axis in range(3)
    ]


def stretch(neighbors: Neighbors, cell: jax.Array) -> jax.Array:
    """The factor by which one frame's cell has been scaled since the search."""
    before, now = (jnp.abs(own).sum() for own in (neighbors.cell, cell))
    return jnp.where(before > 0, now / jnp.where(before > 0, before, 1), 1)


def still_holds(
    neighbors: Neighbors, positions: jax.Array, cell: jax.Array, cutoff: float, reach: float
) -> jax.Array:
    """Whether one frame's table, searched up to `reach`, has every pair within the cutoff."""
    scale = stretch(neighbors, cell)
    if neighbors.indices is None:
        return 2 * cutoff * jnp.linalg.norm(neighbors.dual, axis=1).max() <= scale * (1 + 1e-6)
    moves = jnp.linalg.norm(positions / scale - neighbors.positions, axis=1)
    return scale * (reach - 2 * moves.max()) >= cutoff


def _all_pairs(atoms: int) -> np.ndarray:
    return ((np.arange(atoms)[:, None] + np.arange(1, atoms)) % atoms).astype(np.int32)
