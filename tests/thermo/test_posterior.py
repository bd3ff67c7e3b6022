import dataclasses

import jax.numpy as jnp
import numpy as np
import pytest
from ase import Atoms
from ase.calculators.singlepoint import SinglePointCalculator

import potfit
from potfit import PotfitError, thermo
from tests import argon

pytestmark = pytest.mark.usefixtures("optimized")
NOISE, WIDTH, POWERS = 0.05, 0.1, np.array([1, 2, 3])


@dataclasses.dataclass(frozen=True)
class Polynomial:
    """Pair energies that are linear in three weights."""

    elements: tuple = (18,)
    cutoff: float = 4.0

    def init(self, key):
        return {"weights": jnp.zeros(3)}

    def __call__(self, params, graph):
        basis = (self.cutoff - graph.distances[..., None]) ** POWERS
        return graph.sum_edges(basis @ params["weights"]) / 2


def dimers_and_design(count=96):
    """Frames with noisy forces, and the matrix from the weights to those along the bonds."""
    random, frames = np.random.default_rng(0), []
    lengths = random.uniform(2, 3.9, count)
    design = (POWERS * (4 - lengths[:, None]) ** (POWERS - 1))[:, None] * [[-1], [1]]
    for length, own in zip(lengths, design, strict=True):
        atoms, forces = Atoms("Ar2", [[0, 0, 0], [length, 0, 0]]), random.normal(0, NOISE, (2, 3))
        forces[:, 0] += own @ [0.1, -0.2, 0.15]
        atoms.calc = SinglePointCalculator(atoms, forces=forces)
        frames.append(atoms)
    return potfit.read(frames), design.reshape(-1, 3)


@pytest.mark.parametrize("sampler", ["sgld", "sghmc"])
def test_the_members_follow_the_exact_posterior_of_a_linear_model(sampler, monkeypatch):
    monkeypatch.setattr("potfit.thermo.posterior.ensemble.calibrate", lambda ensemble, *_: ensemble)
    (data, design), start = dimers_and_design(), np.array([0.0, -0.1, 0.1])
    precision = design.T @ design / NOISE**2 + np.eye(3) / WIDTH**2
    mean = np.linalg.solve(precision, design.T @ data.forces[:, 0] / NOISE**2 + start / WIDTH**2)

    settings = {"noise": {"forces": NOISE}, "prior_width": WIDTH, "batch_atoms": 64}
    settings |= {"members": 1000, "steps": 150_000, "sampler": sampler, "verbose": False}
    potential = potfit.Potential(Polynomial(), {"weights": start})
    ensemble = thermo.sample_posterior(potential, data, **settings)
    weights = np.array([member.params["weights"] for member in ensemble.members])
    whitened = (weights - mean) @ np.linalg.cholesky(precision)
    np.testing.assert_allclose(whitened.mean(axis=0), 0, atol=0.12)
    np.testing.assert_allclose(np.cov(whitened.T), np.eye(3), atol=0.15)


def test_the_uncertainty_tools_take_the_ensemble(tmp_path):
    fitted = argon.fit(epochs=10, learning_rate=0.05).potential
    thermo.sample_posterior(fitted, argon.TRAIN, argon.VALID, members=6, steps=600, out=tmp_path)
    ensemble = potfit.load(tmp_path)
    assert len({float(own.params["log_sigma"][0]) for own in ensemble.members}) == 6
    errors = [potfit.evaluate(own, argon.VALID)["forces"].rmse for own in (ensemble, fitted)]
    assert errors[0] < 1.2 * errors[1]

    usual, squeezed = argon.frames(1, seed=5)[0], argon.frames(1, seed=5)[0]
    squeezed.set_cell(0.8 * squeezed.cell, scale_atoms=True)
    calculator = potfit.Calculator(ensemble)
    low, high = (calculator.get_property("force_uncertainty", own) for own in (usual, squeezed))
    assert 0 < 3 * low.mean() < high.mean()
    with pytest.raises(PotfitError, match="an ensemble already"):
        thermo.sample_posterior(ensemble, argon.TRAIN)
