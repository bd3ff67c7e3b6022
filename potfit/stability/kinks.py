"""Kinks: distances at which the energy or the force of a dimer jumps."""

from collections.abc import Callable, Mapping
from functools import partial

import numpy as np
from ase.data import covalent_radii

from potfit.dynamics.probe import Probe
from potfit.properties.scans import DimerCurve, dimer_values
from potfit.stability.results import Finding
from potfit.uncertainty.distances import Pair

Values = Callable[[np.ndarray], tuple[np.ndarray, np.ndarray]]

# Each zoom is four times closer, so the last has steps of about 0.00004 Å.
_ZOOMS, _POINTS = 5, 9
_CANDIDATES = 4
# What counts as a jump, in eV and in eV/Å, and as a share of the value for the sake of rounding.
_LEAST_JUMPS, _ROUNDING = (5e-4, 5e-3), 1e-4


def find_kinks(probe: Probe, curve: DimerCurve, seen: Mapping[Pair, float]) -> list[Finding]:
    """Zoom in on the roughest places. A steep stretch then flattens, and a jump stays."""
    radii = covalent_radii[list(curve.elements)].sum()
    reachable = curve.distances > 0.7 * min(seen.get(curve.elements, radii), 1.5 * radii)
    reachable[-8:] = True
    distances = curve.distances[reachable]
    values = partial(dimer_values, probe, curve.elements)
    for index, (name, unit) in enumerate((("energy", "eV"), ("force", "eV/Å"))):
        own = (curve.energies, curve.forces)[index][reachable]
        # The cutoff is the likeliest place, whatever the curve looks like there.
        at_cutoff = int(np.abs(distances - probe.potential.cutoff).argmin())
        for middle in dict.fromkeys([*_rough_places(own, _LEAST_JUMPS[index]), at_cutoff]):
            place, jump = _zoom(values, index, distances[middle - 1], distances[middle + 1])
            if jump:
                message = (
                    f"The {name} of the {curve.label} dimer jumps by {jump:.2g} {unit} at "
                    f"{place:.3f} Å, so dynamics will not keep its energy well. Make the model "
                    "smooth there."
                )
                return [Finding("doubt", "kink", message)]
    return []


def _rough_places(values: np.ndarray, least: float) -> list[int]:
    """The points whose bend differs most from the bends two points to either side."""
    bends = np.diff(values, 2)
    if len(bends) < 3:
        return []
    padded = np.pad(bends, 2, mode="reflect")
    before, after = padded[:-4], padded[4:]
    excess = np.nan_to_num(np.abs(bends - (before + after) / 2))
    roughness = np.nan_to_num(excess / (np.abs(before - after) + least))
    places = []
    for _ in range(_CANDIDATES):
        best = int(roughness.argmax())
        if roughness[best] < 0.5:
            break
        places.append(best + 1)
        roughness[max(best - 1, 0) : best + 2] = 0
    return places


def _zoom(values: Values, index: int, low: float, high: float) -> tuple[float, float]:
    """The place and size of a jump of the energy (index 0) or force (1). The size is 0 if none."""
    for _ in range(_ZOOMS):
        grid = np.linspace(low, high, _POINTS)
        own = values(grid)[index]
        steps = np.diff(own)
        excess = np.abs(steps - np.median(steps))
        largest = int(excess.argmax())
        if not excess[largest] > _LEAST_JUMPS[index] + _ROUNDING * np.abs(own).max():
            return low, 0.0
        middle, spacing = (grid[largest] + grid[largest + 1]) / 2, grid[1] - grid[0]
        low, high = middle - spacing, middle + spacing
    return float(middle), float(excess[largest])
