"""How close together and how far apart the atoms of the training frames come."""

import dataclasses

import numpy as np

from potfit.graph.batch import Loader
from potfit.models import ZBL
from potfit.models.bonding import CLOSEST_SHARE, bond_orders
from potfit.models.lengths import Lengths, as_lengths, bond_lengths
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

    def coordination_of(self, loader: Loader) -> np.ndarray:
        """(atoms,) for other frames."""
        centers, others = edge_ends(loader)
        shortest = self.shortest[loader.species[centers], loader.species[others]]
        orders = bond_orders(loader.edges.lengths, shortest, self.cutoff)
        return np.bincount(centers, orders, len(loader.species))

    @property
    def core(self) -> ZBL:
        return core_for(self.elements, self.cutoff, self.closest)


def extent_of(loader: Loader, sampled: bool = False, known: np.ndarray | None = None) -> Extent:
    """That of the loader's frames, or of a larger set if they are only `sampled` from it.

    `known` holds shortest distances (elements, elements) in Å from earlier data, or infinity.
    """
    count, cutoff = len(loader.elements), loader.edges.cutoff
    centers, others = edge_ends(loader)
    pairs, lengths = loader.species[centers] * count + loader.species[others], loader.edges.lengths
    shortest = np.full(count * count, np.inf, lengths.dtype)
    np.minimum.at(shortest, pairs, lengths)
    shortest = shortest.reshape(count, count).astype(float) * (_SAMPLED_DISTANCE if sampled else 1)
    shortest = np.minimum(shortest, shortest.T if known is None else np.minimum(shortest.T, known))
    # Alloys are often in the data only at rest, and get as close as their elements once hot.
    shortest = np.minimum(shortest, (np.diag(shortest)[:, None] + np.diag(shortest)) / 2)
    shortest = np.where(np.isfinite(shortest), shortest, bond_lengths(loader.elements))
    shortest = np.clip(shortest.round(2), 0.02, np.floor(80 * cutoff) / 100)

    orders = bond_orders(lengths, shortest.astype(lengths.dtype).ravel()[pairs], cutoff)
    coordination = np.bincount(centers, orders, len(loader.species))
    least = np.full(count, np.inf)
    np.minimum.at(least, loader.species, coordination)
    least *= _COORDINATION_MARGIN * (_SAMPLED_COORDINATION if sampled else 1)
    least = np.where(least < _NEARLY_ALONE, 0, least.round(1))
    return Extent(loader.elements, cutoff, shortest, coordination, least)


def edge_ends(loader: Loader) -> tuple[np.ndarray, np.ndarray]:
    """For each edge its center and its neighbor, counted over all frames."""
    edges, centers = loader.edges, loader.edges.centers
    return centers, edges.neighbors + edges.first_atoms[loader.data.frame_of_atom][centers]
