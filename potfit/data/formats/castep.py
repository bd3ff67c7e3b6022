"""CASTEP's .md and .geom files.

ASE converts a step from atomic units, and takes the kinetic part out of its stress. The steps are
checked here first, since ASE would pass over a cut or a lost line.
"""

import collections
import io
from pathlib import Path

from ase.io.castep import read_castep_md

from potfit.data.elements import is_symbol
from potfit.data.formats.atoms import frame_from_atoms
from potfit.data.formats.cursor import Cursor, EndOfFile, read_frames
from potfit.data.formats.numbers import parse_floats
from potfit.data.reading.frames import Frame, Reading

# Tag -> the number of its lines in a step that has it.
_LINES = {"E": 1, "h": 3, "S": 3}


def read_castep(path: Path, reading: Reading) -> None:
    """Add the file's steps to `reading`."""
    read_frames(path, reading, _parse_step)


def _parse_step(cursor: Cursor, index: int, reading: Reading) -> Frame:
    if cursor.peek()[0].upper() == "BEGIN":
        while cursor.words()[0].upper() != "END":
            pass
    # A step opens with its time, or in a .geom file with its number and the tag c.
    lines, first = [cursor.words()], cursor.line
    parse_floats(lines[0][:1])
    rows: dict[str, list[list[str]]] = collections.defaultdict(list)
    while cursor.peek()[-2:-1] == ["<--"] and cursor.peek()[-1] != "c":
        *words, _, tag = cursor.words()
        if tag in "RVF" and len(tag) == 1:
            _check_atom(words, rows[tag], rows["R"] if tag != "R" else None)
        elif tag in _LINES:
            parse_floats(words, None if tag == "E" else 3)
        rows[tag].append(words)
        lines.append([*words, "<--", tag])
    count = len(rows["R"])
    wanted = _LINES | {"R": count or 1, "V": count, "F": count}
    for tag, number in wanted.items():
        if len(rows[tag]) != number and (rows[tag] or tag not in "SV"):
            if not cursor.peek() and len(rows[tag]) < number:
                raise EndOfFile
            raise ValueError(
                f"the step from line {first} has {len(rows[tag])} lines '<-- {tag}', not {number}. "
                "Fix it."
            )
    text = "END header\n\n" + "".join(" ".join(words) + "\n" for words in lines) + "\n"
    frame = frame_from_atoms(read_castep_md(io.StringIO(text)), index)
    frame.line = first
    return frame


def _check_atom(words: list[str], before: list[list[str]], atoms: list[list[str]] | None) -> None:
    """Check a line of an element, its count among the atoms of that element, and a vector."""
    parse_floats(words[2:], 3)
    # A species may carry a label, as in Fe:up.
    words[0] = words[0].partition(":")[0]
    if not is_symbol(words[0]):
        raise ValueError(f"{words[0][:40]!r} is not a chemical element. Fix the line.")
    if atoms is not None and [row[:2] for row in atoms[len(before) : len(before) + 1]] != [
        words[:2]
    ]:
        raise ValueError("the atoms are not those of the positions above. Fix the step.")
