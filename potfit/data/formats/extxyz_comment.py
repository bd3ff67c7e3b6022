"""The comment line of XYZ files: extended XYZ's keys and values, and i-PI's cell and units."""

import re
from typing import Any

import numpy as np

from potfit.data.formats import field_json
from potfit.data.formats.numbers import parse_float, parse_floats
from potfit.data.reading.frames import Frame, Reading
from potfit.support.wording import spell_option

_QUOTED = r'"(?:[^"\\]|\\.)*+"'
_PAIR = re.compile(
    rf"""((?<!\\){_QUOTED}|[^\s="]++)(?:\s*+(=)(?!\s+[^\s="]+=)\s*+"""
    rf"""({_QUOTED}|'[^']*+'(?!\S)|\{{[^{{}}]*+\}}|\[(?:[^\[\]]|\[[^\[\]]*+\])*+\]|\S*+)|\s*+(=))?"""
)
_INTEGER = re.compile(r"[+-]?(?:0|[1-9][0-9]{0,17})")
_INTEGERS = re.compile(r"[-+0-9\s]+")
_DECIMAL_COMMA = re.compile(r"(?:^|\s)[+-]?\d+,\d+(?:[eE][+-]?\d+)?(?:\s|$)")
_TRUTHS = {"T": True, "F": False} | {
    spelling: truth
    for truth in (True, False)
    for spelling in (str(truth), str(truth).lower(), str(truth).upper())
}
_BARE = re.compile(r"""[^\s="'\\\[\]{},]+""")
_TYPOGRAPHIC_QUOTES = re.compile(r"(=\s*)[“„]([^“”\"]*)[”“]")
_CELL = re.compile(r"CELL[(\[{](abcABC|H|GENH)[)\]}]:")
_UNIT = re.compile(r"\b(\w+)\{(\w*)\}")
_POSITIONS = ("positions", "x_centroid", "x_centroid_even", "x_centroid_odd")


def split_pairs(line: str) -> dict[str, str | None]:
    """The text of each key's value, without its quotes; None where nothing follows its `=`.

    ValueError says what is wrong.
    """
    if not line.isascii() and '"' not in line:
        line = _TYPOGRAPHIC_QUOTES.sub(r'\1"\2"', line)
    pairs: dict[str, str | None] = {}
    for key, equals, text, last_equals in _PAIR.findall(line):
        if key[0] == '"':
            key = _unquote(key)
        if not text:
            text = None if equals or last_equals else "T"
        elif text[:1] == '"':
            if len(text) < 2 or text[-1] != '"':
                raise ValueError(f"the quote after {key}= is never closed")
            text = _unquote(text)
        elif len(text) > 1 and text[0] == text[-1] == "'":
            text = text[1:-1]
        if pairs.setdefault(key, text) != text:
            raise ValueError(f"the key {key!r} is there twice, with different values")
    return pairs


def _unquote(text: str) -> str:
    return re.sub(r'\\(["\\])', r"\1", text[1:-1]) if "\\" in text else text[1:-1]


def parse_value(text: str) -> Any:
    """A number, a truth value, an array of either, JSON, or else the text itself."""
    if text.startswith("_JSON "):
        try:
            return field_json.decode(text[6:])
        except (ValueError, RecursionError):
            return text
    bracketed = text[:1] + text[-1:] in ("[]", "{}")
    words = text.split()
    if bracketed or ("," in text and not _DECIMAL_COMMA.search(text)):
        words = re.sub(r"[\[\]{},]" if bracketed else ",", " ", text).split()
    if not words:
        return text
    if len(words) == 1 and not bracketed:
        word = words[0]
        if _INTEGERS.fullmatch(word):
            # Leading zeros and very many digits mark a name, which must stay as typed.
            return int(word) if _INTEGER.fullmatch(word) else text
        try:
            return _TRUTHS[word] if word in _TRUTHS else parse_float(word)
        except ValueError:
            return text
    array = _parse_array(words)
    if array is None:
        return text
    rows = text.count("[") - 1
    return array.reshape(rows, -1) if rows > 0 and len(array) % rows == 0 else array


