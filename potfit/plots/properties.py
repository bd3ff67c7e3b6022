"""Plots of physical properties beside those of their reference."""

import numpy as np
from matplotlib.axes import Axes

from potfit.exceptions import PotfitError
from potfit.plots.axes import add_legend, axes_or_new, titled
from potfit.properties.values import Value
from potfit.support.wording import capitalized


def property_curve(value: Value, *, ax: Axes | None = None) -> Axes:
    """One curve or list of `compute_properties`, such as `found["phonon_bands"]`.

    A list with a reference is shown as its differences from that.

    >>> found = potfit.compute_properties("run", atoms, only="bain")
    >>> ax = potfit.plots.property_curve(found["bain_path"])
    """
    if value.x is None and not value.names:
        raise PotfitError(
            f"{value.name} is neither a curve nor a list, so there is nothing to plot."
        )
    ax, noun = axes_or_new(ax), {"THz": "Frequency", "10⁻⁶/K": "Linear expansion"}.get(value.unit)
    title = titled(capitalized(value.name), value.unit)
    if value.x is None:
        if value.reference is None:
            ax.plot(np.arange(1, len(value.value) + 1), value.value, "o", markersize=4)
            ax.set(xlabel="Number", ylabel=title)
        else:
            ax.axhline(0, color="0.6", linewidth=0.8)
            ax.plot(value.reference, value.value - value.reference, "o", markersize=4)
            ax.set(xlabel=title, ylabel=titled("Potential less reference", value.unit))
        return ax
    entries = [(ax.plot(value.x, value.value, "C0", linewidth=1.4)[0], "potential")]
    if value.reference is not None:
        entries.append((ax.plot(value.x, value.reference, "k--", linewidth=1)[0], "reference"))
        add_legend(ax, entries, loc="lower center", bbox_to_anchor=(0.5, 1), ncols=2)
    ticks = {place: name for place, name in zip(value.x, value.names, strict=False) if name}
    if ticks:
        ax.set_xticks(list(ticks), list(ticks.values()))
        ax.margins(x=0)
    ax.grid(alpha=0.25)
    ax.set(xlabel=value.x_name, ylabel=titled(noun or "Energy", value.unit))
    return ax
