"""VASP's ML_AB and ML_ABN: the first-principles steps that its own force field is trained on.

They are in eV and Å. The stress is in kbar, compression positive.
"""

from pathlib import Path

import numpy as np

from potfit.data.elements import numbers_of_types
from potfit.data.formats.cursor import Cursor, EndOfFile, parse_count, read_frames
from potfit.data.formats.numbers import looks_cut, parse_floats
from potfit.data.formats.outcar import STRESS_CONVENTIONS
from potfit.data.reading.frames import Frame, Reading

_RULES = ("*****", "=====", "-----")


def read_ml_ab(path: Path, reading: Reading) -> None:
    """Add the file's configurations to `reading`."""
    reading.defaults |= STRESS_CONVENTIONS
    declared: list[int] = []

    def parse_frame(cursor: Cursor, index: int, reading: Reading) -> Frame:
        if not index:
            cursor.words()
            _expect(cursor, "The number of configurations")
            declared.append(parse_count(cursor.words()))
            while cursor.peek()[:1] != ["Configuration"]:
                cursor.words()
        return _parse_configuration(cursor, index, reading)

    read_frames(path, reading, parse_frame, comment=_RULES)
    if declared and len(reading.frames) < declared[0] and not reading.notes:
        reading.cut_short(len(reading.frames), detail=f" (the header counts {declared[0]:,})")


def _parse_configuration(cursor: Cursor, index: int, reading: Reading) -> Frame:
    _expect(cursor, "Configuration num.")
    line = cursor.line
    _expect(cursor, "System name")
    name = [] if cursor.peek()[:3] == ["The", "number", "of"] else cursor.words()
    _expect(cursor, "The number of atom types")
    kinds = parse_count(cursor.words())
    _expect(cursor, "The number of atoms")
    count = parse_count(cursor.words())
    reading.check_atom_count(count, index, cursor.line)
    _expect(cursor, "Atom types and atom numbers")
    rows = [cursor.words() for _ in range(kinds)]
    counts = [parse_count(row[1:]) for row in rows]
    if sum(counts) != count:
        raise ValueError(f"the types add up to {sum(counts):,} atoms, not {count:,}. Fix them.")
    place = reading.place(index, cursor.line)
    numbers = numbers_of_types([row[0] for row in rows], reading.options.type_map, place)
    if cursor.peek() == ["CTIFOR"]:
        _numbers(cursor, "CTIFOR", 1, 1)
    cell = _numbers(cursor, "Primitive lattice vectors (ang.)", 3, 3)
    positions = _numbers(cursor, "Atomic positions (ang.)", count, 3)
    values: dict[str, object] = {"system": " ".join(name)} if name else {}
    values["free_energy"] = float(_numbers(cursor, "Total energy (eV)", 1, 1)[0, 0])
    forces = _numbers(cursor, "Forces (eV ang.^-1)", count, 3)
    _expect(cursor, "Stress (kbar)")
    stress = np.append(_numbers(cursor, "XX YY ZZ", 1, 3), _numbers(cursor, "XY YZ ZX", 1, 3))
    # A run that computes no stress writes zeros.
    values |= {"stress": stress} if stress.any() else {}
    columns = {"forces": forces}
    return Frame(index, numbers.repeat(counts), positions, cell, None, values, columns, line)


def _expect(cursor: Cursor, title: str) -> None:
    found = " ".join(cursor.words())
    if not found.lower().startswith(title.lower()):
        raise ValueError(f"expected {title!r}, found {found[:40]!r}. Fix the block before it.")


def _numbers(cursor: Cursor, title: str, rows: int, width: int) -> np.ndarray:
    _expect(cursor, title)
    table = []
    for _ in range(rows):
        table.append(parse_floats(words := cursor.words(), width))
    if not cursor.line_is_whole and looks_cut(words[-1], words[:-1]):
        raise EndOfFile
    return np.array(table)
