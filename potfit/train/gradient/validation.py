"""Scoring weights on a whole set."""

import dataclasses
from collections.abc import Callable
from typing import Any

import jax
import numpy as np

from potfit.data import Dataset
from potfit.data.labels import ByLabel
from potfit.evaluation.errors import Errors, Tally
from potfit.exceptions import PotfitError
from potfit.graph.table import Shape
from potfit.inference.predictions import Predictions, gather_atoms
from potfit.learn.validation import sweep
from potfit.potential import Potential
from potfit.runs.history import term_columns
from potfit.train.gradient.programs import Programs
from potfit.train.objective import Objective
from potfit.train.settings.terms import term_weights
from potfit.train.setup.layout import cut_into_pieces
from potfit.train.setup.plan import Plan
from potfit.train.state import on_host


@dataclasses.dataclass(frozen=True)
class Validation(ByLabel):
    """What a user's metric is given. The predictions are laid out like the labels in `data`.

    Attributes:
        data: The validation set.
        by_label: The predictions. `energies` (frames,) eV, with the reference energies, `forces`
            (atoms, 3) eV/Å and `stresses` (frames, 6) eV/Å³ are attributes too.
        potential: The potential that gave them.
    """

    data: Dataset
    by_label: dict[str, np.ndarray]
    potential: Potential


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
        return Tally().add(self._run(params, name)[0]).errors()

    def validate(self, params: Any) -> tuple[dict[str, float], Errors]:
        """The columns of the history that begin with "valid_", and the errors.

        The loss has the weights that the terms end with and no penalty, so that one validation can
        be compared with another.
        """
        found, (sums, counts) = self._run(params, "valid")
        errors, metrics = Tally().add(found).errors(), self._plan.hooks.metrics
        weights, names = term_weights(self._objective.terms, None), self._objective.names
        row = {"valid_loss": float(weights @ (sums / np.maximum(counts, 1)))}
        compared = sum(name not in self._plan.hooks.penalties for name in names)
        row |= term_columns("valid", names[:compared], sums[:compared], counts[:compared])
        for target, values in errors.items():
            row |= {f"valid_{target}_mae": values.mae, f"valid_{target}_rmse": values.rmse}
        if metrics:
            potential = self._objective.potential(on_host(params))
            validation = Validation(found.data, found.by_label, potential)
            own = {f"valid_{name}": _measure(name, metrics[name], validation) for name in metrics}
            for name in own.keys() & row.keys():
                raise PotfitError(f"A metric would hide the column {name}. Give it another name.")
            row |= self._plan.layout.processes.gather(own)[0]
        return row, errors

    def _run(self, params: Any, name: str) -> tuple[Predictions, np.ndarray]:
        loader, plan = self._plan.sets[name].loader, self._plans[name]
        shapes, batches = (shape for shape, _ in plan), loader.batches(plan)
        by_atom, table = dict[str, np.ndarray](), np.zeros((2, len(self._objective.names)))
        for batch, scored in sweep(
            lambda own: self._programs.score(params, next(shapes), own), batches
        ):
            prediction, own = jax.device_get(scored)
            gather_atoms(by_atom, loader.data, batch, prediction.by_atom)
            table += own
        by_atom = {label: values.astype(float) for label, values in by_atom.items()}
        return Predictions.of(loader, by_atom, self._plan.hooks.labels), table


def _measure(name: str, metric: Callable[[Validation], Any], validation: Validation) -> float:
    value = metric(validation)
    if not isinstance(value, int | float | np.number | np.ndarray | jax.Array) or np.ndim(value):
        raise PotfitError(f"The metric {name!r} must return one number, not {value!r}.")
    return float(value)
