"""`simulate` and `reweight`."""

import dataclasses
import os
import threading
from typing import Any

import numpy as np

from potfit.data import Dataset, read
from potfit.exceptions import PotfitError
from potfit.potential import Potential, as_potential
from potfit.runtime import prepare_runtime
from potfit.support.wording import counted
from potfit.thermo.checks import require_positive, require_whole
from potfit.thermo.observables.geometry import stacked_positions
from potfit.thermo.observables.weights import FrameWeights, weigh
from potfit.thermo.progress import Table
from potfit.thermo.sampling.sampler import BlowUpError, Sampler
from potfit.thermo.sampling.samples import Readout, Samples
from potfit.thermo.sampling.state import State
from potfit.thermo.sampling.system import System

_MOST_BLOW_UPS = 5
_ATOMS_AT_ONCE = 200_000
ADVICE = "Shorten the timestep, relax the start, or give the potential a wall."


def simulate(
    potential: Potential | str | os.PathLike[str],
    state: State,
    *,
    seed: int = 0,
    verbose: bool = True,
) -> Dataset:
    """Sample a state. The frames come chain after chain, with energies and the field "chain".

    A chain that blows up during equilibration goes back by up to 200 steps and takes new
    velocities, with a warning. The frames' field "rollbacks" counts those times, and more than
    five are an error. So is any blow-up after equilibration.

    Args:
        potential: A potential of beads or of atoms, or the path of its file.
        state: The system and its conditions.
        seed: Of the velocities and the thermostat.
        verbose: Whether to show the progress.
    """
    require_whole(0, seed=seed)
    if not isinstance(state, State):
        raise PotfitError("Give the structure and its temperature as thermo.State(atoms, 300).")
    prepare_runtime()
    potential, table = as_potential(potential), Table(verbose)
    system = System(potential, state.start, state.temperature)
    sampler, lock = Sampler(system, state), threading.Lock()

    def excuse(error: BlowUpError) -> None:
        with lock:
            if len(table.warnings) == _MOST_BLOW_UPS:
                before = counted(_MOST_BLOW_UPS, "rollback")
                raise PotfitError(f"{error} That was after {before}. {ADVICE}") from error
            table.warn(f"{error} It was rolled back, and goes on with new velocities.")

    try:
        chains = sampler.start([seed])
        run = sampler.run(
            potential.params, chains, state.equilibration, [seed], table.watch, excuse
        )
    except BlowUpError as error:
        raise PotfitError(f"{error} {ADVICE}") from error
    finally:
        table.clear()
    frames = system.dataset(run.positions, run.cells)
    fields = {
        "chain": np.repeat(np.arange(state.chains), sampler.frames_per_chain).astype(object),
        "rollbacks": np.full(len(frames), len(table.warnings), object),
    }
    energies = _energies(potential, system, frames)
    return dataclasses.replace(frames, energies=energies, frame_fields=fields)


def reweight(
    potential: Potential | str | os.PathLike[str], trajectory: Any, temperature: float
) -> FrameWeights:
    """The `weights` (frames,) with which a trajectory stands for another potential's ensemble.

    Their `effective_size` says how many frames they amount to.

    Args:
        potential: The other potential, or the path of its file.
        trajectory: Frames with the energies that they were sampled under, as from `simulate`.
        temperature: K, that of the trajectory.
    """
    require_positive(temperature=temperature)
    prepare_runtime()
    potential, frames = as_potential(potential), read(trajectory)
    stacked_positions(frames)
    system = System(potential, frames, temperature)
    changes = _energies(potential, system, frames) - frames.energies
    if not np.isfinite(changes).all():
        raise PotfitError(
            f"{frames.place(int(np.isfinite(changes).argmin()))} has no energy of its own, or no "
            "finite one under this potential. Give frames as thermo.simulate returns them."
        )
    return weigh(changes, system.thermal)


def _energies(potential: Potential, system: System, frames: Dataset) -> np.ndarray:
    readout, positions = Readout(system, lambda _: potential.params), stacked_positions(frames)
    size = max(_ATOMS_AT_ONCE // positions.shape[1], 1)
    parts = [
        Samples(readout, positions[first:][:size], frames.cells[first:][:size]).rows(np.zeros(0))
        for first in range(0, len(frames), size)
    ]
    return np.concatenate(parts)[:, 0] + system.baseline
