"""Radial and angular distributions of frames."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from potfit.data import Dataset, read
from potfit.data.elements import type_names
from potfit.exceptions import PotfitError
from potfit.graph.edges import frame_edges
from potfit.neighbors.lattice import half_widths
from potfit.support.machine import for_frames
from potfit.support.validation import Positive, validated
from potfit.thermo.observables.geometry import stacked_positions, volumes

Names = Sequence[str] | None


@validated
def radial_distribution(
    data: Any, longest: Positive, *, pair: Names = None, width: Positive = 0.05
) -> tuple[np.ndarray, np.ndarray]:
    """The middles of the bins in Å, and g(r). Bonded pairs count too.

    >>> distances, values = thermo.radial_distribution(atoms * 2, 5)
    >>> round(distances[values.argmax()])
    4

    Args:
        data: Periodic frames of one system, as anything that `potfit.read` takes.
        longest: Å, at most half the cell.
        pair: Two names of beads or elements. By default, all pairs count.
        width: Å, about that of a bin.
    """
    edges = bin_edges(0, longest, width)
    return middles(edges), radial_by_frame(read(data), edges, pair).mean(axis=0)


@validated
def angular_distribution(
    data: Any, cutoff: Positive, *, triplet: Names = None, width: Positive = 3.0
) -> tuple[np.ndarray, np.ndarray]:
    """The middles of the bins in degrees, and the density per radian of neighbors' angles.

    >>> angles, density = thermo.angular_distribution(atoms * 2, 4.5, width=7)
    >>> round(angles[density.argmax()] / 60)
    1

    Args:
        data: Frames of one system, as anything that `potfit.read` takes.
        cutoff: Å, within which both neighbors lie.
        triplet: Three names, with the apex in the middle. By default, all count.
        width: Degrees, about that of a bin.
    """
    edges = bin_edges(0, 180, width)
    counts = angles_by_frame(read(data), edges, cutoff, triplet).sum(axis=0)
    if not counts.any():
        raise PotfitError(f"No atom has two such neighbors within {cutoff:g} Å. Raise the cutoff.")
    return middles(edges), as_density(counts)


def bin_edges(lowest: float, highest: float, width: float) -> np.ndarray:
    return np.linspace(lowest, highest, max(round((highest - lowest) / width), 1) + 1)


def middles(edges: np.ndarray) -> np.ndarray:
    return (edges[1:] + edges[:-1]) / 2


def as_density(counts: Any) -> Any:
    """Counts in even bins from 0 to π, per radian and normalised."""
    return counts * len(counts) / (np.pi * (counts.sum() + 1e-30))


def numbers_of(names: Sequence[str], count: int, known: Mapping[str, int]) -> list[int]:
    """The atomic numbers of `count` names."""
    names = names.split("-") if isinstance(names, str) else names
    if len(names) != count or not set(names) <= known.keys():
        raise PotfitError(f"Give {count} names from {', '.join(known)}, not {names!r}.")
    return [known[name] for name in names]


def radial_by_frame(data: Dataset, edges: np.ndarray, pair: Names) -> np.ndarray:
    """(frames, bins) g(r), for even `edges` in Å."""
    sizes, limits = volumes(data, "a radial distribution"), half_widths(data.cells, data.pbc)
    if edges[-1] > (1 + 1e-6) * limits.min(initial=np.inf):
        raise PotfitError(
            f"{data.place(int(limits.argmin()))}: the radial distribution reaches {edges[-1]:g} Å, "
            f"beyond half the box, {limits.min():.4g} Å. Cut it off there, or use a larger box."
        )
    positions, (first, second) = stacked_positions(data), _members(data, pair, 2)
    pairs = first.sum() * second.sum() - (first & second).sum()
    if not pairs:
        raise PotfitError("A radial distribution needs two atoms of these names. Add more.")

    def count(frame: int) -> np.ndarray:
        found = frame_edges(positions[frame], data.cells[frame], data.pbc[0], edges[-1], float)
        vectors = found.vectors
        if pair is not None:
            vectors = vectors[np.repeat(first, found.neighbor_counts) & second[found.neighbors]]
        lengths = np.sqrt(np.einsum("ek,ek->e", vectors, vectors))
        return np.histogram(lengths, len(edges) - 1, (edges[0], edges[-1]))[0]

    counts = np.array(for_frames(count, len(data), len(first)))
    return counts * sizes[:, None] / (pairs * 4 * np.pi / 3 * np.diff(edges**3))


def angles_by_frame(data: Dataset, edges: np.ndarray, cutoff: float, triplet: Names) -> np.ndarray:
    """(frames, bins) counts, for even `edges` from 0 to 180 degrees."""
    positions, (first, apex, last) = stacked_positions(data), _members(data, triplet, 3)

    def count(frame: int) -> np.ndarray:
        found = frame_edges(positions[frame], data.cells[frame], data.pbc[0], cutoff, float)
        centers = np.repeat(np.arange(len(apex)), found.neighbor_counts)
        starts = np.flatnonzero(apex[centers] & first[found.neighbors])
        ranks = np.arange(found.neighbor_counts.max())
        rows, ranks = np.nonzero(ranks < found.neighbor_counts[centers[starts], None])
        one, other = starts[rows], found.first_edges[centers[starts[rows]]] + ranks
        kept = (one != other) & last[found.neighbors[other]]
        directions = found.vectors / np.linalg.norm(found.vectors, axis=1, keepdims=True)
        cosines = np.einsum("ek,ek->e", directions[one[kept]], directions[other[kept]])
        return np.histogram(np.arccos(cosines.clip(-1, 1)), len(edges) - 1, (0, np.pi))[0]

    return np.array(for_frames(count, len(data), len(apex)), float)


def _members(data: Dataset, names: Names, count: int) -> list[np.ndarray]:
    """For each name, (atoms,) whether an atom has it."""
    numbers = data.numbers[: data.atom_counts[0]]
    if names is None:
        return [np.ones(len(numbers), bool)] * count
    known = {name: number for number, name in type_names(data[0]).items()}
    return [numbers == number for number in numbers_of(names, count, known)]
