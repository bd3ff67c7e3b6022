"""SOAP: Adam in the eigenbasis of each weight block's gradient covariances.

After Vyas et al., "SOAP: Improving and Stabilizing Shampoo using Adam", arXiv:2409.11321. optax
has no such optimizer. All matrices are cut into square blocks of one size and stacked, so a step
is four batched products, however many parameters there are.
"""

import math
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import optax

_BASIS_INTERVAL, _FIRST_STEPS = 40, 8


class SoapState(NamedTuple):
    """Arrays are (blocks, size, size), or have a leading axis of 2 for rows and columns."""

    step: jax.Array
    momentum: jax.Array
    variance: jax.Array
    covariances: jax.Array
    bases: jax.Array


def scale_by_soap(
    momentum_decay: float = 0.95,
    variance_decay: float = 0.99,
    block_size: int = 32,
    covariance_interval: int = 4,
    basis_interval: int = _BASIS_INTERVAL,
    branches: bool = True,
) -> optax.GradientTransformation:
    """Precondition gradients. Like Adam's, the result has entries of order 1.

    The last two axes of a parameter are its matrix; a vector is a single row. Without
    `branches` a step has none, and the caller applies `rotated` whenever `rotation_is_due`.
    """

    def init(params: Any) -> SoapState:
        blocks = _stack_blocks(params, block_size)
        identities = jnp.broadcast_to(jnp.eye(block_size, dtype=blocks.dtype), (2, *blocks.shape))
        zeros = jnp.zeros_like(blocks)
        return SoapState(jnp.zeros((), jnp.int32), zeros, zeros, 0 * identities, identities)

    def update(updates: Any, state: SoapState, params: Any = None) -> tuple[Any, SoapState]:
        gradient, step = _stack_blocks(updates, block_size), state.step + 1
        rows, columns = state.bases
        rotated = rows.mT @ gradient @ columns
        momentum = momentum_decay * state.momentum + (1 - momentum_decay) * rotated
        variance = variance_decay * state.variance + (1 - variance_decay) * rotated**2
        count = step.astype(gradient.dtype)
        spread = jnp.sqrt(variance / (1 - variance_decay**count))
        # Directions that no gradient reaches hold only rounding, which must not be blown up.
        floor = 1e-5 * spread.max(axis=(1, 2), keepdims=True) + 1e-15
        direction = rows @ (momentum / (1 - momentum_decay**count) / (spread + floor)) @ columns.mT

        def observe(state: SoapState) -> SoapState:
            latest = jnp.stack([gradient @ gradient.mT, gradient.mT @ gradient])
            decay = variance_decay**covariance_interval
            return state._replace(covariances=decay * state.covariances + latest)

        state = state._replace(step=step, momentum=momentum, variance=variance)
        observes = (step <= _FIRST_STEPS) | (step % covariance_interval == 0)
        if branches:
            state = jax.lax.cond(observes, observe, _same, state)
            state = jax.lax.cond(rotation_is_due(step, basis_interval), _rotate, _same, state)
        else:
            covariances = jnp.where(observes, observe(state).covariances, state.covariances)
            state = state._replace(covariances=covariances)
        return _unstack_blocks(direction, updates), state

    return optax.GradientTransformation(init, update)


def rotation_is_due(step: Any, basis_interval: int = _BASIS_INTERVAL, **_: Any) -> Any:
    """Whether the bases are renewed after this step, counted from 1."""
    return (step <= _FIRST_STEPS) | (step % basis_interval == 0)


def rotated(tree: Any) -> Any:
    """An optimizer's state, with each `SoapState` in it moved to its present eigenbases."""

    def is_ours(node: Any) -> bool:
        return isinstance(node, SoapState)

    return jax.tree.map(lambda own: _rotate(own) if is_ours(own) else own, tree, is_leaf=is_ours)


def _same(state: SoapState) -> SoapState:
    return state


def _rotate(state: SoapState) -> SoapState:
    """Move to the present eigenbases, and carry Adam's moments along."""
    # A square that has overflowed, or a solver that has failed, must not spoil a block for good.
    state = state._replace(
        covariances=_if_finite(state.covariances, 0), variance=_if_finite(state.variance, 0)
    )
    traces = jnp.trace(state.covariances, axis1=-2, axis2=-1)[..., None, None]
    bases = _if_finite(_eigenvectors(state.covariances / (traces + 1e-30)), state.bases)
    rows, columns = bases.mT @ state.bases
    return state._replace(
        momentum=rows @ state.momentum @ columns.mT,
        variance=rows**2 @ state.variance @ columns.mT**2,
        bases=bases,
    )


def _if_finite(blocks: jax.Array, otherwise: Any) -> jax.Array:
    return jnp.where(jnp.isfinite(blocks).all(axis=(-2, -1), keepdims=True), blocks, otherwise)


def _eigenvectors(matrices: jax.Array) -> jax.Array:
    def together(stack: jax.Array) -> jax.Array:
        return jnp.linalg.eigh(stack)[1]

    def in_turn(stack: jax.Array) -> jax.Array:
        return jax.lax.map(together, stack.reshape(-1, *stack.shape[-2:])).reshape(stack.shape)

    # On the CPU a stack is handed to the thread pool and waited for. With a device on every core,
    # all of the pool's threads are then waiting, for ever.
    return jax.lax.platform_dependent(matrices, cpu=in_turn, default=together)


def _layout(shape: tuple[int, ...], size: int) -> tuple[int, int, int, int, int]:
    """The matrices, rows and columns of a parameter, and its blocks down and across."""
    *leading, rows, columns = (1, 1, *shape)
    return math.prod(leading), rows, columns, -(-rows // size), -(-columns // size)


def _stack_blocks(tree: Any, size: int) -> jax.Array:
    blocks = []
    for leaf in jax.tree.leaves(tree):
        matrices, rows, columns, down, across = _layout(leaf.shape, size)
        padding = ((0, 0), (0, down * size - rows), (0, across * size - columns))
        padded = jnp.pad(leaf.reshape(matrices, rows, columns), padding)
        grid = padded.reshape(matrices * down, size, across, size)
        blocks.append(grid.swapaxes(1, 2).reshape(-1, size, size))
    return jnp.concatenate(blocks)


def _unstack_blocks(blocks: jax.Array, like: Any) -> Any:
    leaves, structure = jax.tree.flatten(like)
    restored, start = [], 0
    for leaf in leaves:
        size = blocks.shape[-1]
        matrices, rows, columns, down, across = _layout(leaf.shape, size)
        own = blocks[start : start + matrices * down * across]
        start += len(own)
        grid = own.reshape(matrices * down, across, size, size).swapaxes(1, 2)
        padded = grid.reshape(matrices, down * size, across * size)
        restored.append(padded[:, :rows, :columns].reshape(leaf.shape))
    return jax.tree.unflatten(structure, restored)
