"""What a fit predicts and minimises, in the form that `potfit.learn` takes."""

import dataclasses
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from potfit.data.labels import Label, Quantity, loss_targets
from potfit.exceptions import PotfitError
from potfit.graph import Batch, Graph
from potfit.inference.derivatives import Prediction, predict_batch
from potfit.learn import Loss
from potfit.models.ensemble import Ensemble, Shifted
from potfit.models.long_range.dispersion import Dispersion
from potfit.models.protocol import Abilities
from potfit.potential import Potential
from potfit.train.setup.caveats import caveats_of
from potfit.train.setup.energy_zero import ESTIMATED
from potfit.train.setup.fine_tuning import KEPT
from potfit.train.setup.plan import Plan
from potfit.train.setup.priors import model_on_priors, params_on_priors


@dataclasses.dataclass(frozen=True)
class _WithTargets(Shifted):
    """It also predicts the labels that a fit's `targets` have functions for."""

    targets: dict[Label, Callable[..., Any]]

    @property
    def abilities(self) -> Abilities:
        own = super().abilities
        return dataclasses.replace(own, labels=(*own.labels, *self.targets))

    def predict_labels(self, params: dict[str, Any], graph: Graph) -> dict[str, jax.Array]:
        extras = {
            own.name: predict(params["model"], graph) for own, predict in self.targets.items()
        }
        return super().predict_labels(params, graph) | extras


class Objective:
    """The model with trained shifts of the reference energies, and the terms of the loss.

    Parameters are {"model": the model's own, "shifts": (elements,)}; an ensemble's have a leading
    axis of members. Only reference energies from least squares shift, and the estimates that build
    on them: they were fitted before the model had any energy of its own.

    Attributes:
        names: The terms that compare with labels, followed by the penalties.
    """

    def __init__(self, plan: Plan) -> None:
        self._plan, self._hooks = plan, plan.hooks
        self._dtype, self.members = str(plan.settings.dtype), plan.settings.ensemble or 1
        origins = np.array(list(plan.references.origins.values()))
        self._free = np.isin(origins, ("least squares", ESTIMATED))
        # The members of an ensemble that is fine-tuned keep the shifts that they came with.
        shifted = self._free | ((origins == KEPT) & (self.members > 1))
        self._shift_units = np.where(shifted, plan.shift_unit, 0).astype(self._dtype)
        self._penalties = [name for name in plan.terms if name in self._hooks.penalties]
        self._compared = [name for name in plan.terms if name not in self._penalties]
        self._caveats = caveats_of(plan)
        extras = {
            own: plan.hooks.targets[own.name]
            for own in plan.train.labels
            if own.name in plan.hooks.targets
        }
        self._model = _WithTargets(plan.model, extras)
        self._targets = loss_targets(plan.hooks.labels) | {
            own.name: Quantity(own) for own in extras
        }
        self.names = [*self._compared, *self._penalties]
        self.terms = {name: plan.terms[name] for name in self.names}

    def init(self, key: jax.Array) -> dict[str, Any]:
        """Starting parameters for one member."""
        params = self._model.init(key)
        return jax.tree.map(lambda leaf: jnp.array(leaf, self._dtype), params)

    def predict(self, params: dict[str, Any], batch: Batch) -> Prediction:
        """One member's predictions, relative to the starting reference energies."""
        shifts = jnp.where(self._free, params["shifts"], jax.lax.stop_gradient(params["shifts"]))
        shifted = params | {"shifts": shifts * self._shift_units}
        return predict_batch(self._model, shifted, batch)

    def loss(self, prediction: Prediction, batch: Batch) -> Loss:
        """The terms that compare with labels, without their weights."""
        parts = (self._compare(name, prediction, batch) for name in self._compared)
        return sum(parts, Loss())

    def penalty(self, params: dict[str, Any]) -> Loss:
        """The penalties of one member, each with a count of 1 and without its weight."""
        loss = Loss()
        for name in self._penalties:
            value = self._hooks.penalties[name](params["model"])
            if jnp.shape(value):
                raise PotfitError(f"The penalty {name!r} must give one number. Sum its values.")
            loss += Loss.of(name, jnp.reshape(value, 1))
        return loss

    def total(self, loss: Loss, weights: jax.Array, counts: Any = None) -> tuple[Any, jax.Array]:
        """Its total and its `table`. `weights` and the `counts` of a whole batch are (terms,)."""
        sums = {name: weights[self.names.index(name)] * loss.sums[name] for name in loss.sums}
        whole = None if counts is None else dict(zip(self.names, counts, strict=True))
        return Loss(loss.sums, loss.counts, sums).total(whole).astype(self._dtype), self.table(loss)

    def table(self, loss: Loss) -> jax.Array:
        """(2, terms) sums and counts in the order of `names`, with 0 for a term that is absent."""
        rows = [[part.get(name, 0.0) for name in self.names] for part in (loss.sums, loss.counts)]
        return jnp.array(rows, self._dtype)

    def potential(self, params: dict[str, Any], metadata: Any = None) -> Potential:
        """The potential that gives the same total energies as these parameters."""
        model, own = self._plan.model, params["model"]
        shifts = np.asarray(params["shifts"], np.float64) * self._shift_units
        starting, priors = self._plan.references.energies, self._hooks.priors
        if priors is not None:
            model, own = model_on_priors(model, priors), params_on_priors(own, priors, self.members)
            starting = {z: energy + priors.reference_energies[z] for z, energy in starting.items()}
        if self.members > 1:
            model = Ensemble(model, self.members)
            own, shifts = {"model": own, "shifts": shifts - shifts.mean(0)}, shifts.mean(0)
        references = dict(zip(starting, (shifts + list(starting.values())).tolist(), strict=True))
        functional, start = self._plan.settings.dispersion, self._hooks.start_from
        dispersion = Dispersion(functional) if functional else start.dispersion if start else None
        metadata = self._caveats | (metadata or {})
        return Potential(
            model, own, references, self._dtype, metadata, {}, self._plan.states, dispersion
        )

    def _compare(self, name: str, prediction: Prediction, batch: Batch) -> Loss:
        if name in self._hooks.terms:
            own = self._hooks.terms[name](prediction, batch)
            if not isinstance(own, Loss) or len(own.sums) != 1:
                raise PotfitError(
                    f"The term {name!r} must return a potfit.learn.Loss of one target, such as "
                    f"Loss.of({name!r}, values, mask)."
                )
            (total,), (count,) = own.weighted_sums.values(), own.counts.values()
            return Loss({name: total}, {name: count}, {name: total})
        term = self.terms[name]
        predicted, labels, weights = prediction.beside(batch, self._targets[str(term.target)])
        if term.kind == "length" and labels.ndim == 2:
            predicted, labels = predicted[..., None], labels[..., None]
        options = {"delta": term.delta} if term.kind == "huber" else {}
        measure = getattr(Loss, str(term.kind))
        return measure(name, predicted, labels, jnp.isfinite(labels), weights, **options)
