"""`Results`: what an MD code gives for one structure."""

from typing import NamedTuple

import numpy as np


class Results(NamedTuple):
    """The energy in eV, forces (atoms, 3) in eV/Å, and stress (6,) in eV/Å³ if the code has it."""

    energy: float
    forces: np.ndarray
    stress: np.ndarray | None
