"""The plot of a fit's history."""

import csv
import os
import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.axes import Axes

from potfit.data.labels import LABELS, Label, Quantity, quantities_of
from potfit.exceptions import PotfitError
from potfit.plots.axes import add_legend, axes_or_new, logarithmic, titled
from potfit.support.wording import as_listed, suggest, thousandth_of

History = Sequence[Mapping[str, float]]


def training_curves(history: Any, target: str | None = None, *, ax: Axes | None = None) -> Axes:
    """The validation errors or the loss against the epoch, or the regularisation of a linear fit.

    >>> ax = potfit.plots.training_curves("run")

    Args:
        history: The result of a fit, its `history`, its folder or its history.csv.
        target: "energy", "energy_per_atom", "forces", "stress", a label of the model's own or
            "loss". By default the first of forces, energy per atom and loss that the history has.
    """
    rows = _rows_of(history)
    present = curve_targets(rows)
    if not present:
        raise PotfitError("This history has neither a loss nor validation errors to plot.")
    target = as_listed(target or present[0], present)
    if target not in present:
        raise PotfitError(f"This history has no curve of {target!r}. {suggest(target, present)}")
    across = "regularisation" if all("regularisation" in row for row in rows) else "epoch"
    rows = sorted(rows, key=lambda row: row.get(across, 0))
    ax, entries, shown = axes_or_new(ax), [], []
    for column, label in _columns(target).items():
        own = [(row.get(across, 0), row[column]) for row in rows if column in row]
        if own:
            x, y = np.array(own, float).T * [[1], [1 if target == "loss" else 1000]]
            entries.append((ax.plot(x, y, marker="o" if len(x) < 25 else "", ms=4)[0], label))
            shown += y[np.isfinite(y)].tolist()
    if shown and min(shown) > 0 and max(shown) > 3 * min(shown):
        logarithmic(ax, "y", min(shown), max(shown))
    if across == "regularisation" and rows[0][across] > 0:
        ax.set_xscale("log")
    ax.grid(alpha=0.25)
    add_legend(ax, entries)
    ax.set_xlabel("Epoch" if across == "epoch" else "Strength of the regularisation")
    labels = getattr(getattr(history, "potential", None), "labels", LABELS)
    quantity = quantities_of(labels).get(target, Quantity(Label(target, "frame")))
    measure = titled(f"Validation {quantity.label.noun} error", thousandth_of(quantity.unit))
    ax.set_ylabel("Loss" if target == "loss" else measure)
    return ax


def curve_targets(rows: History) -> list[str]:
    """Those that a history has curves of, the most telling first."""
    names = {name for row in rows for name in row}
    further = sorted(name[6:-5] for name in names if re.fullmatch(r"valid_.+_rmse", name))
    wanted = dict.fromkeys(["forces", "energy_per_atom", "loss", *further])
    return [target for target in wanted if names & _columns(target).keys()]


def _columns(target: str) -> dict[str, str]:
    if target == "loss":
        return {"train_loss": "training", "valid_loss": "validation"}
    return {f"valid_{target}_rmse": "RMSE", f"valid_{target}_mae": "MAE"}


def _rows_of(history: Any) -> History:
    if not isinstance(history, str | os.PathLike):
        rows = getattr(history, "history", history)
        if not (isinstance(rows, Sequence) and all(isinstance(row, Mapping) for row in rows)):
            raise PotfitError("Give the result of a fit, its history, or the path of its folder.")
        return rows
    path = Path(history).expanduser()
    path = path / "history.csv" if path.is_dir() else path
    try:
        with path.open(newline="", encoding="utf-8") as file:
            return [
                {name: float(text) for name, text in row.items() if text}
                for row in csv.DictReader(file)
            ]
    except (OSError, ValueError, TypeError, csv.Error) as error:
        raise PotfitError(
            f"{path}: cannot be read as a history ({error}). Give the folder that a fit wrote."
        ) from error


def round_errors(rounds: Sequence[Mapping[str, Any]], *, ax: Axes | None = None) -> Axes:
    """The force error on each round's frames of `grow`, against the labels that came before."""
    ax, entries = axes_or_new(ax), []
    before = np.cumsum([0] + [row["labels"] for row in rounds])[:-1]
    for key, style, label in (("forces_rmse", "o-", "found"), ("expected", "s--", "expected")):
        errors = 1000 * np.array([row[key] for row in rounds], float)
        entries.append((ax.plot(before, errors, style, markersize=4)[0], label))
    ax.grid(alpha=0.25)
    add_legend(ax, entries)
    ax.set(xlabel="Labels that were trained on", ylabel="Force RMSE on the next (meV/Å)", ylim=0)
    return ax
