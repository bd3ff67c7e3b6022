"""Finding the crystal in a structure, and building its supercells and slabs."""

import math
import warnings
from typing import Any

import numpy as np
from ase import Atoms
from ase.build import surface
from ase.geometry import minkowski_reduce

from potfit.data.kinds import VACUUM

# Å. The wider ones see through thermal motion and some strain.
_TOLERANCES = (0.02, 0.15, 0.35, 0.6)
_MOST_ATOMS, MOST_PRIMITIVE_ATOMS = 1000, 60
_LATTICES = {(225, 1): "fcc", (229, 1): "bcc", (194, 2): "hcp"}
LOW_INDICES = ((1, 0, 0), (1, 1, 0), (1, 1, 1), (0, 0, 1))


def is_bulk(atoms: Atoms) -> bool:
    """Whether it is periodic along all axes, and no slab, wire or molecule in a box."""
    if not atoms.pbc.all():
        return False
    cell = minkowski_reduce(atoms.cell.array)[0]
    inverse = np.linalg.inv(cell)
    ordered = np.sort(atoms.positions @ inverse % 1, axis=0)
    gaps = np.diff(ordered, axis=0, append=ordered[:1] + 1).max(axis=0)
    return bool((gaps / np.linalg.norm(inverse, axis=0)).max() < VACUUM)


def ideal_crystal(atoms: Atoms) -> Atoms | None:
    """The primitive cell of the crystal that a bulk frame is a rattled copy of, if there is one."""
    if len(atoms) > _MOST_ATOMS:
        return None
    found = [own for tolerance in _TOLERANCES if (own := symmetry_of(atoms, tolerance))]
    # A liquid has no symmetry, and a vacancy leaves a large primitive cell.
    best = min(found, key=lambda own: (len(own[0]), -own[1].number), default=None)
    if best is None or best[1].number == 1 or len(best[0]) > MOST_PRIMITIVE_ATOMS:
        return None
    return best[0]


def symmetry_of(atoms: Atoms, tolerance: float = _TOLERANCES[0]) -> tuple[Atoms, Any] | None:
    """The idealised primitive cell in the axes of the conventional one, and spglib's data set."""
    import spglib

    cell: Any = (atoms.cell.array, atoms.get_scaled_positions(), atoms.numbers)
    # By its version and settings, spglib fails with None or with an exception, and warns of that.
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", DeprecationWarning)
        try:
            details = spglib.get_symmetry_dataset(cell, tolerance)
            primitive = spglib.standardize_cell(cell, to_primitive=True, symprec=tolerance)
        except spglib.SpglibError:
            return None
    if details is None or primitive is None:
        return None
    lattice, positions, numbers = primitive
    return Atoms(numbers, scaled_positions=positions, cell=lattice, pbc=True), details


def conventional_cell(details: Any) -> Atoms:
    """That of spglib's data set."""
    places = details.std_positions
    return Atoms(details.std_types, scaled_positions=places, cell=details.std_lattice, pbc=True)


def parent_lattice(atoms: Atoms) -> str | None:
    """ "fcc", "bcc" or "hcp", if the sites form one of them whatever their elements."""
    found = symmetry_of(Atoms(f"H{len(atoms)}", atoms.positions, cell=atoms.cell, pbc=True))
    return _LATTICES.get((found[1].number, len(found[0]))) if found else None


def supercell(atoms: Atoms, length: float) -> Atoms:
    """Repeated until each edge has this length in Å."""
    return atoms.repeat(np.ceil(length / atoms.cell.lengths()).astype(int))


def low_indices(details: Any) -> list[tuple[int, int, int]]:
    """The Miller indices of the simplest surfaces. In a cubic crystal (001) is (100)."""
    return list(LOW_INDICES[: 3 if details.number >= 195 else 4])


def slabs(cell: Atoms, indices: tuple[int, int, int], thickness: float, gap: float) -> list[Atoms]:
    """One slab with the crystal's composition for each place to cut it. Lengths are in Å."""
    period = surface(cell, indices, 1, periodic=True).cell[2, 2]
    layers = math.ceil(thickness / period)
    block = surface(cell, indices, layers + 2, periodic=True)
    heights = block.positions[:, 2]
    planes = np.sort(heights[(heights > period / 2 + 1e-3) & (heights <= 1.5 * period + 1e-3)])
    below = np.sort(heights)[np.searchsorted(np.sort(heights), planes - 1e-6) - 1]
    cuts = np.unique(((planes + below) / 2)[planes - below > 0.01].round(4))
    found = [block[(heights > cut) & (heights < cut + layers * period)] for cut in cuts]
    for slab in found:
        slab.center(vacuum=gap / 2, axis=2)
        slab.info.clear()
    return found
