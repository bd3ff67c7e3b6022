"""Errors of a potential over a whole data set."""

import dataclasses
import math
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any

import jax
import numpy as np

from potfit.data import Dataset
from potfit.data.display import html_table, text_table
from potfit.exceptions import PotfitError
from potfit.graph import Batch
from potfit.graph.batch import Loader
from potfit.inference.derivatives import Prediction

UNITS = {"energy": "eV", "energy_per_atom": "eV/atom", "forces": "eV/Å", "stress": "eV/Å³"}

_ON_LEFT = (True, True, False, False, False, False)


@dataclasses.dataclass(frozen=True)
class TargetErrors:
    """Unweighted errors of one target in `unit`, over `count` energies or components."""

    mae: float
    rmse: float
    max: float
    count: int
    unit: str


class Errors(Mapping[str, TargetErrors]):
    """The errors of "energy", "energy_per_atom", "forces" and "stress", where there are labels.

    Values are in eV and Å. The table shows them in meV.
    """

    def __init__(self, targets: Mapping[str, TargetErrors]) -> None:
        self._targets = dict(targets)

    def __getitem__(self, target: str) -> TargetErrors:
        return self._targets[target]

    def __iter__(self) -> Iterator[str]:
        return iter(self._targets)

    def __len__(self) -> int:
        return len(self._targets)

    def to_dict(self) -> dict[str, dict[str, Any]]:
        """Plain values, ready for JSON."""
        return {target: dataclasses.asdict(errors) for target, errors in self.items()}

    def __repr__(self) -> str:
        return text_table(self._rows(), _ON_LEFT)

    def _repr_html_(self) -> str:
        return html_table(self._rows(), _ON_LEFT)

    def _rows(self) -> list[list[str]]:
        rows = [["target", "unit", "MAE", "RMSE", "max", "count"]]
        for target, errors in self.items():
            values = map(in_thousandths, (errors.mae, errors.rmse, errors.max))
            rows.append([target.replace("_", " "), f"m{errors.unit}", *values, f"{errors.count:,}"])
        return rows


def in_thousandths(value: float) -> str:
    """A thousand times the value, to three digits and with no exponent at ordinary sizes."""
    value *= 1000
    if not 1e-3 <= abs(value) < 1e7:
        return f"{value:.3g}"
    return f"{value:.{max(2 - math.floor(math.log10(abs(value))), 0)}f}"


def atoms_of(data: Dataset, frames: np.ndarray) -> np.ndarray:
    """The indices of the atoms of some frames, in the order of those frames."""
    sizes = data.atom_counts[frames]
    starts = np.cumsum(sizes) - sizes
    return np.arange(sizes.sum()) + np.repeat(data.offsets[frames] - starts, sizes)


class Tally:
    """Adds up errors batch by batch in float64, and divides once."""

    def __init__(self) -> None:
        # The count, the sum, the sum of squares and the largest of the absolute errors.
        self._totals = {target: np.zeros(4) for target in UNITS}

    def add(self, loader: Loader, batch: Batch, prediction: Prediction) -> None:
        """Count one batch of `loader`, against the labels in their own precision."""
        data, real, atom_mask = loader.data, batch.frames >= 0, np.asarray(batch.graph.atom_mask)
        frames = batch.frames[real]
        sizes = data.atom_counts[frames]
        starts, atoms = np.cumsum(sizes) - sizes, atoms_of(data, frames)
        atom_energies = np.asarray(prediction.atom_energies, np.float64)[atom_mask]
        energies = np.add.reduceat(atom_energies, starts)
        labels = data.energies[frames] - loader.baselines[frames]
        self.count("energy", energies, labels)
        self.count("energy_per_atom", energies / sizes, labels / sizes)
        self.count("forces", np.asarray(prediction.forces)[atom_mask], data.forces[atoms])
        self.count("stress", np.asarray(prediction.stresses)[real], data.stresses[frames])

    def count(self, target: str, predicted: np.ndarray, labels: np.ndarray) -> None:
        """Count the errors of one target, wherever there is a label."""
        # The mask comes from the labels alone, so that a NaN prediction shows as a NaN error.
        errors = np.abs(predicted - labels)[np.isfinite(labels)]
        totals = self._totals[target]
        totals[:3] += (errors.size, errors.sum(), np.square(errors).sum())
        totals[3] = errors.max(initial=totals[3])

    def errors(self) -> Errors:
        """The errors of all that was added."""
        targets = {}
        for target, totals in self._totals.items():
            count, total, squares, largest = totals.tolist()
            if count:
                rmse = math.sqrt(squares / count)
                targets[target] = TargetErrors(
                    total / count, rmse, largest, int(count), UNITS[target]
                )
        return Errors(targets)


def predictions(
    predict: Callable[[Batch], Any], batches: Iterable[Batch]
) -> Iterator[tuple[Batch, Any]]:
    """Each batch with its result on the host. The next batch runs while one is looked at."""
    pending = None
    for batch in batches:
        started = batch, predict(batch)
        if pending is not None:
            yield pending[0], jax.device_get(pending[1])
        pending = started
    if pending is not None:
        yield pending[0], jax.device_get(pending[1])


def require_labels(data: Dataset, purpose: str) -> None:
    """Raise unless there is a frame with an energy, a force or a stress."""
    if not any(data.label_counts().values()):
        names = ", ".join(source.name for source in data.sources[:3])
        found = "no energies, forces or stresses" if len(data) else "no frames"
        raise PotfitError(
            f"{names}: there are {found} to {purpose}. Give labelled frames; if the labels are "
            f"under other keys, name them (see potfit inspect --help). What was read:\n"
            + data.summary()
        )
