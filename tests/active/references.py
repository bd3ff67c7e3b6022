"""References that misbehave on some structures, and note each calculation in a file."""

import os
import signal
import time
from pathlib import Path

import numpy as np
from ase.calculators.emt import EMT


class Moody(EMT):
    """`moods` maps the number of a structure to what goes wrong with it."""

    def __init__(self, log, moods):
        super().__init__()
        self.log, self.moods = Path(log), moods

    def calculate(self, atoms, *others):
        number = atoms.info["structure"]
        with self.log.open("a") as file:
            print(number, file=file)
        mood, first_time = self.moods.get(number), calls(self.log).count(number) == 1
        print("Chatter on standard output")
        if mood == "raise":
            raise RuntimeError("SCF failed")
        if mood == "hang":
            time.sleep(600)
        if mood == "crash":
            os.kill(os.getpid(), signal.SIGSEGV)
        if mood == "kill the caller" and first_time:
            os.kill(os.getppid(), signal.SIGKILL)
            time.sleep(600)
        super().calculate(atoms, *others)
        self.converged = mood != "unconverged"
        self.results["forces"] *= np.nan if mood == "nan" else 1


def calls(log):
    return list(map(int, Path(log).read_text().split()))
