"""Results that print, display in a notebook, and convert to pandas, CSV and JSON."""

import base64
import csv
import dataclasses
import functools
import io
import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from potfit.exceptions import PotfitError
from potfit.support.destinations import PathLike, atomic_path, check_destination, marked_by
from potfit.support.wording import printable

if TYPE_CHECKING:
    import pandas

_MOST_SHOWN = 200
# A spreadsheet runs a cell that starts with one of these as a formula.
_FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r", "\n")


class Column(NamedTuple):
    """How the values under one key are shown."""

    heading: str
    show: Callable[[Any], str] = str
    is_text: bool = False
    missing: str = ""


class Table(Sequence[dict[str, Any]]):
    """A list of rows, each a dictionary with values in eV and Å, or None. It is shown in meV."""

    def __init__(
        self,
        rows: Iterable[dict[str, Any]],
        columns: Mapping[str, Column],
        notes: Iterable[str] = (),
    ) -> None:
        self._rows, self._columns, self.notes = list(rows), dict(columns), list(notes)

    def __len__(self) -> int:
        return len(self._rows)

    def __getitem__(self, index: Any) -> Any:
        found = self._rows[index]
        return Table(found, self._columns) if isinstance(index, slice) else dict(found)

    def to_pandas(self) -> "pandas.DataFrame":
        """The rows as a data frame."""
        return data_frame(self._rows)

    def write(self, path: PathLike) -> None:
        """Write the rows as CSV, atomically."""
        write_csv(path, list(self._rows[0]) if self else [], (row.values() for row in self._rows))

    def __repr__(self) -> str:
        import rich.table
        from rich.text import Text

        headings, rows, on_left, notes = self._cells()
        table = rich.table.Table.grid(padding=(0, 2))
        for left in on_left:
            table.add_column(justify="left" if left else "right")
        for row in [headings, *rows] if rows else ():
            table.add_row(*(Text(printable(cell)) for cell in row))
        return "\n".join([*plain_lines(table), *map(printable, notes)])

    def _repr_html_(self) -> str:
        return html_of("table", *self._cells())

    def _cells(self) -> tuple[list[str], list[list[str]], list[bool], list[str]]:
        """The headings, the rows, whether each column is text, and the notes."""
        rows, more = self._rows[:_MOST_SHOWN], len(self) - _MOST_SHOWN
        filled = {k: c for k, c in self._columns.items() if any(r.get(k) is not None for r in rows)}
        cells = [
            [c.missing if row[key] is None else c.show(row[key]) for key, c in filled.items()]
            for row in rows
        ]
        notes = [f"... and {more:,} more rows"] * (more > 0) + self.notes
        headings, on_left = (
            [c.heading for c in filled.values()],
            [c.is_text for c in filled.values()],
        )
        return headings, cells, on_left, notes if notes or rows else ["(no rows)"]


class ShownAsTable:
    """A result that prints and displays as its `_table`."""

    def _table(self) -> Table:
        raise NotImplementedError

    def __repr__(self) -> str:
        return repr(self._table())

    def _repr_html_(self) -> str:
        return self._table()._repr_html_()


class ShownAsText:
    """A result that prints and displays as its `_text`."""

    def _text(self) -> str:
        raise NotImplementedError

    def __repr__(self) -> str:
        return printable(self._text(), "\n")

    def _repr_html_(self) -> str:
        return html_of("lines", self._text())


def plain_lines(renderable: Any) -> list[str]:
    """What rich draws, without colours and never wrapped."""
    from rich.console import Console

    text = io.StringIO()
    Console(file=text, width=10**6, color_system=None, force_jupyter=False).print(renderable)
    return [line.rstrip() for line in text.getvalue().splitlines()]


def data_frame(values: Any) -> "pandas.DataFrame":
    """A data frame of rows or of columns."""
    try:
        import pandas
    except ImportError:
        raise PotfitError("to_pandas needs pandas. Install it: pip install pandas") from None
    return pandas.DataFrame(values)


def write_csv(path: PathLike, names: Sequence[str], rows: Iterable[Iterable[Any]]) -> None:
    """Text that a spreadsheet would run as a formula gets an apostrophe in front."""
    heading = ",".join(f'"{name}"' for name in names[:4]).encode()
    with (
        atomic_path(
            check_destination(path, is_own=marked_by(heading) if names else None)
        ) as temporary,
        temporary.open("w", newline="", encoding="utf-8", errors="replace") as file,
    ):
        writer = csv.writer(file, quoting=csv.QUOTE_NONNUMERIC)
        writer.writerow(map(_as_cell, names))
        writer.writerows(map(_as_cell, row) for row in rows)


def _as_cell(value: Any) -> Any:
    if value is None or isinstance(value, int | float):
        return value
    text = str(value)
    return "'" + text if text.lstrip(" ").startswith(_FORMULA_STARTS) else text


def for_json(value: Any) -> Any:
    """Nested results as plain values. JSON has no NaN, so what is not finite becomes None."""
    if isinstance(value, np.ndarray | np.generic):
        return for_json(value.tolist())
    if isinstance(value, Mapping) or dataclasses.is_dataclass(value):
        items = value if isinstance(value, Mapping) else vars(value)
        return {key: for_json(item) for key, item in items.items()}
    if isinstance(value, Table | list | tuple):
        return list(map(for_json, value))
    return None if isinstance(value, float) and not math.isfinite(value) else value


def render(template: str, **values: Any) -> str:
    """`template` is a path within the package."""
    return str(_environment().get_template(template).render(values))


def html_of(macro: str, *arguments: Any) -> str:
    """What a macro of display.html gives."""
    return str(
        getattr(_environment().get_template("support/display.html").module, macro)(*arguments)
    )


@functools.cache
def _environment() -> Any:
    import jinja2

    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(Path(__file__).parents[1]),
        autoescape=True,
        finalize=lambda value: printable(value, "\n") if type(value) is str else value,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters["base64"] = lambda content: base64.b64encode(content).decode()
    return environment
