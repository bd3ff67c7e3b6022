"""Operations on equivariant features of shape (components, atoms, channels).

Components are those of the spherical harmonics. With them in front, mixing components and mixing
channels are both plain matrix products. Weights have unit variance and are scaled where they are
used, so that one learning rate suits all of them.
"""

import math

import jax
import jax.numpy as jnp
import numpy as np

from potfit.models.basis import sphere
from potfit.models.basis.matmul import matmul


def max_degree_of(features: jax.Array) -> int:
    return math.isqrt(len(features)) - 1


def silu(values: jax.Array) -> jax.Array:
    """x sigmoid(x), in the form whose second derivative is cheapest."""
    return values * (0.5 + 0.5 * jnp.tanh(0.5 * values))


def dense(values: jax.Array, weights: jax.Array) -> jax.Array:
    """(rows, inputs) and (inputs, outputs) -> (rows, outputs)."""
    return matmul(values, weights / math.sqrt(len(weights)))


def mix_components(table: np.ndarray, features: jax.Array) -> jax.Array:
    """A constant (outputs, inputs) applied to the leading axis of (inputs, ...)."""
    flat = matmul(table.astype(features.dtype), features.reshape(len(features), -1))
    return flat.reshape(len(table), *features.shape[1:])


def repeat_by_degree(values: jax.Array, scale: float = 1.0) -> jax.Array:
    """(degrees, ...) -> (components, ...). A product, since a gather's gradient is a scatter."""
    return mix_components(scale * _membership(len(values) - 1).T, values)


def linear(features: jax.Array, weights: jax.Array) -> jax.Array:
    """Mix the channels of each degree with its own matrix of (degrees, inputs, outputs)."""
    return matmul(features, repeat_by_degree(weights, 1 / math.sqrt(weights.shape[1])))


def add_to_scalars(features: jax.Array, scalars: jax.Array) -> jax.Array:
    """Add (atoms, channels) to the component of degree 0."""
    return features + jnp.where((np.arange(len(features)) == 0)[:, None, None], scalars, 0)


def soft_normalize(features: jax.Array) -> jax.Array:
    """Keep each atom's mean square below 1, so that products stay bounded far from the data."""
    average = np.full((1, len(features)), 1 / len(features))
    squares = mix_components(average, features * features).mean(axis=2, keepdims=True)
    return features * jax.lax.rsqrt(1 + squares)


def product(first: jax.Array, second: jax.Array) -> jax.Array:
    """Multiply two features channel by channel as functions on the sphere, up to their degree."""
    degree = max_degree_of(first)
    values, weights = sphere.grid(degree, 3 * degree)
    scale = math.sqrt(len(first))
    on_grid = mix_components(values / scale, first) * mix_components(values / scale, second)
    return mix_components(values.T * weights * scale, on_grid)


def inner_products(first: jax.Array, second: jax.Array) -> jax.Array:
    """(degrees, atoms, channels) invariants."""
    membership = _membership(max_degree_of(first))
    return mix_components(membership / np.sqrt(membership.sum(axis=1))[:, None], first * second)


def _membership(max_degree: int) -> np.ndarray:
    """(degrees, components), 1 where the component has the degree."""
    return (np.arange(max_degree + 1)[:, None] == sphere.component_degrees(max_degree)).astype(
        float
    )
