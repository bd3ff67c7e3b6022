"""Running potentials in OpenMM."""

# Saved OpenMM systems name it under this path.
from potfit.export.openmm.force import Computation

__all__ = ["Computation"]
