"""One code on one set, in that code's environment: `trial.py CODE DATA LENGTH [MD_ATOMS...]`.

The length is in seconds for potfit and in epochs for a peer. The clock runs from the start of the
process. Every code is scored afterwards by the same lines below, through its own ASE calculator.

A module in codes/ has `train(data, length, recorder)` and `calculator(snapshot, atoms)`.
"""

import contextlib
import importlib
import itertools
import json
import os
import resource
import statistics
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
from process import gigabytes


class FinishedError(Exception):
    """Stops a peer after its last epoch, so that its own closing tests do not count as time."""


class Recorder:
    """Attributes:
    frames: The number of training frames.
    progress: (seconds, frames trained on) after each epoch.
    last: (seconds, weights) at the end of training.
    """

    def __init__(self, epochs: int, frames: int) -> None:
        self._epochs, self.frames = epochs, frames
        self.progress: list[tuple[float, int]] = []
        self.last: tuple[float, Any] = (0.0, None)

    def now(self) -> float:
        return time.time() - float(os.environ["BENCHMARK_STARTED"])

    def end_epoch(self, snapshot: Callable[[], Any]) -> None:
        self.progress.append((self.now(), self.frames * (len(self.progress) + 1)))
        if len(self.progress) == self._epochs:
            self.last = self.now(), snapshot()
            raise FinishedError


def score(calculator: Any, frames: list[Any]) -> dict[str, float]:
    """Errors in eV and Å."""
    energies, forces = [], []
    for frame in frames:
        atoms = frame.copy()
        atoms.calc = calculator
        forces.append(atoms.get_forces() - frame.get_forces())
        energies.append((atoms.get_potential_energy() - frame.get_potential_energy()) / len(frame))
    errors = np.concatenate(forces)
    return {
        "force_rmse": float(np.sqrt(np.mean(errors**2))),
        "force_mae": float(np.abs(errors).mean()),
        "energy_mae": float(np.abs(energies).mean()),
    }


def md_step_seconds(atoms: Any) -> float:
    """The median of at least three steps at 300 K, after two that compile."""
    from ase import units
    from ase.md.verlet import VelocityVerlet

    spreads = np.sqrt(300 * units.kB / atoms.get_masses())[:, None]
    atoms.set_velocities(spreads * np.random.default_rng(0).normal(size=(len(atoms), 3)))
    dynamics = VelocityVerlet(atoms, 0.5 * units.fs)
    dynamics.run(2)
    times: list[float] = []
    while len(times) < 3 or sum(times) < 3:
        started = time.perf_counter()
        dynamics.step()
        times.append(time.perf_counter() - started)
    return statistics.median(times)


def main() -> None:
    name, data, length = sys.argv[1], Path(sys.argv[2]), int(sys.argv[3])
    code = importlib.import_module(f"codes.{name}_code")
    recorder = Recorder(length, (data / "train.xyz").read_text().count("Properties="))
    md_sizes = [int(size) for size in sys.argv[4:]]
    with contextlib.suppress(FinishedError):
        code.train(data, length, recorder)
    peak = gigabytes(resource.getrusage(resource.RUSAGE_SELF).ru_maxrss)

    import ase.io

    test = ase.io.read(data / "test.xyz", ":")
    largest = max(test, key=len)
    seconds, snapshot = recorder.last
    errors = score(code.calculator(snapshot, largest), test)
    systems = [largest.copy()]
    if largest.pbc.all():
        repeats = {max(round((size / len(largest)) ** (1 / 3)), 1) for size in md_sizes}
        systems = [largest * count for count in sorted(repeats)]
    md_seconds = {}
    for atoms in systems if md_sizes else []:
        atoms.calc = code.calculator(snapshot, atoms)
        md_seconds[len(atoms)] = md_step_seconds(atoms)

    pairs = itertools.pairwise(recorder.progress)
    rate = statistics.median((b[1] - a[1]) / (b[0] - a[0]) for a, b in pairs)
    first_time, first_frames = recorder.progress[0]
    result = {
        **errors,
        "seconds": seconds,
        "epochs": recorder.progress[-1][1] / recorder.frames,
        "frames_per_second": rate,
        "start_seconds": first_time - first_frames / rate,
        "peak_gigabytes": peak,
        "md_seconds": md_seconds,
    }
    Path("result.json").write_text(json.dumps(result, indent=2))


if __name__ == "__main__":
    main()
