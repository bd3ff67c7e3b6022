"""Cubic B-splines on even knots, with two continuous derivatives everywhere."""

import jax
import jax.numpy as jnp
import numpy as np

# From four coefficients in a row to the powers of the place within their interval.
_POWERS = np.array([[1, 4, 1, 0], [-3, 0, 3, 0], [3, -6, 3, 0], [-1, 3, -3, 1]]) / 6


def spline(coefficients: jax.Array, which: jax.Array, places: jax.Array) -> jax.Array:
    """The values of some splines. Each is straight below 0, and zero from `count + 1` on.

    Args:
        coefficients: (splines, count). Coefficient i is about the value at place i.
        which: The spline for each place.
        places: Any shape that `which` broadcasts with.
    """
    coefficients = jnp.asarray(coefficients)
    count = coefficients.shape[1]
    before = 2 * coefficients[:, :1] - coefficients[:, 1:2]
    padded = jnp.pad(jnp.concatenate([before, coefficients], axis=1), [(0, 0), (0, 4)])
    windows = jnp.stack([padded[:, first : first + count + 2] for first in range(4)], axis=-1)
    polynomials = (windows @ _POWERS.T.astype(places.dtype)).reshape(-1, 4)
    interval = jnp.clip(jnp.floor(places), 0, count + 1)
    own = polynomials[which * (count + 2) + interval.astype(jnp.int32)]
    offset = places - interval
    curved = jnp.where(offset < 0, 0, offset)
    return own[..., 0] + offset * own[..., 1] + curved**2 * (own[..., 2] + curved * own[..., 3])
