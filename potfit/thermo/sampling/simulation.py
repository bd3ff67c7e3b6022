"""`simulate` and `reweight`."""

import dataclasses
import threading
from typing import Any

import numpy as np

from potfit.data import Dataset, read
from potfit.exceptions import PotfitError
from potfit.potential import Potential, PotentialLike, as_potential
from potfit.runs.progress import Progress
from potfit.runtime import prepare_runtime
from potfit.support.validation import Positive, Whole, validated
from potfit.support.wording import counted
from potfit.thermo.observables.geometry import stacked_positions
from potfit.thermo.observables.weights import FrameWeights, weigh
from potfit.thermo.sampling.sampler import BlowUpError, Sampler
from potfit.thermo.sampling.samples import Readout, Samples
from potfit.thermo.sampling.state import State
from potfit.thermo.sampling.system import System

_MOST_BLOW_UPS = 5
_ATOMS_AT_ONCE = 200_000
ADVICE = "Shorten the timestep, relax the start, or give the potential a wall."


@validated
def simulate(
    potential: PotentialLike,
    state: State,
    *,
    seed: Whole = 0,
    verbose: bool = True,
) -> Dataset:
    """Sample a state. The frames come chain after chain, with energies and the field "chain".

    A chain that blows up during equilibration goes back by up to 200 steps and takes new
    velocities, with a warning. The frames' field "rollbacks" counts those times, and more than
    five are an error. So is any blow-up after equilibration.

    >>> state = thermo.State(atoms, 40, chains=2, frames=20, interval=5, equilibration=20)
    >>> len(thermo.simulate("run", state, verbose=False))
    20

    Args:
        potential: A potential of beads or of atoms, or the path of its file.
        state: The system and its conditions.
        seed: Of the velocities and the thermostat.
        verbose: Whether to show the progress.
    """
    if not isinstance(state, State):
        raise PotfitError("Give the structure and its temperature as thermo.State(atoms, 300).")
    prepare_runtime()
    potential, progress = as_potential(potential), Progress(verbose)
    system = System(potential, state.start, state.temperature)
    sampler, lock = Sampler(system, state), threading.Lock()

    def excuse(error: BlowUpError) -> None:
        with lock:
            if len(progress.warnings) == _MOST_BLOW_UPS:
                before = counted(_MOST_BLOW_UPS, "rollback")
                raise PotfitError(f"{error} That was after {before}. {ADVICE}") from error
            progress.warn(f"{error} It was rolled back, and goes on with new velocities.")

    try:
        chains = sampler.start([seed])
        run = sampler.run(
            potential.params, chains, state.equilibration, [seed], progress.watch, excuse
        )
    except BlowUpError as error:
        raise PotfitError(f"{error} {ADVICE}") from error
    finally:
        progress.clear()
    frames = system.dataset(run.positions, run.cells)
    fields = {
        "chain": np.repeat(np.arange(state.chains), sampler.frames_per_chain).astype(object),
        "rollbacks": np.full(len(frames), len(progress.warnings), object),
    }
    energies = _energies(potential, system, frames)
    return dataclasses.replace(frames, energies=energies, frame_fields=fields)


@validated
def reweight(potential: PotentialLike, trajectory: Any, temperature: Positive) -> FrameWeights:
    """The `weights` (frames,) with which a trajectory stands for another potential's ensemble.

    Their `effective_size` says how many frames they amount to.

    >>> state = thermo.State(atoms, 40, chains=2, frames=20, interval=5, equilibration=20)
    >>> frames = thermo.simulate("run", state, verbose=False)
    >>> round(thermo.reweight("run", frames, 40).effective_size)
    20

    Args:
        potential: The other potential, or the path of its file.
        trajectory: Frames with the energies that they were sampled under, as from `simulate`.
        temperature: K, that of the trajectory.
    """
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
