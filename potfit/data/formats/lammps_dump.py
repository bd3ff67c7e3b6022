"""LAMMPS text dumps. They hold no total energy, so their frames get none."""

from pathlib import Path

import numpy as np

from potfit.data.elements import numbers_of_types
from potfit.data.formats.cursor import Cursor, parse_count, read_frames, take_vectors
from potfit.data.formats.numbers import parse_floats
from potfit.data.reading.frames import Frame, Reading

_UNIT_STYLES = {
    "metal": {"energy_unit": "eV"},
    "real": {"energy_unit": "kcal/mol"},
    "electron": {"energy_unit": "Hartree", "length_unit": "Bohr"},
}


def read_lammps_dump(path: Path, reading: Reading) -> None:
    """Add the dump's snapshots to `reading`, with atoms in the order of their ids."""
    read_frames(path, reading, _parse_frame)
    if any("forces" in frame.columns for frame in reading.frames):
        reading.require_unit("the dump names no units (metal has eV, real has kcal/mol)")


def _parse_frame(cursor: Cursor, index: int, reading: Reading) -> Frame:
    frame = Frame(index, np.zeros(0), np.zeros(0), line=cursor.line)
    count, origin = 0, np.zeros(3)
    while (words := cursor.words())[:2] != ["ITEM:", "ATOMS"]:
        item = " ".join(words)
        if item == "ITEM: TIMESTEP":
            frame.values["timestep"] = parse_count(cursor.words()[:1])
        elif item == "ITEM: TIME":
            frame.values["time"] = float(parse_floats(cursor.words(), 1)[0])
        elif item == "ITEM: UNITS":
            style = cursor.words()[0]
            reading.defaults |= _UNIT_STYLES.get(style, {})
            if style not in _UNIT_STYLES and not reading.options.length_unit:
                raise ValueError(
                    f"the unit style {style} is unknown. Set length_unit and energy_unit."
                )
        elif item == "ITEM: NUMBER OF ATOMS":
            count = parse_count(cursor.words())
            reading.check_atom_count(count, index, cursor.line)
        elif item.startswith("ITEM: BOX BOUNDS"):
            frame.cell, origin = _parse_box(cursor, words[3:])
            flags = [word for word in words[3:] if len(word) == 2 and set(word) <= set("pfsm")]
            frame.pbc = np.array([flag == "pp" for flag in flags]) if len(flags) == 3 else None
        else:
            raise ValueError(f"{item[:40]!r} is not expected here. Check the atom count before it.")
    if not count or frame.cell is None:
        raise ValueError("the number of atoms and the box must come before the atoms.")
    columns = _parse_atoms(cursor, words[2:], count)
    pattern = next((p for p in ("{}", "{}u", "{}s", "{}su") if p.format("x") in columns), "{}")
    positions = take_vectors(columns, pattern)
    elements = reading.options.type_map
    # The user's map is of types, and beats element names, which default to C in LAMMPS.
    names = ("type", "element") if elements else ("element", "typelabel", "type")
    kinds = [columns.pop(name) for name in names if name in columns]
    if positions is None or not kinds:
        raise ValueError("the dump needs the columns type or element, and x, y and z.")
    frame.positions = positions @ frame.cell + origin if "s" in pattern else positions
    frame.numbers = numbers_of_types(kinds[0], elements, reading.place(index, frame.line))
    if (forces := take_vectors(columns, "f{}")) is not None:
        columns["forces"] = forces
    frame.columns = columns
    return frame


def _parse_box(cursor: Cursor, flags: list[str]) -> tuple[np.ndarray, np.ndarray]:
    """The cell (3, 3) and its origin (3,)."""
    rows = cursor.floats(cursor.table(3, 4 if "abc" in flags else 3 if "xy" in flags else 2))
    if "abc" in flags:
        return rows[:, :3], rows[:, 3]
    xy, xz, yz = rows[:, 2] if "xy" in flags else (0.0, 0.0, 0.0)
    # The bounds are those of the orthogonal box round the tilted one.
    low = rows[:, 0] - [min(0, xy, xz, xy + xz), min(0, yz), 0]
    high = rows[:, 1] - [max(0, xy, xz, xy + xz), max(0, yz), 0]
    return np.diag(high - low) + np.array([[0, 0, 0], [xy, 0, 0], [xz, yz, 0]]), low


def _parse_atoms(cursor: Cursor, names: list[str], count: int) -> dict[str, np.ndarray]:
    table = cursor.table(count, len(names))
    columns = {
        name: words if name in ("element", "type", "typelabel") else cursor.floats(words)
        for name, words in zip(names, table.T, strict=True)
    }
    order = np.argsort(columns.pop("id"), kind="stable") if "id" in columns else slice(None)
    return {name: column[order] for name, column in columns.items()}
