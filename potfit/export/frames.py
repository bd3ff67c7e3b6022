"""The made-up structures on which exports are verified. Training frames may be private."""

import math
from collections.abc import Collection

import numpy as np
from ase import Atoms
from ase.data import covalent_radii

from potfit.exceptions import PotfitError
from potfit.export.molecule import made_up_molecules
from potfit.models.beads import BeadModel
from potfit.models.bonded import Bonded
from potfit.models.repulsion import Repulsion
from potfit.potential import Potential

# Atoms touch at this share of their covalent radii, and beads at this share of their wall's range.
_CONTACT = 0.9


def without_frames(potential: Potential) -> Potential:
    """A copy without the training geometries that an older file may hold."""
    return potential._attach("frames", {})


def trial_frames(potential: Potential, elements: Collection[int] | None = None) -> list[Atoms]:
    """Periodic structures that hold all of `elements` and no others, in cells that MD codes take.

    The first is the calmest, and serves as the example.
    """
    wanted = sorted(set(potential.elements if elements is None else elements))
    contacts, cutoff = _contacts(potential, wanted), potential.cutoff
    if potential.topology is None or not potential.topology.bonds:
        frames = _grids(wanted, contacts, cutoff)
    else:
        model = potential.model
        terms = zip(model.terms, potential.params, strict=True) if type(model) is BeadModel else ()
        bonded = next(((term, own) for term, own in terms if isinstance(term, Bonded)), None)
        if bonded is None or len(wanted) < len(potential.elements):
            raise PotfitError(
                "A potential with bonds must come from thermo.make_priors, and be exported for "
                "all of its beads."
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
