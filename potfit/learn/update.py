"""One step of training."""

from collections.abc import Callable
from typing import Any

import jax
import optax
from jax.sharding import Mesh

from potfit.learn.objective import LossFunction, PenaltyFunction, Score, penalize, score
from potfit.learn.samples import PyTree
from potfit.learn.sharding import BatchedModel, Devices
from potfit.learn.stepping import Stepping, Weights


def step_optimizer(
    params: PyTree, opt_state: optax.OptState, grad: PyTree, optimizer: optax.GradientTransformation
) -> tuple[PyTree, optax.OptState]:
    """Apply one optax step, and return the new parameters and optimizer state."""
    updates, opt_state = optimizer.update(grad, opt_state, params)
    return optax.apply_updates(params, updates), opt_state


def shmap_update_fn(
    batched_model: BatchedModel,
    loss_fn: LossFunction,
    optimizer: optax.GradientTransformation,
    penalty_fn: PenaltyFunction | None = None,
    *,
    mesh: Mesh | None = None,
) -> Callable[..., tuple[Any, ...]]:
    """Compile a training step, with the model split over devices.

    Args:
        batched_model: `(params, batch)` → a pytree with the samples on each leading axis. The
            prediction for a sample must not depend on the other samples.
        loss_fn: `(predictions, batch)` → a scalar, a scalar and a dictionary of per-target
            losses, or a `Loss`. It sees the whole batch, without padding.
        optimizer: Any optax optimizer that needs only the gradient and the parameters.
        penalty_fn: `params` → a scalar, added once to the loss.
        mesh: The devices to use; all local ones by default.

    Returns:
        `update(params, opt_state, batch, per_target=False)` → `(params, opt_state, loss, grad)`,
        followed by the per-target losses if asked. Loss and gradient belong to the parameters
        before the step, and include the penalty. The batch may have any number of samples. The
        arguments stay valid, and `update` may be called inside jit or `lax.scan`.
    """
    devices = Devices(mesh)
    model = devices.shard(batched_model)

    def objective(params: PyTree, batch: PyTree, *_: None) -> Score:
        loss, parts = score(loss_fn, model(params, batch), batch)
        return penalize(loss, penalty_fn, params), parts

    stepping = Stepping(objective, lambda _: optimizer)

    @jax.jit
    def step(params: PyTree, opt_state: optax.OptState, batch: PyTree) -> tuple[Any, ...]:
        found = stepping.gradient(params, batch, None)
        weights, *_ = stepping.apply(Weights(params, opt_state, None), found, None, batch)
        return weights.params, weights.optimizer, *found

    def update(
        params: PyTree, opt_state: optax.OptState, batch: PyTree, per_target: bool = False
    ) -> tuple[Any, ...]:
        result = step(*devices.replicate((params, opt_state)), devices.distribute(batch))
        return devices.finish(result if per_target else result[:-1])

    return update


def pmap_update_fn(
    batched_model: BatchedModel,
    loss_fn: LossFunction,
    optimizer: optax.GradientTransformation,
    penalty_fn: PenaltyFunction | None = None,
    *,
    mesh: Mesh | None = None,
) -> Callable[..., tuple[Any, ...]]:
    """`shmap_update_fn` under its older name, whose flag is called `per_target_loss`.

    Parameters and optimizer state are single copies here too, without an axis for the devices.
    """
    step = shmap_update_fn(batched_model, loss_fn, optimizer, penalty_fn, mesh=mesh)

    def update(
        params: PyTree, opt_state: optax.OptState, batch: PyTree, per_target_loss: bool = False
    ) -> tuple[Any, ...]:
        return step(params, opt_state, batch, per_target_loss)

    return update
