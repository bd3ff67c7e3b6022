"""`Sampler`: running the chains of a state, with the neighbor search on the host between steps."""

import threading
from collections.abc import Callable, Sequence
from concurrent.futures import FIRST_EXCEPTION, ThreadPoolExecutor, wait
from typing import Any, NamedTuple

import jax
import numpy as np
from ase import units

from potfit.exceptions import PotfitError
from potfit.neighbors.lattice import duals
from potfit.neighbors.skin import find_neighbors
from potfit.runtime import precision
from potfit.support.machine import core_count
from potfit.thermo.observables.geometry import stacked_positions
from potfit.thermo.sampling.dynamics import Chains, Dynamics
from potfit.thermo.sampling.state import State
from potfit.thermo.sampling.system import System

_STEPS_AT_ONCE = 200
# From this many pairs or parameters, a step is long enough to share the chains among cores.
_MANY_PAIRS, _MANY_PARAMETERS = 20_000, 1000


class BlowUpError(PotfitError):
    """A step gave forces that are not finite, or an atom far more than thermal energy."""


class Sampled(NamedTuple):
    """Frames (frames, atoms, 3) and (frames, 3, 3) in Å, chain after chain, and the chains' end."""

    positions: np.ndarray
    cells: np.ndarray
    chains: Chains


