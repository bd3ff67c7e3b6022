"""An atomic cluster expansion as a .yace file, for LAMMPS's pair_style pace."""

import functools
import json
from collections.abc import Mapping
from typing import Any

import numpy as np

from potfit.data.elements import chemical_symbols
from potfit.models.ace import ACE
from potfit.models.ace import basis as radial
from potfit.models.ace.basis import Factor, distinct_terms

# Å between the knots of the splines that LAMMPS makes of the radial functions. This leaves errors
# below 1e-6 eV/Å, and finer tables fall out of the processor's cache.
_SPLINE_STEP = 0.004
# The energy is the one density itself, and is never switched off.
_EMBEDDING = {
    "ndensity": 1,
    "FS_parameters": [1.0, 1.0],
    "npoti": "FinnisSinclair",
    "rho_core_cutoff": 100_000.0,
    "drho_core_cutoff": 250.0,
}


def pace_text(model: ACE, params: Any, reference_energies: Mapping[int, float]) -> str:
    """The file's content. `reference_energies` maps atomic numbers to eV."""
    species = range(len(model.elements))
    lines = [
        f"elements: {json.dumps([chemical_symbols[number] for number in model.elements])}",
        f"E0: {json.dumps([float(reference_energies[number]) for number in model.elements])}",
        f"deltaSplineBins: {_SPLINE_STEP}",
        "embeddings:",
        *(f"  {own}: {json.dumps(_EMBEDDING)}" for own in species),
        "bonds:",
    ]
    for own in species:
        lines += [
            f"  [{own}, {other}]: {json.dumps(_bond(model, own, other))}" for other in species
        ]
    lines.append("functions:")
    for own, weights in enumerate(np.asarray(params["weights"], np.float64)):
        functions = _pair_functions(model, own, weights) + _many_body_functions(model, weights)
        lines += [f"  {own}:", *(f"    - {json.dumps({'mu0': own} | one)}" for one in functions)]
    return "\n".join(lines) + "\n"


def _bond(model: ACE, own: int, other: int) -> dict[str, Any]:
    # LAMMPS pays for every radial function with every degree, so pair terms are left out here.
    factors = [f for one in model.basis.functions if len(one.factors) > 1 for f in one.factors]
    count = max((factor.radial for factor in factors), default=0) + 1
    degrees = len(model.basis.radial_counts)
    table = model.radial_coefficients[own, other].T[:count]
    return {
        "nradmax": count,
        "lmax": degrees - 1,
        "nradbasemax": radial.WAVES,
        "radbasename": "ChebPow",
        "radparameters": [2.0],
        "radcoefficients": [[row] * degrees for row in table.tolist()],
        "prehc": 0.0,
        "lambdahc": 1.0,
        "rcut": float(model.cutoff),
        "dcut": 0.0,
        "rcut_in": 0.0,
        "dcut_in": 0.0,
        "inner_cutoff_type": "density",
    }


def _pair_functions(model: ACE, own: int, weights: np.ndarray) -> list[dict[str, Any]]:
    """Functions of one neighbor count the waves themselves, not the radial functions."""
    by_element = weights[: len(model.elements) * radial.COUNT].reshape(-1, radial.COUNT)
    of_waves = np.einsum("ewn,en->ew", model.radial_coefficients[own], by_element)
    return [
        _function((Factor(0, wave, other),), np.zeros((1, 1), int), np.array([value]))
        for (other, wave), value in np.ndenumerate(of_waves)
    ]


def _many_body_functions(model: ACE, weights: np.ndarray) -> list[dict[str, Any]]:
    couplings: dict[tuple[Factor, ...], Any] = {}
    for (factors, coupling), weight in zip(model.basis.functions, weights, strict=True):
        if len(factors) > 1:
            couplings[factors] = couplings.get(factors, 0) + weight * coupling
    functions = []
    for factors, coupling in couplings.items():
        for factor in factors:
            coupling = np.tensordot(coupling, _from_complex(factor.degree), axes=(0, 0))
        scale = np.abs(coupling).max()
        if scale:
            components, values = distinct_terms(factors, _halved(factors, coupling.real / scale))
            orders = components - [factor.degree for factor in factors]
            functions.append(_function(factors, orders, scale * values))
    return functions


def _halved(factors: tuple[Factor, ...], coupling: np.ndarray) -> np.ndarray:
    """Only real parts count, and turning every m round conjugates a product. So one term of each
    such pair stands for both, which halves the work."""
    components, values = distinct_terms(factors, coupling)
    halved = np.zeros_like(coupling)
    for own, value in zip(components.tolist(), values, strict=True):
        turned = sorted((f, 2 * f.degree - index) for f, index in zip(factors, own, strict=True))
        halved[tuple(max(own, [index for _, index in turned]))] += value
    return halved


def _function(
    factors: tuple[Factor, ...], orders: np.ndarray, values: np.ndarray
) -> dict[str, Any]:
    return {
        "rank": len(factors),
        "ndensity": 1,
        "num_ms_combs": len(values),
        "mus": [factor.species for factor in factors],
        "ns": [factor.radial + 1 for factor in factors],
        "ls": [factor.degree for factor in factors],
        "ms_combs": orders.ravel().tolist(),
        "ctildes": values.tolist(),
    }


@functools.cache
def _from_complex(degree: int) -> np.ndarray:
    """(real, complex) harmonics, each by m from −l. The complex have the Condon–Shortley phase."""
    matrix = np.zeros((2 * degree + 1,) * 2, complex)
    matrix[degree, degree] = 1
    for order in range(1, degree + 1):
        sign, both = (-1) ** order, [degree + order, degree - order]
        matrix[degree + order, both] = np.array([sign, 1]) / np.sqrt(2)
        matrix[degree - order, both] = np.array([sign, -1]) / (1j * np.sqrt(2))
    return matrix
