"""Plots of a potential away from its data: dimers, compression and dynamics."""

import itertools
from typing import Any

import numpy as np
from ase import Atoms
from matplotlib.axes import Axes

from potfit.exceptions import PotfitError
from potfit.plots.axes import add_legend, as_label, axes_or_new
from potfit.properties import scans
from potfit.stability.results import Stability

_MOST_DIMERS = 20
# In eV. Walls and holes go on beyond these.
_HIGHEST, _LOWEST = 15.0, -40.0


def dimer_curves(potential: Any, *, ax: Axes | None = None) -> Axes:
    """The energy of two atoms against their distance. Of many pairs, the 20 deepest are shown.

    >>> ax = potfit.plots.dimer_curves("run")

    Args:
        potential: A potential, its path, or the result of `check`. With the last, a dot marks the
            shortest distance in training.
    """
    checked = isinstance(potential, Stability)
    curves = potential.dimers if checked else scans.dimer_curves(potential)
    seen = potential.training_distances if checked else {}
    if not curves:
        raise PotfitError("This check had no time for dimers. Give the potential itself.")
    depths = np.array([np.nanmin(curve.energies, initial=0) for curve in curves])
    shown = np.sort(np.argsort(depths, kind="stable")[:_MOST_DIMERS])
    ax, entries = axes_or_new(ax), []
    for index, (style, color) in zip(
        shown, itertools.product(("-", "--"), range(10)), strict=False
    ):
        curve = curves[index]
        (line,) = ax.plot(curve.distances, curve.energies, style, color=f"C{color}", linewidth=1.3)
        entries.append((line, curve.label))
        if (distance := seen.get(curve.label)) is not None:
            energy = np.interp(distance, curve.distances, curve.energies)
            ax.plot(distance, energy, "o", color=f"C{color}", markersize=4)
    low = max(depths.min(), _LOWEST)
    high = min(max(-1.2 * low, 0.05), _HIGHEST) if low < -1e-3 else _HIGHEST / 3
    ax.axhline(0, color="0.6", linewidth=0.8, zorder=0)
    hidden = f"the deepest {len(shown)} of {len(curves)}" if len(shown) < len(curves) else None
    add_legend(ax, entries, loc="upper right", ncols=min(1 + len(shown) // 4, 4), title=hidden,
               columnspacing=1, handlelength=1.4)  # fmt: skip
    ax.set(xlabel="Distance (Å)", ylabel="Dimer energy (eV)", ylim=(low - (high - low) / 20, high))
    return ax


def equation_of_state(
    potential: Any, atoms: Atoms | None = None, *, ax: Axes | None = None
) -> Axes:
    """The energy of a periodic structure against its volume.

    >>> ax = potfit.plots.equation_of_state("run", atoms)

    Args:
        potential: A potential or its path, with `atoms`; or else the result of `check`.
        atoms: The structure, which is scaled evenly and not relaxed.
    """
    if isinstance(potential, Stability):
        if not (curves := potential.equations_of_state):
            raise PotfitError("This check compressed no cell. Give the potential and a structure.")
    else:
        curves = [scans.equation_of_state(potential, atoms)]  # type: ignore[arg-type]
    ax, entries = axes_or_new(ax), []
    for curve in curves:
        finite = curve.energies[np.isfinite(curve.energies)]
        energies = curve.energies - (finite.min() if len(finite) else 0)
        entries.append((ax.plot(curve.volumes, energies, "o-", ms=3)[0], as_label(curve.label)))
    ax.grid(alpha=0.25)
    add_legend(ax, entries)
    ax.set(xlabel="Volume (Å³/atom)", ylabel="Energy above the lowest (eV/atom)")
    return ax


def energy_conservation(stability: Stability, *, ax: Axes | None = None) -> Axes:
    """The total energy in the runs of a check, less what a thermostat gave."""
    ax, entries = axes_or_new(ax), []
    for run in stability.runs:
        (line,) = ax.plot(run.times, 1000 * run.energies, linewidth=1)
        entries.append((line, f"{as_label(run.label)}, {run.kind}, {run.temperature:g} K"))
    ax.grid(alpha=0.25)
    add_legend(ax, entries[:8], fontsize="x-small")
    ax.set(xlabel="Time (fs)", ylabel="Change of the conserved energy (meV/atom)")
    return ax
