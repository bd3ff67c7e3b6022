"""Opening HDF5 files, walking through them, and telling their layouts apart."""

import contextlib
import math
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import h5py
import numpy as np

from potfit.data.formats.declared import check_declared
from potfit.data.reading.frames import Reading

STORE_FORMAT = "potfit-dataset"
# Format -> the member that each of its groups with frames has.
LAYOUTS = {
    "spice": "conformations",
    "ani": "coordinates",
    "aimnet": "coord",
    "deepmd-hdf5": "type.raw",
}
_DEEPEST_GROUP = 16


@contextlib.contextmanager
def open_hdf5(path: Path) -> Iterator[h5py.File]:
    """For reading. Through a file object HDF5 takes no lock, so none can clash or be lacking."""
    with path.open("rb") as stream, h5py.File(stream, "r") as file:
        yield file


@contextlib.contextmanager
def reading_hdf5(path: Path, reading: Reading) -> Iterator[h5py.File]:
    """Like `open_hdf5`. A ValueError, which names a place in the file, gets the file's name."""
    with open_hdf5(path) as file:
        try:
            yield file
        except ValueError as error:
            raise reading.error(str(error)) from None


def recognize_hdf5(path: Path) -> str | None:
    """The name of an HDF5 file's format, or None if its layout is unknown."""
    with open_hdf5(path) as file:
        if as_text(file.attrs.get("format", "")) == STORE_FORMAT:
            return "store"
        if "h5md" in file:
            return "h5md"
        if any(str(name).startswith("config_batch_") for name in file):
            return "mace"
        for group in groups_with(file, tuple(LAYOUTS.values()), strict=False):
            return next(name for name, member in LAYOUTS.items() if member in group)
    return None


def groups_with(root: h5py.Group, names: tuple[str, ...], strict: bool = True) -> Iterator[Any]:
    """The groups that hold one of `names`, each once however many links lead to it."""
    seen = set()

    def search(group: h5py.Group, depth: int) -> Iterator[h5py.Group]:
        if group.id in seen:
            return
        seen.add(group.id)
        if any(name in group for name in names):
            yield group
        elif depth < _DEEPEST_GROUP:
            for member in members(group, strict).values():
                if isinstance(member, h5py.Group):
                    yield from search(member, depth + 1)

    return search(root, 0)


def members(group: h5py.Group, strict: bool = True) -> dict[str, Any]:
    """A group's members. Of a subgroup with several names, only its own or else the first counts.

    A link that leads nowhere or to another file is a ValueError, or is passed over if not `strict`.
    """
    links = {name: group.get(name, getlink=True) for name in group}
    found, subgroups = {}, set()
    for name in sorted(links, key=lambda name: isinstance(links[name], h5py.SoftLink)):
        try:
            if isinstance(links[name], h5py.ExternalLink):
                raise KeyError(f"it leads to the file {links[name].filename}; read that one")
            member = group[name]
        except (KeyError, RuntimeError) as error:
            if not strict:
                continue
            place = f"{group.name.rstrip('/')}/{name}"
            raise ValueError(f"{place} cannot be opened: {error.args[0]}.") from None
        if member.id not in subgroups:
            found[name] = member
        if isinstance(member, h5py.Group):
            subgroups.add(member.id)
    return found


def datasets(group: h5py.Group) -> dict[str, h5py.Dataset]:
    """The members that are arrays."""
    return {name: own for name, own in members(group).items() if isinstance(own, h5py.Dataset)}


def subgroup(group: h5py.Group, name: str) -> h5py.Group:
    """A member that must be there and be a group."""
    if not isinstance(member := group.get(name), h5py.Group):
        raise ValueError(f"{group.name} has no group {name!r}. Write the file again.")
    return member


def load(dataset: h5py.Dataset) -> Any:
    """A dataset's values. The ValueError names one that is damaged or only declared."""
    name, stored = dataset.name, dataset.id.get_storage_size()
    if dataset.external or dataset.is_virtual:
        raise ValueError(f"{name} lies in another file. Copy its values into this one.")
    if dataset.shape is None:
        raise ValueError(f"{name} has no values. Remove it.")
    check_declared(name, dataset.shape, dataset.dtype, stored)
    if dataset.size and dataset.dtype.kind == "f" and _has_gaps(dataset, stored):
        raise ValueError(
            f"{name} has parts that were never written, which would read as {dataset.fillvalue}. "
            "Write the file again."
        )
    try:
        return dataset[()]
    except (OSError, TypeError) as error:
        raise ValueError(f"{name} is damaged ({error}). Copy the file again.") from None


def _has_gaps(dataset: h5py.Dataset, stored: int) -> bool:
    if dataset.chunks is None:
        missing = not stored
    else:
        counts = (
            -(-size // edge) for size, edge in zip(dataset.shape, dataset.chunks, strict=True)
        )
        missing = dataset.id.get_num_chunks() < math.prod(counts)
    return missing and not np.isnan(dataset.fillvalue)


def attributes(holder: h5py.Group | h5py.Dataset) -> dict[str, Any]:
    """The attributes that are one number or one text."""
    found = {name: np.ravel(value) for name, value in holder.attrs.items()}
    single = {name: value.tolist()[0] for name, value in found.items() if value.size == 1}
    return {
        name: as_text(value) if isinstance(value, bytes) else value
        for name, value in single.items()
        if isinstance(value, bytes | str | int | float)
    }


def unit_of(dataset: h5py.Dataset) -> str:
    """The text of a dataset's attribute `unit` or `units`, or none."""
    stated = {name.lower(): value for name, value in attributes(dataset).items()}
    return str(stated.get("unit") or stated.get("units") or "")


def as_text(value: object) -> str:
    """An attribute that is stored as bytes or as text."""
    return value.decode(errors="replace") if isinstance(value, bytes) else str(value)
