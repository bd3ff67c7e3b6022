"""The journal of a trainer that hands in its whole state after each step."""

import contextlib
import json
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from potfit.exceptions import PotfitError
from potfit.potential import Potential
from potfit.runs.folder import Checkpoint
from potfit.runs.interrupts import leave
from potfit.runs.journal import Journal, Snapshot
from potfit.runs.progress import Progress
from potfit.support.destinations import PathLike
from potfit.support.wording import duration


class Interrupted(Exception):
    """A signal has come, and the run is to stop at its last whole step."""


class StepJournal(Journal):
    """`settings` are plain values that decide the result, hashes of the inputs among them."""

    def __init__(
        self,
        out: PathLike | None,
        method: str,
        settings: Mapping[str, Any],
        interval: float,
        verbose: bool,
    ) -> None:
        super().__init__(out, method, Progress(verbose), interval)
        self.settings = json.loads(
            json.dumps(settings, default=lambda own: np.asarray(own).tolist())
        )
        self._step = 0

    @contextlib.contextmanager
    def opened(self) -> Iterator[Checkpoint | None]:
        """A signal leaves a checkpoint before it acts."""
        with super().opened() as checkpoint, self.interrupts.deferred():
            if checkpoint is not None and self.folder is not None:
                then, now = checkpoint.identity, self.settings
                if changed := [name for name in then | now if then.get(name) != now.get(name)]:
                    raise PotfitError(
                        f"{self.folder.name} holds another run, which differs in: "
                        f"{', '.join(changed)}. Repeat the first call to resume it, or start from "
                        "its potential in another folder."
                    )
                self.progress.go_on_from(
                    checkpoint.progress["step"], checkpoint.progress["seconds"]
                )
            try:
                yield checkpoint
            except Interrupted:
                self.interrupted(self._step)
        if self.interrupts.received:
            leave(self.interrupts.received)

    def heed_signals(self) -> None:
        if self.interrupts.received:
            raise Interrupted

    def note(self, progress: Mapping[str, Any], arrays: Mapping[str, np.ndarray]) -> None:
        """Take the state after a whole step. `progress` has "step" and "history"."""
        method, progress = {"method": self.method}, {**progress, "seconds": self.progress.seconds()}
        latest = Snapshot(
            Checkpoint(self.settings, method, progress, dict(arrays)), method | self.settings
        )
        self.snapshot, self._step = lambda: latest, progress["step"]
        self.keep_up(progress["history"])
        self.heed_signals()

    def finish(self, potential: Potential) -> None:
        """Write the last checkpoint and the potential, and say where they are."""
        self.save(potential)
        place = f" The potential is in {self.folder.name / 'potential.h5'}." if self.folder else ""
        self.progress.say(f"\nFinished after {duration(self.progress.seconds())}.{place}")
