"""The sum of a potential's pair terms, as a function to tabulate."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from potfit.exceptions import PotfitError
from potfit.inference.derivatives import pair_gradients
from potfit.runtime import precision

# Where tables begin, in Å. Two hydrogen atoms repel each other there with about 40 eV.
CLOSEST = 0.2

PairFunction = Callable[[int, int, np.ndarray], tuple[np.ndarray, np.ndarray]]


def pair_function(terms: Sequence[tuple[Any, Any]]) -> PairFunction:
    """For `Pairwise` models and their parameters, a function in float64.

    It takes two species and distances (points,) in Å, and gives energies (points,) in eV and
    repulsive forces (points,) in eV/Å. Each number of points is compiled once.
    """

    @jax.jit
    def evaluate(own: jax.Array, other: jax.Array, distances: jax.Array) -> Any:
        exact = [(model, jax.tree.map(partial(jnp.asarray, dtype=float), p)) for model, p in terms]
        species = jnp.full(distances.shape, own), jnp.full(distances.shape, other)
        energies, gradients = pair_gradients(exact, *species, distances)
        return energies, -gradients

    def on_host(own: int, other: int, distances: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        with precision("float64"):
            energies, forces = map(np.asarray, evaluate(own, other, distances))
        broken = ~np.isfinite(energies + forces)
        if broken.any():
            raise PotfitError(
                f"The pair energy is not finite at {distances[broken][-1]:.3f} Å, so it cannot be "
                "tabulated. Check the potential's parameters."
            )
        return energies, forces

    return on_host
