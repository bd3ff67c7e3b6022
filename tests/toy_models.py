"""Small models with a known flaw or a known last layer, which compile in a moment."""

import dataclasses

import jax.numpy as jnp
import numpy as np
from ase import Atoms
from ase.calculators.singlepoint import SinglePointCalculator

import potfit
from potfit.models import LennardJones
from potfit.models.pairwise import Pairwise


@dataclasses.dataclass(frozen=True)
class Flawed(LennardJones):
    """Lennard-Jones plus a well, a step in the energy and a step in the force, all at `place` Å.

    They are parameters, so that all flaws share their compilations.
    """

    def init(self, key):
        flaws = dict.fromkeys(("well", "step", "kink"), jnp.zeros(()))
        return super().init(key) | flaws | {"place": jnp.ones(()), "width": jnp.ones(())}

    def pair_energies(self, params, own, other, distances):
        beyond = distances - params["place"]
        flaws = -params["well"] * jnp.exp(-((beyond / params["width"]) ** 2))
        flaws += jnp.where(beyond < 0, params["step"] - params["kink"] * beyond, 0)
        return super().pair_energies(params, own, other, distances) + flaws


@dataclasses.dataclass(frozen=True)
class Bumps(Pairwise):
    """A pair energy that is linear in Gaussians. Its features are their sums around an atom."""

    elements: tuple[int, ...] = (6, 8)
    cutoff: float = 4.0
    count: int = 12

    def init(self, key):
        return {"weights": jnp.exp(-jnp.arange(self.count) / 2)}

    def basis(self, distances):
        middles = np.linspace(0.8, self.cutoff, self.count, dtype=distances.dtype)
        fade = jnp.clip(1 - distances / self.cutoff, 0)[..., None] ** 3
        return jnp.exp(-(((distances[..., None] - middles) / 0.4) ** 2)) * fade

    def pair_energies(self, params, own, other, distances):
        return self.basis(distances) @ params["weights"]

    def energies_and_features(self, params, graph):
        features = graph.sum_edges(self.basis(graph.distances)) / 2
        return features @ params["weights"], features


def shaken(count, spread, seed):
    """A molecule C2O2 whose atoms are displaced by `spread` Å, or by one of several spreads."""
    random = np.random.default_rng(seed)
    square = np.array([[0, 0, 0], [1.5, 0, 0], [1.6, 1.4, 0], [-0.2, 1.3, 0.6]])
    return [
        Atoms("C2O2", square + random.normal(0, random.choice(np.atleast_1d(spread)), (4, 3)))
        for _ in range(count)
    ]


def labelled(potential, frames, noise, seed=0):
    """A data set with the potential's own forces, plus `noise(atoms)` eV/Å of normal error."""
    calculator, random = potfit.Calculator(potential), np.random.default_rng(seed)
    for atoms in frames:
        forces = calculator.get_forces(atoms)
        forces += np.reshape(noise(atoms), (-1, 1)) * random.normal(size=forces.shape)
        atoms.calc = SinglePointCalculator(atoms, forces=forces)
    return potfit.read(frames)
