"""Drawing the frames with rare surroundings more often, since they would be learned last."""

import numpy as np

from potfit.graph.batch import Loader
from potfit.graph.packing import Group

MOST_REPEATS = 16
# A frame is rare from this many times the usual rarity on. Repeats of merely hot frames would take
# many steps from the rest.
_EXPONENT, _RARE = 0.7, 4
# Atoms count as alike within this share of their coordination, and this factor of their force.
_COORDINATION_STEP, _FORCE_FACTOR = 0.08, 3.0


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