class Sampler:
    """Attributes:
    system, state: What is sampled.
    frames_per_chain: How many each keeps.
    """

    def __init__(self, system: System, state: State) -> None:
        self.system, self.state, self._dynamics = system, state, Dynamics(system, state)
        self.frames_per_chain = -(-state.frames // state.chains)

    def start(self, seed: Sequence[int]) -> Chains:
        """Chains at the state's frames, with thermal momenta."""
        state, system, count = self.state, self.system, self.state.chains
        frames = (2 * np.arange(count) + 1) * len(state.start) // (2 * count)
        positions = stacked_positions(state.start)[frames]
        arrays = (
            positions,
            self.thermal_momenta(count, np.random.default_rng(seed)),
            np.zeros_like(positions),
            state.start.cells[frames] * system.pbc[:, None],
            np.zeros((count, 2)),
            np.full(count, 0.1 / np.sqrt(len(system.masses))),
        )
        return Chains(*arrays)

    def thermal_momenta(self, count: int, random: np.random.Generator) -> np.ndarray:
        """(count, atoms, 3)."""
        spreads = np.sqrt(self.system.masses * self.system.thermal)[:, None]
        return spreads * random.normal(size=(count, len(spreads), 3))

    def run(
        self,
        params: Any,
        chains: Chains,
        equilibration: int,
        seed: Sequence[int],
        watch: Callable[[float], None],
        excuse: Callable[[BlowUpError], None] | None = None,
    ) -> Sampled:
        """Equilibrate, and keep the state's frames.

        Args:
            watch: Called now and then with the share that is done. It may raise to end the run.
            excuse: Called when a chain blows up during equilibration, which then goes back with
                new momenta. Without it, or if it raises, the run ends with the error. So it does
                later, where going back would bias the frames against wherever the chain went.
        """
        chains, stop = self._renewed(chains, seed), threading.Event()
        atoms, count = len(self.system.masses), len(chains.cell)
        parameters = sum(leaf.size for leaf in jax.tree.leaves(params))
        devices = jax.local_devices()[: core_count() if jax.default_backend() == "cpu" else None]
        heavy = count * atoms**2 >= _MANY_PAIRS or parameters >= _MANY_PARAMETERS
        parts = np.array_split(np.arange(count), min(count, len(devices)) if heavy else 1)
        groups = [
            _Group(self, params, chains, own, device, [*seed, int(own[0])], stop, excuse)
            for own, device in zip(parts, devices, strict=False)
        ]
        total = equilibration + self.frames_per_chain * self.state.interval
        with ThreadPoolExecutor(len(groups)) as pool:
            try:
                jobs = [pool.submit(group.run, equilibration) for group in groups]
                while wait(jobs, 0.25, FIRST_EXCEPTION).not_done:
                    if failed := [job for job in jobs if job.done() and job.exception()]:
                        failed[0].result()
                    watch(min(group.step for group in groups) / total)
            finally:
                stop.set()
        return jax.tree.map(lambda *own: np.concatenate(own), *(job.result() for job in jobs))

    def _renewed(self, chains: Chains, seed: Sequence[int]) -> Chains:
        """With fresh random numbers, and near the origin, where float32 has the most digits."""
        positions, cells, pbc = chains.positions.astype(float), chains.cell, self.system.pbc
        if pbc.any():
            positions -= np.floor(positions @ duals(cells, pbc).swapaxes(1, 2)) @ cells
        else:
            positions -= positions.mean(axis=1, keepdims=True)
        renewed = Chains(*(own.astype(self.system.dtype) for own in (positions, *chains[1:])))
        keys = np.random.SeedSequence(seed).generate_state(2 * len(cells))
        return renewed._replace(key=keys.reshape(-1, 2))


class _Group:
    """The chains that one device runs together."""

    def __init__(
        self,
        sampler: Sampler,
        params: Any,
        chains: Chains,
        own: np.ndarray,
        device: Any,
        seed: Sequence[int],
        stop: threading.Event,
        excuse: Callable[[BlowUpError], None] | None,
    ) -> None:
        self._sampler, self._own, self._device = sampler, own, device
        self._params, self._chains = params, Chains(*(array[own] for array in chains))
        self._random, self._stop, self._excuse = np.random.default_rng(seed), stop, excuse
        self._width = self.step = 0

    def run(self, equilibration: int) -> Sampled | None:
        """None if it was stopped."""
        state, kept = self._sampler.state, []
        frames = equilibration + state.interval * np.arange(1, self._sampler.frames_per_chain + 1)
        stops = np.union1d(frames, [*range(0, frames[-1], _STEPS_AT_ONCE), equilibration])
        with precision(self._sampler.system.dtype):
            self._params = jax.device_put(self._params, self._device)
            self._place(self._chains)
            for last in stops[1:].tolist():
                if self._stop.is_set():
                    return None
                self._reach(last, last <= equilibration)
                if last > equilibration and (last - equilibration) % state.interval == 0:
                    kept.append((np.asarray(self._chains.positions), np.asarray(self._chains.cell)))
        positions, cells = (np.stack(own, axis=1) for own in zip(*kept, strict=True))
        chains = Chains(*map(np.asarray, self._chains))
        return Sampled(positions.reshape(-1, *positions.shape[2:]), cells.reshape(-1, 3, 3), chains)

    def _place(self, chains: Chains) -> None:
        """Take chains from the host, and give them the forces of these parameters."""
        self._chains = jax.device_put(chains, self._device)
        self._search(chains.positions)
        step = self.step
        self._advance(step + 1, 0.0, False)
        self.step = step

    def _reach(self, last: int, equilibrating: bool) -> None:
        """Step on to `last`. A chain that blows up goes back to where this began, if excused."""
        first, before = self.step, self._chains
        while True:
            try:
                return self._advance(last, self._sampler.state.timestep * units.fs, equilibrating)
            except BlowUpError as error:
                if self._excuse is None or not equilibrating:
                    raise
                self._excuse(error)
            momenta = self._sampler.thermal_momenta(len(self._own), self._random)
            chains, self.step = Chains(*map(np.asarray, before)), first
            self._place(chains._replace(momenta=momenta.astype(chains.momenta.dtype)))

    def _advance(self, last: int, timestep: float, adapt: bool) -> None:
        scalar, searched_at = np.dtype(self._sampler.system.dtype).type, -1
        while True:
            stretch = self._sampler._dynamics.advance(
                self._params, self._chains, self._neighbors, np.int32(self.step), np.int32(last),
                scalar(timestep), adapt,
            )  # fmt: skip
            self._chains, self.step = stretch.chains, int(stretch.step)
            if self.step == last:
                return
            blown_up = np.asarray(stretch.blown_up)
            if blown_up.any() or self.step == searched_at:
                raise self._blow_up(int(blown_up.argmax()))
            # The step is taken again, with a table for where it leads.
            self._search(np.asarray(stretch.tried))
            searched_at = self.step

    def _search(self, positions: np.ndarray) -> None:
        sampler, cells = self._sampler, np.asarray(self._chains.cell)
        try:
            found = find_neighbors(
                positions, cells, sampler.system.pbc, sampler._dynamics.reach, self._width
            )
        except PotfitError as error:
            raise self._blow_up(0) from error
        self._width = 0 if found.indices is None else found.indices.shape[-1]
        self._neighbors = jax.device_put(found, self._device)

    def _blow_up(self, chain: int) -> BlowUpError:
        return BlowUpError(f"Chain {self._own[chain]} blew up in step {self.step + 1:,}.")
