"""Lengths for each pair of elements, and the plain picture of bonding that builds on them."""

import dataclasses
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from ase.data import covalent_radii

from potfit.exceptions import PotfitError
from potfit.graph.edges import Edges

Lengths = tuple[tuple[float, ...], ...]
_SMALLEST_METAL = 1.1  # Å, of the covalent radius
# Of a pair's shortest distance in the data. Further in, the repulsive core takes over.
CLOSEST_SHARE = 0.9


def bond_lengths(elements: tuple[int, ...]) -> np.ndarray:
    """(elements, elements) Å, the sums of the covalent radii."""
    radii = covalent_radii[list(elements)]
    return radii[:, None] + radii


def are_metals(elements: tuple[int, ...]) -> np.ndarray:
    """(elements, elements) whether both are so large that they can stand in for each other."""
    large = covalent_radii[list(elements)] > _SMALLEST_METAL
    return large[:, None] & large


def as_lengths(table: np.ndarray) -> Lengths:
    """Plain values, so that the model can be compared and stored."""
    return tuple(map(tuple, table.tolist()))


def settle_lengths(model: Any, field: str, share: float, longest: float) -> None:
    """Check a field of a frozen model, or fill it with a share of the bond lengths if empty."""
    default, given = (
        np.minimum(share * bond_lengths(model.elements), longest),
        getattr(model, field),
    )
    try:
        table = np.array(given, dtype=float) if len(given) else default
    except (TypeError, ValueError):
        table = np.zeros(0)
    if table.shape != default.shape or not np.all(
        (table == table.T) & (table > 0) & (table <= longest)
    ):
        raise PotfitError(
            f"The {field} of {type(model).__name__} must be a symmetric table of shape "
            f"{default.shape}, with lengths above 0 and up to {longest:g} Å for a cutoff of "
            f"{model.cutoff:g} Å."
        )
    object.__setattr__(model, field, as_lengths(table))


def seeing_down_to(model: Any, nearest: np.ndarray) -> Any:
    """The model with `closest` distances that are at most `nearest` (elements, elements) Å."""
    if not model.closest:
        return model
    count = len(model.elements)
    return dataclasses.replace(
        model, closest=as_lengths(np.minimum(nearest[:count, :count], model.closest))
    )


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
