"""The arithmetic of a training step, as pure functions for jit."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax.sharding import Mesh

from potfit import learn
from potfit.exceptions import PotfitError
from potfit.graph import Batch
from potfit.inference.derivatives import Prediction
from potfit.train.gradient.constraints import Constraints, choose
from potfit.train.gradient.optimizer import build_optimizer, check_optimizer
from potfit.train.objective import Objective
from potfit.train.setup.plan import Plan
from potfit.train.state import Weights


class Slope(NamedTuple):
    """One member's loss, its gradient, and (2, terms) sums and counts. Those of pieces add up."""

    value: jax.Array
    gradient: Any
    table: jax.Array


class Report(NamedTuple):
    """What a step tells the host. For an ensemble these are means over the members."""

    applied: bool
    loss: float
    gradient_norm: float
    sums: list[float]
    counts: list[float]

    @classmethod
    def unpack(cls, packed: jax.Array) -> "Report":
        """Waits for the step."""
        applied, loss, norm, *table = np.asarray(packed).tolist()
        return cls(bool(applied), loss, norm, table[: len(table) // 2], table[len(table) // 2 :])


class Stepping:
    """`controls` is always (2 + terms,): the learning rate, the average's gain and the weights."""

    def __init__(self, plan: Plan, objective: Objective, mesh: Mesh) -> None:
        self._settings, self._hooks = plan.settings, plan.hooks
        self._objective, self._members = objective, objective.members
        self._model = learn.shmap_model(objective.predict, mesh=mesh)
        template = jax.eval_shape(lambda: objective.init(jax.random.key(0)))
        check_optimizer(plan.settings, plan.hooks, template)
        self.constraints = Constraints(plan.settings, plan.hooks, template)

    def start(self, seed: jax.Array, given: Any) -> Weights:
        """Without given parameters, member i starts as a single fit with the seed plus i would."""

        def start_member(seed: jax.Array, given: Any) -> Weights:
            params = self._objective.init(jax.random.key(seed)) if given is None else given
            params = self.constraints.project(params)
            optimizer = build_optimizer(self._settings, self._hooks, 1.0)
            # A weakly typed entry would change its type in the first step.
            state = jax.tree.map(
                lambda leaf: leaf.astype(leaf.dtype), _arrays(optimizer.init(params))
            )
            return Weights(params, state, params)

        if self._members == 1:
            return start_member(seed, given)
        return jax.vmap(start_member)(seed + jnp.arange(self._members, dtype=seed.dtype), given)

    def step(
        self, weights: Weights, batch: Batch, controls: jax.Array
    ) -> tuple[Weights, jax.Array]:
        """Train on one batch. Returns the new weights and a packed `Report`."""
        slope = self._over_members(lambda own: self._slope(own, batch, controls, None))
        return self.apply(weights, slope(weights.params), controls, batch)

    def count(self, params: Any, batch: Batch) -> jax.Array:
        """(terms,) for each member. The compiler drops the model unless a count depends on it."""
        objective = self._objective
        return self._over_members(
            lambda own: objective.table(objective.loss(self._model(own, batch), batch))[1]
        )(params)

    def accumulate(
        self, total: Slope, params: Any, batch: Batch, controls: jax.Array, counts: jax.Array
    ) -> Slope:
        """Add one piece of a batch whose pieces have these counts in all."""
        slope = self._over_members(lambda own, count: self._slope(own, batch, controls, count))
        return jax.tree.map(jnp.add, total, slope(params, counts))

    def no_gradient(self, params: Any) -> Slope:
        """What `accumulate` starts from."""
        table = jnp.zeros((2, len(self._objective.names)), self._settings.dtype)
        return self._over_members(
            lambda own: Slope(table.sum(), optax.tree.zeros_like(own), table)
        )(params)

    def apply(
        self, weights: Weights, slope: Slope, controls: jax.Array, batch: Batch | None = None
    ) -> tuple[Weights, jax.Array]:
        """Add the penalties and update the weights, unless anything is not finite."""
        slope = self._over_members(lambda own, part: self._penalize(own, part, controls))(
            weights.params, slope
        )
        norms = self._over_members(optax.tree.norm)(slope.gradient)
        finite = jnp.isfinite(norms).all() & jnp.isfinite(slope.value).all()

        def update(weights: Weights) -> Weights:
            if self._members == 1:
                return self._update(weights, slope, controls, batch)
            # Under vmap, an optimizer would take both sides of each of its branches at every step.
            return jax.lax.map(
                lambda own: self._update(own[0], own[1], controls, batch), (weights, slope)
            )

        weights = jax.lax.cond(finite, update, lambda same: same, weights)
        table = slope.table.reshape(self._members, -1).mean(axis=0)
        return weights, jnp.append(jnp.array([finite, slope.value.mean(), norms.mean()]), table)

    def advance_state(self, weights: Weights, batch: Batch) -> Weights:
        """Let the state that is not trained follow a batch. It is copied, not averaged."""
        advance = self._over_members(lambda own: self.constraints.advance_state(own, batch))
        params = advance(weights.params)
        average = choose(self.constraints.is_state, params, weights.average)
        return Weights(params, weights.optimizer, average)

    def score(self, params: Any, batch: Batch) -> tuple[Prediction, jax.Array]:
        """The mean prediction of the members, and the (2, terms) sums and counts of its loss."""
        prediction = self._over_members(lambda own: self._model(own, batch))(params)
        if self._members > 1:
            prediction = jax.tree.map(lambda array: array.mean(axis=0), prediction)
        return prediction, self._objective.table(self._objective.loss(prediction, batch))

    def _over_members(self, function: Callable[..., Any]) -> Callable[..., Any]:
        return function if self._members == 1 else jax.vmap(function)

    def _value(
        self, params: Any, batch: Batch, controls: jax.Array, counts: jax.Array | None
    ) -> tuple[jax.Array, jax.Array]:
        objective = self._objective
        loss = objective.weighted(objective.loss(self._model(params, batch), batch), controls[2:])
        whole = None if counts is None else dict(zip(objective.names, counts, strict=True))
        return loss.total(whole).astype(controls.dtype), objective.table(loss)

    def _slope(
        self, params: Any, batch: Batch, controls: jax.Array, counts: jax.Array | None
    ) -> Slope:
        evaluate = jax.value_and_grad(self._value, has_aux=True)
        (value, table), gradient = evaluate(params, batch, controls, counts)
        return Slope(value, gradient, table)

    def _penalty(self, params: Any, controls: jax.Array) -> tuple[jax.Array, jax.Array]:
        loss = self._objective.weighted(self._objective.penalty(params), controls[2:])
        return loss.total().astype(controls.dtype), self._objective.table(loss)

    def _penalize(self, params: Any, slope: Slope, controls: jax.Array) -> Slope:
        if self._hooks.penalties:
            evaluate = jax.value_and_grad(self._penalty, has_aux=True)
            (value, table), gradient = evaluate(params, controls)
            slope = jax.tree.map(jnp.add, slope, Slope(value, gradient, table))
        return slope._replace(gradient=self.constraints.zero_fixed(slope.gradient))

    def _update(
        self, weights: Weights, slope: Slope, controls: jax.Array, batch: Batch | None
    ) -> Weights:
        def value_fn(params: Any) -> jax.Array:
            if batch is None:
                raise PotfitError(
                    "This optimizer evaluates the loss itself, which needs each batch in one "
                    "piece. Lower batch_atoms, or allow more memory and no micro_batches."
                )
            return (
                self._value(params, batch, controls, None)[0] + self._penalty(params, controls)[0]
            )

        constraints = self.constraints
        optimizer = build_optimizer(self._settings, self._hooks, controls[0])
        offered = {"value": slope.value, "grad": slope.gradient, "value_fn": value_fn}
        updates, state = optimizer.update(
            slope.gradient, weights.optimizer, weights.params, **offered
        )
        params = optax.apply_updates(weights.params, constraints.zero_fixed(updates))
        params = average = constraints.project(params)
        if self._settings.average_decay:
            average = optax.incremental_update(params, weights.average, controls[1])
            # Neither rounding nor the average of two allowed points may break a constraint.
            average = constraints.project(choose(constraints.fixed, params, average))
        state = jax.tree.map(
            lambda new, old: new.astype(old.dtype), _arrays(state), weights.optimizer
        )
        return Weights(params, state, average)


def _arrays(tree: Any) -> Any:
    return jax.tree.map(jnp.asarray, tree)
