"""Relaxing a structure to the nearest minimum."""

from typing import Any

from ase import Atoms
from ase.filters import FrechetCellFilter
from ase.optimize import BFGS, LBFGS

from potfit.exceptions import PotfitError

# Beyond this, BFGS spends more time on its Hessian than on forces.
_MOST_ATOMS_FOR_BFGS = 60


def relax(
    atoms: Atoms, calculator: Any, force: float, steps: int = 400, with_cell: bool = False
) -> float:
    """Relax in place until no force is above `force` in eV/Å, and return the energy in eV."""
    atoms.calc, volume = calculator, atoms.cell.volume
    moving: Any = FrechetCellFilter(atoms) if with_cell else atoms
    optimizer = BFGS if len(atoms) <= _MOST_ATOMS_FOR_BFGS else LBFGS
    for converged in optimizer(moving, logfile=None).irun(force, steps):
        if with_cell and not 0.5 < atoms.cell.volume / volume < 2:
            break
        if converged:
            return float(atoms.get_potential_energy())
    raise PotfitError(f"{atoms.get_chemical_formula()} did not relax to a minimum.")
