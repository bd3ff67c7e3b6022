"""Plots of the errors on a data set."""

from typing import Literal

import numpy as np
from matplotlib.axes import Axes

from potfit.data import Dataset
from potfit.data.dataset import side_by_side
from potfit.data.labels import ENERGY, Quantity
from potfit.data.references import fit_by_composition
from potfit.evaluation.columns import force_errors, frame_errors
from potfit.evaluation.results import Evaluation
from potfit.exceptions import PotfitError
from potfit.plots.axes import (
    Evaluations,
    add_legend,
    annotate,
    as_label,
    axes_or_new,
    by_name,
    cloud,
    logarithmic,
    titled,
)
from potfit.support.validation import validated
from potfit.support.wording import counted, in_thousandths, thousandth_of

_MOST_BARS = 20
_HISTOGRAM_BINS = 50


def parity(errors: Evaluations, target: str = "forces", *, ax: Axes | None = None) -> Axes:
    """Predictions against labels, as a density where there are many.

    Energies are shown less one constant for each element, fitted to the labels. Otherwise the
    differences between compositions would hide every error.

    >>> errors = potfit.evaluate("run", "test.xyz")
    >>> potfit.plots.parity(errors).figure.savefig("parity.png")

    Args:
        errors: The result of `evaluate` or `compare`, or a dictionary of evaluations.
        target: "energy", "energy_per_atom", "forces", "stress", or a label of the model's own.
    """
    quantity, evaluations = by_name(errors, target)
    found = {name: one.predictions.pairs[quantity] for name, one in evaluations.items()}
    zeros = _energy_zeros([one.predictions.data for one in evaluations.values()], quantity)
    points, lines = {}, []
    for (name, (predicted, labels)), zero in zip(found.items(), zeros, strict=True):
        known = np.isfinite(labels)
        shown = known & np.isfinite(predicted)
        points[name] = (labels - zero)[shown], (predicted - zero)[shown]
        rmse = in_thousandths(evaluations[name][quantity.name].rmse)
        line = titled(f"RMSE {rmse} {thousandth_of(quantity.unit)}", "")
        if failed := int(known.sum() - shown.sum()):
            line = f"{counted(failed, 'prediction')} not finite"
        lines.append(f"{as_label(name)}: {line}" if name else line)
    ax = axes_or_new(ax)
    add_legend(ax, cloud(ax, points), loc="lower right")
    values = np.concatenate([axis for pair in points.values() for axis in pair])
    low, high = (values.min(), values.max()) if len(values) else (0, 0)
    margin = 0.04 * (high - low) or 1
    limits = (low - margin, high + margin)
    ax.plot(limits, limits, color="0.6", linewidth=0.8, zorder=0)
    annotate(ax, lines)
    label = quantity.label
    noun = "relative " * (label == ENERGY) + label.noun + " component" * bool(label.shape)
    ax.set(xlim=limits, xlabel=titled(f"Labelled {noun}", quantity.unit))
    ax.set(ylim=limits, ylabel=titled(f"Predicted {noun}", quantity.unit))
    return ax


def _energy_zeros(sets: list[Dataset], quantity: Quantity) -> list[np.ndarray]:
    """For each set, what to take from (frames, 1) energies."""
    if quantity.label != ENERGY:
        return [np.zeros(1)] * len(sets)
    whole = side_by_side(sets)
    totals = quantity.of(fit_by_composition(whole, whole.energies)[1], whole.atom_counts)
    return np.split(totals[:, None], np.cumsum([len(data) for data in sets])[:-1])


def error_distribution(
    errors: Evaluations, target: str = "forces", *, ax: Axes | None = None
) -> Axes:
    """A histogram of the absolute errors. Both axes are logarithmic, so that the tail shows.

    >>> errors = potfit.evaluate("run", "test.xyz")
    >>> ax = potfit.plots.error_distribution(errors)
    """
    (quantity, evaluations), sizes = by_name(errors, target), {}
    for name, evaluation in evaluations.items():
        predicted, labels = evaluation.predictions.pairs[quantity]
        sizes[name] = 1000 * np.abs(predicted - labels)[np.isfinite(labels)]
    values = np.concatenate(list(sizes.values()))
    values = values[np.isfinite(values) & (values > 0)]
    low, high = (np.percentile(values, 1), values.max()) if len(values) else (1, 1)
    bins = int(np.clip(np.sqrt(min(map(len, sizes.values()))), 8, _HISTOGRAM_BINS))
    edges = np.geomspace(low / 1.1, high * 1.1, bins + 1)
    ax, entries, shares = axes_or_new(ax), [], [1.0]
    for name, own in sizes.items():
        # The smallest errors are of no interest, and go into the first bin.
        own_shares = 100 * np.histogram(np.maximum(own, low), edges)[0] / len(own)
        entries.append((ax.stairs(own_shares, edges, linewidth=1.5), as_label(name)))
        shares += own_shares[own_shares > 0].tolist()
    ax.set_ylim(min(shares) / 2, max(shares) * 2)
    logarithmic(ax, "x", low, high)
    logarithmic(ax, "y", min(shares) / 2, max(shares) * 2)
    add_legend(ax, entries, loc="lower center")
    if failed := sum(int((~np.isfinite(own)).sum()) for own in sizes.values()):
        annotate(ax, [f"{counted(failed, 'prediction')} not finite"])
    ax.set(xlabel=titled(f"Absolute {quantity.label.noun} error", thousandth_of(quantity.unit)))
    ax.set_ylabel("Share of the labels (%)")
    return ax


