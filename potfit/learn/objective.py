"""The loss of one batch, and one step of training on it."""

from collections.abc import Callable, Mapping
from functools import partial
from typing import Any, TypeAlias

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax import Array
from jax.sharding import Mesh
from jax.typing import ArrayLike

from potfit.exceptions import PotfitError
from potfit.learn.loss import Loss
from potfit.learn.sharding import (
    BatchedModel,
    Devices,
    PyTree,
    count_samples,
    describe_shapes,
    first_samples,
)
from potfit.learn.stepping import Stepping, Weights

Score: TypeAlias = tuple[Array, dict[str, Array]]
LossFunction: TypeAlias = Callable[[PyTree, PyTree], ArrayLike | Score | Loss]
PenaltyFunction: TypeAlias = Callable[[PyTree], ArrayLike]


def score(loss_fn: LossFunction, predictions: PyTree, batch: PyTree) -> Score:
    """The scalar loss and the per-target losses, whichever form `loss_fn` returns."""
    result = loss_fn(predictions, batch)
    if isinstance(result, Loss):
        return result.total(), result.per_target()
    if isinstance(result, tuple) and len(result) == 2 and isinstance(result[1], Mapping):
        return _scalar("loss_fn", result[0]), dict(result[1])
    return _scalar("loss_fn", result), {}


def penalize(loss: Array, penalty_fn: PenaltyFunction | None, params: PyTree) -> Array:
    """The loss plus the penalty, if there is one."""
    return loss if penalty_fn is None else loss + _scalar("penalty_fn", penalty_fn(params))


def shmap_loss_fn(
    batched_model: BatchedModel,
    loss_fn: LossFunction,
    penalty_fn: PenaltyFunction | None = None,
    *,
    mesh: Mesh | None = None,
) -> Callable[..., Any]:
    """Compile the loss of a batch, with the model split over devices.

    The arguments are those of `shmap_update_fn`.

    >>> model = lambda slope, batch: slope * batch["x"]
    >>> loss_fn = lambda found, batch: learn.mse_loss(found, batch["y"])
    >>> batch = {"x": np.ones(4), "y": np.full(4, 3.0)}
    >>> float(learn.shmap_loss_fn(model, loss_fn)(1.0, batch))
    4.0

    Returns:
        `loss(params, batch, mask=None, per_target=False)` → the scalar loss, and with `per_target`
        also the dictionary of per-target losses.

        `mask`, (samples,), is nonzero for the samples that count. The result is that of a batch
        of only those, so the others may hold anything. If none counts, just the penalty is left.
        `loss_fn` (not the model) is compiled for each number of counted samples that occurs, or
        for all possible numbers at once if the mask is traced by an enclosing jit.
    """
    devices = Devices(mesh)
    model = jax.jit(devices.shard(batched_model))

    @jax.jit
    def predict_counted_first(params: PyTree, batch: PyTree, mask: Array) -> tuple[PyTree, PyTree]:
        # The places left over repeat a counted sample, so the model never sees the others.
        (order,) = jnp.nonzero(mask, size=len(mask), fill_value=jnp.argmax(mask))
        batch = jax.tree.map(lambda leaf: leaf[order], batch)
        # An empty mask has no sample to repeat, so cut off whatever gradient the model gives.
        params = jax.tree.map(
            lambda leaf: jnp.where(mask.any(), leaf, jax.lax.stop_gradient(leaf)), params
        )
        return model(params, batch), batch

    @partial(jax.jit, static_argnums=0)
    def score_first(count: int, params: PyTree, predictions: PyTree, batch: PyTree) -> Score:
        if count:
            loss, parts = score(loss_fn, *first_samples((predictions, batch), count))
        else:
            shapes = jax.eval_shape(partial(score, loss_fn), predictions, batch)
            loss, parts = jax.tree.map(lambda leaf: jnp.zeros(leaf.shape, leaf.dtype), shapes)
        return penalize(loss, penalty_fn, params), parts

    def score_masked(params: PyTree, batch: PyTree, mask: ArrayLike) -> Score:
        samples = count_samples(batch)
        traced = isinstance(mask, jax.core.Tracer)
        counted = jnp.asarray(mask, bool) if traced else np.asarray(mask, bool)
        if counted.shape != (samples,):
            raise PotfitError(
                f"The mask has shape {counted.shape}, but it picks whole samples and so needs "
                f"the shape {(samples,)}. Put a finer mask in the batch, for the loss function."
            )
        operands = (params, *predict_counted_first(params, batch, counted))
        if not traced:
            return score_first(int(counted.sum()), *operands)
        branches = [partial(score_first, count) for count in range(samples + 1)]
        return jax.lax.switch(counted.sum(), branches, *operands)

    def loss(
        params: PyTree, batch: PyTree, mask: ArrayLike | None = None, per_target: bool = False
    ) -> Array | Score:
        params, batch = devices.replicate(params), devices.distribute(batch)
        if mask is None:
            result = score_first(count_samples(batch), params, model(params, batch), batch)
        else:
            result = score_masked(params, batch, mask)
        return devices.finish(result if per_target else result[0])

    return loss


def _scalar(source: str, value: Any) -> Array:
    if not isinstance(value, Array | np.ndarray | np.number | int | float) or jnp.ndim(value):
        raise PotfitError(
            f"`{source}` must give a scalar, but it gave {describe_shapes(value)}. Reduce that to "
            "one number. A loss function may also return (scalar, dictionary), or a Loss."
        )
    return jnp.asarray(value)


def step_optimizer(
    params: PyTree, opt_state: optax.OptState, grad: PyTree, optimizer: optax.GradientTransformation
) -> tuple[PyTree, optax.OptState]:
    """Apply one optax step, and return the new parameters and optimizer state.

    >>> import optax
    >>> optimizer = optax.sgd(0.25)
    >>> float(learn.step_optimizer(1.0, optimizer.init(1.0), 2.0, optimizer)[0])
    0.5
    """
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

    >>> import optax
    >>> model = lambda slope, batch: slope * batch["x"]
    >>> loss_fn = lambda found, batch: learn.mse_loss(found, batch["y"])
    >>> batch = {"x": np.ones(4), "y": np.full(4, 3.0)}
    >>> optimizer = optax.sgd(0.25)
    >>> update = learn.shmap_update_fn(model, loss_fn, optimizer)
    >>> slope, state, loss, gradient = update(1.0, optimizer.init(1.0), batch)
    >>> float(slope), float(loss)
    (2.0, 4.0)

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

    >>> import optax
    >>> model = lambda slope, batch: slope * batch["x"]
    >>> loss_fn = lambda found, batch: learn.mse_loss(found, batch["y"])
    >>> batch = {"x": np.ones(4), "y": np.full(4, 3.0)}
    >>> optimizer = optax.sgd(0.25)
    >>> update = learn.pmap_update_fn(model, loss_fn, optimizer)
    >>> slope, state, loss, gradient = update(1.0, optimizer.init(1.0), batch)
    >>> float(slope), float(loss)
    (2.0, 4.0)
    """
    step = shmap_update_fn(batched_model, loss_fn, optimizer, penalty_fn, mesh=mesh)

    def update(
        params: PyTree, opt_state: optax.OptState, batch: PyTree, per_target_loss: bool = False
    ) -> tuple[Any, ...]:
        return step(params, opt_state, batch, per_target_loss)

    return update
