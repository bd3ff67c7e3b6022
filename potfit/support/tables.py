"""`Table`: rows that print, display in a notebook, and convert to pandas and CSV."""

import csv
import math
import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

from potfit.data.display import html_table, text_table
from potfit.exceptions import PotfitError
from potfit.support.atomic_write import atomic_path
from potfit.support.destinations import check_destination, marked_by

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

    def __init__(self, rows: Iterable[dict[str, Any]], columns: Mapping[str, Column]) -> None:
        self._rows, self._columns = list(rows), dict(columns)

    def __len__(self) -> int:
        return len(self._rows)

    def __getitem__(self, index: Any) -> Any:
        found = self._rows[index]
        return Table(found, self._columns) if isinstance(index, slice) else dict(found)

    def to_pandas(self) -> "pandas.DataFrame":
        """The rows as a data frame."""
        return data_frame(self._rows)

    def write(self, path: str | os.PathLike[str]) -> None:
        """Write the rows as CSV, atomically."""
        write_csv(path, list(self._rows[0]) if self else [], (row.values() for row in self._rows))

    def __repr__(self) -> str:
        return text_table(*self._cells()) + self._rest("\n{}") if self else "(no rows)"

    def _repr_html_(self) -> str:
        return html_table(*self._cells()) + self._rest("<p>{}</p>") if self else "<p>(no rows)</p>"

    def _rest(self, form: str) -> str:
        more = len(self) - _MOST_SHOWN
        return form.format(f"... and {more:,} more rows") if more > 0 else ""

    def _cells(self) -> tuple[list[list[str]], list[bool]]:
        rows = self._rows[:_MOST_SHOWN]
        filled = {
            key: column
            for key, column in self._columns.items()
            if any(row.get(key) is not None for row in rows)
        }
        cells = [[column.heading for column in filled.values()]]
        for row in rows:
            cells.append(
                [c.missing if row[key] is None else c.show(row[key]) for key, c in filled.items()]
            )
        return cells, [column.is_text for column in filled.values()]


def data_frame(values: Any) -> "pandas.DataFrame":
    """A data frame of rows or of columns."""
    try:
        import pandas
    except ImportError:
        raise PotfitError("to_pandas needs pandas. Install it: pip install pandas") from None
    return pandas.DataFrame(values)


def write_csv(
    path: str | os.PathLike[str], names: Sequence[str], rows: Iterable[Iterable[Any]]
) -> None:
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
    """Nested tables, lists and mappings as plain values. JSON has no NaN, so that becomes None."""
    if isinstance(value, Mapping):
        return {key: for_json(item) for key, item in value.items()}
    if isinstance(value, Table | list):
        return [for_json(item) for item in value]
    return None if isinstance(value, float) and not math.isfinite(value) else value
