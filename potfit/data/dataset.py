"""Frames of any size with their labels, in flat arrays."""

import dataclasses
import hashlib
import itertools
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import cached_property
from typing import TYPE_CHECKING, Annotated, Any

import numpy as np
import pydantic

from potfit.data.elements import chemical_symbols, type_names
from potfit.data.labels import LABELS, Label, as_rows
from potfit.data.options import ReadOptions
from potfit.data.splitting import frame_keys, held_out
from potfit.exceptions import PotfitError
from potfit.support.destinations import FileId, PathLike
from potfit.support.limits import MOST_FIELDS, require_within
from potfit.support.machine import device_profile
from potfit.support.tables import html_of
from potfit.support.validation import Whole, validated
from potfit.support.wording import counted, spell_option

if TYPE_CHECKING:
    from ase import Atoms

# Name -> the shape after the leading axis, and the type.
FRAME_ARRAYS: dict[str, tuple[tuple[int, ...], type]] = {
    "cells": ((3, 3), np.float64),
    "pbc": ((3,), np.bool_),
    **{own.array: (own.shape, np.float64) for own in LABELS if not own.per_atom},
    "frame_weights": ((), np.float64),
}
ATOM_ARRAYS: dict[str, tuple[tuple[int, ...], type]] = {
    "numbers": ((), np.int64),
    "positions": ((3,), np.float64),
    **{own.array: (own.shape, np.float64) for own in LABELS if own.per_atom},
    "atom_weights": ((), np.float64),
}
# Two calculations of one isolated atom agree to this, in eV.
_ISOLATED_TOLERANCE = 1e-3


@dataclasses.dataclass(frozen=True)
class Source:
    """Where frames came from and how they were read.

    `conventions` holds the keys, units and signs that were used, given or not.
    `files` are all that were read for it, and those that a store was made from.
    """

    name: str
    format: str
    conventions: ReadOptions = dataclasses.field(default_factory=ReadOptions)
    notes: tuple[str, ...] = ()
    files: frozenset[FileId] = dataclasses.field(default=frozenset(), compare=False, repr=False)


