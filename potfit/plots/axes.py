"""What the plots share: their axes, names, legends and clouds of points."""

import textwrap
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import LogNorm
from matplotlib.ticker import FuncFormatter, LogLocator, NullFormatter

from potfit.data.labels import Quantity
from potfit.evaluation.errors import require_target
from potfit.evaluation.results import Evaluation
from potfit.exceptions import PotfitError
from potfit.support.wording import printable

# More points than this hide each other, and are drawn as a density.
MOST_POINTS = 5000
_DENSITY_BINS = 120
_LONGEST_NAME, _LONGEST_TITLE = 28, 42

Evaluations = Evaluation | Mapping[str, Evaluation]


def axes_or_new(ax: Axes | None) -> Axes:
    if ax is not None:
        return ax
    from matplotlib import pyplot

    return pyplot.subplots(figsize=(5, 3.8), layout="constrained")[1]


def by_name(errors: Evaluations, target: str) -> tuple[Quantity, dict[str, Evaluation]]:
    """What `target` is, and those of the evaluations that have it. A single one has no name."""
    named = {"": errors} if isinstance(errors, Evaluation) else errors
    if not (
        isinstance(named, Mapping)
        and named
        and all(isinstance(one, Evaluation) for one in named.values())
    ):
        raise PotfitError(
            "Give what potfit.evaluate or potfit.compare returned, or a dictionary of evaluations. "
            "The errors in the result of a fit have no predictions to plot."
        )
    quantities = {name: own for one in named.values() for name, own in one.quantities.items()}
    target = require_target(target, quantities)
    return quantities[target], {str(name): one for name, one in named.items() if target in one}


def as_label(name: Any) -> str:
    """A user's name, shortened, and kept from being read as a formula."""
    text = "(none)" if name is None else printable(str(name))
    if len(text) > _LONGEST_NAME:
        text = f"{text[: _LONGEST_NAME // 2 - 2]}…{text[-_LONGEST_NAME // 2 - 1 :]}"
    return text.replace("$", r"\$")


def titled(text: str, unit: str) -> str:
    """The title of an axis, which may hold a user's names."""
    title = printable(text + f" ({unit})" * bool(unit))
    return textwrap.fill(title, _LONGEST_TITLE).replace("$", r"\$")


def add_legend(ax: Axes, entries: Sequence[tuple[Any, str]], **options: Any) -> None:
    """A legend of the artists that have a label."""
    if named := [(artist, label) for artist, label in entries if label]:
        # matplotlib hides labels that start with an underscore, so they are set afterwards.
        options = {"frameon": False, "fontsize": "small", **options}
        legend = ax.legend([artist for artist, _ in named], ["x"] * len(named), **options)
        for text, (_, label) in zip(legend.get_texts(), named, strict=True):
            text.set_text(label)


def annotate(ax: Axes, lines: Sequence[str]) -> None:
    """Small text in the upper left corner."""
    ax.text(0.03, 0.97, "\n".join(lines), transform=ax.transAxes, va="top", fontsize="small")


def logarithmic(ax: Axes, which: str, low: float, high: float) -> None:
    """Make the axis "x" or "y" logarithmic, with plain numbers for values from `low` to `high`."""
    (ax.set_xscale if which == "x" else ax.set_yscale)("log")
    axis = ax.xaxis if which == "x" else ax.yaxis
    if high < 150 * low:
        steps = (1, 2, 5) if high > 4 * low else range(1, 10)
        axis.set_major_locator(LogLocator(subs=tuple(steps)))
    axis.set_major_formatter(FuncFormatter(lambda value, _: f"{value:g}"))
    axis.set_minor_formatter(NullFormatter())


def cloud(
    ax: Axes, points: Mapping[str, tuple[np.ndarray, np.ndarray]], log: bool = False
) -> list[tuple[Any, str]]:
    """Finite (x, y) of each name as dots, or all as one density. Returns the legend's entries."""
    count = sum(len(x) for x, _ in points.values())
    if count <= MOST_POINTS:
        style: dict[str, Any] = {"s": 16 if count < 500 else 6, "alpha": 0.65, "linewidths": 0}
        return [(ax.scatter(x, y, **style), as_label(name)) for name, (x, y) in points.items()]
    both = [np.concatenate(axis) for axis in zip(*points.values(), strict=True)]
    x, y = (np.log(axis) for axis in both) if log else both
    counts, *edges = np.histogram2d(x, y, _DENSITY_BINS)
    mesh = ax.pcolormesh(
        *(np.exp(axis) if log else axis for axis in edges),
        np.ma.masked_equal(counts.T, 0),
        # A lone outlier must be the darkest spot, and not fade into the background.
        norm=LogNorm(1, max(counts.max(), 10)),
        cmap="viridis",
        rasterized=True,
    )
    ax.figure.colorbar(mesh, ax=ax, label="Points per bin", format="{x:,.0f}", pad=0.02)
    return []
