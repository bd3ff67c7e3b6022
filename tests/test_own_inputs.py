"""A user's model that reads positions and cells, with public names alone."""

import dataclasses

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from ase.build import bulk
from ase.calculators.fd import calculate_numerical_forces, calculate_numerical_stress

import potfit
from potfit.models import Abilities, Sum
from tests import argon


@dataclasses.dataclass(frozen=True)
class InAField:
    """Atoms in an external field, whose strength depends on their neighbors and on the volume."""

    elements: tuple[int, ...] = (18,)
    cutoff: float = 5.0

    abilities = Abilities(inputs=("positions", "cells"))

    def init(self, key):
        return {"field": jnp.array([0.3, -0.2, 0.1])}

    def __call__(self, params, graph):
        crowding = graph.sum_edges(jnp.clip(1 - graph.distances / self.cutoff, 0) ** 3)
        volumes = jnp.abs(jnp.linalg.det(graph.cells))[graph.frame_of_atom]
        return jnp.sin(graph.positions @ params["field"]) * (1 + crowding) + 50 / (1 + volumes)


def potential_of(model):
    return potfit.Potential(model, model.init(jax.random.key(0)), dtype="float64")


def crystal(seed):
    atoms = bulk("Ar", a=5.2, cubic=True) * (1 + seed % 2, 1, 1)
    atoms.set_cell(atoms.cell @ [[1, 0.1, 0], [0, 1, 0.05], [0.02, 0, 1]], scale_atoms=True)
    atoms.rattle(0.2, seed=seed)
    return atoms


@pytest.mark.parametrize("model", [InAField(), Sum((argon.MODEL, InAField()))])
def test_forces_and_stress_match_finite_differences(model):
    potential, frames = potential_of(model), [crystal(0), crystal(1)]
    forces, stresses = [], []
    for atoms in frames:
        atoms.calc = potfit.Calculator(potential)
        forces.append(calculate_numerical_forces(atoms, 1e-5))
        stresses.append(calculate_numerical_stress(atoms, 1e-5))
        np.testing.assert_allclose(atoms.get_forces(), forces[-1], atol=1e-7)
        np.testing.assert_allclose(atoms.get_stress(), stresses[-1], atol=1e-8)
        assert np.abs(forces[-1].sum(axis=0)).max() > 0.01
    # Both frames share one graph here.
    found = potfit.evaluate(potential, frames).predictions
    np.testing.assert_allclose(found.forces, np.concatenate(forces), atol=1e-7)
    np.testing.assert_allclose(found.stresses, stresses, atol=1e-8)


def test_a_fit_finds_the_field():
    true = potential_of(InAField())
    true = dataclasses.replace(true, params={"field": np.array([0.32, -0.18, 0.12])})
    frames = [crystal(seed) for seed in range(8)]
    for atoms in frames:
        atoms.calc = potfit.Calculator(true)
        atoms.get_forces()
    result = argon.fit(
        frames,
        frames[:2],
        model=InAField(),
        steps=200,
        learning_rate=0.003,
        ignore_faults=True,
        reference_energies={"Ar": 0},
    )
    np.testing.assert_allclose(result.potential.params["field"], true.params["field"], atol=1e-3)


@pytest.mark.parametrize(
    ("export", "why"),
    [("to_lammps", "model of your own"), ("to_stablehlo", "reads the positions and cells")],
)
def test_an_export_without_positions_refuses_it(export, why, tmp_path):
    with pytest.raises(potfit.PotfitError, match=why):
        getattr(potfit.export, export)(potential_of(InAField()), tmp_path / "out")
    assert not list(tmp_path.iterdir())
