"""Boltzmann inversion of bonded coordinates, as the term under which they are most likely."""

import math

import numpy as np
from scipy.optimize import minimize
from scipy.special import logsumexp

from potfit.models.bonded import fourier_basis

_POINTS = 2000
# In kT². It keeps a series bounded where a dihedral has visited only one well.
_FOURIER_VARIANCE = 25.0


def invert_harmonic(kind: str, samples: np.ndarray, thermal: float) -> tuple[float, float]:
    """The middle and the stiffness for "bonds" in Å or "angles" in radians, at kT = `thermal` eV.

    The volume that goes with a length or an angle, r² or sin θ, is allowed for.
    """
    mean, spread = float(samples.mean()), float(samples.std())
    highest = math.pi if kind == "angles" else math.inf
    edges = np.linspace(max(mean - 12 * spread, 0), min(mean + 12 * spread, highest), _POINTS + 1)
    grid = (edges[1:] + edges[:-1]) / 2
    volumes, places = np.sin(grid) if kind == "angles" else grid**2, (grid - mean) / spread

    def surprise(values: np.ndarray) -> float:
        middle, half = values[0], math.exp(values[1]) / 2
        return half * (1 + middle**2) + logsumexp(-half * (places - middle) ** 2, b=volumes)

    bounds = [(-mean / spread, (highest - mean) / spread), (-6, 6)]
    middle, log_stiffness = minimize(surprise, np.zeros(2), bounds=bounds, tol=1e-12).x
    return mean + spread * float(middle), thermal * math.exp(log_stiffness) / spread**2


def invert_dihedral(samples: np.ndarray, order: int, thermal: float) -> tuple[float, ...]:
    """The 2 × `order` factors in eV of a Fourier series, for dihedrals in radians."""
    basis = fourier_basis(np.linspace(-np.pi, np.pi, _POINTS, endpoint=False), order, np)
    means = fourier_basis(samples, order, np).mean(axis=0)
    ridge = 1 / (_FOURIER_VARIANCE * len(samples))

    def surprise(factors: np.ndarray) -> tuple[float, np.ndarray]:
        total = logsumexp(-basis @ factors)
        slopes = means - np.exp(-basis @ factors - total) @ basis + ridge * factors
        return means @ factors + total + ridge / 2 * factors @ factors, slopes

    factors = minimize(surprise, np.zeros(2 * order), jac=True, tol=1e-9).x
    return tuple((thermal * factors).tolist())
