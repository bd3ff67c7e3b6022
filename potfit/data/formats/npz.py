"""NumPy archives: MD17 (R, z, E, F), rMD17 (coords, nuclear_charges, ...) and plain arrays."""

import zipfile
import zlib
from pathlib import Path

import numpy as np

from potfit.data.formats.arrays import add_arrays
from potfit.data.formats.declared import read_npy
from potfit.data.reading.frames import Reading
from potfit.data.reading.keys import PLAIN


def read_npz(path: Path, reading: Reading) -> None:
    """Add the archive's frames. Arrays of objects are pickles, and are never loaded."""
    arrays = _load(path, reading)
    if "R" in arrays and np.ndim(arrays.get("lattice", 0)) > 1:
        # sGDML, whose layout this is, keeps lattice vectors in columns.
        arrays["lattice"] = np.swapaxes(arrays["lattice"], -1, -2)
    if {"old_forces", "forces"} <= arrays.keys():
        reading.defaults["labels"] = PLAIN
    add_arrays(arrays, reading)
    reading.no_units = "the file names no units (MD17 and rMD17 are in kcal/mol and Ang)"


def _load(path: Path, reading: Reading) -> dict[str, np.ndarray]:
    arrays, place = {}, "the list of arrays at the end of the file"
    try:
        with zipfile.ZipFile(path) as archive:
            for entry in archive.infolist():
                name = entry.filename.removesuffix(".npy")
                place = f"the array {name!r}"
                stored = min(entry.compress_size, path.stat().st_size)
                with archive.open(entry) as file:
                    if name != entry.filename:
                        arrays[name] = read_npy(file, name, entry.file_size, stored)
    except ValueError as error:
        raise reading.error(str(error)) from None
    except (zipfile.BadZipFile, zlib.error, EOFError, OSError, RuntimeError) as error:
        raise reading.error(f"{place} is damaged ({error}). Copy the file again.") from None
    return arrays
