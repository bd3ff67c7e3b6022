"""The neighbor lists of many frames, on the host and without padding."""

import dataclasses
from collections.abc import Callable, Sequence
from functools import cached_property
from typing import Any

import numpy as np
from ase import Atoms
from ase.data import covalent_radii
from numpy.typing import DTypeLike

from potfit.data import Dataset
from potfit.data.elements import chemical_symbols
from potfit.exceptions import PotfitError
from potfit.graph.mesh import mesh_for
from potfit.neighbors.search import neighbor_pairs

# The length is in Å.
_MOLECULES_AT_ONCE, _MOLECULE_ATOMS, _MOLECULE_LENGTH = 64, 100, 100.0


@dataclasses.dataclass(frozen=True)
class Edges:
    """Every directed pair within a cutoff, ordered by frame and then by center.

    Attributes:
        cutoff: Å.
        atom_counts: (frames,).
        neighbor_counts: (atoms,).
        neighbors: (pairs,) index of the far atom within its frame.
        vectors: (pairs, 3) Å.
        positions, cells: (atoms, 3) and (frames, 3, 3) Å, where they are known.
        pbc, states, mesh: (frames, 3), (frames, 2) and a `Mesh`, for the models that need them.
    """

    cutoff: float
    atom_counts: np.ndarray
    neighbor_counts: np.ndarray
    neighbors: np.ndarray
    vectors: np.ndarray
    positions: Any = None
    cells: Any = None
    pbc: Any = None
    states: Any = None
    mesh: Any = None

    @cached_property
    def first_atoms(self) -> np.ndarray:
        """(frames,) where each frame's atoms begin."""
        return np.cumsum(self.atom_counts) - self.atom_counts

    @cached_property
    def first_edges(self) -> np.ndarray:
        """(atoms,) where each atom's edges begin."""
        return np.cumsum(self.neighbor_counts) - self.neighbor_counts

    @property
    def centers(self) -> np.ndarray:
        """(pairs,) index of the near atom, counted over all frames."""
        return np.repeat(np.arange(len(self.neighbor_counts), dtype=np.int32), self.neighbor_counts)

    @property
    def others(self) -> np.ndarray:
        """(pairs,) index of the far atom, counted over all frames."""
        firsts = np.repeat(self.first_atoms, self.atom_counts)
        return self.neighbors + np.repeat(firsts, self.neighbor_counts)

    @property
    def lengths(self) -> np.ndarray:
        """(pairs,) Å."""
        return np.sqrt(np.einsum("ek,ek->e", self.vectors, self.vectors))

    def for_inputs(self, inputs: Sequence[str], states: Callable[[], np.ndarray]) -> "Edges":
        """With what these further inputs of a model need. `states()` gives those (frames, 2)."""
        return dataclasses.replace(
            self,
            states=states() if "states" in inputs else None,
            mesh=mesh_for(self.cells, self.pbc, self.atom_counts, self.cutoff)
            if "mesh" in inputs
            else None,
        )

    def shortest(self, species: np.ndarray, count: int) -> np.ndarray:
        """(count, count) Å for each pair of species, or infinity for one without an edge."""
        flat = np.full(count * count, np.inf, self.vectors.dtype)
        np.minimum.at(flat, species[self.centers] * count + species[self.others], self.lengths)
        table = flat.reshape(count, count).astype(float)
        return np.minimum(table, table.T)

    def molecules(self, numbers: np.ndarray, stretch: float) -> np.ndarray:
        """(atoms,) a label for each molecule. A bond is within `stretch` sums of covalent radii."""
        from scipy.sparse import coo_array
        from scipy.sparse.csgraph import connected_components

        ends, radii = np.array([self.centers, self.others]), covalent_radii[numbers]
        ends = ends[:, self.lengths < stretch * radii[ends].sum(axis=0)]
        bonds = coo_array((np.ones(ends.shape[1]), tuple(ends)), (len(numbers),) * 2)
        return connected_components(bonds, directed=False)[1]


def frame_edges(
    positions: np.ndarray, cell: np.ndarray, pbc: np.ndarray, cutoff: float, dtype: DTypeLike
) -> Edges:
    """The edges of one structure. Positions (atoms, 3) and cell (3, 3) are in Å."""
    centers, others, shifts = neighbor_pairs(positions, cell, pbc, cutoff)
    counts = np.bincount(centers, minlength=len(positions))
    # Differences are taken in float64, so atoms far from the origin lose no digits.
    vectors = positions.take(others, axis=0) - np.repeat(positions, counts, axis=0)
    if np.any(pbc):
        vectors += shifts.astype(np.float64) @ np.where(np.asarray(pbc)[:, None], cell, 0.0)
    sizes, others = np.array([len(positions)]), others.astype(np.int32)
    return Edges(
        cutoff,
        sizes,
        counts,
        others,
        vectors.astype(dtype),
        positions,
        cell[None],
        np.full((1, 3), pbc, bool),
    )


