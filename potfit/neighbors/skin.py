"""The neighbor list with a skin, for compiled simulations.

It is searched on the host, and only when atoms or the cell have moved by more than the skin allows.
The functions for one frame take NumPy's or jax's arrays.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from potfit.neighbors.lattice import duals, half_widths
from potfit.neighbors.search import neighbor_pairs
from potfit.support.machine import for_frames

# Up to this many atoms, all pairs cost less than a search.
_FEW_ATOMS = 64
_SKIN, _MANY_ATOMS = 1.0, 100_000  # The skin of a `PairList` is in Å.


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
    positions: np.ndarray,
    cells: np.ndarray,
    pbc: np.ndarray,
    reach: float,
    width: int = 0,
    plain: bool = False,
) -> Neighbors:
    """The pairs within `reach` Å, in tables that are at least so wide and otherwise just fit.

    A `plain` list always has its indices and shifts, so that its layout never changes.
    """
    atoms, cells = positions.shape[1], cells * pbc[:, None]
    common = positions, cells, duals(cells, pbc).astype(positions.dtype)

    one_image = not plain and reach <= half_widths(cells, pbc).min()

    def search(frame: int) -> tuple[Any, ...]:
        centers, others, shifts = neighbor_pairs(positions[frame], cells[frame], pbc, reach)
        counts = np.bincount(centers, minlength=atoms)
        return counts, others.astype(np.int32), None if one_image else shifts.astype(np.int32)

    may_take_all = one_image and not width and atoms > 1
    if may_take_all and (atoms <= _FEW_ATOMS or atoms <= 2 * search(0)[0].max()):
        return Neighbors(None, None, *common)
    found = for_frames(search, len(positions), atoms)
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


def edge_vectors(neighbors: Neighbors, positions: Any, cell: Any) -> tuple[Any, list[Any]]:
    """For one frame, the neighbors (atoms, width), and the x, y and z of the vectors to them.

    The axes are apart since that runs faster. Without shifts, the cell may only have been scaled.
    """
    arrays, atoms = positions.__array_namespace__(), len(positions)
    indices, shifts = neighbors.indices, neighbors.shifts
    if indices is None:
        indices = ((np.arange(atoms)[:, None] + np.arange(1, atoms)) % atoms).astype(np.int32)
    # Padding points at its own atom, so that no one atom gets the gradient of all of it.
    ends = arrays.where(indices < 0, np.arange(atoms, dtype=np.int32)[:, None], indices)
    steps = [own.take(ends, mode="clip") - own[:, None] for own in positions.T]
    if shifts is None:
        dual = neighbors.dual / deformation_of(neighbors, cell)[0, 0]
        shifts = [-arrays.round(sum(row[axis] * steps[axis] for axis in range(3))) for row in dual]
    return indices, [
        steps[axis] + sum(shifts[row] * cell[row, axis] for row in range(3)) for axis in range(3)
    ]


def still_holds(
    neighbors: Neighbors, positions: Any, cell: Any, cutoff: float, reach: float
) -> Any:
    """Whether one frame's table, searched up to `reach`, has every pair within the cutoff."""
    arrays, deformation = positions.__array_namespace__(), deformation_of(neighbors, cell)
    # By Gershgorin's theorem, no length has shrunk to less than this share.
    symmetric = (deformation + deformation.T) / 2
    shrink = (2 * symmetric.diagonal() - abs(symmetric).sum(axis=1)).min()
    if neighbors.indices is None:
        return 2 * cutoff * arrays.linalg.norm(neighbors.dual, axis=1).max() <= shrink * (1 + 1e-6)
    moves = arrays.linalg.norm(positions - times(neighbors.positions, deformation), axis=1)
    return shrink * reach - 2 * moves.max() >= cutoff


def times(vectors: Any, matrix: Any) -> Any:
    """(..., 3) times (3, 3), without a matrix product, which a GPU may round to fewer bits."""
    return sum(vectors[..., axis, None] * matrix[axis] for axis in range(3))


def deformation_of(neighbors: Neighbors, cell: Any) -> Any:
    """(3, 3), which carries the cell of the search to this one."""
    return np.eye(3, dtype=cell.dtype) + times(neighbors.dual.T, cell - neighbors.cell)


def in_rows(values: np.ndarray, counts: np.ndarray, width: int, padding: int) -> np.ndarray:
    """Values (pairs, ...) that are sorted by center, as a table (atoms, width, ...)."""
    table = np.full((len(counts), width, *values.shape[1:]), padding, values.dtype)
    table[np.arange(width) < counts[:, None]] = values
    return table


class PairList:
    """One structure's pairs without padding, for the compiled engine.

    Attributes:
        starts: (atoms + 1,) where each atom's pairs begin.
        others: (pairs,).
        shifts: (pairs, 3) in float64, or None without a periodic axis.
    """

    starts: np.ndarray
    others: np.ndarray
    shifts: np.ndarray | None

    def __init__(self, cutoff: float) -> None:
        self._cutoff, self._reach, self._pbc = cutoff, cutoff, b""
        self._searched = Neighbors(None, None, np.zeros((0, 3)), None, None)

    def update(self, positions: np.ndarray, cell: np.ndarray, pbc: np.ndarray) -> None:
        """Search again, unless the list still has every pair. The cell is zero along open axes."""
        if not self._holds(positions, cell, pbc):
            # A large structure has no memory to spare.
            reach = self._cutoff + (_SKIN if len(positions) < _MANY_ATOMS else _SKIN / 4)
            centers, others, shifts = neighbor_pairs(positions, cell, pbc, reach)
            self.starts = np.append(0, np.bincount(centers, minlength=len(positions)).cumsum())
            self.others = others.astype(np.int32)
            del centers, others
            self.shifts = shifts.astype(float) if pbc.any() else None
            self._searched = Neighbors((), None, positions.copy(), cell, duals(cell, pbc))
            self._reach, self._pbc = reach, pbc.tobytes()

    def _holds(self, positions: np.ndarray, cell: np.ndarray, pbc: np.ndarray) -> bool:
        searched = self._searched
        if len(positions) != len(searched.positions) or pbc.tobytes() != self._pbc:
            return False
        if cell.tobytes() != searched.cell.tobytes():
            return still_holds(searched, positions, cell, self._cutoff, self._reach)
        moves = positions - searched.positions
        return 4 * np.einsum("ak,ak->a", moves, moves).max() <= (self._reach - self._cutoff) ** 2
