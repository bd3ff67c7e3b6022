"""Real spherical harmonics, and the constant tables that multiply them.

Harmonics are ordered by degree l and then by m, and have a mean square of 1 over the sphere.
"""

import functools
import math
from typing import Any

import numpy as np
from scipy.integrate import lebedev_rule

_LEBEDEV_ORDERS = (3, 5, 7, 9, 11, 13, 15, 17, 19, 21)


def component_degrees(max_degree: int) -> np.ndarray:
    """The degree l of each component, (components,)."""
    degrees = np.arange(max_degree + 1)
    return np.repeat(degrees, 2 * degrees + 1)


def harmonics(x: Any, y: Any, z: Any, max_degree: int) -> list[Any]:
    """One array per component, from the coordinates of unit vectors in NumPy or jax arrays."""
    components = {}
    cosine, sine = x**0, 0 * x
    for order in range(max_degree + 1):
        # The associated Legendre functions, less the factor that `cosine` and `sine` carry.
        previous, legendre = 0.0, float(math.prod(range(1, 2 * order, 2)))
        for degree in range(order, max_degree + 1):
            ratio = math.factorial(degree - order) / math.factorial(degree + order)
            polar = math.sqrt((2 if order else 1) * (2 * degree + 1) * ratio) * legendre
            components[degree, -order] = polar * sine
            components[degree, order] = polar * cosine
            previous, legendre = (
                legendre,
                ((2 * degree + 1) * z * legendre - (degree + order) * previous)
                / (degree - order + 1),
            )
        cosine, sine = (x * cosine - y * sine, x * sine + y * cosine) if order else (x, y)
    return [components[key] for key in sorted(components)]


@functools.cache
def grid(max_degree: int, exact_degree: int) -> tuple[np.ndarray, np.ndarray]:
    """Harmonics (points, components) and weights (points,) that average polynomials exactly."""
    points, weights = lebedev_rule(next(n for n in _LEBEDEV_ORDERS if n >= exact_degree))
    x, y, z = points
    return np.stack(harmonics(x, y, z, max_degree), axis=-1), weights / weights.sum()


@functools.cache
def couplings(first_degree: int, second_degree: int, output_degree: int) -> np.ndarray:
    """Every product of two features that keeps parity (-1)^l, as Gaunt coefficients.

    Returns (output components, paths, first components, second components). A path is a pair of
    input degrees; outputs with fewer paths than others are filled with zeros.
    """
    limits = (output_degree, first_degree, second_degree)
    values, weights = grid(max(limits), sum(limits))
    gaunt = np.einsum("g,ga,gb,gc->abc", weights, *(values[:, : (n + 1) ** 2] for n in limits))
    gaunt[np.abs(gaunt) < 1e-12] = 0.0
    paths = [
        [
            (first, second)
            for first in range(first_degree + 1)
            for second in range(second_degree + 1)
            if abs(first - second) <= output <= first + second
            and (first + second + output) % 2 == 0
        ]
        for output in range(output_degree + 1)
    ]
    table = np.zeros((gaunt.shape[0], max(map(len, paths)), *gaunt.shape[1:]))
    for output, pairs in enumerate(paths):
        for path, pair in enumerate(pairs):
            rows, firsts, seconds = (slice(n**2, (n + 1) ** 2) for n in (output, *pair))
            block = gaunt[rows, firsts, seconds]
            table[rows, path, firsts, seconds] = block * math.sqrt(len(block) / np.sum(block**2))
    return table
