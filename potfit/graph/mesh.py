"""`Mesh`: what a compiled long-ranged sum must know of its frames beforehand."""

import math
from typing import NamedTuple

import numpy as np

from potfit.exceptions import PotfitError
from potfit.neighbors.lattice import half_widths
from potfit.support.limits import MOST_MESH_POINTS, require_within

# Along one cutoff. Charges are smeared in proportion to the cutoff, so this sets the precision.
_POINTS_PER_CUTOFF = 9


class Mesh(NamedTuple):
    """Attributes:
    points: Along each lattice vector, enough for all periodic frames. Zeros if there is none.
    direct: Whether all pairs of a frame are summed over, as they must be in a molecule. In a cell
        that covers half of its width, which leaves a much coarser mesh for the rest.
    """

    points: tuple[int, ...]
    direct: bool


def mesh_for(cells: np.ndarray, pbc: np.ndarray, atom_counts: np.ndarray, cutoff: float) -> Mesh:
    """For cells (frames, 3, 3) in Å, and (frames, 3) whether their axes are periodic."""
    from scipy.fft import next_fast_len

    periodic = pbc.all(axis=1)
    if (pbc.any(axis=1) & ~periodic).any():
        raise PotfitError(
            "Long-range electrostatics needs a structure that is periodic along all three axes, or "
            "along none. Make a slab periodic, with the vacuum that its reference calculation has."
        )
    cells = cells[periodic]
    lengths = np.linalg.norm(cells, axis=2) * _POINTS_PER_CUTOFF
    fine = np.prod(lengths.max(axis=0, initial=0) / cutoff)
    direct = bool(not periodic.all() or int(np.max(atom_counts)) ** 2 < fine)
    reach = np.maximum(cutoff, direct * half_widths(cells, pbc[periodic]))[:, None]
    # The energy takes a small step where the mesh changes, which must not be at a round length.
    needed = np.ceil((lengths / reach).max(axis=0, initial=0) - 1 / math.pi).astype(int).tolist()
    remedy = "Make a molecule in a large empty box non-periodic."
    require_within(math.prod(needed), MOST_MESH_POINTS, "The number of mesh points", remedy)
    points = tuple(own and next_fast_len(max(own, 6), real=True) for own in needed)
    return Mesh(points, direct)
