"""`Breakdown`: the errors of every target in the groups of one key."""

import math
from typing import Any

import numpy as np

from potfit.data.labels import ENERGY, FORCES, Label, Quantity
from potfit.evaluation.grouping import Category, group_by, is_continuous
from potfit.exceptions import PotfitError
from potfit.inference.predictions import Predictions

# Each group of a stream takes 130 kB, so those that come after these share one row.
_MOST_STREAMED_GROUPS = 1000
_OTHERS = Category((3,), "(all others)")
PERCENTILES = {"median": 50, "p90": 90, "p99": 99}
# A force that is weaker than this, in eV/Å, has no direction worth comparing.
WEAKEST_FORCE = 0.01
# The bins for percentiles of errors that are not kept: each is 1% wider than the one before.
_LOWEST, _GROWTH, _BINS = 1e-10, math.log(1.01), 4200


class Breakdown:
    """With `exact` it takes one whole set, and otherwise any number of parts of a stream."""

    def __init__(self, key: str, exact: bool) -> None:
        self._key, self._exact = key, exact
        self._slots: dict[Category, int] = {}
        self._tallies: dict[Quantity, GroupTally] = {}

    def add(self, predictions: Predictions) -> None:
        data = predictions.data
        grouping = group_by(data, self._key, in_ranges=self._exact)
        codes = np.array([self._slot(group) for group in grouping.groups])[grouping.codes]
        if not self._exact and is_continuous([group.name for group in self._slots]):
            raise PotfitError(
                f"The field {self._key!r} has many different values, which cannot be sorted into "
                "ranges while the set is streamed. To break the errors down by it, evaluate with "
                "keep=True and without --stream."
            )
        for quantity, pair in predictions.pairs.items():
            tally = self._tallies.setdefault(quantity, GroupTally(quantity.label, self._exact))
            if quantity.label.per_atom == grouping.per_atom:
                tally.add(codes, *pair)
            elif quantity.label.per_atom:
                tally.add(codes[data.frame_of_atom], *pair)

    def _slot(self, group: Category) -> int:
        full = not self._exact and len(self._slots) >= _MOST_STREAMED_GROUPS
        group = _OTHERS if full and group not in self._slots else group
        return self._slots.setdefault(group, len(self._slots))

    def rows(self) -> list[dict[str, Any]]:
        """One for each target and each group that has labels of it."""
        ordered = sorted(self._slots, key=lambda group: group.order)
        rows = []
        for quantity, tally in self._tallies.items():
            for group in ordered:
                if statistics := tally.statistics(self._slots[group]):
                    name = {} if self._key == "target" else {"group": group.name}
                    rows.append(
                        {"target": quantity.name, **name, "unit": quantity.unit} | statistics
                    )
        return rows


def angles(predicted: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """(atoms,) degrees between forces (atoms, 3). A prediction of zero is at 90°."""
    across = np.linalg.norm(np.cross(predicted, labels), axis=1)
    along = np.einsum("ak,ak->a", predicted, labels)
    return np.where(predicted.any(axis=1), np.degrees(np.arctan2(across, along)), 90.0)


def has_direction(labels: np.ndarray) -> np.ndarray:
    """(atoms,) whether a force is wholly labelled and strong enough for an angle."""
    return np.linalg.norm(labels, axis=1) >= WEAKEST_FORCE


class GroupTally:
    """With `exact` it holds every error. Otherwise percentiles are good to half a percent."""

    def __init__(self, label: Label, exact: bool) -> None:
        self._label, self._exact = label, exact
        self._sums = np.zeros((0, 7))
        self._largest = np.zeros(0)
        self._bins = np.zeros((0, 0 if exact else _BINS), np.int64)
        self._kept: dict[int, list[np.ndarray]] = {}

    def add(self, groups: np.ndarray, predicted: np.ndarray, labels: np.ndarray) -> None:
        """Count rows (rows, components), each into the group with the index `groups` (rows,)."""
        size = max(len(self._sums), int(groups.max(initial=-1)) + 1)
        if more := size - len(self._sums):
            self._sums = np.pad(self._sums, ((0, more), (0, 0)))
            self._bins = np.pad(self._bins, ((0, more), (0, 0)))
            self._largest = np.pad(self._largest, (0, more))
        # The mask comes from the labels alone, so that a NaN prediction shows as a NaN error.
        known = np.isfinite(labels)
        owners = np.broadcast_to(groups[:, None], labels.shape)[known]
        signed = (predicted - labels)[known]
        errors = np.abs(signed)
        for column, weights in enumerate((None, errors, errors**2, signed, labels[known] ** 2)):
            self._sums[:, column] += np.bincount(owners, weights, size)
        with np.errstate(invalid="ignore"):
            np.maximum.at(self._largest, owners, errors)
            if self._label == FORCES:
                strong = has_direction(labels)
                for column, weights in ((5, None), (6, angles(predicted[strong], labels[strong]))):
                    self._sums[:, column] += np.bincount(groups[strong], weights, size)
        if self._exact:
            ends = np.cumsum(np.bincount(owners, minlength=size))[:-1]
            for group, own in enumerate(np.split(errors[np.argsort(owners, kind="stable")], ends)):
                self._kept.setdefault(group, []).append(own)
        else:
            steps = np.log(np.fmax(errors, _LOWEST) / _LOWEST) / _GROWTH
            np.add.at(self._bins, (owners, np.minimum(np.ceil(steps), _BINS - 1).astype(int)), 1)

    def statistics(self, group: int) -> dict[str, Any] | None:
        """Those of one group, or None if it has no label."""
        if group >= len(self._sums) or not self._sums[group, 0]:
            return None
        count, total, squares, signed, label_squares, directed, angle = self._sums[group].tolist()
        # Energies have no natural zero to be relative to.
        has_scale = self._label != ENERGY and label_squares > 0
        return {
            "mae": total / count,
            "rmse": math.sqrt(squares / count),
            **dict(zip(PERCENTILES, self._percentiles(group), strict=True)),
            "max": float(self._largest[group]),
            # The forces of a frame add up to nothing, and so do their errors.
            "bias": None if self._label == FORCES else signed / count,
            "relative": math.sqrt(squares / label_squares) if has_scale else None,
            "angle": angle / directed if directed else None,
            "count": int(count),
        }

    def _percentiles(self, group: int) -> list[float]:
        wanted, largest = np.array(list(PERCENTILES.values())), self._largest[group]
        if not np.isfinite(largest):
            return [math.nan] * len(wanted)
        if self._exact:
            return np.percentile(np.concatenate(self._kept[group]), wanted).tolist()
        below = np.cumsum(self._bins[group])
        ranks = wanted / 100 * (below[-1] - 1)
        bins = np.searchsorted(below, [np.floor(ranks), np.ceil(ranks)], side="right")
        low, high = np.minimum(_LOWEST * np.exp((bins - 0.5) * _GROWTH) * (bins > 0), largest)
        return (low + (high - low) * (ranks % 1)).tolist()
