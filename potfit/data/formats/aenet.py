"""The XSF of aenet. A comment gives the energy, and the forces are in its unit per Å.

In any other XSF file the forces are in Hartree/Å, which is how ASE reads them.
"""

import re
from pathlib import Path

import numpy as np

from potfit.data.elements import chemical_symbols, numbers_of_types
from potfit.data.formats.cursor import Cursor, EndOfFile, parse_count, read_frames
from potfit.data.formats.numbers import looks_cut, parse_floats
from potfit.data.reading.frames import Frame, Reading

_ENERGY = re.compile(r"# ?total energy ?= ?(\S*) ?(\S*)", re.IGNORECASE)
_PERIODIC_AXES = {"CRYSTAL": 3, "SLAB": 2, "POLYMER": 1, "MOLECULE": 0}
_SYMBOLS = {str(number): symbol for number, symbol in enumerate(chemical_symbols)}


def read_aenet(path: Path, reading: Reading) -> None:
    """Add the file's structure, or those of several files that were joined, to `reading`."""
    read_frames(path, reading, _parse_frame)


def _parse_frame(cursor: Cursor, index: int, reading: Reading) -> Frame:
    frame = Frame(index, np.zeros(0), np.zeros(0))
    while (keyword := (words := cursor.words())[0].upper()) not in ("PRIMCOORD", "ATOMS"):
        if energy := _ENERGY.match(" ".join(words)):
            frame.values["energy"] = float(parse_floats([energy[1]])[0])
            frame.values["energy_unit"], frame.line = energy[2] or "eV", cursor.line
        elif keyword in ("PRIMVEC", "CONVVEC"):
            vectors = cursor.floats(cursor.table(3, 3))
            frame.cell = vectors if keyword == "PRIMVEC" else frame.cell
        elif keyword in _PERIODIC_AXES:
            frame.pbc = np.arange(3) < _PERIODIC_AXES[keyword]
        elif not keyword.startswith("#"):
            raise ValueError(f"{words[0][:40]!r} is not expected here. Check the lines before it.")
    if not frame.values or (keyword == "PRIMCOORD" and frame.cell is None):
        raise ValueError("'# total energy = ...' and any PRIMVEC must come first. Add them.")
    count = parse_count(cursor.words()[:1]) if keyword == "PRIMCOORD" else None
    if count is not None:
        reading.check_atom_count(count, index, cursor.line)
    rows, table = [], []
    while cursor.peek() and not cursor.peek()[0].startswith("#"):
        rows.append(cursor.words())
        table.append(parse_floats(rows[-1][1:], 3 if len(rows[0]) == 4 else 6))
        if not cursor.line_is_whole and looks_cut(rows[-1][-1], rows[-1][1:-1]):
            raise EndOfFile
    if not rows or count not in (None, len(rows)):
        raise ValueError(f"found {len(rows)} atoms, not {count or 'some'}. Is the file whole?")
    symbols = [_SYMBOLS.get(row[0], row[0]) for row in rows]
    place = reading.place(index, cursor.line)
    frame.numbers = numbers_of_types(symbols, reading.options.type_map, place)
    frame.positions, forces = np.hsplit(np.array(table), [3])
    frame.columns = {"forces": forces} if forces.size else {}
    return frame
