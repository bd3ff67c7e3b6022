"""The lattice constants and elastic constants of the crystal in a frame."""

import numpy as np

from potfit.dynamics.probe import Probe
from potfit.exceptions import PotfitError
from potfit.properties.crystals import Bulk
from potfit.stability.results import Crystal, Finding
from potfit.stability.starts import Start

# eV/Å, well above the rounding of float32.
_RELAXED = 2e-4
_MOST_STEPS = 100


def measure_crystal(probe: Probe, frame: Start) -> tuple[Crystal | None, list[Finding]]:
    """Relax a primitive cell and strain it. There is no crystal if it finds no minimum."""
    atoms = frame.atoms.copy()
    name = f"The crystal {atoms.get_chemical_formula()} of {frame.place}"
    try:
        bulk = Bulk(atoms, probe, _RELAXED, _MOST_STEPS)
    except PotfitError:
        share = atoms.cell.volume / frame.atoms.cell.volume
        message = f"{name} did not relax to a minimum. It ended at {share:.0%} of its volume."
        return None, [Finding("doubt" if share < 0.6 else "note", "crystal", message)]

    try:
        constants = bulk.elastic_constants()
    except PotfitError:
        message = f"{name} did not relax under strain, so it has no elastic constants."
        return None, [Finding("note", "crystal", message)]
    conventional = bulk.conventional.cell
    crystal = Crystal(
        bulk.atoms.get_chemical_formula(),
        frame.place,
        bulk.symmetry.international,
        conventional.lengths(),
        conventional.angles(),
        bulk.atoms.cell.volume / len(bulk.atoms),
        bulk.energy,
        constants,
        float(constants[:3, :3].mean()),
    )
    if np.linalg.eigvalsh(constants)[0] > 0:
        return crystal, []
    message = f"{name} is unstable under some strain at 0 K. Some real phases are, too."
    return crystal, [Finding("note", "crystal", message)]
