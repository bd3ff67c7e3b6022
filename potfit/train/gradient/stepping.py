"""The programs of a fit, as pure functions on the stepping of `potfit.learn`."""

from operator import itemgetter
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax.sharding import Mesh

from potfit import learn
from potfit.graph import Batch
from potfit.inference.derivatives import Prediction
from potfit.learn.soap import rotated
from potfit.learn.stepping import Gradient, Stepping, Weights, choose
from potfit.support.machine import device_profile
from potfit.train.gradient.constraints import Constraints
from potfit.train.objective import Objective
from potfit.train.settings.optimizer import build_optimizer, check_optimizer
from potfit.train.setup.plan import Plan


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


class Steps:
    """`controls` is always (2 + terms,): the learning rate, the average's gain and the weights."""

    def __init__(self, plan: Plan, objective: Objective, mesh: Mesh) -> None:
        settings, hooks, self._objective = plan.settings, plan.hooks, objective
        self._model, self._dtype = learn.shmap_model(objective.predict, mesh=mesh), settings.dtype
        template = jax.eval_shape(lambda: objective.init(jax.random.key(0)))
        check_optimizer(settings, hooks, template)
        self.constraints = Constraints(settings, hooks, template)
        self._stepping = Stepping(
            loss=self._loss,
            optimizer=lambda controls: build_optimizer(settings, hooks, controls[0]),
            penalty=self._penalty if hooks.penalties else None,
            members=objective.members,
            skips=True,
            branches=device_profile().branches,
            gain=itemgetter(1) if settings.average_decay else None,
            fixed=self.constraints.fixed,
            project=self.constraints.project,
        )
        self._each = self._stepping.over_members

    def start(self, seed: jax.Array, given: Any) -> Weights:
        """Without given parameters, member i starts as a single fit with the seed plus i would."""

        def start_member(seed: jax.Array, given: Any) -> Weights:
            params = self._objective.init(jax.random.key(seed)) if given is None else given
            params = self.constraints.project(params)
            state = jax.tree.map(jnp.asarray, self._stepping.optimizer([1.0]).init(params))
            # A weakly typed entry would change its type in the first step.
            return Weights(
                params, jax.tree.map(lambda leaf: leaf.astype(leaf.dtype), state), params
            )

        if self._objective.members > 1:
            seed += jnp.arange(self._objective.members, dtype=seed.dtype)
        return self._each(start_member)(seed, given)

    def step(
        self, weights: Weights, batch: Batch, controls: jax.Array
    ) -> tuple[Weights, jax.Array]:
        """Train on one batch. Returns the new weights and a packed `Report`."""
        return self.apply(
            weights, self._stepping.gradient(weights.params, batch, controls), controls, batch
        )

    def count(self, params: Any, batch: Batch) -> jax.Array:
        """(terms,) for each member. The compiler drops the model unless a count depends on it."""
        return self._each(lambda own: self._score(self._model(own, batch), batch)[1])(params)

    def accumulate(
        self, total: Gradient, params: Any, batch: Batch, controls: jax.Array, counts: jax.Array
    ) -> Gradient:
        """Add one piece of a batch whose pieces have these counts in all."""
        return jax.tree.map(
            jnp.add, total, self._stepping.gradient(params, batch, controls, counts)
        )

    def no_gradient(self, params: Any) -> Gradient:
        """What `accumulate` starts from."""
        table = jnp.zeros((2, len(self._objective.names)), self._dtype)
        return self._each(lambda own: Gradient(table.sum(), optax.tree.zeros_like(own), table))(
            params
        )

    def apply(
        self, weights: Weights, found: Gradient, controls: jax.Array, batch: Batch | None = None
    ) -> tuple[Weights, jax.Array]:
        """As `step`, for a gradient that is there already."""
        weights, found, norms, finite = self._stepping.apply(weights, found, controls, batch)
        table = found.terms.reshape(self._objective.members, -1).mean(axis=0)
        return weights, jnp.append(jnp.array([finite, found.value.mean(), norms.mean()]), table)

    def rotate(self, weights: Weights) -> Weights:
        """Renew the optimizer's eigenbases, for a step that cannot branch to do so."""
        return weights._replace(optimizer=self._each(rotated)(weights.optimizer))

    def advance_state(self, weights: Weights, batch: Batch) -> Weights:
        """Let the state that is not trained follow a batch. It is copied, not averaged."""
        params = self._each(lambda own: self.constraints.advance_state(own, batch))(weights.params)
        average = choose(self.constraints.is_state, params, weights.average)
        return Weights(params, weights.optimizer, average)

    def score(self, params: Any, batch: Batch) -> tuple[Prediction, jax.Array]:
        """The mean prediction of the members, and the (2, terms) sums and counts of its loss."""
        prediction = self._each(lambda own: self._model(own, batch))(params)
        if self._objective.members > 1:
            prediction = jax.tree.map(lambda array: array.mean(axis=0), prediction)
        return prediction, self._score(prediction, batch)

    def _score(self, prediction: Prediction, batch: Batch) -> jax.Array:
        return self._objective.table(self._objective.loss(prediction, batch))

    def _loss(self, params: Any, batch: Batch, controls: jax.Array, counts: Any) -> tuple[Any, Any]:
        loss = self._objective.loss(self._model(params, batch), batch)
        return self._objective.total(loss, controls[2:], counts)

    def _penalty(self, params: Any, controls: jax.Array) -> tuple[Any, Any]:
        return self._objective.total(self._objective.penalty(params), controls[2:])
