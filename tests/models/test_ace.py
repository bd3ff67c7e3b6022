import collections

import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.special import eval_chebyt, eval_legendre

from potfit.models import ACE
from potfit.models.ace import basis as radial
from potfit.models.ace.basis import build_basis
from potfit.models.basis import sphere
from potfit.runtime import precision


def basis_values(basis, radial_values, directions):
    """For one element: (atoms, neighbors, radial) and (atoms, neighbors, 3)."""
    harmonics = np.stack(sphere.harmonics(*np.moveaxis(directions, -1, 0), 6), axis=-1)
    sums = [
        np.einsum("aj,ajm->am", radial_values[..., n], harmonics[..., d**2 : (d + 1) ** 2])
        for d, count in enumerate(basis.radial_counts)
        for n in range(count)
    ]
    with precision("float64"):
        return np.asarray(basis.polynomials(jnp.concatenate(sums, axis=1)))


def environments(count, neighbors=12):
    random = np.random.default_rng(0)
    directions = random.normal(size=(count, neighbors, 3))
    directions /= np.linalg.norm(directions, axis=-1, keepdims=True)
    return random.normal(size=(count, neighbors, radial.COUNT)), directions


def test_the_basis_functions_are_independent():
    basis = build_basis(1, 300, 5, 4)
    values = basis_values(basis, *environments(500))
    assert {len(function.factors) for function in basis.functions} == {1, 2, 3, 4}
    assert np.linalg.matrix_rank(values / np.linalg.norm(values, axis=0)) == len(basis.functions)


def test_functions_of_three_bodies_are_sums_of_legendre_polynomials_of_the_angles():
    basis = build_basis(1, 60, 3, 4)
    radial_values, directions = environments(3)
    cosines = np.einsum("ajx,akx->ajk", directions, directions)
    values = basis_values(basis, radial_values, directions)
    for function, found in list(zip(basis.functions, values.T, strict=True))[radial.COUNT :]:
        first, second = (radial_values[..., factor.radial] for factor in function.factors)
        degree = function.factors[0].degree
        expected = np.einsum("aj,ak,ajk->a", first, second, eval_legendre(degree, cosines))
        np.testing.assert_allclose(found, np.sqrt(2 * degree + 1) * expected, atol=1e-10)


@settings(max_examples=10)
@given(st.integers(1, 4), st.integers(1, 400), st.integers(3, 5), st.integers(0, 6))
def test_the_basis_keeps_to_its_limits_and_treats_the_elements_alike(
    elements, size, bodies, degree
):
    functions = build_basis(elements, size, bodies, degree).functions
    factors = [factor for function in functions for factor in function.factors]
    assert len(functions) <= size + elements * radial.COUNT
    assert max(len(function.factors) for function in functions) < bodies
    assert max(factor.degree for factor in factors) <= degree
    assert len(set(collections.Counter(factor.species for factor in factors).values())) == 1


def test_the_waves_are_chebyshev_polynomials():
    distances = np.linspace(0.2, 5.0, 9)
    with precision("float64"):
        found = radial.waves(distances, 5.0)
    places = 1 - 2 * (1 - distances[:, None] / 5.0) ** 2
    expected = (1 - eval_chebyt(np.arange(1, radial.WAVES + 1), places)) / 2
    np.testing.assert_allclose(found, expected, atol=1e-11)


@pytest.mark.parametrize("start", [0.7, 2.0, 4.0])
def test_the_radial_functions_stay_bounded_inside_the_data(start):
    model = ACE((14,), 5.0, starts=((start,),), typical_neighbors=1.0)
    with precision("float64"):
        waves = np.asarray(radial.waves(np.linspace(0.01, 5.0, 300), 5.0))
    assert np.abs(waves @ model.radial_coefficients[0, 0]).max() < 1.5


def test_elements_that_are_wholly_alike_get_weights_that_cannot_tell_them_apart():
    basis, random = build_basis(2, 150, 5, 3), np.random.default_rng(0)
    values, vectors = np.linalg.eigh(basis.covariance(np.ones((2, 2))))
    weights = vectors @ (np.sqrt(values * (values > 1e-14)) * random.normal(size=len(values)))
    sums = random.normal(size=(2, basis.polynomials.blocks[-1]))
    mixtures = [[sums[0], sums[1]], [sums[1], sums[0]], [sums.sum(axis=0), 0 * sums[0]]]
    with precision("float64"):
        energies = (
            np.asarray(basis.polynomials(jnp.reshape(jnp.array(mixtures), (3, -1)))) @ weights
        )
    np.testing.assert_allclose(energies, energies[0], rtol=1e-6)
    assert abs(energies[0]) > 0.01
