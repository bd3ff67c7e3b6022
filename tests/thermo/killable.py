"""Runs that use all that a checkpoint must hold: `killable.py METHOD OUT CHECKPOINTS`."""

import os
import signal
import sys
from pathlib import Path

from potfit import thermo
from potfit.runs.folder import RunFolder
from tests.thermo import systems

# A spring, frames of a stiffer one, and the fifth checkpoint of each run.
STORED = Path(__file__).parents[1] / "stored" / "thermo_1"


def run(method, out=None):
    settings = {"out": out, "checkpoint_interval": 1e-9, "verbose": False}
    start, data = STORED / "start.h5", STORED / "data.h5"
    if method == "posterior":
        settings |= {"members": 4, "steps": 2000, "noise": {"forces": 0.3}}
        return thermo.sample_posterior(start, data, **settings)
    settings |= {"updates": 10, "optimizer": "adam", "learning_rate": 0.1, "force_data": data}
    state = systems.dimer_state(frames=320, targets=[thermo.Average(systems.bond_length, 2.2)])
    return thermo.difftre(start, state, **settings).potential


def kill_after(count):
    write, written = RunFolder.write_checkpoint, []

    def write_and_count(*arguments):
        written.append(write(*arguments))
        if len(written) == count:
            os.kill(os.getpid(), signal.SIGKILL)

    RunFolder.write_checkpoint = write_and_count


if __name__ == "__main__":
    kill_after(int(sys.argv[3]))
    run(*sys.argv[1:3])
