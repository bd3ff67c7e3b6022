"""Choosing frames to hold out: at random, but in stretches where they form a trajectory.

A single frame from a trajectory is a near copy of its neighbors, so its error is that of training.
"""

from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from potfit.data.kinds import broad_kinds, named_groups, rank_within
from potfit.neighbors.lattice import dual_vectors, periodic_metrics

if TYPE_CHECKING:
    from potfit.data.dataset import Dataset

# Å. Along a stretch the atoms travel this far, so most of it is far from either end.
_PATH = 2.0
# Frames form a trajectory if a step moves the atoms by at most this share of what several do.
_LAG, _NEARER = 4, 0.85
# A step that is this many times longer than the next or the last leads to another trajectory.
_JUMP = 4.0
_FEWEST_FRAMES = 10


class Trajectory(NamedTuple):
    """The frames start:stop, and how many in a row it takes to get away from the others."""

    start: int
    stop: int
    stretch: int


def frame_keys(seed: int, count: int) -> np.ndarray:
    """(count,) random numbers for the frames. The lowest are held out."""
    # NumPy promises a fixed stream for the bit generator, not for `permutation`.
    return np.random.PCG64(seed).random_raw(count)


def held_out(data: "Dataset", count: int, keys: np.ndarray) -> np.ndarray:
    """(frames,) True for `count` frames."""
    if not count:
        return np.zeros(len(data), bool)
    return draw(count, keys, spared(data, keys), trajectories(data))


def spared(data: "Dataset", keys: np.ndarray) -> np.ndarray:
    """(frames,) the half of each element, kind and named group that stays in training."""
    order, kept = np.argsort(keys), np.zeros(len(data), bool)
    for codes in (broad_kinds(data).codes[order], named_groups(data)[order]):
        sizes = np.bincount(codes)[codes]
        # Where most frames are one of a kind, as with a name for each, none of them is rare.
        if np.median(sizes) > 1:
            kept[order] |= rank_within(codes) >= sizes // 2
    for present in data.compositions()[order].T:
        own = order[present > 0]
        kept[own[len(own) // 2 :]] = True
    return kept


def draw(count: int, keys: np.ndarray, last: np.ndarray, found: Sequence[Trajectory]) -> np.ndarray:
    """(frames,) True for the `count` lowest keys, with those marked `last` as a last resort.

    What that takes from a trajectory is then gathered into stretches, so each keeps its share.
    """
    held, owed = np.zeros(len(keys), bool), list[int]()
    held[np.lexsort((keys, last))[:count]] = True
    for start, stop, stretch in found:
        own = held[start:stop]
        drawn = (start + np.flatnonzero(own)).tolist()
        # A small share of many long trajectories makes stretches only when it is pooled.
        pooled = min(stretch, len(own) // 10, count // 10)
        if len(drawn) + len(owed) < pooled:
            owed += drawn
            continue
        moved = [owed.pop() for _ in range(min(len(owed), max(pooled - len(drawn), 0)))]
        held[drawn + moved] = False
        _mark_stretches(own, len(drawn) + len(moved), stretch, int(keys[start]))
    return held


def _mark_stretches(held: np.ndarray, count: int, stretch: int, seed: int) -> None:
    """Mark `count` frames, as one stretch at a random place in each of some equal sections."""
    bounds = np.arange(max(count // stretch, 1) + 1)
    taken, left = (total * bounds // bounds[-1] for total in (count, len(held) - count))
    gaps = (frame_keys(seed, len(bounds) - 1) >> 1).astype(int) % (np.diff(left) + 1)
    held[np.arange(count) + np.repeat(left[:-1] + gaps, np.diff(taken))] = True


def trajectories(data: "Dataset") -> list[Trajectory]:
    """The runs of frames in which each follows from the one before, as in MD or a scan."""
    steps, strides = _displacements(data, 1), _displacements(data, _LAG)
    steps[1:][np.diff(named_groups(data)) != 0] = np.inf
    beside = np.minimum(np.roll(steps, 1), np.roll(steps, -1))
    found = []
    for start, stop in _runs(np.isinf(steps) | (steps > _JUMP * beside) & (beside > 0)):
        step = float(np.mean(steps[start + 1 : stop]))
        if step < _NEARER * np.mean(strides[start + _LAG : stop]) and step < _PATH / 2:
            found.append(Trajectory(start, stop, round(_PATH / step)))
    return found


def _runs(begins: np.ndarray) -> Iterator[tuple[int, int]]:
    starts = np.flatnonzero(begins)
    stops = np.append(starts[1:], len(begins))
    long = stops - starts >= _FEWEST_FRAMES
    return zip(starts[long].tolist(), stops[long].tolist(), strict=True)


def _displacements(data: "Dataset", lag: int) -> np.ndarray:
    """(frames,) Å, the root mean square since `lag` frames before; infinite for other atoms."""
    owners, sizes, starts = data.frame_of_atom, data.atom_counts, data.offsets[:-1]
    earlier = np.arange(len(data)) - lag
    alike = (earlier >= 0) & (sizes[earlier.clip(0)] == sizes)
    atoms = np.arange(len(owners)) - np.where(alike, starts - starts[earlier.clip(0)], 0)[owners]
    alike &= np.logical_and.reduceat(data.numbers[atoms] == data.numbers, starts)
    moves = data.positions - data.positions[atoms]
    # Atoms may have been wrapped into the cell.
    duals = dual_vectors(data.cells, data.pbc, periodic_metrics(data.cells, data.pbc))
    for axis in np.flatnonzero(data.pbc.any(axis=0)):
        wraps = np.einsum("ak,ak->a", moves, duals[owners, axis]).round()
        moves -= wraps[:, None] * data.cells[owners, axis]
    squares = np.add.reduceat(np.einsum("ak,ak->a", moves, moves), starts)
    return np.where(alike, np.sqrt(squares / sizes), np.inf)
