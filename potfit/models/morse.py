"""The Morse pair potential."""

import dataclasses
import math
from typing import ClassVar

import jax
import jax.numpy as jnp

from potfit.exceptions import PotfitError
from potfit.models.basis.lengths import Lengths, settle_lengths
from potfit.models.pairwise import Pairwise, switch


@dataclasses.dataclass(frozen=True)
class Morse(Pairwise):
    """D (e^(−2a(r − r₀)) − 2 e^(−a(r − r₀))) with a trained D, a and r₀ for each pair of elements.

    The parameters are their logarithms (elements, elements), of which the symmetric part counts.

    Attributes:
        elements: Atomic numbers.
        cutoff: Å.
        depth: eV, the starting D for every pair.
        stiffness: 1/Å, the starting a.
        lengths: (elements, elements) Å, the starting r₀. By default, covalent bonds.
        onset: The share of the cutoff at which the energy begins to be switched off.
    """

    elements: tuple[int, ...]
    cutoff: float = 6.0
    depth: float = 0.3
    stiffness: float = 1.5
    lengths: Lengths = ()
    onset: float = 0.66

    version: ClassVar[int] = 1

    def __post_init__(self) -> None:
        if not (self.depth > 0 and self.stiffness > 0 and 0 <= self.onset < 1):
            raise PotfitError(
                "Morse needs a positive depth and stiffness, and an onset from 0 to below 1."
            )
        settle_lengths(self, "lengths", 1.0, self.cutoff)

    def init(self, key: jax.Array) -> dict[str, jax.Array]:
        lengths = jnp.log(jnp.array(self.lengths))
        return {
            "log_depth": jnp.full_like(lengths, math.log(self.depth)),
            "log_stiffness": jnp.full_like(lengths, math.log(self.stiffness)),
            "log_length": lengths,
        }

    def pair_energies(
        self, params: dict[str, jax.Array], own: jax.Array, other: jax.Array, distances: jax.Array
    ) -> jax.Array:
        depth, stiffness, length = (
            jnp.exp((params[name] + params[name].T) / 2)[own, other]
            for name in ("log_depth", "log_stiffness", "log_length")
        )
        decay = jnp.exp(stiffness * (length - distances))
        return depth * decay * (decay - 2) * switch(distances, self.cutoff, self.onset)
