"""`Breakdown`: the errors of every target in the groups of one key."""

from typing import Any

import numpy as np

from potfit.analysis.group_tally import GroupTally
from potfit.analysis.grouping import Group, group_by, is_continuous
from potfit.analysis.predictions import Predictions, pairs
from potfit.analysis.table import Column
from potfit.exceptions import PotfitError
from potfit.metrics import UNITS, in_thousandths

# Each group of a stream takes 130 kB, so those that come after these share one row.
_MOST_STREAMED_GROUPS = 1000
_OTHERS = Group((3,), "(all others)")


def _percent(share: float) -> str:
    return f"{in_thousandths(share / 10)}%"


def breakdown_columns(key: str) -> dict[str, Column]:
    """How the rows of a breakdown are shown."""
    headings = {"mae": "MAE", "rmse": "RMSE", "median": "median", "p90": "90%", "p99": "99%"}
    headings |= {"max": "max", "bias": "bias"}
    return {
        "target": Column("target", lambda target: target.replace("_", " "), True),
        "group": Column(key, str, True, "(none)"),
        "unit": Column("unit", "m{}".format, True),
        **{name: Column(heading, in_thousandths) for name, heading in headings.items()},
        "relative": Column("relative", _percent),
        "angle": Column("angle", "{:.1f}°".format),
        "count": Column("count", "{:,}".format),
    }


class Breakdown:
    """With `exact` it takes one whole set, and otherwise any number of parts of a stream."""

    def __init__(self, key: str, exact: bool) -> None:
        self._key, self._exact = key, exact
        self._slots: dict[Group, int] = {}
        self._tallies = {target: GroupTally(target, exact) for target in UNITS}

    def add(self, predictions: Predictions) -> None:
        data = predictions.data
        grouping = group_by(data, self._key, in_ranges=self._exact)
        codes = np.array([self._slot(group) for group in grouping.groups])[grouping.codes]
        if not self._exact and is_continuous([group.name for group in self._slots]):
            raise PotfitError(
                f"The field {self._key!r} has many real values, whose ranges are not known in a "
                "stream. Keep the predictions to break the errors down by it."
            )
        for target, predicted, labels in pairs(predictions):
            if target == "forces":
                groups = codes if grouping.per_atom else codes[data.frame_of_atom]
                self._tallies[target].add(groups, predicted, labels)
            elif not grouping.per_atom:
                self._tallies[target].add(codes, predicted, labels)

    def _slot(self, group: Group) -> int:
        full = not self._exact and len(self._slots) >= _MOST_STREAMED_GROUPS
        group = _OTHERS if full and group not in self._slots else group
        return self._slots.setdefault(group, len(self._slots))

    def rows(self) -> list[dict[str, Any]]:
        """One for each target and each group that has labels of it."""
        ordered = sorted(self._slots, key=lambda group: group.order)
        rows = []
        for target, tally in self._tallies.items():
            for group in ordered:
                if statistics := tally.statistics(self._slots[group]):
                    name = {} if self._key == "target" else {"group": group.name}
                    rows.append({"target": target, **name, "unit": UNITS[target], **statistics})
        return rows
