"""Reading chosen frames from HDF5 stores that are too large to load."""

import contextlib
import json
import os
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import h5py
import numpy as np

from potfit.data.dataset import ATOM_ARRAYS, FRAME_ARRAYS, Dataset, Source, join
from potfit.data.formats import field_json
from potfit.data.formats.hdf5 import STORE_FORMAT, as_text, load, open_hdf5
from potfit.data.formats.store import VERSION
from potfit.data.labels import WEIGHT_FIELDS
from potfit.data.reading.assembly import check_dataset
from potfit.data.sources.paths import expand
from potfit.exceptions import PotfitError


def find_stores(source: Any) -> list[Path]:
    """The files that paths, globs and folders name, if all are stores. Otherwise none."""
    paths: list[Path] = []
    for item in source if isinstance(source, list | tuple) else [source]:
        matches = expand(os.fspath(item)) if isinstance(item, str | os.PathLike) else []
        if not matches:
            return []
        for match in matches:
            paths += sorted(match.glob("[!.]*")) if match.is_dir() else [match]
    return paths if all(map(_is_store, paths)) else []


def _is_store(path: Path) -> bool:
    # Whatever is wrong with a file, the ordinary reader will say so.
    with contextlib.suppress(OSError, KeyError, ValueError), open_hdf5(path) as file:
        return as_text(file.attrs["format"]) == STORE_FORMAT and file.attrs["version"] <= VERSION
    return False


class StoreView:
    """The frames of one or more stores, numbered through. Only their sizes are held in memory.

    Args:
        fields: The names of the fields to read along with the frames and their labels' weights.
    """

    def __init__(self, paths: Sequence[Path], fields: Sequence[str] = ()) -> None:
        self._stores = [_Store(path, fields) for path in paths]
        self.atom_counts = np.concatenate([np.diff(store.offsets) for store in self._stores])
        self._firsts = np.cumsum([0, *(len(store.offsets) - 1 for store in self._stores)])

    def __len__(self) -> int:
        return len(self.atom_counts)

    def read(self, frames: np.ndarray, *, check: bool = True) -> Dataset:
        """The frames with these rising indices."""
        by_store = np.split(frames, np.searchsorted(frames, self._firsts[1:-1]))
        parts = zip(self._stores, by_store, self._firsts, strict=False)
        data = join([store.read(own - first) for store, own, first in parts])
        if check and len(data):
            check_dataset(data)
        return data


class _Store:
    def __init__(self, path: Path, fields: Sequence[str]) -> None:
        self._path, self._source = path, Source(str(path), "store")
        self._stamp = self._read_stamp()
        with self._open() as file:
            self.offsets = load(file["offsets"])
            if self.offsets[0] != 0 or (np.diff(self.offsets) < 1).any():
                raise ValueError("its offsets do not rise")
            numbers, energies = (load(file[f"isolated_{name}"]) for name in ("numbers", "energies"))
            self._isolated = dict(zip(numbers.tolist(), energies.tolist(), strict=True))
            self._fields = [
                _StoredField(name, kind, file[kind][str(slot)], np.diff(self.offsets))
                for kind in ("frame_fields", "atom_fields")
                for slot, name in enumerate(json.loads(load(file[kind]["names"]).tobytes()))
                if name in fields or name in WEIGHT_FIELDS
            ]

    def _read_stamp(self) -> tuple[int, int]:
        status = self._path.stat()
        return status.st_size, status.st_mtime_ns

    @contextlib.contextmanager
    def _open(self) -> Iterator[h5py.File]:
        try:
            if self._read_stamp() != self._stamp:
                raise PotfitError(f"{self._path} changed during the fit. Put the old file back.")
            with open_hdf5(self._path) as file:
                yield file
        except (OSError, KeyError, ValueError) as error:
            raise PotfitError(
                f"{self._path}: the store cannot be read ({error}). Convert the data again."
            ) from error

    def read(self, frames: np.ndarray) -> Dataset:
        counts = self.offsets[frames + 1] - self.offsets[frames]
        arrays: dict[str, Any] = {"frame_fields": {}, "atom_fields": {}}
        for name, (shape, dtype) in (FRAME_ARRAYS | ATOM_ARRAYS).items():
            arrays[name] = np.zeros((0, *shape), dtype)
        if len(frames):
            runs = _runs(frames)
            with self._open() as file:
                arrays |= {name: _read_runs(file[name], runs) for name in FRAME_ARRAYS}
                arrays |= {name: _read_runs(file[name], self.offsets[runs]) for name in ATOM_ARRAYS}
                for field in self._fields:
                    if (column := field.read(file, frames)) is not None:
                        arrays[field.kind][field.name] = column
        return Dataset(
            offsets=np.concatenate([[0], np.cumsum(counts)]),
            isolated_energies=dict(self._isolated),
            sources=(self._source,),
            origins=np.column_stack([np.zeros_like(frames), frames]),
            **arrays,
        )


class _StoredField:
    """Knows which rows of a field's array hold the value of each frame that has one."""

    def __init__(self, name: str, kind: str, entry: h5py.Group, atom_counts: np.ndarray) -> None:
        self.name, self.kind = name, kind
        self._frames = load(entry["frames"])
        self._is_text = "json_lines" in entry
        self._array = entry["json_lines" if self._is_text else "values"].name
        if self._is_text:
            text = load(entry["json_lines"])
            self._bounds = np.concatenate([[0], np.flatnonzero(text == 10) + 1, [len(text)]])
        elif kind == "atom_fields":
            self._bounds = np.concatenate([[0], np.cumsum(atom_counts[self._frames])])
        else:
            self._bounds = np.arange(len(self._frames) + 1)

    def read(self, file: h5py.File, frames: np.ndarray) -> np.ndarray | None:
        present = np.flatnonzero(np.isin(frames, self._frames))
        if not len(present):
            return None
        entries = np.searchsorted(self._frames, frames[present])
        rows = _read_runs(file[self._array], self._bounds[_runs(entries)])
        ends = np.cumsum(self._bounds[entries + 1] - self._bounds[entries])
        column = np.full(len(frames), None)
        for place, own in zip(present.tolist(), np.split(rows, ends[:-1]), strict=True):
            value = field_json.decode(own.tobytes().decode()) if self._is_text else own
            if self.kind == "atom_fields":
                value = np.asarray(value)
            elif not self._is_text:
                value = own[0].item() if own.ndim == 1 else own[0]
            column[place] = value
        return column


def _runs(indices: np.ndarray) -> np.ndarray:
    """(runs, 2) the start and the stop of each run of consecutive indices."""
    breaks = np.flatnonzero(np.diff(indices) != 1)
    return np.column_stack([indices[np.append(0, breaks + 1)], indices[np.append(breaks, -1)] + 1])


def _read_runs(array: h5py.Dataset, runs: np.ndarray) -> np.ndarray:
    return np.concatenate([array[start:stop] for start, stop in runs.tolist()])
