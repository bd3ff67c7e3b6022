"""Energies and observables of stored frames, and their gradients by the parameters."""

from collections.abc import Callable, Iterator, Sequence
from functools import cached_property
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from ase import units

from potfit.data.labels import FORCES, STRESS
from potfit.exceptions import PotfitError
from potfit.inference.derivatives import predict_atoms
from potfit.neighbors.lattice import duals
from potfit.neighbors.skin import Neighbors, find_neighbors
from potfit.runtime import QuickJit, precision
from potfit.thermo.observables.targets import OfPotential
from potfit.thermo.sampling.system import System

_EDGES_AT_ONCE, _ATOMS_AT_ONCE = 100_000, 1000


class Readout:
    """A frame's row: its energy in eV, and then the values of the targets, flattened.

    Args:
        to_params: From the vector that gradients are taken by to the model's parameters.
    """

    def __init__(
        self, system: System, to_params: Callable[[Any], Any], targets: Sequence[OfPotential] = ()
    ) -> None:
        self.system, self._to_params, self._targets = system, to_params, targets
        rows = jax.vmap(self._row, (None, 0))
        self.rows = QuickJit(rows)
        self.gradients = QuickJit(jax.vmap(jax.jacrev(self._row), (None, 0)))
        self.pull = QuickJit(jax.grad(lambda *own: (rows(*own[:2]) * own[2]).sum()))

    def _row(self, vector: jax.Array, neighbors: Neighbors) -> jax.Array:
        frame = SampledFrame(self.system, self._to_params(vector), neighbors)
        parts = [frame.energy[None]]
        for target in self._targets:
            values = jnp.atleast_1d(target._of_frame(frame))
            if values.shape != target._wanted().shape:
                raise PotfitError(
                    f"The function of the target {target.name} gives the shape {values.shape}, and "
                    f"its value has {target._wanted().shape}. Make them agree."
                )
            parts.append(values.ravel().astype(frame.energy.dtype))
        return jnp.concatenate(parts)


class Samples:
    """Frames (frames, atoms, 3) and (frames, 3, 3) in Å with their neighbors, taken in chunks."""

    def __init__(self, readout: Readout, positions: np.ndarray, cells: np.ndarray) -> None:
        system, self._readout, self._count = readout.system, readout, len(positions)
        self._dtype, atoms = system.dtype, positions.shape[1]
        # Whole cells are taken off in float64, so that frames far from the origin lose no digits.
        middles = positions.mean(axis=1, keepdims=True, dtype=float)
        if system.pbc.any():
            middles = np.floor(middles @ duals(cells, system.pbc).swapaxes(1, 2)) @ cells
        moved, cells = (positions - middles).astype(self._dtype), cells.astype(self._dtype)
        self._neighbors = find_neighbors(moved, cells, system.pbc, system.cutoff)
        indices = self._neighbors.indices
        edges = atoms**2 if indices is None else indices[0].size
        self._size = max(min(_EDGES_AT_ONCE // edges, _ATOMS_AT_ONCE // atoms), 1)

    def rows(self, vector: np.ndarray) -> np.ndarray:
        """(frames, columns), as `Readout` has them."""
        return self._stacked(self._readout.rows, vector)

    def gradients(self, vector: np.ndarray) -> np.ndarray:
        """(frames, columns, parameters)."""
        return self._stacked(self._readout.gradients, vector)

    def pull(self, vector: np.ndarray, factors: np.ndarray) -> np.ndarray:
        """(parameters,) the gradients, summed with `factors` (frames, columns)."""
        factors = np.pad(factors.astype(self._dtype), [(0, -self._count % self._size), (0, 0)])
        total, own = np.zeros(len(vector)), vector.astype(self._dtype)
        with precision(self._dtype):
            for first, chunk in self._chunks():
                total += np.asarray(self._readout.pull(own, chunk, factors[first:][: self._size]))
        return total

    def _stacked(self, function: Callable[..., Any], vector: np.ndarray) -> np.ndarray:
        with precision(self._dtype):
            parts = [function(vector.astype(self._dtype), chunk) for _, chunk in self._chunks()]
        return np.concatenate(parts, dtype=float)[: self._count]

    def _chunks(self) -> Iterator[tuple[int, Neighbors]]:
        for first in range(0, self._count, self._size):
            frames = np.minimum(np.arange(first, first + self._size), self._count - 1)
            yield (
                first,
                Neighbors(*(own if own is None else own[frames] for own in self._neighbors)),
            )


class SampledFrame:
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
        return self._predicted[FORCES.name]

    @property
    def stress(self) -> jax.Array:
        """(6,) eV/Å³ as in ASE, without the kinetic part."""
        return self._predicted[STRESS.name].sum(axis=0) / self.volume

    @property
    def pressure(self) -> jax.Array:
        """Bar, with the mean kinetic part."""
        ideal = len(self.positions) * self._system.thermal / self.volume
        return (ideal - self.stress[:3].mean()) / units.bar

    @cached_property
    def _predicted(self) -> dict[str, jax.Array]:
        graph = self._system.graph(self._neighbors, self.positions, self.cell)
        return predict_atoms(self._system.model, self._params, graph)
