"""The made-up structures on which exports are verified. Training frames may be private."""

import math
from collections.abc import Collection
from typing import Any

import numpy as np
from ase import Atoms
from ase.data import covalent_radii

from potfit.exceptions import PotfitError
from potfit.models.beads.bonded import Bonded
from potfit.models.beads.model import is_bead_model
from potfit.models.beads.repulsion import Repulsion
from potfit.models.beads.topology import Topology, partners_within, term_types
from potfit.models.protocol import abilities_of
from potfit.potential import Potential

# Atoms touch at this share of their covalent radii, and beads at this share of their wall's range.
_CONTACT = 0.9
# A straight angle has no dihedral.
_WIDEST_ANGLE = np.radians(160)


def trial_frames(potential: Potential, elements: Collection[int] | None = None) -> list[Atoms]:
    """Periodic structures that hold all of `elements` and no others, in cells that MD codes take.

    The first is the calmest, and serves as the example.
    """
    wanted = sorted(set(potential.elements if elements is None else elements))
    contacts, cutoff = _contacts(potential, wanted), potential.cutoff
    if potential.topology is None or not potential.topology.bonds:
        frames = _grids(wanted, contacts, cutoff)
    else:
        model: Any = potential.model
        terms = zip(model.terms, potential.params, strict=True) if is_bead_model(model) else ()
        bonded = next((own for own in terms if abilities_of(own[0]).form == "bonded"), None)
        if bonded is None or len(wanted) < len(potential.elements):
            raise PotfitError(
                "A potential with bonds must come from thermo.make_priors, and must be exported "
                "for all of its beads."
            )
        frames = [made_up_molecules(*bonded, contacts.max())]
        # Terms at their minima have no forces to compare.
        frames[0].rattle(0.03, seed=0)
    return [in_standard_cell(frame, cutoff) for frame in frames]


def _contacts(potential: Potential, elements: list[int]) -> np.ndarray:
    """(elements, elements) Å, at which two atoms or beads interact strongly."""
    radii = covalent_radii[elements]
    ranges = radii[:, None] + radii
    if potential.topology is not None:
        walls = [own for own in getattr(potential.model, "terms", ()) if type(own) is Repulsion]
        species = [potential.elements.index(number) for number in elements]
        ranges[:] = (
            np.array(walls[0].ranges)[species][:, species] if walls else potential.cutoff / 2
        )
    return _CONTACT * np.minimum(ranges, potential.cutoff)


def _grids(elements: list[int], contacts: np.ndarray, cutoff: float) -> list[Atoms]:
    """A loose, skewed grid on which each atom has neighbors, and the same with pairs in contact.

    A dense grid of just any elements would be so far from training that the energies of a
    polynomial model would drown the comparison in rounding.
    """
    side = max(2, math.ceil(len(elements) ** (1 / 3)))
    shape, count = (side, side, 2 * side), 2 * side**3
    spacing = np.clip(contacts.max() / _CONTACT, 0.6 * cutoff, 0.85 * cutoff)
    random = np.random.default_rng(0)
    grid = np.indices(shape).reshape(3, -1).T + random.uniform(-0.04, 0.04, (count, 3))
    steps = spacing * np.array([[1, 0, 0], [0.2, 1, 0], [-0.1, 0.15, 1]])
    species = random.permutation(np.arange(count) % len(elements))
    cell = np.array(shape)[:, None] * steps
    loose = Atoms(np.take(elements, species), grid @ steps, cell=cell, pbc=True)

    paired, vectors = loose.copy(), loose.positions[1::2] - loose.positions[::2]
    vectors *= (contacts[species[::2], species[1::2]] / np.linalg.norm(vectors, axis=1))[:, None]
    paired.positions[1::2] = paired.positions[::2] + vectors
    return [loose, paired]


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
    """The squares by which springs miss their lengths and beads overlap, and their gradients."""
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
    gradients = np.zeros_like(positions)
    np.add.at(gradients, second, pulls)
    np.add.at(gradients, first, -pulls)
    return float(stiffness @ misses**2 / 2), gradients.ravel()
