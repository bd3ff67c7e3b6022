"""The screened repulsion of two nuclei, after Ziegler, Biersack and Littmark."""

import dataclasses
from typing import Any, ClassVar

import jax
import jax.numpy as jnp
import numpy as np
from ase import units

from potfit.exceptions import PotfitError
from potfit.models.basis.lengths import Lengths, as_lengths, settle_lengths, smooth_step
from potfit.models.pairwise import Pairwise
from potfit.models.protocol import Abilities

_COULOMB = units.Hartree * units.Bohr  # eV Å
_SCREENING_LENGTH = 0.46850  # Å
SCREENING_TERMS = ((0.18175, 3.19980), (0.50986, 0.94229), (0.28022, 0.40290), (0.02817, 0.20162))
_CORE_LEVELS = 20.0, 60.0  # eV


@dataclasses.dataclass(frozen=True)
class ZBL(Pairwise):
    """Core repulsion with no parameters: exact at short distances, and gone at a pair's range.

    Attributes:
        elements: Atomic numbers.
        cutoff: Å, at least the longest range.
        ranges: (elements, elements) Å, symmetric. By default, the sums of the covalent radii.
        exact: (elements, elements) Å, the distances up to which it is exact. By default, half of
            the ranges.
    """

    elements: tuple[int, ...]
    cutoff: float = 5.0
    ranges: Lengths = ()
    exact: Lengths = ()

    version: ClassVar[int] = 2

    def __post_init__(self) -> None:
        settle_lengths(self, "ranges", 1.0, self.cutoff)
        if len(self.exact):
            settle_lengths(self, "exact", 0.5, self.cutoff)
            if not np.less(self.exact, self.ranges).all():
                raise PotfitError("Each exact distance of ZBL must be shorter than its range.")

    @property
    def abilities(self) -> Abilities:
        return dataclasses.replace(super().abilities, core=True)

    def adapted(
        self, params: Any, elements: tuple[int, ...], nearest: np.ndarray, _: Any
    ) -> tuple["ZBL", Any]:
        old = nearest[: len(self.elements), : len(self.elements)]
        old[:] = np.minimum(old, self.ranges) if self.exact else self.ranges
        if (ranges := as_lengths(nearest)) == self.ranges:
            return self, params
        return (core_for if self.exact else ZBL)(elements, self.cutoff, ranges), params

    def init(self, key: jax.Array) -> dict[str, jax.Array]:
        return {}

    def pair_energies(
        self, params: dict[str, jax.Array], own: jax.Array, other: jax.Array, distances: jax.Array
    ) -> jax.Array:
        def by_edge(table: Any) -> jax.Array:
            return jnp.asarray(table, distances.dtype)[own, other]

        ranges = np.array(self.ranges)
        widths = ranges - np.array(self.exact or ranges / 2)
        switch = smooth_step((by_edge(ranges) - distances) * by_edge(1 / widths))
        factors, inverse_lengths = map(by_edge, zbl_constants(self.elements))
        return switch * _repulsion(factors, inverse_lengths, distances, jnp.exp)


def core_for(elements: tuple[int, ...], cutoff: float, closest: Lengths) -> ZBL:
    """A core that begins at `closest` in Å, and is exact wherever it is above 60 eV.

    It begins at 20 eV at the latest. Data that go further in are then fitted on top of it, so that
    their wall is not added to it a second time.
    """
    trials = np.linspace(0.01, 0.9 * cutoff, 1000)[:, None, None]
    energies = _repulsion(*zbl_constants(elements), trials, np.exp)
    soft, hard = (np.where(energies > level, trials, 0).max(axis=0) for level in _CORE_LEVELS)
    ranges = np.maximum(closest, soft).round(3)
    exact = np.clip(hard, 0.5 * ranges, 0.9 * ranges).round(3)
    return ZBL(elements, cutoff, as_lengths(ranges), as_lengths(exact))


def zbl_constants(elements: tuple[int, ...]) -> tuple[np.ndarray, np.ndarray]:
    """(elements, elements): the Coulomb factors in eV Å, and the inverse screening lengths."""
    charges = np.array(elements, dtype=float)
    inverse_lengths = (charges[:, None] ** 0.23 + charges**0.23) / _SCREENING_LENGTH
    return _COULOMB * np.outer(charges, charges), inverse_lengths


def _repulsion(factors: Any, inverse_lengths: Any, distances: Any, exp: Any) -> Any:
    scaled = distances * inverse_lengths
    screening = sum(weight * exp(-decay * scaled) for weight, decay in SCREENING_TERMS)
    return factors * screening / distances
