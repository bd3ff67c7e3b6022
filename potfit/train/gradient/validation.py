"""Scoring weights on a whole set."""

import dataclasses
from collections.abc import Callable
from typing import Any

import jax
import numpy as np

from potfit.data import Dataset
from potfit.evaluation.errors import Errors, Tally, atoms_of, predictions
from potfit.exceptions import PotfitError
from potfit.graph.table import Shape
from potfit.potential import Potential
from potfit.train.gradient.programs import Programs
from potfit.train.objective import Objective
from potfit.train.settings.terms import term_weights
from potfit.train.setup.layout import cut_into_pieces
from potfit.train.setup.plan import Plan
from potfit.train.state import on_host


@dataclasses.dataclass(frozen=True)
class Validation:
    """What a user's metric is given. The predictions are laid out like the labels in `data`.

    Attributes:
        data: The validation set.
        energies: (frames,) eV, with the reference energies.
        forces: (atoms, 3) eV/Å.
        stresses: (frames, 6) eV/Å³.
        potential: The potential that gave them.
    """

    data: Dataset
    energies: np.ndarray
    forces: np.ndarray
    stresses: np.ndarray
    potential: Potential


def term_columns(prefix: str, names: list[str], sums: Any, counts: Any) -> dict[str, float]:
    """The mean and the count of each term. One that counted nothing has no mean."""
    columns = {}
    for name, total, count in zip(names, sums, counts, strict=True):
        if count:
            columns[f"{prefix}_{name}_loss"] = float(total / count)
        columns[f"{prefix}_{name}_count"] = round(count)
    return columns


class Scorer:
    """Every process takes part, and all get the same numbers."""

    def __init__(
        self,
        plan: Plan,
        objective: Objective,
        programs: Programs,
        smaller: dict[str, dict[Shape, Shape]],
    ) -> None:
        self._plan, self._objective, self._programs = plan, objective, programs
        devices = len(plan.layout.devices)
        self._plans = {
            name: [
                (shape, piece)
                for shape, pieces in cut_into_pieces(
                    packed.loader.edges, packed.plan(), smaller[name], devices
                )
                for piece in pieces
            ]
            for name, packed in plan.sets.items()
            if name != "train"
        }

    @property
    def batch_count(self) -> int:
        """In the validation and test sets together."""
        return sum(map(len, self._plans.values()))

    def errors(self, params: Any, name: str) -> Errors:
        """The errors on "valid" or "test", for parameters on the devices."""
        return self._run(params, name, lambda *_: None)[0]

    def validate(self, params: Any) -> tuple[dict[str, float], Errors]:
        """The columns of the history that begin with "valid_", and the errors.

        The loss has the weights that the terms end with and no penalty, so that one validation can
        be compared with another.
        """
        loader, metrics = self._plan.sets["valid"].loader, self._plan.hooks.metrics
        data = loader.data
        kept = [np.empty_like(labels) for labels in (data.energies, data.forces, data.stresses)]

        def keep(batch: Any, prediction: Any) -> None:
            real = batch.frames >= 0
            frames = batch.frames[real]
            kept[0][frames] = prediction.energies[real] + loader.baselines[frames]
            kept[1][atoms_of(data, frames)] = prediction.forces[batch.graph.atom_mask]
            kept[2][frames] = prediction.stresses[real]

        errors, (sums, counts) = self._run(params, "valid", keep if metrics else lambda *_: None)
        weights, names = term_weights(self._objective.terms, None), self._objective.names
        row = {"valid_loss": float(weights @ (sums / np.maximum(counts, 1)))}
        compared = sum(name not in self._plan.hooks.penalties for name in names)
        row |= term_columns("valid", names[:compared], sums[:compared], counts[:compared])
        for target, values in errors.items():
            row |= {f"valid_{target}_mae": values.mae, f"valid_{target}_rmse": values.rmse}
        if metrics:
            potential = self._objective.potential(on_host(params))
            validation = Validation(data, kept[0], kept[1], kept[2], potential)
            own = {f"valid_{name}": _measure(name, metrics[name], validation) for name in metrics}
            for name in own.keys() & row.keys():
                raise PotfitError(f"A metric would hide the column {name}. Give it another name.")
            row |= self._plan.layout.processes.gather(own)[0]
        return row, errors

    def _run(
        self, params: Any, name: str, keep: Callable[[Any, Any], None]
    ) -> tuple[Errors, np.ndarray]:
        loader, plan = self._plan.sets[name].loader, self._plans[name]
        shapes = (shape for shape, _ in plan)
        tally, table = Tally(), np.zeros((2, len(self._objective.names)))
        for batch, (prediction, own) in predictions(
            lambda batch: self._programs.score(params, next(shapes), batch), loader.batches(plan)
        ):
            tally.add(loader, batch, prediction)
            keep(batch, prediction)
            table += own
        return tally.errors(), table


def _measure(name: str, metric: Callable[[Validation], Any], validation: Validation) -> float:
    value = metric(validation)
    if not isinstance(value, int | float | np.number | np.ndarray | jax.Array) or np.ndim(value):
        raise PotfitError(f"The metric {name!r} must return one number, not {value!r}.")
    return float(value)
