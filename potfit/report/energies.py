"""Energy errors by kind of frame and by group, where the mean over a set hides them."""

import math
from typing import Any, NamedTuple

import numpy as np

from potfit.data import Dataset
from potfit.data.kinds import broad_kinds, fine_kinds, named_groups, rank_within
from potfit.data.references import fit_by_composition
from potfit.evaluation.grouping import group_by
from potfit.graph.packing import shuffled

# eV/atom. A bias of this much shifts a vacancy in a cell of 50 atoms by half an eV.
_LEAST_TOLERANCE = 0.01
# Of how far frames lie from the usual energy, since those far above it hardly ever occur in a run.
_TOLERATED_SHARE = 0.03
# An RMSE may be this many times larger than a bias.
_SCATTER = 2.5
_FEWEST_FRAMES_FOR_BIAS = 3


class KindErrors(NamedTuple):
    """Attributes:
    rows: By "kind" and "group", the worst first. Each has the `name`, the `frames` of the set and
        how many were `tried`, `bias` and `rmse` in eV/atom, and their `excess` over what is
        tolerated, which is 1 at the limit.
    untried: How many kinds and groups had none of their frames predicted.
    """

    rows: dict[str, list[dict[str, Any]]]
    untried: int


def by_turns_of_kinds(data: Dataset) -> np.ndarray:
    """The indices of the frames with an energy, taking one from each kind and group in turn."""
    order = shuffled(len(data), np.random.PCG64(0))
    order = order[np.isfinite(data.energies[order])]
    cells = (fine_kinds(data).codes * len(data) + named_groups(data))[order]
    order = order[np.argsort(turns := rank_within(cells), kind="stable")]
    # If there is no time even for one turn, the broad kinds are served first.
    return order[np.lexsort((rank_within(broad_kinds(data).codes[order]), np.sort(turns)))]


def kind_errors(data: Dataset, frames: np.ndarray, predicted: np.ndarray) -> KindErrors:
    """From the energies `predicted` (frames,) in eV for some `frames` of a set that has labels."""
    heights = energy_heights(data)
    errors = (predicted - data.energies[frames]) / data.atom_counts[frames]
    labelled = np.isfinite(data.energies)
    frames, errors = frames[labelled[frames]], errors[labelled[frames]]
    divisions: dict[str, tuple[np.ndarray, list[Any]]] = {"kind": fine_kinds(data)}
    for key in ("config_type", "file"):
        groups, codes, _ = group_by(data, key)
        # A name for each frame is no division into groups.
        if 1 < len(groups) <= len(data) / 2 and len(codes) == len(data):
            divisions["group"] = codes, [group.name or "(none)" for group in groups]
            break
    rows, untried = {}, 0
    for key, (codes, names) in divisions.items():
        sizes, tried = np.bincount(codes[labelled]), codes[frames]
        untried += int(np.count_nonzero(sizes)) - len(np.unique(tried))
        found: list[dict[str, Any]] = [
            {"name": str(names[code])}
            | _statistics(errors[tried == code], heights[frames[tried == code]], int(sizes[code]))
            for code in np.unique(tried).tolist()
        ]
        rows[key] = sorted(found, key=lambda row: -row["excess"])
    return KindErrors(rows, untried)


def energy_heights(data: Dataset) -> np.ndarray:
    """(frames,) eV/atom above what is usual for the composition, or NaN without a label."""
    return (data.energies - fit_by_composition(data, data.energies)[1]) / data.atom_counts


def scatter_excess(rmse: float, heights: np.ndarray) -> float:
    """An RMSE in eV/atom over what is tolerated for frames with these `energy_heights`."""
    return rmse / (_SCATTER * _tolerance(heights))


def _tolerance(heights: np.ndarray) -> float:
    return max(_LEAST_TOLERANCE, _TOLERATED_SHARE * math.sqrt(np.nanmean(heights**2)))


def _statistics(errors: np.ndarray, heights: np.ndarray, size: int) -> dict[str, Any]:
    """From the errors in eV/atom of some of a kind's `size` frames."""
    bias, rmse = float(errors.mean()), math.sqrt(np.mean(errors**2))
    excess = scatter_excess(rmse, heights)
    if len(errors) >= _FEWEST_FRAMES_FOR_BIAS:
        # The mean of a few frames is off by chance, too.
        certain = abs(bias) - errors.std(ddof=1) / math.sqrt(len(errors))
        excess = max(excess, float(certain) / _tolerance(heights))
    elif excess > 1 and size >= _FEWEST_FRAMES_FOR_BIAS:
        # That the sample is small must not make a gross error count for less.
        excess = max(excess, abs(bias) / _tolerance(heights))
    excess = math.inf if math.isnan(excess) else excess
    return {"frames": size, "tried": len(errors), "bias": bias, "rmse": rmse, "excess": excess}