def errors_by(
    errors: Evaluations, key: str = "element", target: str = "forces", *, ax: Axes | None = None
) -> Axes:
    """Bars of the RMSE in each group of `Evaluation.by`. Of many groups, the 20 worst are shown.

    >>> errors = potfit.evaluate("run", "test.xyz")
    >>> ax = potfit.plots.errors_by(errors, "force")
    """
    quantity, evaluations = by_name(errors, target)
    values = {
        name: {row.get("group"): 1000 * row["rmse"] for row in evaluation.by(key, target)}
        for name, evaluation in evaluations.items()
    }
    groups = list(dict.fromkeys(group for own in values.values() for group in own))
    heights = np.array([[own.get(group, 0) for group in groups] for own in values.values()])
    badness = np.nan_to_num(heights, nan=np.inf).max(axis=0)
    shown = np.sort(np.argsort(-badness, kind="stable")[:_MOST_BARS])
    ax, entries, width = axes_or_new(ax), [], 0.8 / len(values)
    for index, (name, own) in enumerate(zip(values, heights[:, shown], strict=True)):
        places = np.arange(len(shown)) + (index - (len(values) - 1) / 2) * width
        entries.append((ax.barh(places, np.where(np.isfinite(own), own, 0), width), as_label(name)))
        for place in places[~np.isfinite(own)]:
            ax.text(0, place, " not finite", va="center", fontsize="small")
    ax.set_yticks(range(len(shown)), [as_label(groups[index]) for index in shown])
    ax.set_ylim(len(shown) - 0.4, -0.6)
    add_legend(ax, entries, loc="lower left", bbox_to_anchor=(0, 1), ncols=3, borderaxespad=0)
    title = {"force": "Labelled force", "element": "Element"}.get(key, as_label(key))
    title += f" (the worst {len(shown)} of {len(groups):,})" * (len(shown) < len(groups))
    measure = titled(f"{quantity.label.noun.capitalize()} RMSE", thousandth_of(quantity.unit))
    ax.set(xlabel=measure, ylabel=title)
    return ax


@validated
def uncertainty(
    errors: Evaluations, per: Literal["frame", "atom"] = "frame", *, ax: Axes | None = None
) -> Axes:
    """The force RMSE of each "frame" or "atom" against its uncertainty, with their correlation.

    >>> errors = potfit.evaluate("run", "test.xyz")
    >>> ax = potfit.plots.uncertainty(errors, per="atom")
    """

    points = {}
    for name, evaluation in by_name(errors, "forces")[1].items():
        if evaluation.predictions.force_uncertainty is not None:
            expected, found = (1000 * values for values in uncertainty_pairs(evaluation, per))
            shown = (expected > 0) & (found > 0) & np.isfinite(expected + found)
            points[name] = expected[shown], found[shown]
    if not any(len(x) for x, _ in points.values()):
        raise PotfitError("This potential gives no uncertainty of its forces on these frames.")
    ax = axes_or_new(ax)
    add_legend(ax, cloud(ax, points, log=True), loc="lower right")
    both = [np.concatenate(axis) for axis in zip(*points.values(), strict=True)]
    limits = (np.min(both) / 1.2, np.max(both) * 1.2)
    ax.plot(limits, limits, color="0.6", linewidth=0.8, zorder=0)
    for which in "xy":
        logarithmic(ax, which, *limits)
    if min(map(np.ptp, both)) > 0:
        ranks = [np.argsort(np.argsort(axis)) for axis in both]
        annotate(ax, [f"Rank correlation {np.corrcoef(ranks[0], ranks[1])[0, 1]:.2f}"])
    ax.set(xlim=limits, xlabel=f"Force uncertainty of the {per} (meV/Å)")
    ax.set(ylim=limits, ylabel=f"Force RMSE of the {per} (meV/Å)")
    return ax


def uncertainty_pairs(evaluation: Evaluation, per: str) -> tuple[np.ndarray, np.ndarray]:
    """The uncertainty and the error of a force component, for each frame or atom, in eV/Å."""
    predictions = evaluation.predictions
    assert predictions.force_uncertainty is not None
    if per == "atom":
        return predictions.force_uncertainty, force_errors(predictions) / np.sqrt(3)
    columns = frame_errors(predictions)
    return columns["rms_force_uncertainty"], columns["force_rmse"]
