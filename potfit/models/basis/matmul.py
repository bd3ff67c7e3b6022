"""Large arrays made cheap: matrix products with good derivatives, and rows in bounded memory."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax.extend.core import Primitive
from jax.interpreters import ad, batching, mlir

from potfit.support.machine import device_profile

_product = Primitive("potfit_matmul")


def matmul(left: Any, right: Any) -> jax.Array:
    """(..., i, k) times (..., k, j). The leading axes must be equal; they do not broadcast."""
    dtype = jnp.result_type(left, right)
    return _bind(jnp.asarray(left, dtype), jnp.asarray(right, dtype), False, False)


def _bind(left: Any, right: Any, flip_left: bool, flip_right: bool) -> jax.Array:
    return _product.bind(left, right, flip_left=flip_left, flip_right=flip_right)


def _evaluate(left: Any, right: Any, *, flip_left: bool, flip_right: bool) -> jax.Array:
    rows = left.ndim - 2
    leading = tuple(range(rows))
    contracted = ((rows if flip_left else rows + 1,), (rows + 1 if flip_right else rows,))
    return jax.lax.dot_general(left, right, (contracted, (leading, leading)), precision="highest")


def _shape(left: Any, right: Any, *, flip_left: bool, flip_right: bool) -> Any:
    rows, columns = left.shape[-1 if flip_left else -2], right.shape[-2 if flip_right else -1]
    return left.update(shape=(*left.shape[:-2], rows, columns), weak_type=False)


def _left_cotangent(
    cotangent: Any, _: Any, right: Any, *, flip_left: bool, flip_right: bool
) -> Any:
    if flip_left:
        return _bind(right, cotangent, flip_right, True)
    return _bind(cotangent, right, False, not flip_right)


def _right_cotangent(
    cotangent: Any, left: Any, _: Any, *, flip_left: bool, flip_right: bool
) -> Any:
    if flip_right:
        return _bind(cotangent, left, True, flip_left)
    return _bind(left, cotangent, not flip_left, False)


def _batched(operands: Any, axes: Any, **flips: bool) -> tuple[jax.Array, int]:
    pairs = list(zip(operands, axes, strict=True))
    size = next(operand.shape[axis] for operand, axis in pairs if axis is not None)
    left, right = (
        jax.lax.broadcast(operand, (size,)) if axis is None else jnp.moveaxis(operand, axis, 0)
        for operand, axis in pairs
    )
    return _bind(left, right, **flips), 0


_product.def_impl(_evaluate)
_product.def_abstract_eval(_shape)
mlir.register_lowering(_product, mlir.lower_fun(_evaluate, multiple_results=False))
ad.defbilinear(_product, _left_cotangent, _right_cotangent)
batching.primitive_batchers[_product] = _batched


def fits_at_once(count: Any, limit: Any) -> bool:
    """Whether `in_chunks` takes so many indices in one go. It must, if a size is symbolic."""
    return any(map(jax.export.is_symbolic_dim, (count, limit))) or count <= limit


def chunk_rows(width: Any) -> Any:
    """How many rows of a neighbor table are taken at once, and one at the least."""
    edges = device_profile().edges_at_once
    return width if jax.export.is_symbolic_dim(width) else max(edges // width, 1)


def in_chunks(function: Callable[..., Any], limit: int, *arrays: Any) -> Any:
    """`function(*arrays)`, for a function that treats each index of the leading axis on its own.

    Beyond `limit` indices it runs on one chunk after another, and keeps no intermediate value
    for the gradient. The chunks fit the processor's cache, which repays computing them twice.
    """
    count = jax.tree.leaves(arrays)[0].shape[0]
    if fits_at_once(count, limit):
        return function(*arrays)
    chunks = -(-count // max(limit // 4, 1))
    size = -(-count // chunks)

    def divide(array: jax.Array) -> jax.Array:
        # Copies of the last row are valid input for any function, which zeros might not be.
        padding = [(0, chunks * size - count)] + [(0, 0)] * (array.ndim - 1)
        return jnp.pad(array, padding, mode="edge").reshape(chunks, size, *array.shape[1:])

    results = jax.lax.map(
        jax.checkpoint(lambda chunk: function(*chunk), prevent_cse=False),
        jax.tree.map(divide, arrays),
    )
    return jax.tree.map(lambda array: array.reshape(-1, *array.shape[2:])[:count], results)
