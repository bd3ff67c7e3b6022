"""`Journal`: how every trainer holds its folder, resumes from it, and writes to it."""

import contextlib
import dataclasses
import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from typing import Any, NamedTuple

from potfit.exceptions import PotfitError
from potfit.potential import Potential
from potfit.runs.folder import Checkpoint, RunFolder
from potfit.runs.interrupts import Interrupts
from potfit.runs.processes import Processes
from potfit.runs.progress import Progress
from potfit.support.destinations import PathLike

_HISTORY_INTERVAL = 5.0  # seconds


class Snapshot(NamedTuple):
    """The state after a whole step, the settings for config.yaml, and any best potential."""

    checkpoint: Checkpoint
    config: Mapping[str, Any]
    best: Potential | None = None


class Journal:
    """Writes a run's files through the leading process. Without a folder it writes nothing.

    Args:
        method: The trainer's name.
        interval: Seconds between checkpoints.
        kept: How many checkpoints stay.

    Attributes:
        snapshot: A function that gives the present state. The trainer sets it once there is one.
    """

    def __init__(
        self, out: PathLike | None, method: str, progress: Progress, interval: float, kept: int = 2
    ) -> None:
        self.folder = None if out is None else RunFolder(out)
        self.method, self.progress, self._interval, self._kept = method, progress, interval, kept
        self.processes, self.interrupts = Processes(), Interrupts()
        self.snapshot: Callable[[], Snapshot] | None = None
        self._checkpoint_time = self._history_time = -math.inf

    @contextlib.contextmanager
    def opened(self) -> Iterator[Checkpoint | None]:
        """Hold the folder, and give its latest checkpoint if it has one."""
        with contextlib.ExitStack() as stack:
            stack.callback(self.progress.clear)
            if (folder := self.folder) is None:
                yield None
                return
            stack.callback(folder.unlock)
            self.by_leader(RunFolder.lock)
            content = self.by_leader(lambda folder: folder.latest_checkpoint(self.progress.warn))
            checkpoint = Checkpoint.from_bytes(content) if content else None
            if checkpoint is not None:
                if (method := checkpoint.problem.get("method", "fit")) != self.method:
                    raise PotfitError(
                        f"{folder.name} holds a run of {method}. Choose another folder."
                    )
                self._checkpoint_time = self._history_time = checkpoint.progress["seconds"]
            yield checkpoint

    def by_leader(self, action: Callable[[RunFolder], bytes | None]) -> bytes:
        """Let the leading process act on the folder, if there is one. All raise its error."""
        return (
            b"" if self.folder is None else self.processes.by_leader(partial(action, self.folder))
        )

    def keep_up(
        self, history: Sequence[dict[str, float]], prepare: Callable[[], None] = lambda: None
    ) -> None:
        """Write what is due by the clock. The run goes on if that fails: space may return.

        `prepare` is called before a checkpoint, to make the state whole.
        """
        if self.folder is None or not self.processes.leads:
            return
        try:
            if self.progress.seconds() - self._checkpoint_time >= self._interval:
                prepare()
                self._write(self.folder)
            elif history and history[-1]["seconds"] > self._history_time + _HISTORY_INTERVAL:
                self._history_time = self.progress.seconds()
                self.folder.write_history(history)
        except PotfitError as error:
            self.progress.warn(f"{error} Training goes on.")

    def checkpoint(self) -> None:
        """Write a checkpoint now."""
        self.by_leader(self._write)

    def interrupted(self, step: int) -> None:
        """Write a checkpoint, and say how to go on."""
        self.checkpoint()
        rest = (
            "The same command resumes from there."
            if self.folder
            else "Nothing was saved, since the fit has no output folder."
        )
        self.progress.say(f"\nInterrupted after step {step:,}. {rest}")

    def save(self, potential: Potential, finished: bool = True) -> None:
        """Write the potential. The checkpoint that calls the run finished comes last."""

        def write(folder: RunFolder) -> None:
            assert self.snapshot is not None
            # Results with no checkpoint beside them would pass for those of another run.
            if not folder.has_checkpoint():
                folder.write_checkpoint(self.snapshot().checkpoint, self._kept)
            folder.save_potential(potential, folder.potential)
            if finished:
                own = self.snapshot()
                self._write_views(folder, own)
                progress = own.checkpoint.progress | {"finished": True}
                folder.write_checkpoint(
                    dataclasses.replace(own.checkpoint, progress=progress), self._kept
                )

        self.by_leader(write)

    def _write(self, folder: RunFolder) -> None:
        self._checkpoint_time = self._history_time = self.progress.seconds()
        if self.snapshot is not None:
            own = self.snapshot()
            folder.write_checkpoint(own.checkpoint, self._kept)
            self._write_views(folder, own)

    def _write_views(self, folder: RunFolder, own: Snapshot) -> None:
        """The files that only repeat what the checkpoint holds."""
        if own.best is not None:
            folder.save_potential(own.best, folder.best)
        folder.write_config(own.config)
        folder.write_history(own.checkpoint.progress["history"])
