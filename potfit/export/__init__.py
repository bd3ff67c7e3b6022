"""Running potentials in other codes. docs/export.md says which model goes where."""

from potfit.export.jax_md import to_jax_md
from potfit.export.kim.writing import to_kim
from potfit.export.lammps.writing import to_lammps
from potfit.export.openmm import add_to_openmm, to_openmm
from potfit.export.stablehlo import to_stablehlo
from potfit.export.verification import verify

__all__ = [
    "add_to_openmm",
    "to_jax_md",
    "to_kim",
    "to_lammps",
    "to_openmm",
    "to_stablehlo",
    "verify",
]
