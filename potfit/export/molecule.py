"""Making up a periodic structure of bonded beads from a potential's own lengths and angles."""

from typing import Any

import numpy as np
from ase import Atoms

from potfit.models.bonded import Bonded
from potfit.models.topology import Topology, partners_within, term_types

# A straight angle has no dihedral.
_WIDEST_ANGLE = np.radians(160)


def made_up_molecules(bonded: Bonded, params: Any, contact: float) -> Atoms:
    """Copies of the topology, whose other beads come no closer than about `contact` (Å)."""
    from scipy.optimize import minimize

    topology = bonded.topology
    ends, lengths = _springs(bonded, params)
    excluded = partners_within(topology, max(topology.exclusions, 1))
    bonds = lengths[: len(topology.bonds)]
    start = _random_walk(topology, bonds.mean(), contact)
    arguments = ends, lengths, excluded, contact
    relaxed = minimize(_strain, start.ravel(), arguments, "L-BFGS-B", jac=True)
    positions = relaxed.x.reshape(-1, 3)

    # With its long axis along x, a molecule touches the next one end to end.
    tip = positions[np.linalg.norm(positions - positions.mean(axis=0), axis=1).argmax()]
    axis = positions[np.linalg.norm(positions - tip, axis=1).argmax()] - tip
    turn = np.linalg.svd(axis[None])[2]
    positions = positions @ turn.T
    sides = np.ptp(positions, axis=0) + contact
    # LAMMPS takes the partners of a bead, up to three bonds away, to be within half the box.
    repeats = np.ceil(8 * bonds.max() / sides).astype(int)
    corners = np.array(list(np.ndindex(*repeats))) * sides
    return topology.atoms((corners[:, None] + positions).reshape(-1, 3), repeats * sides)


def _springs(bonded: Bonded, params: Any) -> tuple[np.ndarray, np.ndarray]:
    """The beads (springs, 2) at the ends of bonds and then of angles, and their distances in Å."""
    topology, values = bonded.topology, bonded.values(params, np)
    lengths = values["bonds"][term_types(topology, "bonds")[1], 0]
    springs = {frozenset(bond): size for bond, size in zip(topology.bonds, lengths, strict=True)}
    for (first, apex, last), kind in zip(
        topology.angles, term_types(topology, "angles")[1], strict=True
    ):
        one, other = (springs[frozenset((apex, end))] for end in (first, last))
        cosine = np.cos(min(values["angles"][kind, 0], _WIDEST_ANGLE))
        springs.setdefault(
            frozenset((first, last)), np.sqrt(one**2 + other**2 - 2 * one * other * cosine)
        )
    return np.array([sorted(pair) for pair in springs]), np.array(list(springs.values()), float)


def _random_walk(topology: Topology, step: float, contact: float) -> np.ndarray:
    """(beads, 3) Å. Each bead is a step from one that it is bonded to."""
    random, partners = np.random.default_rng(0), partners_within(topology, 1)
    size = len(partners)
    positions = random.uniform(0, 1.5 * contact * size ** (1 / 3), (size, 3))
    unseen = set(range(size))
    while unseen:
        reached = [unseen.pop()]
        for bead in reached:
            for other in unseen.intersection(partners[bead].tolist()):
                direction = random.normal(size=3)
                positions[other] = positions[bead] + step * direction / np.linalg.norm(direction)
                unseen.remove(other)
                reached.append(other)
    return positions


def _strain(
    flat: np.ndarray, ends: np.ndarray, lengths: np.ndarray, excluded: np.ndarray, contact: float
) -> tuple[float, np.ndarray]:
    """The squares by which springs miss their lengths and beads overlap, and their slopes."""
    from scipy.spatial import KDTree

    positions = flat.reshape(-1, 3)
    close = KDTree(positions).query_pairs(contact, output_type="ndarray")
    close = close[(excluded[close[:, 0]] != close[:, 1:]).all(axis=1)]
    first, second = np.concatenate([ends, close]).T
    vectors = positions[second] - positions[first]
    distances = np.linalg.norm(vectors, axis=1)
    misses = distances - np.append(lengths, np.full(len(close), contact))
    # Overlaps give way, since a wall may be wider than the bonds allow.
    stiffness = np.append(np.ones(len(ends)), np.full(len(close), 0.05))
    pulls = (stiffness * misses / distances)[:, None] * vectors
    slopes = np.zeros_like(positions)
    np.add.at(slopes, second, pulls)
    np.add.at(slopes, first, -pulls)
    return float(stiffness @ misses**2 / 2), slopes.ravel()
