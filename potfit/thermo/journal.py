"""`Journal`: the folder of a trainer, which is laid out like that of `fit`."""

import contextlib
import json
import os
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
import yaml

from potfit.exceptions import PotfitError
from potfit.potential import Potential
from potfit.runs.checkpoint import Checkpoint
from potfit.runs.folder import RunFolder
from potfit.runs.interrupts import Interrupts, leave
from potfit.support.atomic_write import atomic_path
from potfit.support.quantities import duration
from potfit.thermo.progress import Table

_CHECKPOINTS_KEPT = 2


class Interrupted(Exception):
    """A signal has come, and the run is to stop at its last whole step."""


class Journal:
    """Without a folder it writes nothing.

    Args:
        method: The trainer's name.
        settings: Plain values that decide the result, hashes of the inputs among them.
        interval: Seconds between checkpoints.
    """

    def __init__(
        self,
        out: str | os.PathLike[str] | None,
        method: str,
        settings: Mapping[str, Any],
        interval: float,
        table: Table,
    ) -> None:
        self._folder = None if out is None else RunFolder(out)
        self._method, self._interval, self._table = method, interval, table
        self.settings = json.loads(
            json.dumps(settings, default=lambda own: np.asarray(own).tolist())
        )
        self._interrupts, self._written = Interrupts(), -np.inf
        self._latest: Checkpoint | None = None

    @contextlib.contextmanager
    def opened(self) -> Iterator[Checkpoint | None]:
        """Hold the folder, and give its latest checkpoint. A signal leaves one before it acts."""
        with contextlib.ExitStack() as stack:
            checkpoint = None
            if self._folder is not None:
                stack.callback(self._folder.unlock)
                self._folder.lock()
                if content := self._folder.latest_checkpoint(self._table.warn):
                    checkpoint = Checkpoint.from_bytes(content)
                    self._require_same_run(checkpoint, self._folder)
            stack.callback(self._table.clear)
            try:
                with self._interrupts.deferred():
                    yield checkpoint
            except Interrupted:
                self._write()
                rest = "The same call resumes it." if self._folder else "It has no output folder."
                self._table.say(f"\nThe run was interrupted. {rest}")
        if self._interrupts.received:
            leave(self._interrupts.received)

    def heed_signals(self) -> None:
        if self._interrupts.received:
            raise Interrupted

    def note(self, progress: Mapping[str, Any], arrays: Mapping[str, np.ndarray]) -> None:
        """Take the state after a whole step. `progress` has "step" and "history"."""
        progress = {**progress, "seconds": self._table.seconds()}
        self._latest = Checkpoint(self.settings, {"method": self._method}, progress, dict(arrays))
        if self._table.seconds() - self._written >= self._interval:
            try:
                self._write()
            except PotfitError as error:
                self._table.warn(f"{error} The run goes on.")
        self.heed_signals()

    def finish(self, potential: Potential) -> None:
        """Write the last checkpoint and the potential, and say where they are."""
        self._write()
        place = ""
        if self._folder is not None:
            self._folder.save_potential(potential, self._folder.potential)
            place = f" The potential is in {self._folder.name / 'potential.h5'}."
        self._table.say(f"\nFinished after {duration(self._table.seconds())}.{place}")

    def _write(self) -> None:
        self._written = self._table.seconds()
        if self._folder is None or self._latest is None:
            return
        self._folder.write_checkpoint(self._latest, _CHECKPOINTS_KEPT)
        self._folder.write_history(self._latest.progress["history"])
        text = yaml.safe_dump({"method": self._method} | self.settings, sort_keys=False)
        with atomic_path(self._folder.path / "config.yaml") as temporary:
            temporary.write_text(text, encoding="utf-8")

    def _require_same_run(self, checkpoint: Checkpoint, folder: RunFolder) -> None:
        method, then = checkpoint.problem.get("method", "fit"), checkpoint.identity
        if method != self._method:
            raise PotfitError(f"{folder.name} holds a run of {method}. Choose another folder.")
        if changed := [n for n in then | self.settings if then.get(n) != self.settings.get(n)]:
            raise PotfitError(
                f"{folder.name} holds another run, which differs in: {', '.join(changed)}. Repeat "
                "the first call to resume it, or start from its potential in another folder."
            )
