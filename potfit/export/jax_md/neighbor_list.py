"""The list with a skin in jax-md's terms: for fractional positions, and of one fixed width.

jax-md's own list sees only the nearest image, and does not notice a box that shrinks.
"""

import dataclasses
import math
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from potfit.exceptions import PotfitError
from potfit.neighbors.skin import Neighbors, find_neighbors, still_holds, times

# `needed` after a search that failed, as it does for a structure that has blown up.
FAILED = np.iinfo(np.int32).max
_HEADROOM = 1.15


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class NeighborList:
    """Positions are fractional, and a box has the lattice vectors in its columns.

    Attributes:
        table: From the last search. Its cell is the whole box, along open axes too.
        positions: (atoms, 3) at that search.
        needed: () the greatest width that any search has needed.
        pbc: Whether each axis is periodic.
        cutoff, reach: Å, without and with the skin.
    """

    table: Neighbors
    positions: jax.Array
    needed: jax.Array
    pbc: tuple[bool, ...] = dataclasses.field(metadata={"static": True})
    cutoff: float = dataclasses.field(metadata={"static": True})
    reach: float = dataclasses.field(metadata={"static": True})

    @property
    def did_buffer_overflow(self) -> jax.Array:
        """Whether it has been too narrow at any time, so that it must be allocated again."""
        return self.needed > self.table.indices.shape[1]

    def update(self, positions: jax.Array, box: Any = None) -> "NeighborList":
        """The list for these positions, in the last box unless one is given. It can be compiled."""
        old, dtype = self.table, self.positions.dtype
        cell = old.cell if box is None else as_matrix(box, dtype).T
        positions, cell = jax.lax.stop_gradient((jnp.asarray(positions, dtype), cell))
        holds = still_holds(
            old, times(self.unwrapped(positions), cell), cell, self.cutoff, self.reach
        )
        search = partial(_search, self.pbc, self.reach, old.indices.shape[1])

        def searched() -> NeighborList:
            like = old.indices, old.shifts, old.dual, self.needed
            indices, shifts, dual, needed = jax.pure_callback(
                search, like, positions, cell, vmap_method="sequential"
            )
            table = Neighbors(indices, shifts, times(positions, cell), cell, dual)
            needed = jnp.maximum(needed, self.needed)
            return dataclasses.replace(self, table=table, positions=positions, needed=needed)

        # The comparison fails for positions that are NaN, whose search then fails too.
        return jax.lax.cond(holds, lambda: self, searched)

    def unwrapped(self, positions: jax.Array) -> jax.Array:
        """The images (atoms, 3) of these positions that the shifts refer to."""
        return positions - np.array(self.pbc) * jnp.round(positions - self.positions)


def allocate(
    positions: jax.Array,
    box: jax.Array,
    pbc: tuple[bool, ...],
    cutoff: float,
    reach: float,
    at_least: int,
) -> NeighborList:
    """A list with room to spare, both for these positions and for `at_least` neighbors."""
    cell = np.asarray(box.T, float)
    found = find_neighbors(
        np.asarray(positions)[None] @ cell, cell[None], np.array(pbc), reach, plain=True
    )
    needed = max((found.indices >= 0).sum(axis=-1).max(), at_least)
    width = 4 * math.ceil((_HEADROOM * needed + 1) / 4)
    indices, shifts, dual, counted = map(jnp.asarray, _search(pbc, reach, width, positions, box.T))
    table = Neighbors(indices, shifts, times(positions, box.T), box.T, dual)
    return NeighborList(table, positions, counted, pbc, cutoff, reach)


def as_matrix(box: Any, dtype: Any) -> jax.Array:
    """jax-md writes a box or a deformation as a number, a diagonal or a matrix."""
    box = jnp.asarray(box, dtype)
    return box if box.ndim == 2 else box * jnp.eye(3, dtype=dtype)


def _search(pbc: tuple[bool, ...], reach: float, width: int, positions: Any, cell: Any) -> Any:
    """Indices, shifts, the dual and the width needed. A callback's thread may not have float64."""
    positions, cell = np.asarray(positions, float), np.asarray(cell, float)
    try:
        found = find_neighbors(
            (positions @ cell)[None], cell[None], np.array(pbc), reach, width, True
        )
        indices, shifts, dual = found.indices[0], found.shifts[0], np.linalg.inv(cell).T
        needed = (indices >= 0).sum(axis=1).max()
    except (PotfitError, np.linalg.LinAlgError):
        indices, shifts = (
            np.full((len(positions), width), -1, np.int32),
            np.zeros((3, len(positions), width), np.int32),
        )
        dual, needed = np.zeros((3, 3)), FAILED
    return (
        indices[:, :width],
        shifts[..., :width],
        dual.astype(np.float32),
        np.array(needed, np.int32),
    )
