"""The screened repulsion of two nuclei, after Ziegler, Biersack and Littmark."""

import dataclasses
from typing import ClassVar

import jax
import jax.numpy as jnp
import numpy as np
from ase import units

from potfit.models.lengths import Lengths, settle_lengths
from potfit.models.pairwise import Pairwise

_COULOMB = units.Hartree * units.Bohr  # eV Å
_SCREENING_LENGTH = 0.46850  # Å
_SCREENING_TERMS = ((0.18175, 3.19980), (0.50986, 0.94229), (0.28022, 0.40290), (0.02817, 0.20162))


@dataclasses.dataclass(frozen=True)
class ZBL(Pairwise):
    """Core repulsion with no parameters: exact up to half of a pair's range, and gone at its end.

    Attributes:
        elements: Atomic numbers.
        cutoff: Å, at least the longest range.
        ranges: (elements, elements) Å, symmetric. By default, the sums of the covalent radii.
    """

    elements: tuple[int, ...]
    cutoff: float = 5.0
    ranges: Lengths = ()

    version: ClassVar[int] = 1

    def __post_init__(self) -> None:
        settle_lengths(self, "ranges", 1.0, self.cutoff)

    def init(self, key: jax.Array) -> dict[str, jax.Array]:
        return {}

    def pair_energies(
        self, params: dict[str, jax.Array], own: jax.Array, other: jax.Array, distances: jax.Array
    ) -> jax.Array:
        charges = np.array(self.elements, dtype=float)

        def by_edge(table: np.ndarray) -> jax.Array:
            return jnp.asarray(table, distances.dtype)[own, other]

        scaled = distances * by_edge((charges[:, None] ** 0.23 + charges**0.23) / _SCREENING_LENGTH)
        screening = sum(weight * jnp.exp(-decay * scaled) for weight, decay in _SCREENING_TERMS)
        depth = jnp.clip(2 - distances * by_edge(2 / np.array(self.ranges)), 0, 1)
        switch = depth**3 * (10 - 15 * depth + 6 * depth**2)
        return by_edge(_COULOMB * np.outer(charges, charges)) * screening * switch / distances
