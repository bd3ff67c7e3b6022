"""The Lennard-Jones pair potential."""

import dataclasses
import math
from typing import ClassVar

import jax
import jax.numpy as jnp

from potfit.exceptions import PotfitError
from potfit.models.pairwise import Pairwise, switch


@dataclasses.dataclass(frozen=True)
class LennardJones(Pairwise):
    """4 ε ((σ/r)¹² − (σ/r)⁶) with a trained ε and σ per element, mixed by Lorentz and Berthelot.

    Attributes:
        elements: Atomic numbers.
        cutoff: Å.
        epsilon: eV, the starting value for every element.
        sigma: Å, likewise.
        onset: The share of the cutoff at which the energy begins to be switched off. The switch
            is that of ASE's `LennardJones(smooth=True)`.
    """

    elements: tuple[int, ...]
    cutoff: float = 6.0
    epsilon: float = 0.1
    sigma: float = 2.0
    onset: float = 0.66

    version: ClassVar[int] = 1

    def __post_init__(self) -> None:
        if not (self.epsilon > 0 and self.sigma > 0 and 0 <= self.onset < 1):
            raise PotfitError(
                "LennardJones needs a positive epsilon and sigma, and an onset from 0 to below 1."
            )

    def init(self, key: jax.Array) -> dict[str, jax.Array]:
        # Logarithms keep both positive, and make a step mean the same for each.
        ones = jnp.ones(len(self.elements))
        return {
            "log_epsilon": math.log(self.epsilon) * ones,
            "log_sigma": math.log(self.sigma) * ones,
        }

    def pair_energies(
        self, params: dict[str, jax.Array], own: jax.Array, other: jax.Array, distances: jax.Array
    ) -> jax.Array:
        log_epsilons, sigmas = jnp.asarray(params["log_epsilon"]), jnp.exp(params["log_sigma"])
        epsilon = jnp.exp((log_epsilons[own] + log_epsilons[other]) / 2)
        attraction = ((sigmas[own] + sigmas[other]) / (2 * distances)) ** 6
        fade = switch(distances, self.cutoff, self.onset)
        return 4 * epsilon * attraction * (attraction - 1) * fade
