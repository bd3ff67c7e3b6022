"""A matrix product whose derivatives, to any order, are products in the layout they are needed in.

jax differentiates `a @ b` into products that XLA's CPU backend surrounds with transposed copies of
the large operand. A force fit takes second derivatives, where those copies cost as much as the
products. The rules below never transpose a result. They also fix the precision, because GPUs
otherwise multiply float32 with fewer bits.
"""

from typing import Any

import jax
import jax.numpy as jnp
from jax.extend.core import Primitive
from jax.interpreters import ad, batching, mlir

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
