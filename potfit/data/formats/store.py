"""potfit's own HDF5 file of frames. docs/data.md describes the layout."""

import dataclasses
import io
import json
import shutil
from pathlib import Path
from typing import Any

import h5py
import numpy as np

from potfit.data.dataset import ATOM_ARRAYS, FRAME_ARRAYS, Dataset, Source
from potfit.data.formats import field_json
from potfit.data.formats.atoms import fields_of_frame, labels_of_frame
from potfit.data.formats.hdf5 import STORE_FORMAT, load, reading_hdf5
from potfit.data.options import ReadOptions
from potfit.data.reading.assembly import assemble, check_dataset
from potfit.data.reading.frames import Frame, Reading
from potfit.data.reading.keys import MARKER, PLAIN

VERSION = 1
_CHUNK_BYTES = 1 << 16


def write_store(dataset: Dataset, path: Path) -> None:
    """Write every array in checksummed chunks along its first axis."""
    # HDF5 crashes on a full disk, so it only ever writes to memory.
    buffer = io.BytesIO()
    with h5py.File(buffer, "w", libver=("v110", "v110")) as file:
        file.attrs["format"] = np.bytes_(STORE_FORMAT)
        file.attrs["version"] = VERSION
        for name in ("offsets", *FRAME_ARRAYS, *ATOM_ARRAYS):
            _write_array(file, name, getattr(dataset, name))
        isolated = sorted(dataset.isolated_energies.items())
        _write_array(file, "isolated_numbers", np.array([z for z, _ in isolated], dtype=np.int64))
        _write_array(file, "isolated_energies", np.array([e for _, e in isolated], dtype=float))
        made_from = sorted({own for source in dataset.sources for own in source.files})
        _write_array(file, "made_from", np.array(made_from, dtype=np.uint64).reshape(-1, 3))
        for kind in ("frame_fields", "atom_fields"):
            fields = getattr(dataset, kind)
            group = file.create_group(kind)
            # Users' names may hold any character, so they are data and not HDF5 paths.
            _write_json(group, "names", json.dumps(list(fields)))
            for slot, (name, column) in enumerate(fields.items()):
                _write_field(group.create_group(str(slot)), name, column, kind == "atom_fields")
    buffer.seek(0)
    with path.open("wb") as target:
        shutil.copyfileobj(buffer, target)


def _write_array(group: h5py.Group, name: str, array: np.ndarray) -> None:
    if not array.size:
        group.create_dataset(name, data=array)
        return
    rows = min(len(array), max(1, _CHUNK_BYTES // array[:1].nbytes))
    group.create_dataset(name, data=array, chunks=(rows, *array.shape[1:]), fletcher32=True)


def _write_json(group: h5py.Group, name: str, text: str) -> None:
    _write_array(group, name, np.frombuffer(text.encode(), dtype=np.uint8))


def _write_field(group: h5py.Group, name: str, column: np.ndarray, per_atom: bool) -> None:
    frames = [index for index, value in enumerate(column) if value is not None]
    values = column[frames].tolist()
    _write_array(group, "frames", np.array(frames, dtype=np.int64))
    layouts = {_numeric_layout(value, per_atom) for value in values}
    if len(layouts) == 1 and None not in layouts:
        _write_array(group, "values", np.concatenate(values) if per_atom else np.array(values))
    else:
        _write_json(group, "json_lines", "\n".join(field_json.encode(v, name) for v in values))


def _numeric_layout(value: Any, per_atom: bool) -> object:
    if isinstance(value, np.ndarray) and value.dtype.kind in "biufc":
        return value.dtype, value.shape[per_atom:]
    if isinstance(value, float) or (isinstance(value, int) and abs(value) < 2**63):
        return type(value)
    return None


def read_store(path: Path, reading: Reading) -> Dataset:
    """Read a store, applying the user's options as for any other file."""
    with reading_hdf5(path, reading) as file:
        version = int(file.attrs["version"])
        if version > VERSION:
            raise reading.error(
                f"the store has format version {version}, but this potfit reads up to {VERSION}. "
                "Upgrade potfit."
            )
        offsets = load(file["offsets"])
        counts = np.diff(offsets)
        if offsets[0] != 0 or (counts < 1).any():
            raise reading.error("the store's offsets are damaged. Convert the data again.")
        isolated = zip(load(file["isolated_numbers"]), load(file["isolated_energies"]), strict=True)
        made_from = frozenset(
            map(tuple, load(file["made_from"]).tolist() if "made_from" in file else ())
        )
        dataset = Dataset(
            offsets=offsets,
            isolated_energies={int(number): float(energy) for number, energy in isolated},
            frame_fields=_read_fields(file["frame_fields"], len(counts), None),
            atom_fields=_read_fields(file["atom_fields"], len(counts), counts),
            sources=(Source(reading.name, "store", files=made_from),),
            origins=np.column_stack([np.zeros_like(counts), np.arange(len(counts))]),
            **{name: load(file[name]) for name in (*FRAME_ARRAYS, *ATOM_ARRAYS)},
        )
    if dataclasses.replace(reading.options, format=None) != ReadOptions():
        dataset = _read_again(dataset, reading)
        sources = tuple(dataclasses.replace(own, files=made_from) for own in dataset.sources)
        return dataclasses.replace(dataset, sources=sources)
    check_dataset(dataset)
    return dataset


def _read_fields(group: h5py.Group, size: int, counts: np.ndarray | None) -> dict[str, np.ndarray]:
    fields = {}
    for slot, name in enumerate(json.loads(load(group["names"]).tobytes())):
        entry = group[str(slot)]
        frames = load(entry["frames"])
        if "json_lines" in entry:
            lines = load(entry["json_lines"]).tobytes().decode().splitlines()
            values = [field_json.decode(line) for line in lines]
            values = values if counts is None else [np.asarray(value) for value in values]
        elif counts is not None:
            values = np.split(load(entry["values"]), np.cumsum(counts[frames])[:-1])
        else:
            array = load(entry["values"])
            values = array.tolist() if array.ndim == 1 else list(array)
        fields[name] = np.full(size, None)
        for frame, value in zip(frames.tolist(), values, strict=True):
            fields[name][frame] = value
    return fields


def _read_again(dataset: Dataset, reading: Reading) -> Dataset:
    """Pass the frames through the steps that apply the options to any other format."""
    for index in range(len(dataset)):
        span = slice(*dataset.offsets[index : index + 2])
        values, columns = fields_of_frame(dataset, index, marked=True)
        values |= labels_of_frame(dataset, index)
        if "forces" in values:
            columns["forces"] = values.pop("forces")
        geometry = (dataset.numbers[span], dataset.positions[span], dataset.cells[index])
        reading.frames.append(Frame(index, *geometry, dataset.pbc[index], values, columns))
    for index, (number, energy) in enumerate(dataset.isolated_energies.items(), len(dataset)):
        values = {"config_type": "IsolatedAtom", "energy": energy, MARKER: PLAIN}
        reading.frames.append(Frame(index, np.array([number]), np.zeros((1, 3)), values=values))
    return assemble(reading, "store")
