"""The input.data of n2p2 and RuNNer.

The format names no units. Atomic units are the custom, and are taken unless they would make the
bonds impossibly short.
"""

from pathlib import Path

import numpy as np

from potfit.data import units
from potfit.data.elements import SHORTEST_TYPICAL_BOND, numbers_of_types, typical_bond_ratio
from potfit.data.formats.cursor import Cursor, read_frames
from potfit.data.formats.numbers import parse_floats
from potfit.data.reading.frames import Frame, Reading
from potfit.exceptions import PotfitError
from potfit.support.wording import spell_option


def read_n2p2(path: Path, reading: Reading) -> None:
    """Add the file's structures to `reading`."""
    read_frames(path, reading, _parse_frame, comment="#")
    length_unit = reading.options.length_unit
    if length_unit is None:
        _refuse_short_bonds(reading)
    elif units.length_factor(length_unit) != units.length_factor("Bohr"):
        reading.require_unit("n2p2 files name no units, and this one is not in atomic units")
    reading.defaults |= {"energy_unit": "Hartree", "length_unit": "Bohr"}


def _parse_frame(cursor: Cursor, index: int, reading: Reading) -> Frame:
    keyword, *rest = cursor.words()
    if keyword.lower() != "begin" or not all(word.startswith("set=") for word in rest):
        raise ValueError("expected 'begin', alone or with set=train or set=test. Fix the line.")
    values: dict[str, object] = {"set": rest[0][4:]} if rest else {}
    first_line = cursor.line
    vectors, symbols, rows = [], [], []
    while (words := cursor.words())[0].lower() != "end":
        keyword = words[0].lower()
        if keyword == "atom":
            rows.append(parse_floats(words[1:4] + words[5:], 8))
            symbols.append(words[4])
        elif keyword == "lattice":
            vectors.append(parse_floats(words[1:], 3))
        elif keyword in ("energy", "charge") and keyword not in values:
            values[keyword] = float(parse_floats(words[1:], 1)[0])
        elif keyword == "comment":
            values["comment"] = " ".join([str(values.get("comment", "")), *words[1:]]).strip()
        else:
            raise ValueError(f"{words[0][:40]!r} is not expected here. Is an 'end' missing?")
    if not rows or len(vectors) not in (0, 3):
        raise ValueError("a structure needs atoms, and three lattice lines or none. Fix it.")
    table = np.array(rows)
    numbers = numbers_of_types(symbols, reading.options.type_map, reading.place(index, first_line))
    columns = {"forces": table[:, 5:], "atom_charge": table[:, 3]}
    cell = np.array(vectors) if vectors else None
    return Frame(index, numbers, table[:, :3], cell, None, values, columns, first_line)


def _refuse_short_bonds(reading: Reading) -> None:
    bohr = units.length_factor("Bohr")
    geometries = [
        (
            frame.numbers,
            frame.positions * bohr,
            np.zeros((3, 3)) if frame.cell is None else frame.cell * bohr,
            np.full(3, frame.cell is not None),
        )
        for frame in reading.frames[:: max(1, len(reading.frames) // 8)]
    ]
    try:
        ratio = typical_bond_ratio(geometries)
    except PotfitError:
        return  # The checks of the geometry that follow name the frame.
    # Atoms that coincide are a fault of another kind, which the checks that follow name.
    if 0.01 < ratio < SHORTEST_TYPICAL_BOND:
        raise reading.error(
            f"n2p2 files name no units, and in the customary Bohr the bonds would have {ratio:.0%} "
            f"of their usual length. Set {spell_option('length_unit', 'Ang')} and "
            f"{spell_option('energy_unit', 'eV')}, or {spell_option('length_unit', 'Bohr')} if "
            "atomic units are right."
        )
