"""What the training frames cover: how close and how lonely their atoms get, and which are rare."""

import dataclasses

import numpy as np

from potfit.graph.batch import Loader
from potfit.graph.packing import Group
from potfit.models import ZBL
from potfit.models.basis.lengths import (
    CLOSEST_SHARE,
    Lengths,
    are_metals,
    as_lengths,
    bond_lengths,
    coordinations,
)
from potfit.models.zbl import core_for

# Hotter frames than those of training must still be the learned model's alone.
_COORDINATION_MARGIN = 0.8
# Below this coordination the data show the way to a lone atom themselves.
_NEARLY_ALONE = 0.4
# The frames that a sample lacks go further than it does, by up to about these factors.
_SAMPLED_DISTANCE, _SAMPLED_COORDINATION = 0.85, 0.6
MOST_REPEATS = 16
# A frame is rare from this many times the usual rarity on. Repeats of merely hot frames would take
# many steps from the rest.
_EXPONENT, _RARE = 0.7, 4
# Atoms count as alike within this share of their coordination, and this factor of their force.
_COORDINATION_STEP, _FORCE_FACTOR = 0.08, 3.0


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


def repeats_of(loader: Loader, coordination: np.ndarray, most: int) -> np.ndarray:
    """(frames,) how often an epoch draws each: once for the usual frames, and up to `most` times.

    An atom's rarity falls as a power of the number of atoms like it.
    """
    data = loader.data
    forces = np.nan_to_num(np.linalg.norm(data.forces, axis=1))
    usual_force = np.sqrt(np.mean(forces**2)) or 1.0
    # A huge force is as likely a fault as a lesson, so it makes no atom rare.
    heat = np.log(np.clip(forces / usual_force, 0.2, 2)) / np.log(_FORCE_FACTOR)
    traits = np.array([loader.species, np.log1p(coordination) / _COORDINATION_STEP, heat + 2], int)
    kinds = np.ravel_multi_index(tuple(traits), traits.max(axis=1) + 1)
    rarity = (
        np.add.reduceat(np.bincount(kinds)[kinds] ** -_EXPONENT, data.offsets[:-1])
        / data.atom_counts
    )
    usual = np.median(np.repeat(rarity, data.atom_counts))
    return np.where(rarity < _RARE * usual, 1, np.minimum(rarity // usual, most)).astype(int)


def repeated(group: Group, repeats: np.ndarray) -> Group:
    """The group with each of its frames as often as `repeats` (frames,) says."""
    return Group(group.shape, np.repeat(group.frames, repeats[group.frames]))
