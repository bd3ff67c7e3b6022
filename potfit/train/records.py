"""What a run writes, and when."""

import contextlib
import dataclasses
from collections.abc import Callable, Iterator
from typing import Any

from potfit.exceptions import PotfitError
from potfit.potential import Potential
from potfit.runs.checkpoint import Checkpoint
from potfit.runs.folder import RunFolder
from potfit.runs.history import Board
from potfit.runs.processes import Processes
from potfit.support.destinations import check_destination, is_report
from potfit.train.objective import Objective
from potfit.train.schedule import ENDLESS, Pace
from potfit.train.settings.groups import Settings
from potfit.train.setup.plan import Plan
from potfit.train.state import TrainState

_HISTORY_INTERVAL = 5.0  # seconds


def with_pace(settings: Settings, pace: Pace) -> Settings:
    """The settings with the length that is planned now, from which the run can be repeated."""
    if settings.epochs or pace.steps == ENDLESS:
        # Steps that follow from the epochs would go stale when those are edited.
        return settings.model_copy(update={"steps": None})
    plans = list(pace.plans) if len(pace.plans) > 1 else None
    return settings.model_copy(update={"steps": pace.steps, "pace": plans})


def _require_place_for_report(folder: RunFolder) -> None:
    """Before the training, so that the report is not lost after it."""
    try:
        check_destination(folder.name / "report.html", is_own=is_report)
    except PotfitError as error:
        raise PotfitError(
            f"{error} The fit writes its report there, unless report is false."
        ) from None


class Records:
    """Writes a run's files through the leading process. Without a folder it writes nothing."""

    def __init__(
        self,
        folder: RunFolder | None,
        processes: Processes,
        identity: dict[str, Any],
        plan: Plan,
        objective: Objective,
        state: TrainState,
        warn: Callable[[str], None],
    ) -> None:
        self._folder, self._processes, self._identity = folder, processes, identity
        self._plan, self._objective, self._state, self._warn = plan, objective, state, warn
        self._checkpoint_time = self._history_time = state.seconds
        self._best_written = 0
        self._board: Board | None = None
        if folder is not None and plan.settings.report:
            processes.by_leader(lambda: _require_place_for_report(folder))
        if folder is not None and processes.leads and plan.settings.tensorboard:
            with self._guarding_board():
                self._board = Board(folder.path / "tensorboard", state.step + bool(state.history))

    @property
    def settings(self) -> Settings:
        return with_pace(self._plan.settings, self._state.pace)

    @property
    def has_folder(self) -> bool:
        return self._folder is not None

    def best_potential(self) -> Potential:
        metadata = {
            "settings": self.settings.model_dump(mode="json"),
            "data": self._identity["data"]["train"],
            "step": self._state.best_step,
        }
        return self._objective.potential(self._state.best, metadata)

    def log(self, row: dict[str, float]) -> None:
        """Called with each new row of the history."""
        if self._board is not None:
            with self._guarding_board():
                self._board.log(row)

    def keep_up(self) -> None:
        """Write what is due by the clock. Training goes on if that fails: space may return."""
        state, folder = self._state, self._folder
        if folder is None or not self._processes.leads:
            return
        try:
            if state.seconds - self._checkpoint_time >= self._plan.settings.checkpoint_interval:
                self._checkpoint_time = self._history_time = state.seconds
                self._write(folder, state)
            elif state.history[-1]["seconds"] > self._history_time + _HISTORY_INTERVAL:
                self._history_time = state.seconds
                folder.write_history(state.history)
        except PotfitError as error:
            self._warn(f"{error} Training goes on.")

    def checkpoint(self) -> None:
        """Write a checkpoint now."""
        self._checkpoint_time = self._state.seconds
        if (folder := self._folder) is not None:
            self._processes.by_leader(lambda: self._write(folder, self._state))

    def finish(self, potential: Potential) -> None:
        """Write the results. The checkpoint that calls the run finished comes last."""

        def write(folder: RunFolder) -> None:
            # Results with no checkpoint beside them would pass for those of another run.
            if not folder.has_checkpoint():
                self._write_checkpoint(folder, self._state)
            folder.save_potential(potential, folder.potential)
            self._write_views(folder)
            self._write_checkpoint(folder, dataclasses.replace(self._state, finished=True))

        if (folder := self._folder) is not None:
            self._processes.by_leader(lambda: write(folder))

    def close(self) -> None:
        if self._board is not None:
            with self._guarding_board():
                self._board.close()

    @contextlib.contextmanager
    def _guarding_board(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            self._board = None
            self._warn(f"The TensorBoard log cannot be written ({error}), so it ends here.")

    def _write(self, folder: RunFolder, state: TrainState) -> None:
        self._write_checkpoint(folder, state)
        self._write_views(folder)

    def _write_checkpoint(self, folder: RunFolder, state: TrainState) -> None:
        checkpoint = Checkpoint.of(state, self._identity, self._plan.choices())
        folder.write_checkpoint(checkpoint, self._plan.settings.checkpoints_kept)

    def _write_views(self, folder: RunFolder) -> None:
        """The files that only repeat what the checkpoint holds."""
        if self._state.best_step != self._best_written:
            folder.save_potential(self.best_potential(), folder.best)
            self._best_written = self._state.best_step
        folder.write_config(self.settings)
        folder.write_history(self._state.history)
