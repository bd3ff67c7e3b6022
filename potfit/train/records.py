"""`Records`: a fit as its journal sees it."""

import dataclasses
from typing import Any

from potfit.exceptions import PotfitError
from potfit.potential import Potential
from potfit.runs.folder import Checkpoint, RunFolder
from potfit.runs.history import Board
from potfit.runs.journal import Journal, Snapshot
from potfit.support.destinations import check_destination, is_report
from potfit.train.objective import Objective
from potfit.train.schedule import with_pace
from potfit.train.setup.plan import Plan
from potfit.train.state import TrainState


@dataclasses.dataclass
class Records:
    """What a fit is, how far it has come, and where it writes that."""

    journal: Journal
    identity: dict[str, Any]
    plan: Plan
    objective: Objective
    state: TrainState

    def __post_init__(self) -> None:
        journal, state, self._board = self.journal, self.state, None
        journal.snapshot = self._snapshot
        if self.plan.settings.report:
            journal.by_leader(_require_place_for_report)
        if journal.folder and journal.processes.leads and self.plan.settings.tensorboard:
            first = state.step + bool(state.history)
            self._board = Board(journal.folder.path / "tensorboard", first, journal.progress.warn)

    @property
    def settings(self) -> dict[str, Any]:
        """As in config.yaml."""
        return with_pace(self.plan.settings, self.state.pace).model_dump(mode="json")

    def best_potential(self) -> Potential:
        metadata = {"settings": self.settings, "data": self.identity["data"]["train"]}
        return self.objective.potential(self.state.best, metadata | {"step": self.state.best_step})

    def log(self, row: dict[str, float]) -> None:
        """Add a row to the history."""
        self.state.history.append(row)
        if self._board is not None:
            self._board.log(row)

    def close(self) -> None:
        if self._board is not None:
            self._board.close()

    def _snapshot(self) -> Snapshot:
        checkpoint = Checkpoint(self.identity, self.plan.choices(), *self.state.stored())
        return Snapshot(
            checkpoint, self.settings, self.best_potential() if self.state.best_step else None
        )


def _require_place_for_report(folder: RunFolder) -> None:
    """Before the training, so that the report is not lost after it."""
    try:
        check_destination(folder.name / "report.html", is_own=is_report)
    except PotfitError as error:
        raise PotfitError(
            f"{error} The fit writes its report there, unless report is false."
        ) from None