def _parse_array(words: list[str]) -> np.ndarray | None:
    if all(word in _TRUTHS for word in words):
        return np.array([_TRUTHS[word] for word in words])
    if all(map(_INTEGER.fullmatch, words)):
        return np.array([int(word) for word in words])
    try:
        return np.array([parse_float(word) for word in words])
    except ValueError:
        return None


def format_pair(key: str, value: Any, always_text: bool = False) -> str:
    """`key=value` such that `split_pairs` and `parse_value` give the value back."""
    if isinstance(value, np.generic):
        value = value.item()
    if isinstance(value, bool):
        text = "T" if value else "F"
    elif isinstance(value, float) or (isinstance(value, int) and _INTEGER.fullmatch(str(value))):
        text = repr(value)
    elif isinstance(value, str) and _survives_as_text(value, always_text):
        text = value
    elif (
        isinstance(value, np.ndarray) and value.ndim == 1 < len(value) and value.dtype.kind in "bif"
    ):
        text = " ".join(format_words(value))
    else:
        text = "_JSON " + field_json.encode(value, key)
    return f"{_quote(key)}={_quote(text)}"


def format_words(values: np.ndarray) -> list[str]:
    """The shortest text of each value in a flat array that reads back exactly."""
    if values.dtype == bool:
        return ["T" if value else "F" for value in values.tolist()]
    return list(map(str, values.tolist()))


def _survives_as_text(text: str, always_text: bool) -> bool:
    if not text or not text.isprintable() or text.startswith("_JSON "):
        return False
    return always_text or isinstance(parse_value(text), str)


def _quote(text: str) -> str:
    if _BARE.fullmatch(text):
        return text
    return '"' + text.replace("\\", "\\\\").replace('"', '\\"') + '"'


def take_ipi_comment(comment: str, frame: Frame, reading: Reading) -> None:
    """If the line is i-PI's, give the frame its cell and the keys of its units."""
    if "CELL" not in comment or "Lattice=" in comment or not (match := _CELL.search(comment)):
        return
    size = 6 if match[1] == "abcABC" else 9
    try:
        frame.cell = _cell(match[1], parse_floats(comment[match.end() :].split()[:size], size))
    except ValueError as error:
        raise reading.error(f"in {match[0]} {error}", frame.index, frame.line) from None
    stated = dict(_UNIT.findall(comment, match.end()))
    cell_unit = stated.pop("cell", None)
    for quantity in stated.keys() - _POSITIONS:
        raise reading.error(
            f"the file holds i-PI's {quantity}, not positions. Name the file of positions; for "
            "labels, let i-PI write its format 'ase'.",
            frame.index,
            frame.line,
        )
    if stated and cell_unit is not None:
        # For i-PI, no unit and an automatic one are atomic units.
        for key, unit in (("length_unit", next(iter(stated.values()))), ("cell_unit", cell_unit)):
            frame.values[key] = "Bohr" if unit in ("", "automatic") else unit
    elif not reading.options.length_unit:
        raise reading.error(
            "i-PI's line does not name the units of both the positions and the cell. Add them, as "
            "in positions{angstrom} cell{angstrom}, or set "
            f"{spell_option('length_unit', 'UNIT')}.",
            frame.index,
            frame.line,
        )


def _cell(form: str, numbers: np.ndarray) -> np.ndarray:
    """(3, 3) with the vectors in rows. i-PI's own matrix H has them in columns."""
    if form != "abcABC":
        return numbers.reshape(3, 3).T if form == "H" else numbers.reshape(3, 3)
    from ase.geometry import cellpar_to_cell

    try:
        with np.errstate(all="ignore"):
            return cellpar_to_cell(numbers)
    except AssertionError:
        raise ValueError("no cell can have these three angles. Fix them.") from None
