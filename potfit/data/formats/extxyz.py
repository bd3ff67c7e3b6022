"""Reading XYZ and extended XYZ.

The atom lines of many frames are parsed in one call to NumPy. Only where that fails are they parsed
word by word, which accepts more spellings and finds the line at fault.
"""

import itertools
import re
from collections.abc import Iterator
from pathlib import Path
from typing import IO, Any, NamedTuple

import numpy as np

from potfit.data import units
from potfit.data.elements import is_symbol, numbers_of_types
from potfit.data.formats.extxyz_comment import parse_value, split_pairs, take_ipi_comment
from potfit.data.formats.numbers import looks_cut, parse_float
from potfit.data.options import TRUTH_VALUES, parse_pbc
from potfit.data.reading.frames import Frame, Reading
from potfit.data.reading.keys import classify, unused_label_keys
from potfit.data.reading.labels import as_numbers
from potfit.exceptions import PotfitError
from potfit.support.files import open_text
from potfit.support.limits import LONGEST_WORD, MOST_COLUMNS
from potfit.support.wording import advise_on_number, spell_option

_PLAIN_PROPERTIES = "species:S:1:pos:R:3"
_LINES_AT_ONCE = 20_000
_KINDS = {"R": np.float64, "I": np.int64, "S": object, "L": object}
_COUNT = re.compile(r"[\s\ufeff]*\+?([0-9]{1,30})\s*")
_NUMBER = re.compile(r"[+-]?\d[\d.,]*([eEdD][+-]?\d+)?")
_WORD = re.compile(r'"((?:[^"\\]|\\.)*+)"(?!\S)|(\S+)')
_UNSET = np.zeros(0)


class _Column(NamedTuple):
    name: str
    kind: str
    width: int


class Block(NamedTuple):
    """The text of one frame; `line` is the number of its comment line."""

    index_in_file: int
    line: int
    comment: str
    atom_lines: list[str]


def read_extxyz(path: Path, reading: Reading) -> None:
    """Add the file's frames to `reading`."""
    pending: dict[str, list[tuple[Frame, list[str]]]] = {}
    waiting = 0
    known: dict[tuple[str, str], np.ndarray] = {}
    with open_text(path) as file:
        for block in split_blocks(file, reading):
            frame, properties = _parse_comment(block, reading, known)
            reading.frames.append(frame)
            pending.setdefault(properties, []).append((frame, block.atom_lines))
            waiting += len(block.atom_lines)
            if waiting > _LINES_AT_ONCE:
                _parse_atoms(pending, reading)
                waiting = 0
                known.clear()
    _parse_atoms(pending, reading)


def split_blocks(file: IO[str], reading: Reading) -> Iterator[Block]:
    """The whole frames of an XYZ file."""
    line, index = 0, 0
    previous: list[str] = []
    for header in file:
        line += 1
        match = _COUNT.fullmatch(header)
        if not match:
            if not header.strip(" \t\r\n\x1a\ufeff\xa0") or header.lstrip().startswith("#"):
                continue
            raise reading.error(
                f"expected the number of atoms, found {header.strip()[:60]!r}. "
                + ("Check the atom count of the frame before." if index else "Is this XYZ?"),
                index,
                line,
            )
        count = int(match[1])
        reading.check_atom_count(count, index, line)
        lines = list(itertools.islice(file, count + 1))
        if len(lines) <= count or (not lines[-1].strip() and not file.read(4096).strip()):
            found = sum(1 for text in lines[1:] if text.strip())
            detail = f", after {found} of its {count} atom lines"
            reading.cut_short(index, line + min(len(lines), found + 1), detail)
            return
        if not lines[-1][-1].isspace():
            if _ends_early(lines[1:], lines[0], previous):
                detail = " (if its last line is whole, end it with a line break)"
                reading.cut_short(index, line + len(lines), detail)
                return
            reading.notes.append("the last line has no line break; check that it is whole")
        previous = lines
        yield Block(index, line + 1, lines[0], lines[1:])
        line += count + 1
        index += 1


def _ends_early(atom_lines: list[str], comment: str, previous: list[str]) -> bool:
    """Whether a last line without a line break is visibly incomplete."""
    last = atom_lines[-1].split()
    above = [words for text in atom_lines[-200:-1] if (words := text.split())]
    widths = re.findall(r":[RISL]:(\d{1,6})", comment)
    if len(last) < (len(above[-1]) if above else max(4, sum(map(int, widths)))):
        return True
    above += [words for text in previous[1:200] if len(words := text.split()) == len(last)]
    if not re.search(r"\d|^[+-]", last[-1]):
        return False
    try:
        parse_float(last[-1].replace(",", "."))
    except ValueError:
        return re.fullmatch(r"[-+.\d]+([eEdD][+-]?)?", last[-1]) is not None
    return looks_cut(last[-1], [words[-1] for words in above] or last[-3:-1])


