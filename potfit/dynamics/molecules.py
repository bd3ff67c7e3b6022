"""Which atoms hang together, by their distances against covalent radii."""

import numpy as np
from ase import Atoms
from ase.data import atomic_numbers, covalent_radii

from potfit.graph.edges import structure_edges

# A bond is made within the first multiple of the sum of radii, and lost beyond the second.
_BONDED, _BROKEN = 1.25, 1.8
# A bond within this multiple is a double bond.
_DOUBLE = 0.9
# The bonds of metals and ions come and go in any liquid.
_COVALENT = [atomic_numbers[symbol] for symbol in "H B C N O F Si P S Cl As Se Br I".split()]  # noqa: SIM905


def molecules(atoms: Atoms, stretch: float = 1.35) -> np.ndarray:
    """(atoms,) a label for each atom's molecule. A proton may move within its molecule.

    Two atoms are bonded within `stretch` times the sum of their covalent radii.
    """
    reach = 2 * stretch * covalent_radii[atoms.numbers].max()
    return structure_edges(atoms, reach).molecules(atoms.numbers, stretch)


class BondWatch:
    """Tells when a molecule of nonmetals that a structure had at first has come apart.

    A hydrogen atom may move to another molecule, as in an acid, but may not be left on its own.
    """

    def __init__(self, atoms: Atoms) -> None:
        self._covalent = np.flatnonzero(np.isin(atoms.numbers, _COVALENT))
        if len(self._covalent):
            self._start = molecules(atoms[self._covalent], _BONDED)

    def strayed(self, atoms: Atoms) -> int | None:
        """An atom that has left its molecule, or None."""
        if not len(self._covalent):
            return None
        labels = molecules(atoms, _BROKEN)
        now, start = labels[self._covalent], self._start
        sizes = np.bincount(labels)[now]
        hydrogen = atoms.numbers[self._covalent] == 1
        strayed = hydrogen & (sizes == 1) & (np.bincount(start)[start] > 1)
        # The heavy atoms of a molecule must be with the one that is in the largest piece.
        by_size = np.flatnonzero(~hydrogen)[np.argsort(-sizes[~hydrogen], kind="stable")]
        owners, firsts = np.unique(start[by_size], return_index=True)
        homes = np.full(len(start), -1)
        homes[owners] = now[by_size[firsts]]
        strayed |= ~hydrogen & (now != homes[start])
        return int(self._covalent[strayed.argmax()]) if strayed.any() else None


def bonds_of(atoms: Atoms) -> np.ndarray:
    """(atoms, atoms) whether two atoms of a molecule are bonded."""
    radii, distances = covalent_radii[atoms.numbers], atoms.get_all_distances()
    return (distances > 0) & (distances < _BONDED * np.add.outer(radii, radii))


def torsions_of(atoms: Atoms) -> dict[tuple[int, int, int, int], np.ndarray]:
    """For each single bond outside rings: four atoms along it, and the atoms that turn with it."""
    from scipy.sparse.csgraph import connected_components

    bonded, radii, found = bonds_of(atoms), covalent_radii[atoms.numbers], {}
    for near, far in np.argwhere(np.triu(bonded)).tolist():
        cut = bonded.copy()
        cut[near, far] = cut[far, near] = False
        sides = connected_components(cut)[1]
        first, last = (
            [own for own in np.flatnonzero(cut[end]) if atoms.get_angle(own, end, other) < 165]
            for end, other in ((near, far), (far, near))
        )
        single = atoms.get_distance(near, far) > _DOUBLE * radii[[near, far]].sum()
        if first and last and single and sides[near] != sides[far]:
            start, end = (int(max(own, key=atoms.numbers.__getitem__)) for own in (first, last))
            found[start, near, far, end] = np.flatnonzero(sides == sides[far])
    return found


def is_molecular(atoms: Atoms) -> bool:
    """Whether some atoms form a molecule of nonmetals with hydrogen, or one among several."""
    covalent = atoms[np.isin(atoms.numbers, _COVALENT)]
    if not len(covalent):
        return False
    labels = molecules(covalent, _BONDED)
    sizes = np.bincount(labels)
    return bool((sizes[labels[covalent.numbers == 1]] > 1).any() or (sizes > 1).sum() > 1)
