"""The .cfg files of MLIP, the moment tensor potential code. In eV and Å; types count from 0.

`PlusStress` is the virial: minus the volume times the stress. The older `Stress` exists with both
signs. It is read like `PlusStress` but with no `stress_sign`, which leaves the sign to the audit.
"""

import functools
from pathlib import Path

import numpy as np

from potfit.data.elements import numbers_of_types
from potfit.data.formats.cursor import Cursor, parse_count, read_frames, take_vectors
from potfit.data.formats.extxyz_comment import parse_value
from potfit.data.formats.numbers import parse_floats
from potfit.data.options import parse_stress_order
from potfit.data.reading.frames import Frame, Reading


def read_mtp(path: Path, reading: Reading) -> None:
    """Add the file's configurations to `reading`."""
    keywords: set[str] = set()
    read_frames(path, reading, functools.partial(_parse_frame, stress_keywords=keywords), "#")
    if keywords == {"plusstress"}:
        reading.defaults["stress_sign"] = "compression"


def _parse_frame(cursor: Cursor, index: int, reading: Reading, stress_keywords: set[str]) -> Frame:
    if cursor.words()[0].upper() != "BEGIN_CFG":
        raise ValueError("expected BEGIN_CFG. Fix or remove the line.")
    frame = Frame(index, np.zeros(0), np.zeros(0), line=cursor.line)
    size = 0
    vectors: list[np.ndarray] = []
    columns: dict[str, np.ndarray] = {}
    while (words := cursor.words())[0].upper() != "END_CFG":
        keyword, rest = words[0].lower().rstrip(":"), words[1:]
        if keyword == "size":
            size = parse_count(rest or cursor.words())
            reading.check_atom_count(size, index, cursor.line)
        elif keyword == "supercell":
            while len(vectors) < 3 and (ahead := cursor.peek()) and not ahead[0][0].isalpha():
                vectors.append(parse_floats(cursor.words(), 3))
        elif keyword == "atomdata" and size:
            table = cursor.floats(cursor.table(size, len(rest)))
            columns = dict(zip((name.lower() for name in rest), table.T, strict=True))
        elif keyword == "energy":
            frame.values["energy"] = float(parse_floats(rest or cursor.words(), 1)[0])
        elif keyword in ("plusstress", "stress"):
            if len(rest) != 6:
                raise ValueError(f"{words[0]} must be followed by the names of six components.")
            stress_keywords.add(keyword)
            order = parse_stress_order(" ".join(rest))
            frame.values["virial"] = parse_floats(cursor.words(), 6)[order]
        elif keyword == "feature" and rest:
            frame.values[rest[0]] = parse_value(" ".join(rest[1:]))
        else:
            raise ValueError(f"{words[0][:40]!r} is not expected here. Check Size and END_CFG.")
    frame.pbc = np.arange(3) < len(vectors)
    frame.cell = np.vstack([*vectors, np.zeros((3 - len(vectors), 3))]) if vectors else None
    _add_atoms(frame, columns, reading)
    return frame


def _add_atoms(frame: Frame, columns: dict[str, np.ndarray], reading: Reading) -> None:
    positions, fractions = take_vectors(columns, "cartes_{}"), take_vectors(columns, "direct_{}")
    if positions is None and fractions is not None and frame.cell is not None:
        positions = fractions @ frame.cell
    if positions is None or "type" not in columns:
        raise ValueError("AtomData needs the columns type, and cartes_x or direct_x and so on.")
    frame.positions = positions
    types = [f"{kind:g}" for kind in columns.pop("type")]
    place = reading.place(frame.index, frame.line)
    frame.numbers = numbers_of_types(types, reading.options.type_map, place, first_type=0)
    columns.pop("id", None)
    if (forces := take_vectors(columns, "f{}")) is not None:
        columns["forces"] = forces
    frame.columns = columns
