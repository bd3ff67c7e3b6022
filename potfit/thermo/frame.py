"""`Frame`: what a function to be averaged sees."""

from functools import cached_property
from typing import Any

import jax
import jax.numpy as jnp
from ase import units

from potfit.predict import predict_atoms
from potfit.thermo.neighbors import Neighbors
from potfit.thermo.system import System


class Frame:
    """One sampled frame as jax arrays. What comes from the potential follows its parameters.

    Attributes:
        positions: (atoms, 3) Å, which need not lie in the cell.
        cell: (3, 3) Å, with the lattice vectors in its rows.
        masses: (atoms,) daltons.
    """

    def __init__(self, system: System, params: Any, neighbors: Neighbors) -> None:
        self._system, self._params, self._neighbors = system, params, neighbors
        self.positions, self.cell = neighbors.positions, neighbors.cell
        self.masses = jnp.asarray(system.masses, system.dtype)

    def vector(self, start: Any, end: Any) -> jax.Array:
        """(..., 3) Å from atoms to the nearest images of others, up to half the box away."""
        step = self.positions[jnp.asarray(end)] - self.positions[jnp.asarray(start)]
        return step - jnp.round(step @ self._neighbors.dual.T) @ self.cell

    @property
    def volume(self) -> jax.Array:
        """Å³."""
        return jnp.abs(self.cell[0] @ jnp.cross(self.cell[1], self.cell[2]))

    @cached_property
    def energy(self) -> jax.Array:
        """eV, without the reference energies."""
        return self._system.energy(self._params, self._neighbors, self.positions, self.cell)

    @property
    def forces(self) -> jax.Array:
        """(atoms, 3) eV/Å."""
        return self._predicted[1]

    @property
    def stress(self) -> jax.Array:
        """(6,) eV/Å³ as in ASE, without the kinetic part."""
        return self._predicted[2].sum(axis=0) / self.volume

    @property
    def pressure(self) -> jax.Array:
        """Bar, with the mean kinetic part."""
        ideal = len(self.positions) * self._system.thermal / self.volume
        return (ideal - self.stress[:3].mean()) / units.bar

    @cached_property
    def _predicted(self) -> tuple[jax.Array, jax.Array, jax.Array]:
        graph = self._system.graph(self._neighbors, self.positions, self.cell)
        return predict_atoms(self._system.model, self._params, graph)
