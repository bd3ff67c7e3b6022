"""A plain picture of bonding, for atoms that are closer or lonelier than any in the data."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from potfit.graph.edges import Edges

# Of a pair's shortest distance in the data. Further in, the repulsive core takes over.
CLOSEST_SHARE = 0.9


def bond_orders(distances: Any, shortest: Any, cutoff: float) -> Any:
    """1 at a pair's shortest distance in the data, less on either side, and 0 from the cutoff on.

    Their sum is an atom's coordination. The arrays are NumPy's or jax's, in Å.
    """
    nearness = 1 - ((distances - shortest) / (cutoff - shortest)) ** 2
    return nearness * nearness * nearness * (nearness > 0)


def coordinations(edges: Edges, species: np.ndarray, shortest: np.ndarray) -> np.ndarray:
    """(atoms,) on the host, for species (atoms,) and shortest distances (elements, elements)."""
    centers, lengths = edges.centers, edges.lengths
    pairs = species[centers] * len(shortest) + species[edges.others]
    orders = bond_orders(lengths, shortest.astype(lengths.dtype).ravel()[pairs], edges.cutoff)
    return np.bincount(centers, orders, len(species))


def smooth_step(places: jax.Array) -> jax.Array:
    """From 0 at 0 to 1 at 1, with two continuous derivatives."""
    places = jnp.clip(places, 0, 1)
    return places**3 * (10 - 15 * places + 6 * places**2)


def learned_share(coordination: jax.Array, least: jax.Array) -> jax.Array:
    """1 from the `least` coordination on. It is 0 in a dimer, unless `least` is as low as that."""
    onset = jnp.minimum(least / 2, 1)
    share = smooth_step((coordination - onset) / jnp.maximum(least - onset, 1e-6))
    return jnp.where(least > 0, share, 1)


def held_apart(distances: jax.Array, closest: jax.Array) -> jax.Array:
    """The distances as a learned model sees them: never a tenth inside `closest`, all in Å.

    So what it has made of distances that it never saw cannot outweigh the core.
    """
    depths = (closest - distances) / (0.1 * closest)
    return jnp.where(depths > 0, closest * (1 - 0.1 * jnp.tanh(depths)), distances)
