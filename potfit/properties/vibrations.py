"""`vibrations`: harmonic frequencies, normal modes and infrared intensities."""

import dataclasses

import numpy as np
from ase import Atoms, units

from potfit.data.electric import BORN
from potfit.exceptions import PotfitError
from potfit.inference.calculator import Calculator
from potfit.potential import PotentialLike
from potfit.support.messages import warn

# From eV/Å²/Da to (cm⁻¹)², and from e²/Da to km/mol.
_WAVENUMBER = units._hbar * units.m / np.sqrt(units._e * units._amu) / units.invcm
_INTENSITY = units._Nav * units._e**2 / (12e3 * units._eps0 * units._c**2 * units._amu)
_LARGEST_FORCE = 0.05  # eV/Å
# Of the largest, below which a moment of inertia counts as none.
_LINEAR = 1e-6


@dataclasses.dataclass(frozen=True)
class Vibrations:
    """Attributes:
    frequencies: (modes,) cm⁻¹, rising. An imaginary one is given as negative.
    modes: (modes, atoms, 3) displacements in Å for a normal coordinate of 1 Å √Da.
    intensities: (modes,) km/mol in the infrared, or None if the potential has no dipoles.
    """

    frequencies: np.ndarray
    modes: np.ndarray
    intensities: np.ndarray | None

    def spectrum(self, wavenumbers: np.ndarray, width: float = 20.0) -> np.ndarray:
        """km/mol per cm⁻¹ at these wavenumbers, with Lorentzians of this full width in cm⁻¹."""
        if self.intensities is None:
            raise PotfitError("The potential has no dipoles. Fit one with also_fit=['dipole'].")
        offsets = np.subtract.outer(wavenumbers, self.frequencies)
        return width / (2 * np.pi) / (offsets**2 + width**2 / 4) @ self.intensities


def vibrations(potential: PotentialLike, atoms: Atoms) -> Vibrations:
    """Those of a relaxed structure, without its translations and a molecule's rotations.

    >>> potfit.vibrations("run", atoms).frequencies.shape
    (9,)

    Args:
        potential: A potential, or the path of its file.
        atoms: The structure, with its masses. A cell gives the transverse modes at Γ.
    """
    calculator = Calculator(potential)
    if (largest := np.abs(calculator.get_forces(atoms)).max()) > _LARGEST_FORCE:
        warn(
            f"A force is {largest:.2g} eV/Å, so the structure is not at a minimum and these are "
            "not true vibrations. Relax the structure."
        )
    found = normal_modes(atoms, calculator.get_hessian(atoms))
    if BORN.name not in calculator.implemented_properties:
        return found
    slopes = np.einsum("apk,mak->mp", calculator.get_property(BORN.name, atoms), found.modes)
    return dataclasses.replace(found, intensities=_INTENSITY * (slopes**2).sum(axis=1))


def normal_modes(atoms: Atoms, hessian: np.ndarray) -> Vibrations:
    """For second derivatives (3 atoms, 3 atoms) in eV/Å²."""
    roots = np.sqrt(atoms.get_masses())[:, None]
    rigid = [roots * axis for axis in np.eye(3)]
    if not atoms.pbc.any():
        arms = atoms.positions - atoms.get_center_of_mass()
        rigid += [roots * np.cross(axis, arms) for axis in np.eye(3)]
    _, sizes, directions = np.linalg.svd(np.reshape(rigid, (len(rigid), -1)))
    inner = directions[(sizes**2 > _LINEAR * sizes[0] ** 2).sum() :] / roots.repeat(3)
    squares, vectors = np.linalg.eigh(inner @ hessian @ inner.T)
    frequencies = _WAVENUMBER * np.sign(squares) * np.sqrt(np.abs(squares))
    return Vibrations(frequencies, (vectors.T @ inner).reshape(-1, len(atoms), 3), None)
