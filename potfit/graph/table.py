"""Laying the edges of several frames into neighbor tables of one static shape."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from potfit.graph.edges import Edges
from potfit.graph.graph import Graph


class Shape(NamedTuple):
    """What one pack of frames can hold. Each distinct shape is compiled once."""

    frames: int
    atoms: int
    extra_rows: int
    width: int

    def holds(self, neighbor_counts: np.ndarray) -> bool:
        """Whether a frame with these numbers of neighbors (atoms,) fits."""
        rows = extra_rows(neighbor_counts, self.width).sum()
        return len(neighbor_counts) <= self.atoms and rows <= self.extra_rows


class Placement:
    """Where the frames and atoms of some packs go in arrays with a leading axis of packs.

    Attributes:
        frames, atoms: indices into the source of the frames and atoms that are placed.
        frame_slots, atom_slots: the pack and the position in it of each of those.
        frame_of_atom: the position in its pack of each atom's frame.
        frame_starts: the position in its pack of the first atom of each atom's frame.
    """

    def __init__(self, edges: Edges, packs: Sequence[Sequence[int]], shape: Shape) -> None:
        self.shape, self.packs = shape, len(packs)
        self.frames = np.array([frame for pack in packs for frame in pack], dtype=np.int64)
        self.frame_slots = _runs(np.array([len(pack) for pack in packs]))
        frame, within_frame = _runs(edges.atom_counts[self.frames])
        self.atoms = edges.first_atoms[self.frames][frame] + within_frame
        self.atom_slots = _runs(np.bincount(self.frame_slots[0][frame], minlength=self.packs))
        self.frame_of_atom = self.frame_slots[1][frame].astype(np.int32)
        self.frame_starts = self.atom_slots[1] - within_frame

    def spread_frames(self, values: np.ndarray, padding: Any) -> np.ndarray:
        """(placed frames, ...) -> (packs, shape.frames, ...)."""
        return self._spread(values, self.frame_slots, self.shape.frames, padding)

    def spread_atoms(self, values: np.ndarray, padding: Any) -> np.ndarray:
        """(placed atoms, ...) -> (packs, shape.atoms, ...)."""
        return self._spread(values, self.atom_slots, self.shape.atoms, padding)

    def _spread(
        self, values: np.ndarray, slots: tuple[np.ndarray, np.ndarray], size: int, padding: Any
    ) -> np.ndarray:
        spread = np.full((self.packs, size, *values.shape[1:]), padding, values.dtype)
        spread[slots] = values
        return spread


def extra_rows(neighbor_counts: np.ndarray, width: int) -> np.ndarray:
    """(atoms,) the rows that each atom needs besides its own."""
    return np.maximum(neighbor_counts - 1, 0) // width


def tabulate(
    edges: Edges, species: np.ndarray, placement: Placement, inputs: Sequence[str] = ()
) -> Graph:
    """A graph of NumPy arrays for each pack, stacked. `species` covers all atoms of `edges`."""
    shape, packs = placement.shape, placement.packs
    rows, width = shape.atoms + shape.extra_rows, shape.width
    pack, slot = placement.atom_slots
    counts = edges.neighbor_counts[placement.atoms]

    extras = extra_rows(counts, width)
    owner = np.repeat(np.arange(len(counts)), extras)
    extra_slots = _runs(np.bincount(pack[owner], minlength=packs))
    # Padding points at all atoms in turn. At a single one, its sums would queue up on a GPU.
    in_turn = np.arange(rows, dtype=np.int32) % shape.atoms
    extra_centers = np.tile(in_turn[shape.atoms :], (packs, 1))
    # Indexing fails loudly here if the shape is too small, so no edge is ever dropped.
    extra_centers[extra_slots] = slot[owner]
    first_extra = np.zeros(len(counts), np.int64)
    first_extra[extras > 0] = extra_slots[1][(np.cumsum(extras) - extras)[extras > 0]]

    atom, rank = _runs(counts)
    own_start = (pack * rows + slot) * width
    extra_start = (pack * rows + shape.atoms + first_extra - 1) * width
    target = np.where(rank < width, own_start[atom], extra_start[atom]) + rank
    source = edges.first_edges[placement.atoms][atom] + rank

    size = packs * rows * width
    neighbors, edge_mask = np.tile(in_turn.repeat(width), packs), np.zeros(size, bool)
    vectors = np.zeros((size, 3), edges.vectors.dtype)
    vectors[:, 0] = edges.cutoff
    neighbors[target] = edges.neighbors[source] + placement.frame_starts[atom]
    vectors[target] = edges.vectors.take(source, axis=0)
    edge_mask[target] = True
    arrays = {
        "species": placement.spread_atoms(species[placement.atoms], 0),
        "atom_mask": placement.spread_atoms(np.ones(len(counts), bool), False),
        "neighbors": neighbors.reshape(packs, rows, width),
        "vectors": vectors.reshape(packs, rows, width, 3),
        "edge_mask": edge_mask.reshape(packs, rows, width),
        "extra_centers": extra_centers,
    }
    if "positions" in inputs:
        positions = edges.positions[placement.atoms].astype(vectors.dtype)
        arrays["positions"] = placement.spread_atoms(positions, 0)
    if "cells" in inputs:
        cells = edges.cells[placement.frames].astype(vectors.dtype)
        arrays["cells"] = placement.spread_frames(cells, np.eye(3))
        arrays["periodic"] = placement.spread_frames(edges.pbc[placement.frames].all(axis=1), False)
    if "states" in inputs:
        own = edges.states[placement.frames].repeat(edges.atom_counts[placement.frames], axis=0)
        arrays["states"] = placement.spread_atoms(own.astype(vectors.dtype), 0)
    if inputs:
        arrays["frame_of_atom"] = placement.spread_atoms(placement.frame_of_atom, 0)
    return Graph(**arrays, mesh=edges.mesh)  # type: ignore[arg-type]


def _runs(lengths: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """For runs of these lengths laid end to end: each item's run, and its position in the run."""
    run = np.repeat(np.arange(len(lengths)), lengths)
    return run, np.arange(len(run)) - np.repeat(np.cumsum(lengths) - lengths, lengths)