def structure_edges(atoms: Atoms, cutoff: float, dtype: DTypeLike = np.float64) -> Edges:
    """`frame_edges` for ASE's atoms."""
    return frame_edges(atoms.positions, atoms.cell.array, atoms.pbc, cutoff, dtype)


def dataset_edges(data: Dataset, cutoff: float, dtype: DTypeLike) -> Edges:
    """The edges of every frame of a data set that is not empty."""
    parts = []
    for first in range(0, len(data), _MOLECULES_AT_ONCE):
        frames = range(first, min(first + _MOLECULES_AT_ONCE, len(data)))
        together = _molecule_edges(data, frames, cutoff, dtype)
        parts += [together] if together else [_own_edges(data, i, cutoff, dtype) for i in frames]
    return Edges(
        cutoff,
        data.atom_counts,
        np.concatenate([part.neighbor_counts for part in parts]),
        np.concatenate([part.neighbors for part in parts]),
        np.concatenate([part.vectors for part in parts]),
        data.positions,
        data.cells,
        data.pbc,
    )


def _own_edges(data: Dataset, frame: int, cutoff: float, dtype: DTypeLike) -> Edges:
    positions = data.positions[data.offsets[frame] : data.offsets[frame + 1]]
    try:
        return frame_edges(positions, data.cells[frame], data.pbc[frame], cutoff, dtype)
    except PotfitError as error:
        raise PotfitError(f"{data.place(frame)}: {error}") from error


def _molecule_edges(data: Dataset, frames: range, cutoff: float, dtype: DTypeLike) -> Edges | None:
    """One search for frames that are all small molecules, laid in a row; otherwise None.

    For so few atoms, most of the time of a search goes into the call.
    """
    offsets = data.offsets[frames.start : frames.stop + 1]
    sizes, starts = np.diff(offsets), offsets[:-1] - offsets[0]
    if data.pbc[frames.start : frames.stop].any() or sizes.max() > _MOLECULE_ATOMS:
        return None
    positions = data.positions[offsets[0] : offsets[-1]]
    row = positions - np.repeat(np.minimum.reduceat(positions, starts), sizes, axis=0)
    if not row.max() < _MOLECULE_LENGTH:
        return None
    lengths = np.maximum.reduceat(row[:, 0], starts) + 1.1 * cutoff
    row[:, 0] += np.repeat(np.cumsum(lengths) - lengths, sizes)
    # Moving a molecule rounds its distances, so the original positions decide at the cutoff.
    centers, others, _ = neighbor_pairs(row, np.zeros((3, 3)), np.zeros(3, bool), cutoff + 1e-9)
    # The order of a sum must not depend on which other molecules share the search.
    others = others[np.argsort(centers * len(row) + others, kind="stable")]
    vectors = positions.take(others, axis=0) - positions.take(centers, axis=0)
    inside = np.einsum("ek,ek->e", vectors, vectors) < cutoff * cutoff
    counts = np.bincount(centers[inside], minlength=len(positions))
    neighbors = (others - np.repeat(starts, sizes)[others])[inside].astype(np.int32)
    return Edges(cutoff, sizes, counts, neighbors, vectors[inside].astype(dtype))


def species_of(
    numbers: np.ndarray, elements: Sequence[int], place: Callable[[int], str] = "Atom {}".format
) -> np.ndarray:
    """(atoms,) the index of each atomic number in `elements`. `place` names an unknown atom."""
    lookup = np.full(len(chemical_symbols), -1, np.int32)
    lookup[list(elements)] = np.arange(len(elements))
    for atom in np.flatnonzero((species := lookup[numbers]) < 0)[:1].tolist():
        known, symbol = (chemical_symbols[own] for own in elements), chemical_symbols[numbers[atom]]
        raise PotfitError(
            f"{place(atom)} is {symbol}, but the potential knows only {', '.join(known)}. "
            f"Fit one on data that contain {symbol}, or leave this structure out."
        )
    return species


def dataset_species(data: Dataset, elements: Sequence[int]) -> np.ndarray:
    """`species_of` for a data set."""

    def place(atom: int) -> str:
        frame = data.frame_of_atom[atom]
        return f"{data.place(frame)}: atom {atom - data.offsets[frame]}"

    return species_of(data.numbers, elements, place)
