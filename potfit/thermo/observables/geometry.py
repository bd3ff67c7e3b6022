"""Nearest images and internal coordinates of many frames, on the host."""

from typing import Any

import numpy as np

from potfit.data import Dataset, read
from potfit.exceptions import PotfitError
from potfit.models.beads.bonded import coordinates
from potfit.models.beads.model import require_bead_frames
from potfit.models.beads.topology import KINDS, Topology
from potfit.neighbors import lattice
from potfit.neighbors.lattice import duals, half_widths


def nearest_images(vectors: np.ndarray, data: Dataset) -> np.ndarray:
    """Vectors (frames, any number, 3) in Å, each as short as its frame's cell allows."""
    if not data.pbc.any():
        return vectors
    vectors = vectors - np.round(vectors @ duals(data.cells, data.pbc).swapaxes(1, 2)) @ data.cells
    longest = np.linalg.norm(vectors, axis=-1).max(axis=1, initial=0)
    # Rounding finds the nearest image of a short vector only.
    for frame in np.flatnonzero(longest > half_widths(data.cells, data.pbc)):
        from ase.geometry import find_mic

        vectors[frame] = find_mic(vectors[frame], data.cells[frame], data.pbc[frame])[0]
    return vectors


def volumes(data: Dataset, purpose: str) -> np.ndarray:
    """(frames,) Å³. `purpose` names what needs them."""
    if not data.pbc.all():
        place = data.place(int(data.pbc.all(axis=1).argmin()))
        raise PotfitError(f"{place}: {purpose} needs a cell that is periodic along all axes.")
    return lattice.volumes(data.cells)


def stacked_positions(data: Dataset) -> np.ndarray:
    """(frames, atoms, 3) Å of frames that must have the same atoms and periodic axes."""
    if not len(data):
        raise PotfitError("There are no frames. Give at least one.")
    size = int(data.atom_counts[0])
    other = (data.atom_counts != size) | (data.pbc != data.pbc[0]).any(axis=1)
    if not other.any():
        other = (data.numbers.reshape(-1, size) != data.numbers[:size]).any(axis=1)
    if other.any():
        raise PotfitError(
            f"{data.place(int(other.argmax()))} has other atoms, another order of them or other "
            "periodic axes than the first frame. Give frames of one system."
        )
    return data.positions.reshape(len(data), size, 3)


def internal_coordinates(topology: Topology, data: Any) -> dict[str, np.ndarray]:
    """The "bonds" in Å, and "angles" and "dihedrals" in degrees: (frames × copies, terms).

    The terms are in the order of the topology's.

    >>> dimer = thermo.Topology(["A", "B"], [40, 40], bonds=[(0, 1)])
    >>> beads = dimer.frames([[[0, 0, 0], [length, 0, 0]] for length in (1.4, 1.5, 1.6)])
    >>> thermo.internal_coordinates(dimer, beads)["bonds"].round(2).tolist()
    [[1.4], [1.5], [1.6]]

    Args:
        topology: The beads.
        data: Frames of one system, as anything that `potfit.read` takes.
    """
    data = read(data)
    require_bead_frames(topology, data)
    molecules = stacked_positions(data)
    if not topology.bonds:
        return {kind: np.zeros((len(data), 0)) for kind in KINDS}
    molecules = molecules.reshape(len(data), -1, len(topology.names), 3)

    def step(starts: np.ndarray, ends: np.ndarray) -> np.ndarray:
        vectors = (molecules[:, :, ends] - molecules[:, :, starts]).reshape(len(data), -1, 3)
        return nearest_images(vectors, data).reshape(-1, len(starts), 3)

    found = {kind: np.zeros((len(data) * molecules.shape[1], 0)) for kind in KINDS}
    for kind in KINDS:
        if beads := getattr(topology, kind):
            values = coordinates(np.array(beads), step, np)
            found[kind] = values if kind == "bonds" else np.degrees(values)
    return found
