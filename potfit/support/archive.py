"""The container of potentials and checkpoints: JSON and arrays in HDF5, under one checksum."""

import hashlib
import io
import json
import os
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import h5py
import numpy as np

from potfit.exceptions import PotfitError
from potfit.support.destinations import PathLike, atomic_path, check_destination, marked_by
from potfit.support.lock import locked_if_result

# What h5py and json raise for a file that is damaged.
DAMAGE = (OSError, KeyError, ValueError, TypeError, RuntimeError, AttributeError)


def holds(kind: str) -> Callable[[Path], bool]:
    """Whether a file is of this kind. One that is cut off still counts."""
    return marked_by(f"potfit {kind}".encode(), start=b"\x89HDF")


def write_archive(
    path: PathLike,
    kind: str,
    version: int,
    header: Mapping[str, Any],
    arrays: Mapping[str, np.ndarray],
    overwrite: bool | None = None,
) -> None:
    """Write atomically. `kind` is "potential" or "checkpoint".

    Only a file of the same kind is replaced, unless `overwrite` is given, and never the result of
    a fit that another process is running.
    """
    path = check_destination(path, is_own=holds(kind), overwrite=overwrite)
    text = json.dumps(header)
    # HDF5 does not recover from a full disk, so it only ever writes to memory.
    buffer = io.BytesIO()
    with h5py.File(buffer, "w", libver="v110") as file:
        file.attrs.update(
            format=np.bytes_(f"potfit {kind}"),
            format_version=version,
            checksum=np.bytes_(checksum(text, arrays)),
        )
        # Fixed-length text lies outside HDF5's global heap, where damage can hang a reader.
        file["header"] = np.bytes_(text)
        for name, array in arrays.items():
            file[name] = array
    with locked_if_result(path, unless_held_here=True), atomic_path(path) as temporary:
        # A view from getbuffer() that a failed write's traceback holds can crash Python 3.12.
        temporary.write_bytes(buffer.getvalue())


def read_archive(
    source: os.PathLike[str] | bytes, kind: str, newest: int
) -> tuple[dict[str, Any], dict[str, np.ndarray]]:
    """The header and the arrays of a file, or of its content.

    Raises:
        PotfitError: for a sound file of another kind, or of a version above `newest`.
        One of `DAMAGE`: for a damaged one.
    """
    # Through a file object HDF5 takes no lock, so none can clash with that of the user's own h5py.
    with (
        io.BytesIO(source) if isinstance(source, bytes) else Path(source).open("rb") as stream,
        h5py.File(stream, "r") as file,
    ):
        if file.attrs.get("format") != f"potfit {kind}".encode():
            raise PotfitError(f"this is not a {kind}. Give the {kind} file that a fit wrote.")
        version = int(file.attrs["format_version"])
        if version > newest:
            raise PotfitError(
                f"it has format version {version}, and this potfit reads up to {newest}. "
                "Upgrade potfit."
            )
        names: list[str] = []
        file.visit(names.append)
        text = file["header"][()].decode()
        arrays = {
            name: np.asarray(file[name][()])
            for name in names
            if name != "header" and isinstance(file[name], h5py.Dataset)
        }
        if file.attrs["checksum"].decode() != checksum(text, arrays):
            raise ValueError("its checksum does not match")
    return json.loads(text), arrays


def checksum(text: str, arrays: Mapping[str, np.ndarray]) -> str:
    """SHA-256 of the text and of the arrays with their names and shapes."""
    digest = hashlib.sha256(text.encode())
    for name, array in sorted(arrays.items()):
        digest.update(f"{name} {array.shape}".encode())
        digest.update(array.astype(array.dtype.newbyteorder("<")).tobytes())
    return digest.hexdigest()
