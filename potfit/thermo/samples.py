"""Energies and observables of stored frames, and their slopes by the parameters."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from potfit.exceptions import PotfitError
from potfit.runtime import QuickJit, precision
from potfit.thermo.frame import Frame
from potfit.thermo.geometry import duals
from potfit.thermo.neighbors import Neighbors, find_neighbors
from potfit.thermo.system import System
from potfit.thermo.targets import OfPotential

_EDGES_AT_ONCE, _ATOMS_AT_ONCE = 100_000, 1000


class Readout:
    """A frame's row: its energy in eV, and then the values of the targets, flattened.

    Args:
        to_params: From the vector that slopes are taken by to the model's parameters.
    """

    def __init__(
        self, system: System, to_params: Callable[[Any], Any], targets: Sequence[OfPotential] = ()
    ) -> None:
        self.system, self._to_params, self._targets = system, to_params, targets
        rows = jax.vmap(self._row, (None, 0))
        self.rows = QuickJit(rows)
        self.slopes = QuickJit(jax.vmap(jax.jacrev(self._row), (None, 0)))
        self.pull = QuickJit(jax.grad(lambda *own: (rows(*own[:2]) * own[2]).sum()))

    def _row(self, vector: jax.Array, neighbors: Neighbors) -> jax.Array:
        frame = Frame(self.system, self._to_params(vector), neighbors)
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

    def slopes(self, vector: np.ndarray) -> np.ndarray:
        """(frames, columns, parameters)."""
        return self._stacked(self._readout.slopes, vector)

    def pull(self, vector: np.ndarray, factors: np.ndarray) -> np.ndarray:
        """(parameters,) the slopes, summed with `factors` (frames, columns)."""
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
