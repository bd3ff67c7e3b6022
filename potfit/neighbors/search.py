"""Neighbor lists of one frame, from vesin or, in a box that is mostly empty, from a tree."""

import functools
import math
from typing import NamedTuple

import numpy as np
import vesin

from potfit.exceptions import PotfitError
from potfit.neighbors import lattice
from potfit.support.limits import MOST_NEIGHBORS

# Beyond this many pairs in all, a tenth of MOST_NEIGHBORS is the limit.
_MANY_PAIRS = 100_000_000
# Shifts are 32-bit integers, and a difference of two must fit. In cells, or Å along open axes.
_FARTHEST = 1e9
# vesin has a fixed number of bins at most. In a space of more, a droplet falls into a few wide
# ones, where the cost grows with the square of its atoms.
_MOST_BINS, _FEWEST_FOR_TREE = 300_000, 1000


class _Box(NamedTuple):
    """A cell prepared for the search: short periodic vectors, and unit normals on open axes."""

    vectors: np.ndarray
    inverse: np.ndarray
    heights: np.ndarray
    # (3, 3) integers that give the periodic vectors from the caller's; None if they are the same.
    change: np.ndarray | None


def neighbor_pairs(
    positions: np.ndarray, cell: np.ndarray, pbc: np.ndarray, cutoff: float
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Every directed pair closer than `cutoff`, sorted by center.

    Args:
        positions: (atoms, 3) Å, inside the cell or not.
        cell: (3, 3) Å; rows are lattice vectors. Those of open axes are ignored.
        pbc: (3,) whether each lattice vector is periodic.
        cutoff: Å.

    Returns:
        centers (pairs,) int64, others (pairs,) int64 and shifts (pairs, 3) int32, such that a
        pair's vector is `positions[others] - positions[centers] + shifts @ cell`.
    """
    if not 0 < cutoff < math.inf:
        raise PotfitError(f"The cutoff must be a positive length in Å, not {cutoff}.")
    positions = np.asarray(positions, dtype=np.float64)
    periodic = np.full(3, pbc, dtype=bool)
    if not len(positions):
        return np.zeros(0, np.int64), np.zeros(0, np.int64), np.zeros((0, 3), np.int32)
    box = _prepare_box(np.asarray(cell, dtype=np.float64).tobytes(), periodic.tobytes())
    coordinates = positions @ box.inverse
    low, high = coordinates.min(axis=0), coordinates.max(axis=0)
    if not (low.min() > -_FARTHEST and high.max() < _FARTHEST):
        raise PotfitError(
            "A position is not finite, or is more than 1e9 cells or Å from the origin. "
            "A simulation that gives such positions has blown up."
        )

    wraps = None
    vectors, heights = box.vectors, box.heights
    bins = _count_bins(np.where(periodic, heights, high - low), cutoff)
    if bins > 200 + 2 * len(positions):
        positions, vectors, heights, wraps = _remove_vacuum(coordinates, box, periodic, cutoff)
        coordinates = positions @ np.linalg.inv(vectors)
        bins = _count_bins(np.where(periodic, heights, np.ptp(coordinates, axis=0)), cutoff)
    _refuse_absurd_density(coordinates, heights, periodic, cutoff)

    if bins > _MOST_BINS and len(positions) >= _FEWEST_FOR_TREE:
        centers, others, shifts = _search_tree(coordinates, vectors, heights, periodic, cutoff)
    else:
        search = vesin.NeighborList(cutoff=cutoff, full_list=True, sorted=True, n_threads=1)
        centers, others, shifts = search.compute(positions, vectors, periodic, "ijS")
    if wraps is not None:
        shifts += wraps[centers] - wraps[others]
    if box.change is not None:
        shifts = shifts @ box.change
    return centers, others, shifts


def _count_bins(extents: np.ndarray, cutoff: float) -> float:
    return math.prod(1 + extent / cutoff for extent in extents.tolist())


def _search_tree(
    coordinates: np.ndarray,
    vectors: np.ndarray,
    heights: np.ndarray,
    periodic: np.ndarray,
    cutoff: float,
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """As `neighbor_pairs`, from coordinates along `vectors`, with the images that are in reach."""
    from scipy.spatial import KDTree

    count = len(coordinates)
    atoms, shifts = np.arange(count), -(np.floor(coordinates) * periodic).astype(np.int32)
    for axis in np.flatnonzero(periodic):
        margin, along = cutoff / heights[axis], coordinates[atoms, axis] + shifts[:, axis]
        parts = [(atoms, shifts)]
        for step in range(-math.ceil(margin), math.ceil(margin) + 1):
            near = (np.abs(along + step - 0.5) < 0.5 + margin) & (step != 0)
            parts.append((atoms[near], shifts[near] + step * np.eye(3, dtype=np.int32)[axis]))
        atoms, shifts = map(np.concatenate, zip(*parts, strict=True))
    points = (coordinates[atoms] + shifts) @ vectors
    pairs = KDTree(points[:count]).sparse_distance_matrix(
        KDTree(points), cutoff, output_type="ndarray"
    )
    kept = np.flatnonzero((pairs["i"] != pairs["j"]) & (pairs["v"] < cutoff))
    kept = kept[np.argsort(pairs["i"][kept], kind="stable")]
    centers, images = pairs["i"][kept], pairs["j"][kept]
    return centers, atoms[images], shifts[images] - shifts[centers]


@functools.lru_cache(maxsize=16)
def _prepare_box(cell_bytes: bytes, periodic_bytes: bytes) -> _Box:
    periodic = np.frombuffer(periodic_bytes, dtype=bool)
    vectors = np.where(periodic[:, None], np.frombuffer(cell_bytes).reshape(3, 3), 0.0)
    metric = lattice.periodic_metrics(vectors, periodic)
    if not np.isfinite(metric).all() or lattice.is_degenerate(metric):
        raise PotfitError(
            "The cell's periodic vectors are zero, not finite or not independent. Give the cell, "
            "or make those axes non-periodic."
        )
    if not periodic.all():
        vectors[~periodic] = np.linalg.svd(vectors)[2][periodic.sum() :]
    change = None
    # The search visits a parallelepiped of images, which a skewed cell makes needlessly large.
    if metric.diagonal().prod() > 9 * np.linalg.det(metric):
        from ase.geometry import minkowski_reduce

        change = minkowski_reduce(vectors, periodic)[1].astype(np.int32)
        vectors = change @ vectors
    inverse = np.linalg.inv(vectors)
    return _Box(vectors, inverse, 1 / np.linalg.norm(inverse, axis=0), change)


def _remove_vacuum(
    coordinates: np.ndarray, box: _Box, periodic: np.ndarray, cutoff: float
) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
    """Narrow the empty layers that no pair can cross, since vesin bins empty space too.

    Returns the new positions, vectors and heights, and the cells that each atom was wrapped by.
    """
    wraps = np.floor(coordinates) * periodic
    coordinates = coordinates - wraps
    scales = np.ones(3)
    for axis in range(3):
        order = np.argsort(coordinates[:, axis])
        ordered = coordinates[order, axis]
        widest = 1.01 * cutoff / box.heights[axis]
        excess = np.maximum(np.diff(ordered, prepend=ordered[0]) - widest, 0)
        coordinates[order, axis] = ordered - ordered[0] - np.cumsum(excess)
        if periodic[axis]:
            scales[axis] -= excess.sum() + max(ordered[0] + 1 - ordered[-1] - widest, 0)
    vectors = box.vectors * scales[:, None]
    return coordinates @ box.vectors, vectors, box.heights * scales, wraps.astype(np.int32)


def _refuse_absurd_density(
    coordinates: np.ndarray, heights: np.ndarray, periodic: np.ndarray, cutoff: float
) -> None:
    atoms = len(coordinates)
    images = math.prod(1 + 2 * cutoff / height for height in heights[periodic].tolist())
    if atoms * images <= MOST_NEIGHBORS:
        return
    # Count the atoms that share a bin about one cutoff wide; a sphere holds 4.2 such bins.
    bins_per_cell = np.where(periodic, np.maximum(heights // cutoff, 1), 1 / cutoff)
    bins = np.floor(np.where(periodic, coordinates % 1, coordinates) * bins_per_cell)
    occupancy = np.unique(bins @ [1.0, 1e5, 1e10], return_counts=True)[1].astype(float)
    bins_in_reach = 4.2 * np.prod((cutoff * bins_per_cell / heights)[periodic])
    neighbors = min(bins_in_reach * (occupancy**2).sum() / atoms, atoms * images)
    if neighbors > (MOST_NEIGHBORS if neighbors * atoms < _MANY_PAIRS else MOST_NEIGHBORS / 10):
        raise PotfitError(
            f"Each atom would have about {neighbors:,.0f} neighbors within {cutoff:g} Å. "
            "Check that lengths are in Å, that the structure has not collapsed, and the cutoff."
        )
