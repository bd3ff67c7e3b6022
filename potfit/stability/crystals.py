"""Finding the crystal in a frame, and its lattice constants and elastic constants."""

import warnings
from typing import Any

import numpy as np
from ase import Atoms, units
from ase.filters import FrechetCellFilter
from ase.optimize import BFGS
from ase.stress import voigt_6_to_full_3x3_strain

from potfit.dynamics.probe import Probe
from potfit.exceptions import PotfitError
from potfit.stability.results import Crystal, Finding
from potfit.stability.starts import Start

# Å. The wider ones see through thermal motion and some strain.
_TOLERANCES = (0.02, 0.15, 0.35, 0.6)
_MOST_ATOMS, _MOST_PRIMITIVE_ATOMS = 1000, 60
_STRAIN = 0.005
# eV/Å, well above the rounding of float32.
_RELAXED = 2e-4
_MOST_STEPS = 100


def ideal_crystal(atoms: Atoms) -> Atoms | None:
    """The primitive cell of the crystal that a bulk frame is a rattled copy of, if there is one."""
    if len(atoms) > _MOST_ATOMS:
        return None
    found = [own for tolerance in _TOLERANCES if (own := _symmetry(atoms, tolerance))]
    # A liquid has no symmetry, and a vacancy leaves a large primitive cell.
    best = min(found, key=lambda own: (len(own[0]), -own[1].number), default=None)
    if best is None or best[1].number == 1 or len(best[0]) > _MOST_PRIMITIVE_ATOMS:
        return None
    return best[0]


def measure_crystal(probe: Probe, frame: Start) -> tuple[Crystal | None, list[Finding]]:
    """Relax a primitive cell and strain it. There is no crystal if it finds no minimum."""
    atoms = frame.atoms.copy()
    name = f"The crystal {atoms.get_chemical_formula()} of {frame.place}"
    relaxed = _relax(probe, atoms, with_cell=True)
    symmetry = _symmetry(atoms, _TOLERANCES[0]) if relaxed else None
    if symmetry is None:
        share = atoms.cell.volume / frame.atoms.cell.volume
        message = f"{name} did not relax to a minimum. It ended at {share:.0%} of its volume."
        return None, [Finding("doubt" if share < 0.6 else "note", "crystal", message)]

    # This cell has the axes of the conventional one.
    atoms, details = symmetry
    atoms.calc = probe
    energy = atoms.get_potential_energy() / len(atoms)
    columns = []
    for strain in _STRAIN * np.eye(6):
        stresses = []
        for sign in (1, -1):
            strained = atoms.copy()
            deformation = voigt_6_to_full_3x3_strain(sign * strain)
            strained.set_cell(atoms.cell.array @ deformation, scale_atoms=True)
            if not _relax(probe, strained, with_cell=False):
                message = f"{name} did not relax under strain, so it has no elastic constants."
                return None, [Finding("note", "crystal", message)]
            stresses.append(strained.get_stress())
        columns.append((stresses[0] - stresses[1]) / (2 * _STRAIN * units.GPa))
    constants = (np.array(columns) + np.transpose(columns)) / 2
    conventional = Atoms(cell=details.std_lattice).cell
    crystal = Crystal(
        atoms.get_chemical_formula(),
        frame.place,
        details.international,
        conventional.lengths(),
        conventional.angles(),
        atoms.cell.volume / len(atoms),
        energy,
        constants,
        float(constants[:3, :3].mean()),
    )
    if np.linalg.eigvalsh(constants)[0] > 0:
        return crystal, []
    message = f"{name} is unstable under some strain at 0 K. Some real phases are, too."
    return crystal, [Finding("note", "crystal", message)]


def _relax(probe: Probe, atoms: Atoms, with_cell: bool) -> bool:
    """Relax in place, and say whether that reached a minimum."""
    atoms.calc = probe
    volume = atoms.cell.volume
    moving: Any = FrechetCellFilter(atoms) if with_cell else atoms
    try:
        for converged in BFGS(moving, logfile=None).irun(_RELAXED, _MOST_STEPS):
            if not 0.5 < atoms.cell.volume / volume < 2:
                return False
            if converged:
                return True
    except PotfitError:
        pass  # The forces are not finite.
    return False


def _symmetry(atoms: Atoms, tolerance: float) -> tuple[Atoms, Any] | None:
    """The idealised primitive cell, and spglib's data set."""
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
