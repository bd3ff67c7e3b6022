import dataclasses

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from ase import Atoms
from jax.test_util import check_grads
from scipy.special import sph_harm_y

import potfit
from potfit.models import Equivariant
from potfit.models.basis import sphere
from potfit.models.basis.matmul import matmul
from potfit.runtime import precision
from tests.structures import cluster, skewed_crystal, untrained


def test_harmonics_match_scipy():
    polar, azimuth = np.random.default_rng(0).uniform(0, np.pi, (2, 20)) * [[1], [2]]
    x, y = np.sin(polar) * np.cos(azimuth), np.sin(polar) * np.sin(azimuth)
    actual = iter(sphere.harmonics(x, y, np.cos(polar), 6))
    for degree in range(7):
        for order in range(-degree, degree + 1):
            value = sph_harm_y(degree, abs(order), polar, azimuth) * np.sqrt(4 * np.pi)
            real = (-1) ** order * np.sqrt(2) * (value.real if order > 0 else value.imag)
            np.testing.assert_allclose(next(actual), real if order else value.real, atol=1e-12)


@pytest.mark.parametrize("degree", range(7))
def test_the_grid_makes_harmonics_orthonormal(degree):
    values, weights = sphere.grid(degree, 3 * degree)
    np.testing.assert_allclose(values.T * weights @ values, np.eye((degree + 1) ** 2), atol=1e-12)


@pytest.mark.parametrize("leading", [(), (2,)])
def test_matmul_has_the_derivatives_of_a_matrix_product(leading):
    random = np.random.default_rng(0)
    left, right = random.normal(size=(*leading, 3, 4)), random.normal(size=(*leading, 4, 5))
    with precision("float64"):
        np.testing.assert_allclose(matmul(left, right), left @ right)
        check_grads(lambda a, b: jnp.sin(matmul(a, b)), (left, right), order=2)
        stacked = np.stack([right, 2 * right], axis=-1)
        mapped = jax.vmap(matmul, in_axes=(None, -1))(left, stacked)
        np.testing.assert_allclose(mapped, [left @ right, 2 * left @ right])


def test_a_structure_in_chunks_gives_the_same_results(small_device):
    model = Equivariant((6, 8), 3.5, channels=4, max_degree=2)
    atoms = skewed_crystal() * (3, 3, 1)
    atoms.rattle(0.05, seed=0)
    whole = potfit.Calculator(untrained(model))
    whole.calculate(atoms)
    small_device(edges_at_once=450, atoms_at_once=29)
    chunked = potfit.Calculator(untrained(model))
    chunked.calculate(atoms)
    for name, value in whole.results.items():
        np.testing.assert_allclose(chunked.results[name], value, atol=1e-11)


@pytest.mark.parametrize("layers", [1, 2])
def test_each_layer_sees_one_cutoff_further(layers):
    model = Equivariant((6,), 2.0, layers, channels=4, max_degree=1, message_degree=1)
    calculator = potfit.Calculator(untrained(model))
    chain = Atoms("C5", [[1.2 * index, 0, 0] for index in range(5)], calculator=calculator)
    before = chain.get_potential_energies()
    chain.positions[0] += [0.1, 0.2, 0]
    changed = np.abs(chain.get_potential_energies() - before) > 1e-12
    assert changed.tolist() == [index <= layers for index in range(5)]


def test_the_plain_network_is_a_special_case_of_one_with_damping_and_two_products():
    plain = untrained(Equivariant((6, 8), 3.5, layers=1, channels=4, max_degree=4))
    model = dataclasses.replace(plain.model, products=2, radial_damping=0.03, angular_damping=0.2)
    params = jax.tree.map(np.array, plain.params)
    layer = params["layer_0"]
    params["radial"]["basis"] *= np.exp(0.03 * np.arange(8) ** 2)[:, None]
    layer["sums"] *= np.exp(0.2 * np.arange(5))[:, None, None]
    layer["product"] *= 2

    def energy(potential):
        return potfit.Calculator(potential).get_potential_energy(skewed_crystal())

    def with_second_product(weights):
        own = params | {"layer_0": layer | {"product_2": weights}}
        return energy(potfit.Potential(model, own, plain.reference_energies, plain.dtype))

    assert with_second_product(np.zeros((4, 4, 4))) == pytest.approx(energy(plain), rel=1e-10)
    assert with_second_product(np.ones((4, 4, 4))) != pytest.approx(energy(plain), rel=1e-7)


def test_the_network_tells_all_elements_apart():
    model = Equivariant(tuple(range(1, 95)), 3.0, layers=1, channels=4, max_degree=2)
    atoms = cluster(4)
    atoms.calc = potfit.Calculator(untrained(model))
    seen_by_a_neighbor = set()
    for number in model.elements:
        atoms.numbers[0] = number
        seen_by_a_neighbor.add(round(atoms.get_potential_energies()[1], 10))
    assert len(seen_by_a_neighbor) == 94


def test_a_network_is_unchanged_outside_the_closest_distance_and_levels_off_inside():
    free = Equivariant((6, 8), 3.5, layers=1, channels=4, max_degree=1, message_degree=1)
    held = dataclasses.replace(free, closest=((1.3, 1.0), (1.0, 1.4)))
    calculators = [potfit.Calculator(untrained(model)) for model in (free, held)]

    def energy(calculator, distance):
        return calculator.get_potential_energy(Atoms("CO", [[0, 0, 0], [distance, 0, 0]]))

    for distance, seeming in [(1.2, 1.2), (1.0, 1.0), (0.95, 1 - 0.1 * np.tanh(0.5)), (0.2, 0.9)]:
        expected = energy(calculators[0], seeming)
        assert energy(calculators[1], distance) == pytest.approx(expected, rel=1e-5)