def _parse_comment(
    block: Block, reading: Reading, known: dict[tuple[str, str], np.ndarray]
) -> tuple[Frame, str]:
    frame = Frame(block.index_in_file, _UNSET, _UNSET, line=block.line)
    comment, properties = block.comment, _PLAIN_PROPERTIES
    take_ipi_comment(comment, frame, reading)
    if "=" not in comment:
        if comment.strip():
            frame.values["comment"] = comment.strip()
        return frame, properties
    try:
        pairs = split_pairs(comment)
    except ValueError as error:
        raise reading.error(f"{error}. Fix the line.", frame.index, frame.line) from None
    for before, (key, text) in zip(["", *pairs], pairs.items(), strict=False):
        name = key.lower()
        if text is None:
            if name in ("properties", "lattice", "pbc") or unused_label_keys([key], False):
                raise reading.error(
                    f"{key}= has no value. Give one or remove the key.", frame.index, frame.line
                )
            frame.values[key] = ""
        elif text == "T" and _is_unit_of(before, key):
            frame.values[f"{before}_unit"] = key
        elif name == "properties":
            properties = text
        elif name in ("lattice", "pbc"):
            if (name, text) not in known:
                known[name, text] = _parse_box(name, text, frame, reading)
            setattr(frame, "cell" if name == "lattice" else "pbc", known[name, text])
        elif name == "config_type" and not text.startswith("_JSON "):
            frame.values[key] = text
        else:
            frame.values[key] = parse_value(text)
            if text == "T" and _NUMBER.fullmatch(key) and "properties" in comment.lower():
                raise reading.error(
                    f"the number {key} belongs to no key. Write numbers without spaces, and put "
                    'quotes round several, as in stress="1 2 3 4 5 6".',
                    frame.index,
                    frame.line,
                )
    return frame, properties


def _is_unit_of(key: str, word: str) -> bool:
    """Whether a word is a unit for the label before it, as in `energy=-76.4 Hartree`."""
    found = classify(key, False)
    return bool(found and word != "Au" and units.spelled(word, units.QUANTITY_OF_WORD[found[1]]))


def _parse_box(name: str, text: str, frame: Frame, reading: Reading) -> np.ndarray:
    if name == "lattice":
        return as_numbers(reading, frame, "Lattice", parse_value(text), (9,)).reshape(3, 3)
    try:
        return parse_pbc(text.strip("[]{}"))
    except ValueError as error:
        raise reading.error(f"pbc is {text!r}; {error}", frame.index, frame.line) from None


def _parse_properties(text: str, frame: Frame, reading: Reading) -> list[_Column]:
    words = text.strip().split(":")
    columns = [
        _Column(name, kind.upper(), int(width))
        for name, kind, width in zip(words[::3], words[1::3], words[2::3], strict=False)
        if name and kind.upper() in _KINDS and re.fullmatch("[1-9][0-9]{0,5}", width)
    ]
    if (
        3 * len({column.name for column in columns}) != len(words)
        or sum(column.width for column in columns) > MOST_COLUMNS
    ):
        raise reading.error(
            f"Properties={text[:200]} is malformed. Write name:type:count for each column, once, "
            f"as in {_PLAIN_PROPERTIES}:forces:R:3.",
            frame.index,
            frame.line,
        )
    return columns


def _parse_atoms(pending: dict[str, list[tuple[Frame, list[str]]]], reading: Reading) -> None:
    for properties, members in pending.items():
        first = members[0][0]
        columns = _parse_properties(properties, first, reading)
        arrays = _parse_quickly(columns, [line for _, lines in members for line in lines])
        if arrays is None:
            arrays = _parse_slowly(columns, members, reading)
        positions = _take(arrays, ("pos", "positions", "position"), "fi", (3,))
        numbers = _take_numbers(arrays, members, reading)
        if positions is None or numbers is None:
            raise reading.error(
                f"Properties must have the columns {_PLAIN_PROPERTIES}.", first.index, first.line
            )
        start = 0
        for frame, lines in members:
            span = slice(start, start + len(lines))
            frame.numbers, frame.positions = numbers[span], positions[span]
            frame.columns = {name: array[span] for name, array in arrays.items()}
            start = span.stop
    pending.clear()


def _take(
    arrays: dict[str, np.ndarray], names: tuple[str, ...], kinds: str, shape: tuple[int, ...]
) -> np.ndarray | None:
    for wanted in names:
        for name, array in arrays.items():
            if name.lower() == wanted and array.dtype.kind in kinds and array.shape[1:] == shape:
                return arrays.pop(name)
    return None


