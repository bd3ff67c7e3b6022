"""Running a row-wise function on a large array in bounded memory."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp

from potfit.support.profile import device_profile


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