@dataclasses.dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Dataset:
    """Labelled frames in eV and Å. Make one with `potfit.read`. A missing label is NaN.

    Attributes:
        offsets: (frames + 1,) frame i owns the atoms offsets[i]:offsets[i + 1].
        numbers: (atoms,) atomic numbers.
        positions: (atoms, 3) Å.
        cells: (frames, 3, 3) Å; rows are lattice vectors.
        pbc: (frames, 3) whether each lattice vector is periodic.
        energies: (frames,) eV.
        forces: (atoms, 3) eV/Å.
        stresses: (frames, 6) eV/Å³, as xx yy zz yz xz xy, tension positive.
        frame_weights: (frames,).
        atom_weights: (atoms,) weights of the forces.
        isolated_energies: atomic number -> eV.
        frame_fields: name -> (frames,) objects: the frame's value, or None.
        atom_fields: name -> (frames,) objects: an array over the frame's atoms, or None.
        sources: the files that were read.
        origins: (frames, 2) each frame's index into `sources` and its index in that file.
    """

    offsets: np.ndarray
    numbers: np.ndarray
    positions: np.ndarray
    cells: np.ndarray
    pbc: np.ndarray
    energies: np.ndarray
    forces: np.ndarray
    stresses: np.ndarray
    frame_weights: np.ndarray
    atom_weights: np.ndarray
    isolated_energies: dict[int, float]
    frame_fields: dict[str, np.ndarray]
    atom_fields: dict[str, np.ndarray]
    sources: tuple[Source, ...]
    origins: np.ndarray

    def __post_init__(self) -> None:
        frames, atoms = len(self.offsets) - 1, int(self.offsets[-1])
        self._freeze("offsets", (frames + 1,), np.int64)
        self._freeze("origins", (frames, 2), np.int64)
        for name, (shape, dtype) in FRAME_ARRAYS.items():
            self._freeze(name, (frames, *shape), dtype)
        for name, (shape, dtype) in ATOM_ARRAYS.items():
            self._freeze(name, (atoms, *shape), dtype)

    def _freeze(self, name: str, shape: tuple[int, ...], dtype: type) -> None:
        array: np.ndarray = np.asarray(getattr(self, name), dtype=dtype, order="C").view()
        if array.shape != shape:
            raise PotfitError(f"A data set's {name} must have shape {shape}, not {array.shape}.")
        array.flags.writeable = False
        object.__setattr__(self, name, array)

    @cached_property
    def atom_counts(self) -> np.ndarray:
        """(frames,) the number of atoms in each frame."""
        counts = np.diff(self.offsets)
        counts.flags.writeable = False
        return counts

    @cached_property
    def elements(self) -> tuple[int, ...]:
        """The atomic numbers that occur in the frames, sorted."""
        return tuple(np.flatnonzero(np.bincount(self.numbers)).tolist())

    @property
    def frame_of_atom(self) -> np.ndarray:
        """(atoms,) the index of each atom's frame."""
        return np.repeat(np.arange(len(self)), self.atom_counts)

    def compositions(self) -> np.ndarray:
        """(frames, elements) the number of atoms of each of `elements` in each frame."""
        width = len(self.elements)
        slots = self.frame_of_atom * width + np.searchsorted(self.elements, self.numbers)
        return np.bincount(slots, minlength=len(self) * width).reshape(len(self), width)

    def __len__(self) -> int:
        return len(self.offsets) - 1

    def __iter__(self) -> Iterator["Dataset"]:
        return (self[index] for index in range(len(self)))

    def __getitem__(
        self, index: int | np.integer | slice | Sequence[int] | np.ndarray
    ) -> "Dataset":
        frames = self._frames_at(index)
        atoms = self.atoms_of(frames)
        return dataclasses.replace(
            self,
            offsets=np.concatenate([[0], self.atom_counts[frames].cumsum()]),
            origins=self.origins[frames],
            isolated_energies=dict(self.isolated_energies),
            frame_fields=_select_fields(self.frame_fields, frames),
            atom_fields=_select_fields(self.atom_fields, frames),
            **{name: getattr(self, name)[frames] for name in FRAME_ARRAYS},
            **{name: getattr(self, name)[atoms] for name in ATOM_ARRAYS},
        )

    def _frames_at(self, index: Any) -> np.ndarray:
        if isinstance(index, slice):
            return np.arange(*index.indices(len(self)))
        wanted = np.atleast_1d(index)
        if wanted.dtype == bool:
            if np.shape(index) != (len(self),):
                raise IndexError(f"a mask must have shape ({len(self)},), not {np.shape(index)}")
            return np.flatnonzero(wanted)
        if wanted.ndim != 1 or (wanted.size and wanted.dtype.kind not in "iu"):
            raise TypeError("index a data set with an integer, a slice, integers or a mask")
        wanted = wanted.astype(np.int64)
        if ((wanted < -len(self)) | (wanted >= len(self))).any():
            raise IndexError(f"index out of range for {counted(len(self), 'frame')}")
        return np.where(wanted < 0, wanted + len(self), wanted)

    @validated
    def split(
        self,
        fraction: Annotated[float, pydantic.Field(ge=0, le=1), "it must be from 0 to 1"],
        seed: Whole = 0,
    ) -> tuple["Dataset", "Dataset"]:
        """A random `fraction` of the frames and the rest, each in the original order.

        The smaller part takes stretches of trajectories, and at most half of a rare kind of frame.
        Where the fraction is strictly between 0 and 1 and there are two frames, neither is empty.
        """
        count = round(fraction * len(self))
        if 0 < fraction < 1:
            count = max(1, min(count, len(self) - 1))
        keys, rest = frame_keys(seed, len(self)), len(self) - count
        first = held_out(self, count, keys) if count < rest else ~held_out(self, rest, ~keys)
        return self[first], self[~first]

    def place(self, index: int | np.integer) -> str:
        """A frame's file and its index there, counted from 0: "train.xyz, frame 3"."""
        source, frame = self.origins[index]
        return f"{self.sources[source].name}, frame {frame}"

    def label_counts(self, labels: Iterable[Label] = LABELS) -> dict[str, int]:
        """By label, how many frames have it, or for one of atoms how many components there are."""
        known = {own: np.isfinite(as_rows(own.values(self))) for own in labels}
        return {
            own.name: int(np.sum(k if own.per_atom else k.any(axis=1))) for own, k in known.items()
        }

    def with_labels(self, by_label: Mapping[str, np.ndarray]) -> "Dataset":
        """A copy with these values of "energy", "forces" and "stress", and none of the others."""
        arrays: dict[str, Any] = {
            own.array: by_label.get(own.name, own.values(self) * np.nan) for own in LABELS
        }
        return dataclasses.replace(self, **arrays)

    def atoms_of(self, frames: np.ndarray) -> np.ndarray:
        """The indices of the atoms of some frames, in the order of those frames."""
        sizes = self.atom_counts[frames]
        return np.arange(sizes.sum()) + np.repeat(self.offsets[frames + 1] - sizes.cumsum(), sizes)

    def first_frames(self, order: np.ndarray, atoms: float) -> np.ndarray:
        """The start of an order of frames that has at most so many atoms, or else one frame."""
        return order[: max(np.searchsorted(self.atom_counts[order].cumsum(), atoms, "right"), 1)]

    def fingerprint(self) -> str:
        """A hash of geometry, labels, weights and isolated energies; paths and fields stay out."""
        digest = hashlib.sha256()
        isolated = np.array(sorted(self.isolated_energies.items()), dtype=float)
        names = ("offsets", *FRAME_ARRAYS, *ATOM_ARRAYS)
        for array in (*(getattr(self, name) for name in names), isolated):
            if array.dtype.kind == "f":
                # Equal values can differ in their bits: -0.0 and 0.0, and any two NaN.
                array = np.where(np.isnan(array), np.nan, array + 0.0)
            digest.update(array.size.to_bytes(8, "little"))
            digest.update(array.astype(array.dtype.newbyteorder("<"), copy=False).tobytes())
        return digest.hexdigest()

    def summary(self) -> str:
        """A few lines on the frames, the keys and units that were used and the labels found."""
        from potfit.data.summary import summarize

        return summarize(self)

    def to_atoms(self) -> list["Atoms"]:
        """The frames as `ase.Atoms`; `calc.results` holds just the labels that a frame has."""
        from potfit.data.formats.atoms import to_atoms

        return to_atoms(self)

    def write(self, path: PathLike, *, overwrite: bool = False) -> None:
        """Write the store (.h5) or extended XYZ (.xyz, .extxyz, perhaps compressed), atomically.

        An earlier file of that name needs `overwrite`. A file that the frames came from is refused.
        """
        from potfit.data.writing import write

        write(self, path, overwrite)

    def __repr__(self) -> str:
        symbols = " ".join(type_names(self).values())
        return f"<Dataset of {counted(len(self), 'frame')}: {symbols or 'no atoms'}>"

    def _repr_html_(self) -> str:
        from potfit.data.summary import dataset_facts

        return html_of("facts", dataset_facts(self))


