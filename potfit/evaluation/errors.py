"""Errors of a potential over a whole data set."""

import dataclasses
import math
from collections.abc import Collection, Sequence
from typing import Any

import numpy as np

from potfit.data import Dataset
from potfit.data.labels import LABELS, Label, Quantity, quantities_of
from potfit.exceptions import PotfitError
from potfit.inference.predictions import Predictions
from potfit.support.tables import Column, ShownAsTable, Table
from potfit.support.wording import as_listed, in_thousandths, suggest, thousandth_of


@dataclasses.dataclass(frozen=True)
class TargetErrors:
    """Unweighted errors of one target in `unit`, over `count` energies or components."""

    mae: float
    rmse: float
    max: float
    count: int
    unit: str


class Errors(ShownAsTable, dict[str, TargetErrors]):
    """The errors of "energy", "energy_per_atom", "forces", "stress" and a model's own labels.

    Only those with labels are there. Values are in eV and Å. The table shows them in meV.
    """

    notes: Sequence[str] = ()

    def to_dict(self) -> dict[str, dict[str, Any]]:
        """Plain values, ready for JSON."""
        return {target: dataclasses.asdict(errors) for target, errors in self.items()}

    def _table(self) -> Table:
        rows = ({"target": target} | own for target, own in self.to_dict().items())
        return Table(rows, error_columns(), self.notes)


def error_columns(key: str = "") -> dict[str, Column]:
    """How rows of errors are shown, also in the groups of a key."""
    headings = {"mae": "MAE", "rmse": "RMSE", "median": "median", "p90": "90%", "p99": "99%"}
    headings |= {"max": "max", "bias": "bias"}
    return {
        "target": Column("target", lambda target: target.replace("_", " "), True),
        "group": Column(key, str, True, "(none)"),
        "unit": Column("unit", thousandth_of, True),
        **{name: Column(heading, in_thousandths) for name, heading in headings.items()},
        "relative": Column("relative", lambda share: f"{in_thousandths(share / 10)}%"),
        "angle": Column("angle", "{:.1f}°".format),
        "count": Column("count", "{:,}".format),
    }


class Tally:
    """Adds up errors part by part in float64, and divides once."""

    def __init__(self) -> None:
        # The count, the sum, the sum of squares and the largest of the absolute errors.
        self._totals: dict[Quantity, np.ndarray] = {}

    def add(self, predictions: Predictions) -> "Tally":
        """Count the errors wherever there is a label."""
        for quantity, (predicted, labels) in predictions.pairs.items():
            # The mask comes from the labels alone, so that a NaN prediction shows as a NaN error.
            errors = np.abs(predicted - labels)[np.isfinite(labels)]
            totals = self._totals.setdefault(quantity, np.zeros(4))
            totals[:3] += (errors.size, errors.sum(), np.square(errors).sum())
            totals[3] = errors.max(initial=totals[3])
        return self

    def errors(self) -> Errors:
        """The errors of all that was added."""
        errors = Errors()
        for quantity, totals in self._totals.items():
            count, total, squares, largest = totals.tolist()
            if count:
                sizes = total / count, math.sqrt(squares / count), largest
                errors[quantity.name] = TargetErrors(*sizes, int(count), quantity.unit)
        return errors


def require_target(target: str, present: Collection[str]) -> str:
    """The target as it is spelled here. Raise unless it is one of those that have errors."""
    known = [*quantities_of(LABELS), *present]
    if (target := as_listed(target, known)) not in known:
        raise PotfitError(f"There is no target {target!r}. {suggest(str(target), known)}")
    if target not in present:
        raise PotfitError(
            f"There are no errors of {target!r}: the frames have no such labels, or the calculator "
            f"does not give them. Choose from {', '.join(present)}."
        )
    return target


def require_labels(data: Dataset, purpose: str, labels: Sequence[Label] = LABELS) -> None:
    """Raise unless there is a frame with one of these labels."""
    if not any(data.label_counts(labels).values()):
        names = ", ".join(source.name for source in data.sources[:3])
        found = "no energies, forces or stresses" if len(data) else "no frames"
        raise PotfitError(
            f"{names}: there are {found} to {purpose}. Give labelled frames; if the labels are "
            f"under other keys, name them (see potfit inspect --help). What was read:\n"
            + data.summary()
        )
