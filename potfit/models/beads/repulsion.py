"""A wall that keeps beads apart."""

import dataclasses
from typing import ClassVar

import jax
import jax.numpy as jnp

from potfit.models.basis.lengths import Lengths, settle_lengths
from potfit.models.pairwise import Pairwise


@dataclasses.dataclass(frozen=True)
class Repulsion(Pairwise):
    """ε ((σ/r)⁴ − 1)³ inside σ. It has no parameters, and rises as r⁻¹².

    Attributes:
        elements: Atomic numbers.
        cutoff: Å, at least the longest range.
        ranges: (elements, elements) Å, each pair's σ.
        strength: eV, ε.
    """

    elements: tuple[int, ...]
    cutoff: float
    ranges: Lengths
    strength: float

    version: ClassVar[int] = 1

    def __post_init__(self) -> None:
        settle_lengths(self, "ranges", 1.0, self.cutoff)

    def init(self, key: jax.Array) -> dict[str, jax.Array]:
        return {}

    def pair_energies(
        self, params: dict[str, jax.Array], own: jax.Array, other: jax.Array, distances: jax.Array
    ) -> jax.Array:
        ranges = jnp.asarray(self.ranges, distances.dtype)[own, other]
        return self.strength * jnp.maximum((ranges / distances) ** 4 - 1, 0) ** 3
