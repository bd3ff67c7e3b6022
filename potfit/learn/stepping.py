"""The arithmetic of a training step, as pure functions for jit. Every update runs on it."""

import dataclasses
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import optax

from potfit.exceptions import PotfitError
from potfit.learn.sharding import PyTree


class Weights(NamedTuple):
    """The parameters, the optimizer's state, and the moving average of the parameters."""

    params: Any
    optimizer: Any
    average: Any


class Gradient(NamedTuple):
    """A loss, its gradient, and what the loss tells of its terms. Those of pieces add up."""

    value: jax.Array
    gradient: PyTree
    terms: PyTree


@dataclasses.dataclass(frozen=True)
class Stepping:
    """`controls` is whatever changes from step to step, such as a learning rate.

    Attributes:
        loss: `(params, batch, controls, counts)` → a scalar and the terms. `counts` is None, or
            those of the whole batch that this is a piece of.
        optimizer: `controls` → an optax optimizer.
        penalty: `(params, controls)` → a scalar and the terms, added once to a step.
        members: How many sets of weights are stacked. Each trains as it would alone.
        skips: Whether a step whose loss or gradient is not finite leaves the weights alone.
        branches: Whether such a step is not even computed.
        gain: `controls` → the share of new parameters in the average. By default it is 1.
        fixed: A mask of the parameters that are not trained.
        project: `params` → allowed parameters near them.
    """

    loss: Callable[..., tuple[jax.Array, PyTree]]
    optimizer: Callable[[Any], optax.GradientTransformation]
    penalty: Callable[..., tuple[jax.Array, PyTree]] | None = None
    members: int = 1
    skips: bool = False
    branches: bool = True
    gain: Callable[[Any], jax.Array] | None = None
    fixed: PyTree = False
    project: Callable[[PyTree], PyTree] = lambda params: params

    def over_members(self, function: Callable[..., Any]) -> Callable[..., Any]:
        """A function of one member's arrays, applied to those of all."""
        return function if self.members == 1 else jax.vmap(function)

    def gradient(
        self, params: PyTree, batch: PyTree, controls: Any, counts: Any = None
    ) -> Gradient:
        """That of a batch or of a piece, without the penalty."""
        return self.over_members(
            lambda own, whole: _gradient(self.loss, own, batch, controls, whole)
        )(params, counts)

    def apply(
        self, weights: Weights, found: Gradient, controls: Any, batch: PyTree = None
    ) -> tuple[Weights, Gradient, jax.Array, jax.Array]:
        """The new weights, the gradient with the penalty, its norm, and whether all is finite.

        An optimizer that evaluates the loss itself needs the `batch`.
        """
        if (penalty := self.penalty) is not None:
            own = self.over_members(lambda own: _gradient(penalty, own, controls))(weights.params)
            found = jax.tree.map(jnp.add, found, own)
        found = found._replace(gradient=self._without_fixed(found.gradient))
        norms = self.over_members(optax.tree.norm)(found.gradient)
        finite = jnp.isfinite(norms).all() & jnp.isfinite(found.value).all()

        def update(weights: Weights) -> Weights:
            if self.members == 1:
                return self._update(weights, found, controls, batch)
            # Under vmap, an optimizer would take both sides of each of its branches at every step.
            return jax.lax.map(
                lambda own: self._update(own[0], own[1], controls, batch), (weights, found)
            )

        if not self.skips:
            weights = update(weights)
        elif self.branches:
            weights = jax.lax.cond(finite, update, lambda same: same, weights)
        else:
            weights = optax.tree.where(finite, update(weights), weights)
        return weights, found, norms, finite

    def _without_fixed(self, tree: PyTree) -> PyTree:
        return choose(self.fixed, optax.tree.zeros_like(tree), tree)

    def _update(self, weights: Weights, found: Gradient, controls: Any, batch: PyTree) -> Weights:
        def value_fn(params: PyTree) -> jax.Array:
            if batch is None:
                raise PotfitError(
                    "This optimizer evaluates the loss itself, which needs each batch in one "
                    "piece. Lower batch_atoms, or allow more memory and no micro_batches."
                )
            penalty = self.penalty(params, controls)[0] if self.penalty else 0
            return self.loss(params, batch, controls, None)[0] + penalty

        optimizer = optax.with_extra_args_support(self.optimizer(controls))
        offered = {"value": found.value, "grad": found.gradient, "value_fn": value_fn}
        updates, state = optimizer.update(
            found.gradient, weights.optimizer, weights.params, **offered
        )
        params = optax.apply_updates(weights.params, self._without_fixed(updates))
        params = average = self.project(params)
        if self.gain is not None:
            average = optax.incremental_update(params, weights.average, self.gain(controls))
            # Neither rounding nor the average of two allowed points may break a constraint.
            average = self.project(choose(self.fixed, params, average))
        if self.skips:
            state = jax.tree.map(
                lambda new, old: jnp.asarray(new).astype(old.dtype), state, weights.optimizer
            )
        return Weights(params, state, average)


def choose(mask: PyTree, where_true: PyTree, where_false: PyTree) -> PyTree:
    """Leaf by leaf, for a mask of plain truth values."""
    return jax.tree.map(lambda flag, a, b: a if flag else b, mask, where_true, where_false)


def _gradient(function: Callable[..., Any], *arguments: Any) -> Gradient:
    (value, terms), gradient = jax.value_and_grad(function, has_aux=True)(*arguments)
    return Gradient(value, gradient, terms)
