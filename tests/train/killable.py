"""A fit that uses all that a checkpoint must hold: `killable.py OUT [SIGNAL STEP]`."""

import os
import signal
import sys

import optax

import potfit
from potfit.learn.soap import scale_by_soap
from tests import argon


def noisy_soap(learning_rate):
    noise = optax.add_noise(1e-4, 0.5, key=7)
    return optax.chain(noise, scale_by_soap(block_size=2), optax.scale(-learning_rate))


SETTINGS = {
    "epochs": 40,
    "devices": 2,
    "optimizer": noisy_soap,
    "learning_rate": 0.3,
    "schedule": "cosine",
    "validation_steps": 4,
    "plateau": {"patience": 2},
    "patience": 6,
    "min_gain": 1e-2,
    "loss": {"energy": {"by": "epoch", "points": [[0, 1], [4, 5]]}},
}


class Signal(potfit.train.Callback):
    def __init__(self, number, step):
        self.number, self.step = number, step

    def on_step_start(self, status):
        if status.step == self.step:
            os.kill(os.getpid(), self.number)


if __name__ == "__main__":
    # A shell starts background jobs with SIGINT ignored, and potfit would respect that.
    signal.signal(signal.SIGINT, signal.default_int_handler)
    out, number, step, interval = sys.argv[1:]
    callbacks = [Signal(int(number), int(step))]
    argon.fit(out=out, callbacks=callbacks, checkpoint_interval=float(interval), **SETTINGS)
