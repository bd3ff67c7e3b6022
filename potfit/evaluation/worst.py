"""The frames and atoms with the largest errors."""

import math
from typing import Any

import numpy as np
from ase.symbols import Symbols

from potfit.data.elements import chemical_symbols, type_names
from potfit.evaluation.columns import atom_errors, force_errors, frame_errors, places
from potfit.evaluation.errors import UNITS, in_thousandths
from potfit.evaluation.grouping import plain
from potfit.inference.predictions import Predictions, pairs
from potfit.support.tables import Column, Table

ATOMS = "atoms"
_RANKED_BY = {
    "energy": "energy_error",
    "energy_per_atom": "energy_error_per_atom",
    "forces": "force_rmse",
    "stress": "stress_rmse",
    ATOMS: "force_error",
}
_PLACE = {"file": Column("file", str, True), "frame": Column("frame")}
_GROUP = {"config_type": Column("config_type", str, True)}
_FRAME_COLUMNS = {
    **_PLACE,
    **_GROUP,
    "formula": Column("formula", str, True),
    "energy_error": Column("energy, meV", in_thousandths),
    "energy_error_per_atom": Column("energy, meV/atom", in_thousandths),
    "force_rmse": Column("force RMSE, meV/Å", in_thousandths),
    "stress_rmse": Column("stress RMSE, meV/Å³", in_thousandths),
    "rms_force_uncertainty": Column("uncertainty, meV/Å", in_thousandths),
}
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

    def __init__(self, count: int, lists: tuple[str, ...] = (*UNITS, ATOMS)) -> None:
        self.count = count
        self._rows: dict[str, list[dict[str, Any]]] = {name: [] for name in lists}
        self._frames_seen = 0

    def add(self, predictions: Predictions) -> None:
        data, by_frame = predictions.data, frame_errors(predictions)
        types = type_names(data)
        labelled = {name: np.isfinite(labels).any(axis=1) for name, _, labels in pairs(predictions)}
        if "forces" in labelled:
            labelled[ATOMS] = labelled["forces"]
            labelled["forces"] = np.logical_or.reduceat(labelled[ATOMS], data.offsets[:-1])
        for name, rows in self._rows.items():
            if name not in labelled or not labelled[name].any():
                continue
            if name == ATOMS:
                atoms = self._largest(force_errors(predictions), labelled[name])
                columns = atom_errors(predictions, atoms)
            else:
                frames = self._largest(by_frame[_RANKED_BY[name]], labelled[name])
                spans = (data.numbers[slice(*data.offsets[i : i + 2])] for i in frames)
                columns = places(data, frames)
                columns["formula"] = np.array([_formula(numbers, types) for numbers in spans])
                columns |= {key: values[frames] for key, values in by_frame.items()}
            groups = data.frame_fields.get("config_type")
            for values in zip(*(column.tolist() for column in columns.values()), strict=True):
                row = dict(zip(columns, values, strict=True))
                # A NaN in the ranked column is a failed prediction, and elsewhere mostly no label.
                row |= {k: plain(v) for k, v in row.items() if k != _RANKED_BY[name]}
                row["config_type"] = None if groups is None else plain(groups[row["index"]])
                rows.append(row | {"index": row["index"] + self._frames_seen})
            rows.sort(key=lambda row, key=_RANKED_BY[name]: -_badness(row[key]))  # type: ignore[misc]
            del rows[self.count :]
        self._frames_seen += len(data)

    def _largest(self, errors: np.ndarray, labelled: np.ndarray) -> np.ndarray:
        candidates = np.flatnonzero(labelled)
        badness = np.where(np.isnan(errors), np.inf, np.abs(errors))[candidates]
        return candidates[np.argsort(-badness, kind="stable")[: self.count]]

    def table(self, name: str, count: int) -> Table:
        """The worst first. `name` is a target, or ATOMS."""
        columns = dict(_ATOM_COLUMNS if name == ATOMS else _FRAME_COLUMNS)
        columns.pop("energy_error_per_atom" if name == "energy" else "energy_error", None)
        rows = self._rows[name][:count]
        keys = dict.fromkeys(key for row in rows for key in row)
        return Table([keys | row for row in rows], columns)


def _formula(numbers: np.ndarray, names: dict[int, str]) -> str:
    if all(name == chemical_symbols[number] for number, name in names.items()):
        return str(Symbols(numbers).get_chemical_formula())
    # A bead's name may end in a digit.
    counts = zip(*np.unique(numbers, return_counts=True), strict=True)
    return ", ".join(f"{count} {names[number]}" for number, count in counts)


def _badness(error: float) -> float:
    return math.inf if math.isnan(error) else abs(error)
