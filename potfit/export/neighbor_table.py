"""Graphs with one row for each atom, as jax-md and StableHLO programs have them."""

import jax
import jax.numpy as jnp
import numpy as np

from potfit.graph import Graph


def table_graph(
    species: jax.Array, neighbors: jax.Array, vectors: jax.Array, cutoff: float
) -> Graph:
    """From `neighbors` (atoms, width), negative for padding, and `vectors` (atoms, width, 3) in Å.

    Edges beyond the cutoff become padding too. An edge that is NaN stays, so that it shows.
    """
    mask = (neighbors >= 0) & ~((vectors * vectors).sum(axis=-1) >= cutoff**2)
    return Graph(
        species=species,
        atom_mask=jnp.ones(species.shape, bool),
        neighbors=jnp.where(mask, neighbors, 0),
        vectors=jnp.where(mask[..., None], vectors, jnp.array([cutoff, 0, 0], vectors.dtype)),
        edge_mask=mask,
        extra_centers=jnp.zeros(0, jnp.int32),
    )


def in_rows(values: np.ndarray, counts: np.ndarray, width: int, padding: int) -> np.ndarray:
    """Values (pairs, ...) that are sorted by center, as a table (atoms, width, ...)."""
    table = np.full((len(counts), width, *values.shape[1:]), padding, values.dtype)
    table[np.arange(width) < counts[:, None]] = values
    return table