def _take_numbers(
    arrays: dict[str, np.ndarray], members: list[tuple[Frame, list[str]]], reading: Reading
) -> np.ndarray | None:
    species = _take(arrays, ("species", "element", "symbols"), "Ui", ())
    stated = _take(arrays, ("z", "numbers"), "i", ())
    if species is None and stated is None:
        species = _take(arrays, ("type",), "Ui", ())
    if species is None or (
        stated is not None and reading.options.elements is None and not str(species[0]).isalpha()
    ):
        return stated
    names, first_rows, inverse = np.unique(species, return_index=True, return_inverse=True)
    ends = np.cumsum([len(lines) for _, lines in members])

    def place(row: int) -> str:
        member = int(np.searchsorted(ends, row, side="right"))
        frame, lines = members[member]
        return reading.place(frame.index, (frame.line or 0) + 1 + row - ends[member] + len(lines))

    # The place of the first name that is no symbol is the one worth reporting.
    odd = [row for name, row in zip(names, first_rows, strict=True) if not is_symbol(str(name))]
    numbers = numbers_of_types(names, reading.options.type_map, place(min(odd, default=0)))[inverse]
    if stated is not None and reading.options.elements is None:
        for row in np.flatnonzero(stated != numbers)[:1]:
            by_species = spell_option("elements", f"{species[row]}:{species[row]}")
            raise PotfitError(
                f"{place(row)}: the species is {species[row]}, but Z is {stated[row]}. Fix one, "
                f"or let the species count with {by_species}."
            )
    return numbers


def _parse_quickly(columns: list[_Column], lines: list[str]) -> dict[str, np.ndarray] | None:
    if len(lines[0].split()) != sum(column.width for column in columns):
        return None
    dtype = [(f"c{slot}", _KINDS[c.kind], (c.width,)) for slot, c in enumerate(columns)]
    try:
        table = np.loadtxt(lines, dtype=dtype, comments=None, ndmin=1)
        if len(table) != len(lines):
            return None
        return {c.name: _finish(c, table[f"c{slot}"]) for slot, c in enumerate(columns)}
    except (ValueError, OverflowError, KeyError):
        return None


def _finish(column: _Column, table: np.ndarray) -> np.ndarray:
    if column.kind == "L":
        truths = [TRUTH_VALUES[str(word).lower()] for word in table.flat]
        table = np.array(truths).reshape(table.shape)
    elif column.kind == "S":
        words = table.ravel().tolist()
        joined = "".join(words)
        if '"' in joined or not joined.isascii() or max(map(len, words)) > LONGEST_WORD:
            raise ValueError("quotes and encodings need the slow path")
        table = table.astype(str)
    return np.ascontiguousarray(table[:, 0] if column.width == 1 else table)


def _parse_slowly(
    columns: list[_Column], members: list[tuple[Frame, list[str]]], reading: Reading
) -> dict[str, np.ndarray]:
    kinds = [column.kind for column in columns for _ in range(column.width)]
    rows = []
    for frame, lines in members:
        for line, text in enumerate(lines, (frame.line or 0) + 1):
            found = _WORD.findall(text)
            words = [bare or re.sub(r"\\(.)", r"\1", quoted) for quoted, bare in found]
            if len(words) > len(kinds) and words[len(kinds)].startswith("#"):
                words = words[: len(kinds)]
            if len(words) != len(kinds):
                raise reading.error(
                    f"expected an atom with {len(kinds)} columns, found {len(words)}. Check the "
                    "frame's atom count, and that its Properties list every column, as in "
                    f"Properties={_PLAIN_PROPERTIES}:forces:R:3.",
                    frame.index,
                    line,
                )
            try:
                rows.append([_parse_word(*pair) for pair in zip(words, kinds, strict=True)])
            except ValueError as error:
                raise reading.error(str(error), frame.index, line) from None
    arrays, start = {}, 0
    for column in columns:
        table = np.array([row[start : start + column.width] for row in rows])
        arrays[column.name] = table[:, 0] if column.width == 1 else table
        start += column.width
    return arrays


def _parse_word(word: str, kind: str) -> Any:
    try:
        if kind == "S" and len(word) <= LONGEST_WORD:
            return word
        if kind == "L":
            return TRUTH_VALUES[word.lower()]
        if kind == "I" and re.fullmatch(r"[+-]?[0-9]{1,19}(\.0*)?", word):
            return np.int64(int(word.partition(".")[0]))
        if kind == "R":
            return parse_float(word)
    except (KeyError, ValueError, OverflowError):
        pass
    wanted = {"R": "a number", "I": "an integer", "L": "T or F", "S": "a short word"}[kind]
    raise ValueError(f"{word[:40]!r} is not {wanted}. {advise_on_number(word)}")
