"""The frames and atoms with the largest errors."""

import math
from typing import Any

import numpy as np
from ase.symbols import Symbols

from potfit.data.elements import chemical_symbols, type_names
from potfit.data.labels import FORCES, Quantity
from potfit.evaluation.columns import atom_errors, error_column, force_errors, frame_errors, places
from potfit.evaluation.grouping import plain
from potfit.inference.predictions import Predictions
from potfit.support.tables import Column, Table
from potfit.support.wording import in_thousandths, thousandth_of

# No target has this name.
ATOMS = " atoms"
_PLACE = {"file": Column("file", str, True), "frame": Column("frame")}
_GROUP = {"config_type": Column("config_type", str, True)}
_ATOM_COLUMNS = {
    **_PLACE,
    "atom": Column("atom"),
    "element": Column("element", str, True),
    **_GROUP,
    "force": Column("force, meV/Å", in_thousandths),
    "force_error": Column("error, meV/Å", in_thousandths),
    "angle": Column("angle", "{:.1f}°".format),
    "force_uncertainty": Column("uncertainty, meV/Å", in_thousandths),
}


class Worst:
    """The `count` worst frames by each target, and atoms, of the parts of a set in their order."""

    def __init__(self, count: int, only: str | None = None) -> None:
        self._count, self._only, self._frames_seen = count, only, 0
        self._rows: dict[str, list[dict[str, Any]]] = {}
        self._quantities: dict[str, Quantity] = {}

    def add(self, predictions: Predictions) -> None:
        data, by_frame = predictions.data, frame_errors(predictions)
        types, groups = type_names(data), data.frame_fields.get("config_type")
        for quantity, (_, labels) in predictions.pairs.items():
            self._quantities[quantity.name], labelled = quantity, np.isfinite(labels).any(axis=1)
            if quantity.label == FORCES and self._only in (None, ATOMS):
                atoms = self._largest(force_errors(predictions), labelled)
                self._keep(ATOMS, "force_error", atom_errors(predictions, atoms), groups)
            if quantity.label.per_atom:
                labelled = np.logical_or.reduceat(labelled, data.offsets[:-1])
            if labelled.any() and self._only in (None, quantity.name):
                frames = self._largest(by_frame[error_column(quantity)], labelled)
                spans = (data.numbers[slice(*data.offsets[i : i + 2])] for i in frames)
                columns = places(data, frames)
                columns["formula"] = np.array([_formula(numbers, types) for numbers in spans])
                columns |= {key: values[frames] for key, values in by_frame.items()}
                self._keep(quantity.name, error_column(quantity), columns, groups)
        self._frames_seen += len(data)

    def _largest(self, errors: np.ndarray, labelled: np.ndarray) -> np.ndarray:
        candidates = np.flatnonzero(labelled)
        badness = np.where(np.isnan(errors), np.inf, np.abs(errors))[candidates]
        return candidates[np.argsort(-badness, kind="stable")[: self._count]]

    def _keep(self, name: str, ranked: str, columns: dict[str, np.ndarray], groups: Any) -> None:
        rows = self._rows.setdefault(name, [])
        for values in zip(*(column.tolist() for column in columns.values()), strict=True):
            row = dict(zip(columns, values, strict=True))
            # A NaN in the ranked column is a failed prediction, and elsewhere mostly no label.
            row |= {key: plain(value) for key, value in row.items() if key != ranked}
            row["config_type"] = None if groups is None else plain(groups[row["index"]])
            rows.append(row | {"index": row["index"] + self._frames_seen})
        rows.sort(key=lambda row: -math.inf if math.isnan(row[ranked]) else -abs(row[ranked]))
        del rows[self._count :]

    def table(self, name: str, count: int) -> Table:
        """The worst first. `name` is a target, or ATOMS."""
        rows = self._rows[name][:count]
        keys = dict.fromkeys(key for row in rows for key in row)
        columns = _ATOM_COLUMNS if name == ATOMS else self._frame_columns(self._quantities[name])
        return Table([keys | row for row in rows], columns)

    def _frame_columns(self, ranked: Quantity) -> dict[str, Column]:
        columns = _PLACE | _GROUP | {"formula": Column("formula", str, True)}
        for own in self._quantities.values():
            if own == ranked or not (own.is_total or own.label == ranked.label):
                name = own.label.noun + " RMSE" * ("_rmse" in error_column(own))
                columns[error_column(own)] = Column(
                    f"{name}, {thousandth_of(own.unit)}", in_thousandths
                )
        return columns | {"rms_force_uncertainty": _ATOM_COLUMNS["force_uncertainty"]}


def _formula(numbers: np.ndarray, names: dict[int, str]) -> str:
    if all(name == chemical_symbols[number] for number, name in names.items()):
        return str(Symbols(numbers).get_chemical_formula())
    # A bead's name may end in a digit.
    counts = zip(*np.unique(numbers, return_counts=True), strict=True)
    return ", ".join(f"{count} {names[number]}" for number, count in counts)
