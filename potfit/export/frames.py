"""The few structures that a potential carries, on which its exports are verified."""

import math
from collections.abc import Collection

import numpy as np
from ase import Atoms
from ase.data import covalent_radii

from potfit.data import Dataset
from potfit.exceptions import PotfitError
from potfit.potential import Potential

_FRAMES = 3
# Smaller frames are often too symmetric to show a fault, and larger ones are slow to verify.
_FEWEST_ATOMS, _MOST_ATOMS = 8, 256


def with_frames(potential: Potential, data: Dataset) -> Potential:
    """A copy that carries a few small frames of `data`, which hold all its elements between them.

    Only their geometry is kept.
    """
    if not len(data):
        return potential
    frames = data[_choose(data)]
    names = ("offsets", "numbers", "positions", "cells", "pbc")
    return potential._attach("frames", {name: getattr(frames, name) for name in names})


def _choose(data: Dataset) -> list[int]:
    sizes = data.atom_counts
    awkwardness = np.maximum(np.maximum(_FEWEST_ATOMS / sizes, sizes / _MOST_ATOMS), 1)
    holds = data.compositions() > 0
    ranking = np.lexsort((sizes, -holds.sum(axis=1), awkwardness))
    periodic = np.asarray(data.pbc.all(axis=1))
    chosen: list[int] = []
    for wanted in (periodic, *holds.T, ~periodic):
        if wanted.any() and not wanted[chosen].any():
            chosen.append(int(ranking[wanted[ranking].argmax()]))
    # Neighbors in a trajectory are alike, so the rest are spread over the set.
    spare = np.setdiff1d(np.flatnonzero(awkwardness == 1), chosen)
    count = min(_FRAMES - len(chosen), len(spare))
    return chosen + [int(spare[len(spare) * (index + 1) // count - 1]) for index in range(count)]


def trial_frames(potential: Potential, elements: Collection[int] | None = None) -> list[Atoms]:
    """Periodic structures that hold all of `elements` and no others, in cells that MD codes take.

    They are the stored frames, slightly shaken, and a made-up one if those leave an element out.
    """
    wanted = set(potential.elements if elements is None else elements)
    frames = [frame for frame in _stored(potential) if wanted.issuperset(frame.numbers.tolist())]
    if not frames and potential.topology and potential.topology.bonds:
        raise PotfitError(
            "The potential has bonds, but carries no structure with them. Make it with "
            "thermo.make_priors, and export it for all of its beads."
        )
    if wanted.difference(*(frame.numbers.tolist() for frame in frames)):
        frames.append(_made_up(sorted(wanted), potential.cutoff))
    for seed, frame in enumerate(frames):
        # A perfect crystal has no forces to compare.
        frame.rattle(0.01, seed=seed)
    return [in_standard_cell(frame, potential.cutoff) for frame in frames]


def _stored(potential: Potential) -> list[Atoms]:
    arrays = potential._attached("frames")
    if not arrays:
        return []
    numbers, positions = (
        np.split(arrays[name], arrays["offsets"][1:-1]) for name in ("numbers", "positions")
    )
    return [
        Atoms(own, places, cell=cell, pbc=pbc)
        for own, places, cell, pbc in zip(
            numbers, positions, arrays["cells"], arrays["pbc"], strict=True
        )
    ]


def _made_up(elements: list[int], cutoff: float) -> Atoms:
    """A skewed grid on which each atom has neighbors, but none in its core."""
    side = max(2, math.ceil(len(elements) ** (1 / 3)))
    spacing = np.clip(2 * covalent_radii[elements].max(), 0.6 * cutoff, 0.85 * cutoff)
    random = np.random.default_rng(0)
    grid = np.indices((side,) * 3).reshape(3, -1).T + random.uniform(-0.04, 0.04, (side**3, 3))
    steps = spacing * np.array([[1, 0, 0], [0.2, 1, 0], [-0.1, 0.15, 1]])
    numbers = random.permutation(np.resize(elements, side**3))
    return Atoms(numbers, grid @ steps, cell=side * steps, pbc=True)


def in_standard_cell(atoms: Atoms, cutoff: float) -> Atoms:
    """The structure, turned into a reduced lower triangular cell.

    Open axes become periodic, with more than twice `cutoff` (Å) of vacuum.
    """
    cell = atoms.cell.array * atoms.pbc[:, None]
    normals = np.linalg.svd(cell)[2][atoms.pbc.sum() :]
    heights = atoms.positions @ normals.T
    cell[~atoms.pbc] = normals * (np.ptp(heights, axis=0) + 2 * cutoff + 1)[:, None]
    # A left-handed cell would come out as the mirror image, which dihedrals can tell.
    cell[2] *= np.sign(np.linalg.det(cell))
    scaled = atoms.positions @ np.linalg.inv(cell)
    scaled += ~atoms.pbc * (1 - scaled.min(axis=0) - scaled.max(axis=0)) / 2

    turned = np.linalg.cholesky(cell @ cell.T)
    positions = scaled @ turned
    for row, axis in ((2, 1), (2, 0), (1, 0)):
        turned[row] -= round(turned[row, axis] / turned[axis, axis]) * turned[axis]
    standard = Atoms(atoms.numbers, positions, cell=turned, pbc=True)
    standard.wrap(eps=0)
    return standard
