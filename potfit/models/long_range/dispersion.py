"""`Dispersion`: Grimme's D3 with the damping of Becke and Johnson, from the library dftd3.

It runs on the host, beside a potential's model. The three-body term is left out, since LAMMPS
lacks it.
"""

import dataclasses
from typing import Any

import numpy as np
from ase import units

from potfit.exceptions import PotfitError


@dataclasses.dataclass(frozen=True)
class Dispersion:
    """Attributes:
    functional: The one whose damping parameters are taken, such as "pbe".
    cutoff, coordination_cutoff: Å, for the pairs and for the coordination numbers.
    """

    functional: str
    cutoff: float = 30.0
    coordination_cutoff: float = 20.0

    def __post_init__(self) -> None:
        object.__setattr__(self, "functional", self.functional.lower())
        if not 0 < self.coordination_cutoff <= self.cutoff <= 100:
            raise PotfitError("Dispersion needs 0 < coordination_cutoff <= cutoff <= 100 Å.")
        self._damping()

    def __call__(self, *structure: np.ndarray) -> tuple[float, np.ndarray, np.ndarray]:
        """From numbers, positions, cell and pbc: the energy in eV, the forces (atoms, 3) in eV/Å
        and the derivative by strain (6,) in eV."""
        found = self._model(*structure).get_dispersion(self._damping(), grad=True)
        strain = units.Hartree * found["virial"].flat[[0, 4, 8, 5, 2, 1]]
        return (
            units.Hartree * float(found["energy"]),
            -units.Hartree / units.Bohr * found["gradient"],
            strain,
        )

    def hessian(self, *structure: np.ndarray) -> np.ndarray:
        """(3 atoms, 3 atoms) eV/Å²."""
        found = self._model(*structure).get_hessian(self._damping())["hessian"]
        return units.Hartree / units.Bohr**2 * found.reshape(structure[1].size, -1)

    def _model(self, *structure: np.ndarray) -> Any:
        from dftd3.interface import DispersionModel

        numbers, positions, cell, pbc = structure
        lattice = None
        if pbc.any():
            # Images along an open axis are put out of reach.
            lattice, normals = (
                cell * pbc[:, None],
                np.linalg.svd(cell * pbc[:, None])[2][pbc.sum() :],
            )
            lattice[~pbc] = (
                normals * (np.ptp(positions @ normals.T, axis=0) + 2 * self.cutoff)[:, None]
            )
            # The library looks for images only around the cell.
            positions = positions @ np.linalg.inv(lattice) % 1 @ lattice
            lattice = lattice / units.Bohr
        try:
            model = DispersionModel(numbers, positions / units.Bohr, lattice, np.full(3, pbc.any()))
        except RuntimeError as error:
            raise PotfitError(f"dftd3 refuses the structure: {error}") from None
        model.set_realspace_cutoff(
            self.cutoff / units.Bohr, 0.0, self.coordination_cutoff / units.Bohr
        )
        return model

    def _damping(self) -> Any:
        from dftd3.interface import RationalDampingParam

        try:
            return RationalDampingParam(method=self.functional, atm=False)
        except RuntimeError:
            raise PotfitError(
                f"dftd3 has no D3(BJ) parameters for {self.functional!r}. Name a functional such "
                "as pbe, pbe0, b3lyp or r2scan."
            ) from None