def join(parts: Sequence[Dataset]) -> Dataset:
    """The frames of one or more data sets, in order."""
    if len(parts) == 1:
        return parts[0]
    # Slices of one set share their Source objects, and must still count as one file.
    sources = {id(source): source for part in parts for source in part.sources}
    slots = {key: slot for slot, key in enumerate(sources)}
    origins = []
    for part in parts:
        slot_of = np.array([slots[id(source)] for source in part.sources], dtype=np.int64)
        origins.append(np.column_stack([slot_of[part.origins[:, 0]], part.origins[:, 1]]))
    isolated: dict[int, float] = {}
    for part in parts:
        for number, energy in part.isolated_energies.items():
            add_isolated_energy(isolated, number, energy, part.sources[0].name)
    sizes = [len(part) for part in parts]
    return Dataset(
        offsets=np.concatenate([[0], *(part.atom_counts for part in parts)]).cumsum(),
        isolated_energies=isolated,
        frame_fields=_join_fields([part.frame_fields for part in parts], sizes),
        atom_fields=_join_fields([part.atom_fields for part in parts], sizes),
        sources=tuple(sources.values()),
        origins=np.concatenate(origins),
        **{
            name: np.concatenate([getattr(part, name) for part in parts])
            for name in (*FRAME_ARRAYS, *ATOM_ARRAYS)
        },
    )


def side_by_side(sets: Iterable[Dataset]) -> Dataset:
    """The frames of several sets as one, whether or not their isolated atoms agree."""
    return join([dataclasses.replace(data, isolated_energies={}) for data in sets])


def runs_of_frames(atom_counts: np.ndarray, atoms: int | None = None) -> list[np.ndarray]:
    """The indices of runs of frames with about so many atoms; by default what the device takes."""
    runs = (atom_counts.cumsum() - atom_counts) // (atoms or device_profile().part_atoms)
    return np.split(np.arange(len(atom_counts)), np.flatnonzero(np.diff(runs)) + 1)


def add_isolated_energy(known: dict[int, float], number: int, energy: float, place: str) -> None:
    """Record an isolated atom's energy, unless it contradicts one that was read before."""
    if abs(known.setdefault(number, energy) - energy) > _ISOLATED_TOLERANCE:
        raise PotfitError(
            f"{place}: an isolated {chemical_symbols[number]} atom has {energy} eV, but one read "
            f"before has {known[number]} eV. The calculations may differ in their energy zero. "
            f"Remove one of the two, or set {spell_option('isolated_atoms', 'drop')}."
        )


def _select_fields(fields: Mapping[str, np.ndarray], frames: np.ndarray) -> dict[str, np.ndarray]:
    selected = {name: column[frames] for name, column in fields.items()}
    return {name: column for name, column in selected.items() if any(v is not None for v in column)}


def _join_fields(parts: list[dict[str, np.ndarray]], sizes: list[int]) -> dict[str, np.ndarray]:
    names = dict.fromkeys(name for part in parts for name in part)
    mend = "Give a quantity the same key in all files."
    require_within(len(names), MOST_FIELDS, "The number of different keys in these files", mend)
    joined = {name: np.full(sum(sizes), None) for name in names}
    for part, start in zip(parts, itertools.accumulate(sizes, initial=0), strict=False):
        for name, column in part.items():
            joined[name][start : start + len(column)] = column
    return joined
