"""Kinds of frame, found from the frames themselves, since most files name no groups."""

from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from potfit.data.elements import type_names
from potfit.neighbors.lattice import dual_vectors, periodic_metrics, volumes

if TYPE_CHECKING:
    from potfit.data.dataset import Dataset

# Å; the layers of graphite and of solid caesium are closer.
VACUUM = 5.0
_SHAPES = ("bulk", "surfaces", "wires", "molecules or clusters")
# A number of atoms that this many frames share tells, for example, cells with a vacancy.
_FRAMES_OF_A_SIZE = 10
# Of the volume per atom to its median for the same elements.
_VOLUMES = {"compressed": 0.85, "": 1.18, "expanded": np.inf}
# eV/Å, of the root mean square of a frame's force components.
_FORCES = {"near rest": 0.1, "": 1.0, "with strong forces": np.inf}


class Kinds(NamedTuple):
    """`codes` (frames,) index `names`."""

    codes: np.ndarray
    names: list[str]


def open_axes(data: "Dataset") -> np.ndarray:
    """(frames,) how many axes are not periodic or cross a vacuum: 0 for bulk, 1 for a slab."""
    opened, owners = ~data.pbc, data.frame_of_atom
    duals = dual_vectors(data.cells, data.pbc, periodic_metrics(data.cells, data.pbc))
    for axis in np.flatnonzero(data.pbc.any(axis=0)):
        shares = np.einsum("ak,ak->a", data.positions, duals[owners, axis]) % 1
        # Each frame keeps to an interval of its own, so that one sort orders them all.
        ordered = np.sort(shares + 2.0 * owners)
        following = np.roll(ordered, -1)
        following[data.offsets[1:] - 1] = ordered[data.offsets[:-1]] + 1
        gaps = np.maximum.reduceat(following - ordered, data.offsets[:-1])
        opened[:, axis] |= gaps > VACUUM * np.linalg.norm(duals[:, axis], axis=1)
    return opened.sum(axis=1)


def broad_kinds(data: "Dataset") -> Kinds:
    """By the elements and the vacuum, such as "Mo-Nb bulk" or "W surfaces"."""
    present, symbols = data.compositions() > 0, np.array(list(type_names(data).values()))
    firsts, codes = np.unique(
        np.packbits(present, axis=1), axis=0, return_index=True, return_inverse=True
    )[1:]
    systems = Kinds(codes.ravel(), ["-".join(symbols[present[first]]) for first in firsts])
    return _divide(systems, open_axes(data), [f" {shape}" for shape in _SHAPES])


def fine_kinds(data: "Dataset") -> Kinds:
    """`broad_kinds`, divided by size, density and force: "W bulk, 53 atoms, near rest"."""
    kinds, sizes = broad_kinds(data), data.atom_counts
    by_atom, density = volumes(data.cells) / sizes, np.ones(len(data), int)
    by_kind = np.split(np.argsort(kinds.codes), np.cumsum(np.bincount(kinds.codes))[:-1])
    marked = np.zeros(len(data), int)
    for name, own in zip(kinds.names, by_kind, strict=True):
        _, inverse, counts = np.unique(sizes[own], return_inverse=True, return_counts=True)
        if len(counts) > 1:
            marked[own] = sizes[own] * (counts[inverse] >= _FRAMES_OF_A_SIZE)
        if name.endswith(_SHAPES[0]):
            ratios = by_atom[own] / np.median(by_atom[own])
            density[own] = np.searchsorted(list(_VOLUMES.values()), ratios)
    common, marked = np.unique(marked, return_inverse=True)
    kinds = _divide(kinds, marked, [f", {size} atoms" * bool(size) for size in common.tolist()])
    kinds = _divide(kinds, density, [f", {name}" * bool(name) for name in _VOLUMES])
    forces = np.sqrt(np.add.reduceat((data.forces**2).mean(axis=1), data.offsets[:-1]) / sizes)
    strength = np.where(np.isnan(forces), 1, np.searchsorted(list(_FORCES.values()), forces))
    return _divide(kinds, strength, [f", {name}" * bool(name) for name in _FORCES])


def named_groups(data: "Dataset") -> np.ndarray:
    """(frames,) a code for each combination of a file and a config_type."""
    slots: dict[tuple[int, str], int] = {}
    names = map(str, data.frame_fields.get("config_type", [None] * len(data)))
    keys = zip(data.origins[:, 0].tolist(), names, strict=True)
    return np.array([slots.setdefault(key, len(slots)) for key in keys], int)


def rank_within(codes: np.ndarray) -> np.ndarray:
    """For each entry, how many before it have the same code."""
    order, ranks = np.argsort(codes, kind="stable"), np.empty(len(codes), int)
    ranks[order] = np.arange(len(codes)) - np.searchsorted(codes[order], codes[order])
    return ranks


def _divide(kinds: Kinds, parts: np.ndarray, endings: list[str]) -> Kinds:
    """Each kind by `parts` (frames,), which index the `endings` for its name."""
    used, codes = np.unique(kinds.codes * len(endings) + parts, return_inverse=True)
    pairs = (divmod(code, len(endings)) for code in used.tolist())
    return Kinds(codes, [kinds.names[kind] + endings[part] for kind, part in pairs])
