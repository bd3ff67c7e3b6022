"""`Value` and `Properties`: what `compute_properties` finds, as a table and as JSON."""

import dataclasses
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from potfit.support.destinations import PathLike
from potfit.support.tables import Column, ShownAsTable, Table, for_json


@dataclasses.dataclass(frozen=True, eq=False)
class Value:
    """A number, a list of numbers, or a curve.

    Attributes:
        value, reference: The potential's, and that of the reference if there is one.
        remark: What else a reader must know, such as which site it is for.
        x, x_name: For a curve, its (points,) places and their name with the unit.
        names: For a list, those of its entries. For bands, those of the points that have one.
        uncertain: Whether the potential met a structure that it does not know on the way. It is
            None for a method without an uncertainty.
    """

    name: str
    value: Any
    unit: str
    remark: str = ""
    x: np.ndarray | None = None
    x_name: str = ""
    names: tuple[str, ...] = ()
    uncertain: bool | None = None
    reference: Any = None

    @property
    def difference(self) -> float | None:
        """From the reference: with its sign for a number, and else the mean absolute one."""
        if self.reference is None or self.value is None:
            return None
        differences = np.subtract(self.value, self.reference)
        return float(np.nanmean(np.abs(differences)) if differences.ndim else differences)


# A group of properties gives them in lists. Those of one list are marked as uncertain together.
Found = Iterator[list[Value]]


@dataclasses.dataclass(frozen=True, repr=False, eq=False)
class Properties(ShownAsTable, Mapping[str, Value]):
    """A mapping from names to values, which prints as a table.

    Attributes:
        subject: The formula, with the space group of a crystal.
        methods: The names of the potential, and of the reference if there is one.
        notes: What was left out, and why.
    """

    subject: str
    methods: tuple[str, ...]
    by_name: dict[str, Value]
    notes: list[str]

    def __getitem__(self, name: str) -> Value:
        return self.by_name[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self.by_name)

    def __len__(self) -> int:
        return len(self.by_name)

    def to_dict(self) -> dict[str, dict[str, Any]]:
        """Plain values for JSON: "value", "unit" and "uncertain", and what else each one has."""

        def plain(own: Value) -> dict[str, Any]:
            always = {"value": own.value, "unit": own.unit, "uncertain": own.uncertain}
            others = for_json(own)
            return for_json(always) | {
                key: value
                for key, value in others.items()
                if key != "name" and value not in (None, "", [])
            }

        return {name: plain(own) for name, own in self.items()}

    def write_report(self, path: PathLike) -> None:
        """Write the table and a plot of each curve as one HTML file."""
        from potfit.report import write_properties_report

        write_properties_report(path, self)

    def _table(self) -> Table:
        rows = [
            vars(own)
            | {
                "difference": _difference(own),
                "remark": "; ".join(filter(None, ["uncertain" * bool(own.uncertain), own.remark])),
            }
            for own in self.values()
        ]
        columns = {
            "name": Column(self.subject, str, True),
            "value": Column("value", _shown),
            "reference": Column("reference", _shown),
            "unit": Column("unit", str, True),
            "difference": Column("difference"),
            "remark": Column("", str, True),
        }
        marked = any(own.uncertain for own in self.values())
        mark = "A value marked uncertain needed structures that are unlike the training frames."
        return Table(rows, columns, [mark] * marked + self.notes)


def _shown(value: Any) -> str:
    if np.ndim(value):
        return f"{np.nanmin(value).round(4) + 0.0:.4g} to {np.nanmax(value):.4g}"
    return f"{value:.4g}"


def _difference(own: Value) -> str | None:
    if (difference := own.difference) is None:
        return None
    if np.ndim(own.value):
        return f"{difference:.2g} on average"
    share = f" ({difference / abs(own.reference):+.1%})" if own.reference else ""
    return f"{difference:+.3g}{share}"
