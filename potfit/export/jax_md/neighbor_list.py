"""A neighbor list for compiled simulations, which holds every periodic image.

jax-md's own sees only the nearest image, and does not notice a box that shrinks. This one is
searched on the host, and only when atoms or the box have moved by more than its skin allows.
"""

import dataclasses
import math
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from potfit.exceptions import PotfitError
from potfit.export.neighbor_table import in_rows
from potfit.neighbors.search import neighbor_pairs

# `needed` after a search that failed, as it does for a structure that has blown up.
FAILED = np.iinfo(np.int32).max
_HEADROOM = 1.15


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class NeighborList:
    """Positions are fractional, and a box has the lattice vectors in its columns.

    Attributes:
        indices: (atoms, width) the neighbors, and -1 for padding.
        shifts: (atoms, width, 3) the cell that each of them is in.
        needed: () the greatest width that any search has needed.
        positions, box: (atoms, 3) and (3, 3) Å at the last search.
        inverse: (3, 3) of that box. In float32, since a callback's thread may not have float64.
        pbc: Whether each axis is periodic.
        cutoff, skin: Å.
    """

    indices: jax.Array
    shifts: jax.Array
    needed: jax.Array
    positions: jax.Array
    box: jax.Array
    inverse: jax.Array
    pbc: tuple[bool, ...] = dataclasses.field(metadata={"static": True})
    cutoff: float = dataclasses.field(metadata={"static": True})
    skin: float = dataclasses.field(metadata={"static": True})

    @property
    def did_buffer_overflow(self) -> jax.Array:
        """Whether it has been too narrow at any time, so that it must be allocated again."""
        return self.needed > self.indices.shape[1]

    def update(self, positions: jax.Array, box: Any = None) -> "NeighborList":
        """The list for these positions, in the last box unless one is given. It can be compiled."""
        dtype = self.positions.dtype
        box = self.box if box is None else as_matrix(box, dtype)
        positions, box = jax.lax.stop_gradient((jnp.asarray(positions, dtype), box))
        moves = apply(box, self.unwrapped(positions) - self.positions)
        strain = jnp.linalg.norm(apply(box - self.box, self.inverse.T))
        reach = self.cutoff + self.skin
        stale = 2 * jnp.linalg.norm(moves, axis=1).max() + strain * reach > self.skin
        pbc, width = self.pbc, self.indices.shape[1]

        def on_host(positions: Any, box: Any) -> tuple[np.ndarray, ...]:
            try:
                return _search(np.asarray(positions), np.asarray(box), pbc, reach, width)
            except (PotfitError, np.linalg.LinAlgError):
                return (*_empty(len(positions), width, FAILED), np.zeros((3, 3), np.float32))

        def searched() -> NeighborList:
            like = self.indices, self.shifts, self.needed, self.inverse
            indices, shifts, needed, inverse = jax.pure_callback(
                on_host, like, positions, box, vmap_method="sequential"
            )
            needed = jnp.maximum(needed, self.needed)
            arrays = indices, shifts, needed, positions, box, inverse
            return NeighborList(*arrays, self.pbc, self.cutoff, self.skin)

        return jax.lax.cond(stale, searched, lambda: self)

    def unwrapped(self, positions: jax.Array) -> jax.Array:
        """The images (atoms, 3) of these positions that `shifts` refer to."""
        return positions - np.array(self.pbc) * jnp.round(positions - self.positions)


def allocate(
    positions: jax.Array,
    box: jax.Array,
    pbc: tuple[bool, ...],
    cutoff: float,
    skin: float,
    at_least: int = 0,
) -> NeighborList:
    """A list with room to spare, both for these positions and for `at_least` neighbors."""
    on_host = np.asarray(positions), np.asarray(box), pbc, cutoff + skin
    needed = max(int(_search(*on_host, 0)[2]), at_least)
    width = 4 * math.ceil((_HEADROOM * needed + 1) / 4)
    indices, shifts, counted, inverse = map(jnp.asarray, _search(*on_host, width))
    return NeighborList(indices, shifts, counted, positions, box, inverse, pbc, cutoff, skin)


def as_matrix(box: Any, dtype: Any) -> jax.Array:
    """jax-md writes a box or a deformation as a number, a diagonal or a matrix."""
    box = jnp.asarray(box, dtype)
    return box if box.ndim == 2 else box * jnp.eye(3, dtype=dtype)


def apply(matrix: jax.Array, vectors: jax.Array) -> jax.Array:
    """(3, 3) times (..., 3), without a matrix product, which a GPU may round to fewer bits."""
    return (matrix * vectors[..., None, :]).sum(axis=-1)


def _search(
    positions: np.ndarray, box: np.ndarray, pbc: tuple[bool, ...], reach: float, width: int
) -> tuple[np.ndarray, ...]:
    cell = box.T.astype(np.float64)
    centers, others, shifts = neighbor_pairs(positions @ cell, cell, np.array(pbc), reach)
    counts = np.bincount(centers, minlength=len(positions))
    inverse = np.linalg.inv(cell.T).astype(np.float32)
    if counts.max() > width:
        return (*_empty(len(positions), width, int(counts.max())), inverse)
    indices = in_rows(others.astype(np.int32), counts, width, -1)
    needed = np.array(counts.max(), np.int32)
    return indices, in_rows(shifts.astype(np.int32), counts, width, 0), needed, inverse


def _empty(atoms: int, width: int, needed: int) -> tuple[np.ndarray, ...]:
    indices = np.full((atoms, width), -1, np.int32)
    return indices, np.zeros((atoms, width, 3), np.int32), np.array(needed, np.int32)
