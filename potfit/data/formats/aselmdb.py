"""ASE's LMDB databases, as fairchem writes them: rows of compressed JSON under their numbers."""

import json
import math
import subprocess
import sys
import zlib
from pathlib import Path
from typing import Any

import lmdb
import numpy as np
from ase.db.row import AtomsRow
from ase.io import jsonio

from potfit.data.formats.ase_files import add_rows
from potfit.data.reading.frames import Reading
from potfit.support import limits

_WALK = """
import sys, lmdb
database = lmdb.open(sys.argv[1], subdir=False, readonly=True, lock=False)
for row in database.begin().cursor():
    pass
"""


def read_aselmdb(path: Path, reading: Reading) -> None:
    """Add the rows of the database, which is opened without a lock file and never changed."""
    # LMDB trusts the file, and a cut or damaged one kills the process. So another goes first.
    walk = subprocess.run([sys.executable, "-P", "-c", _WALK, path], capture_output=True)
    if walk.returncode < 0:
        raise reading.error("the database is damaged or cut off. Copy it again.")
    database = lmdb.open(str(path), subdir=False, readonly=True, lock=False)
    with database, database.begin() as transaction:
        packed = dict(iter(transaction.cursor()))
    names = sorted((key for key in packed if key.isdigit()), key=int)
    if names and packed[names[0]].startswith(b"\x80"):
        raise reading.error(
            "the rows are pickles, which could run code and are never loaded. Save the frames "
            "with ASE, as .aselmdb or extended XYZ."
        )
    metadata = _decode(packed[b"metadata"]) if b"metadata" in packed else {}
    add_rows((_row(_decode(packed.pop(name))) for name in names), metadata, reading)


def _row(entries: dict[str, Any]) -> AtomsRow:
    # Older writers keep arrays as plain lists.
    lists = {key for key, value in entries.items() if isinstance(value, list)} - {"constraints"}
    return AtomsRow(entries | {key: np.array(entries[key]) for key in lists})


def _decode(packed: bytes) -> Any:
    unpacker = zlib.decompressobj()
    text = unpacker.decompress(packed, limits.LONGEST_LINE)
    if not unpacker.eof:
        raise ValueError(f"the row is cut off, or longer than {limits.LONGEST_LINE:,} bytes")
    return json.loads(text, object_hook=_restore)


def _restore(entries: dict[str, Any]) -> Any:
    if "__ndarray__" in entries:
        # ASE would fill whatever shape is declared by repeating the values.
        shape, dtype, values = entries["__ndarray__"]
        kind = np.dtype(dtype)
        if math.prod(shape) * (1 + (kind.kind == "c")) != len(values) or kind.itemsize > 4096:
            raise ValueError(f"an array claims the shape {shape}, but holds no such data")
    return jsonio.object_hook(entries)
