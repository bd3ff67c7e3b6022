"""The configuration files of the C program potfit. In eV and Å; types count from 0.

`#E` is the energy per atom, and `#S` is xx yy zz xy yz zx in eV/Å³, compression positive. Where
`#B` lines give a box or spheres of contributing particles, only the forces inside them count.
"""

import functools
from pathlib import Path
from typing import Any

import numpy as np

from potfit.data.elements import numbers_of_types
from potfit.data.formats.cursor import Cursor, parse_count, read_frames
from potfit.data.formats.numbers import parse_floats
from potfit.data.reading.frames import Frame, Reading

_BOX = ("#B_O", "#B_A", "#B_B", "#B_C")
_SIZES = {"#X": 3, "#Y": 3, "#Z": 3, "#E": 1, "#W": 1, "#S": 6} | dict.fromkeys(_BOX, 3)


def read_potfit_config(path: Path, reading: Reading) -> None:
    """Add the file's configurations to `reading`."""
    reading.defaults |= {"stress_sign": "compression", "stress_order": "xx,yy,zz,xy,yz,zx"}
    read_frames(path, reading, functools.partial(_parse_frame, named={}), comment="##")


def _parse_frame(cursor: Cursor, index: int, reading: Reading, named: dict[str, str]) -> Frame:
    """`named` maps types to the elements of the latest #C line, which holds for later frames."""
    words = cursor.words()
    if words[0] != "#N" or len(words) != 3:
        raise ValueError("expected '#N atoms useforce'. Check the atom count of the frame before.")
    line, count, use_forces = cursor.line, parse_count(words[1:2]), parse_count(words[2:])
    reading.check_atom_count(count, index, line)
    header, spheres = {}, []
    while (words := cursor.words())[0] != "#F":
        key = words[0].upper()
        if key in _SIZES:
            if key in header:
                raise ValueError(f"the header has {words[0]} twice. Remove one.")
            header[key] = parse_floats(words[1:], _SIZES[key])
        elif key == "#B_S":
            spheres.append(parse_floats(words[1:], 4))
        elif key == "#C":
            named.update({f"#{kind}": name for kind, name in enumerate(words[1:])})
        elif words[0] == "#N" or not words[0].startswith("#"):
            raise ValueError("the header must end with a line '#F'. Add it.")
    if not {"#X", "#Y", "#Z"} <= header.keys():
        raise ValueError("the header needs the lines #X, #Y and #Z. Add them.")
    box = [header[key] for key in _BOX if key in header]
    if box and (len(box) < 4 or not abs(np.linalg.det(box[1:])) > 0):
        raise ValueError(f"a box needs the lines {', '.join(_BOX)}, and a volume. Fix the header.")
    words_of_atoms = cursor.table(count, 7)
    table = cursor.floats(words_of_atoms[:, 1:])
    elements = reading.options.type_map or named
    numbers = numbers_of_types(words_of_atoms[:, 0], elements, reading.place(index, line), 0)

    values: dict[str, Any] = {}
    if "#E" in header:
        values["energy"] = float(header["#E"][0]) * count
    if "#W" in header:
        values["weight"] = float(header["#W"][0])
    if "#S" in header and use_forces:
        values["stress"] = header["#S"]
    columns = {"forces": table[:, 3:]} if use_forces else {}
    if box or spheres:
        columns["atom_weight"] = _contributes(table[:, :3], box, spheres).astype(float)
    cell = np.array([header[axis] for axis in ("#X", "#Y", "#Z")])
    return Frame(index, numbers, table[:, :3], cell, None, values, columns, line)


def _contributes(
    positions: np.ndarray, box: list[np.ndarray], spheres: list[np.ndarray]
) -> np.ndarray:
    """(atoms,) whether an atom itself, and not an image of it, lies in the box or in a sphere."""
    inside = np.zeros(len(positions), dtype=bool)
    if box:
        fractions = np.linalg.solve(np.transpose(box[1:]), (positions - box[0]).T).T
        inside |= (np.abs(fractions - 0.5) <= 0.5 + 1e-12).all(axis=1)
    for sphere in spheres:
        inside |= np.linalg.norm(positions - sphere[:3], axis=1) < sphere[3]
    return inside
