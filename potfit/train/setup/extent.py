"""How close together and how far apart the atoms of the training frames come."""

import dataclasses

import numpy as np

from potfit.graph.batch import Loader
from potfit.models import ZBL
from potfit.models.basis.bonding import CLOSEST_SHARE, coordinations
from potfit.models.basis.lengths import Lengths, are_metals, as_lengths, bond_lengths
from potfit.models.zbl import core_for

# Hotter frames than those of training must still be the learned model's alone.
_COORDINATION_MARGIN = 0.8
# Below this coordination the data show the way to a lone atom themselves.
_NEARLY_ALONE = 0.4
# The frames that a sample lacks go further than it does, by up to about these factors.
_SAMPLED_DISTANCE, _SAMPLED_COORDINATION = 0.85, 0.6


@dataclasses.dataclass(frozen=True)
class Extent:
    """Attributes:
    elements: Atomic numbers.
    cutoff: Å.
    shortest: (elements, elements) Å, the shortest distances.
    coordination: (atoms,) each atom's sum of `bond_orders`.
    least: (elements,) a little under the lowest coordination, or 0 if atoms are nearly alone.
        It is infinite for an element without atoms.
    """

    elements: tuple[int, ...]
    cutoff: float
    shortest: np.ndarray
    coordination: np.ndarray
    least: np.ndarray

    @property
    def closest(self) -> Lengths:
        """Å, where the learned model levels off and the core begins."""
        return as_lengths((CLOSEST_SHARE * self.shortest).round(3))

    @property
    def core(self) -> ZBL:
        return core_for(self.elements, self.cutoff, self.closest)


def extent_of(
    loader: Loader, sampled: bool = False, known: np.ndarray | None = None, beads: bool = False
) -> Extent:
    """That of the loader's frames, or of a larger set if they are only `sampled` from it.

    `known` holds shortest distances (elements, elements) in Å from earlier data, or infinity.
    `beads` are nothing like the elements that stand in for them, and have no cohesive energy.
    """
    edges, species, count = loader.edges, loader.species, len(loader.elements)
    shortest = edges.shortest(species, count) * (_SAMPLED_DISTANCE if sampled else 1)
    shortest = shortest if known is None else np.minimum(shortest, known)
    if not beads:
        shortest = _inherited(shortest, loader.elements)
    shortest = np.where(np.isfinite(shortest), shortest, bond_lengths(loader.elements))
    shortest = np.clip(shortest.round(2), 0.02, np.floor(80 * edges.cutoff) / 100)

    coordination = coordinations(edges, species, shortest)
    least = np.full(count, np.inf)
    np.minimum.at(least, species, coordination)
    least *= _COORDINATION_MARGIN * (_SAMPLED_COORDINATION if sampled else 1)
    least = np.where((least < _NEARLY_ALONE) | beads, 0, least.round(1))
    return Extent(loader.elements, edges.cutoff, shortest, coordination, least)


def _inherited(shortest: np.ndarray, elements: tuple[int, ...]) -> np.ndarray:
    """Shorter distances for the pairs that only chance has kept apart in the data."""
    # Two atoms of a dilute metal can come as close, for their size, as it has come to its host.
    bonds, like = bond_lengths(elements), np.diag(shortest)
    shares = np.where(
        are_metals(elements) & ~np.eye(len(like), dtype=bool), shortest / bonds, np.inf
    )
    like = np.minimum(like, shares.min(axis=1) * np.diag(bonds))
    # Alloys are often in the data only at rest, and get as close as their elements once hot.
    return np.minimum(shortest, (like[:, None] + like) / 2)
