"""Bond lengths against covalent radii, which tell a wrong unit of length."""

from collections.abc import Iterable

import numpy as np
from ase.data import covalent_radii

from potfit.neighbors.search import neighbor_pairs

# Lengths in Å that are read as Bohr give about 0.53; metals under pressure stay above 0.7.
SHORTEST_TYPICAL_BOND = 0.65

Geometry = tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]


def bond_ratios(geometry: Geometry, cutoff: float = 3.0) -> np.ndarray:
    """(atoms,) each atom's least distance over the sum of covalent radii; inf with no neighbor.

    `geometry` holds numbers, positions, cell and pbc, in Å.
    """
    numbers, positions, cell, pbc = geometry
    centers, others, shifts = neighbor_pairs(positions, cell, pbc, cutoff)
    lengths = np.linalg.norm(positions[others] - positions[centers] + shifts @ cell, axis=1)
    radii = covalent_radii[numbers]
    ratios = np.full(len(numbers), np.inf)
    np.minimum.at(ratios, centers, lengths / (radii[centers] + radii[others]))
    return ratios


def typical_bond_ratio(geometries: Iterable[Geometry], cutoff: float = 3.0) -> float:
    """The median of `bond_ratios` over the atoms of some frames."""
    ratios = [bond_ratios(geometry, cutoff) for geometry in geometries if len(geometry[0]) > 1]
    return float(np.median(np.concatenate(ratios))) if ratios else 1.0
