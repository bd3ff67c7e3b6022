"""Walking through a text file whose frames are made of keyword lines and tables."""

import collections
import itertools
from collections.abc import Callable
from pathlib import Path
from typing import IO

import numpy as np

from potfit.data.formats.damage import unreadable
from potfit.data.formats.numbers import looks_cut, parse_floats
from potfit.data.reading.frames import Frame, Reading
from potfit.support.files import open_text


class EndOfFile(Exception):
    """The file ended where a frame needs more."""


class Cursor:
    """A position in a text file. `line` is the number of the line that was read last."""

    def __init__(self, file: IO[str], comment: str | tuple[str, ...] | None) -> None:
        self.line = 0
        self.line_is_whole = True
        self.ended_in_table = False
        self._file = file
        self._comments = (comment,) if isinstance(comment, str) else comment or ()
        self._ahead: list[str] | None = None
        self._unread: collections.deque[str] = collections.deque()

    def peek(self) -> list[str]:
        """The words of the next line that has any, or none at the end of the file."""
        while self._ahead is None:
            text = self._unread.popleft() if self._unread else self._file.readline()
            if not text:
                return []
            self.line += 1
            self.line_is_whole = text[-1] == "\n"
            words = text.strip("\x1a").split()
            if words and not words[0].startswith(self._comments):
                self._ahead = words
        return self._ahead

    def words(self) -> list[str]:
        """Like `peek`, but moves on, and raises EndOfFile."""
        words, self._ahead = self.peek(), None
        if not words:
            raise EndOfFile
        return words

    def table(self, rows: int, width: int) -> np.ndarray:
        """(rows, width) words of the next lines."""
        table = self._plain_rows(rows, width)
        for _ in range(rows - len(table)):
            table.append(self.words())
            if len(table[-1]) != width:
                raise ValueError(
                    f"expected {width} columns, found {len(table[-1])}. Check the atom count."
                )
        self.ended_in_table = not self.line_is_whole
        if self.ended_in_table and looks_cut(table[-1][-1], [row[-1] for row in table[:-1]]):
            raise EndOfFile
        return np.array(table, dtype=object)

    def _plain_rows(self, rows: int, width: int) -> list[list[str]]:
        """All rows at once, or none if a line needs the care of `peek`."""
        if self._ahead is not None or self._unread:
            return []
        lines = list(itertools.islice(self._file, rows))
        text, table = "".join(lines), list(map(str.split, lines))
        plain = text.isascii() and "\x1a" not in text and text.endswith("\n")
        commented = any(comment in text for comment in self._comments)
        if not (plain and width) or commented or set(map(len, table)) != {width}:
            self._unread.extend(lines)
            return []
        self.line += len(lines)
        return table

    def floats(self, table: np.ndarray) -> np.ndarray:
        """The numbers in columns of the table that was read last."""
        try:
            return table.astype(float)
        except ValueError:
            last, rows = self.line, []
            for line, row in enumerate(table.reshape(len(table), -1), last - len(table) + 1):
                self.line = line
                rows.append(parse_floats(row))
            return np.reshape(rows, table.shape)


def read_frames(
    path: Path,
    reading: Reading,
    parse_frame: Callable[[Cursor, int, Reading], Frame],
    comment: str | tuple[str, ...] | None = None,
) -> None:
    """Call `parse_frame` until the file ends. Its ValueError gets the frame and the line."""
    with open_text(path) as file:
        cursor = Cursor(file, comment)
        while cursor.peek():
            index = len(reading.frames)
            try:
                reading.frames.append(parse_frame(cursor, index, reading))
            except (EndOfFile, ValueError) as error:
                if isinstance(error, ValueError) and cursor.line_is_whole:
                    raise reading.error(str(error), index, cursor.line) from None
                reading.cut_short(index, cursor.line)
                return
            except (IndexError, KeyError, AssertionError, OverflowError) as error:
                raise unreadable(reading, error, cursor.line) from error
        if cursor.ended_in_table:
            reading.notes.append("the last line has no line break; check that it is whole")


def take_vectors(columns: dict[str, np.ndarray], pattern: str) -> np.ndarray | None:
    """Remove and stack the columns that `pattern` names with x, y and z, if the table has them."""
    names = [pattern.format(axis) for axis in "xyz"]
    missing = [name for name in names if name not in columns]
    if len(missing) == 3:
        return None
    if missing:
        raise ValueError(f"the column {missing[0]} is missing from {', '.join(names)}. Add it.")
    return np.column_stack([columns.pop(name) for name in names])


def parse_count(words: list[str]) -> int:
    """The one whole number among `words`."""
    if len(words) != 1 or not words[0].isdecimal() or len(words[0]) > 30:
        raise ValueError(f"expected a count, found {' '.join(words)[:40]!r}. Fix the line.")
    return int(words[0])
