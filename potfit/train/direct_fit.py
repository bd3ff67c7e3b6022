"""What stands in for the training loop when a model is solved directly."""

from collections.abc import Iterator

import numpy as np

from potfit.data.dataset import runs_of_frames
from potfit.evaluation.errors import Errors
from potfit.evaluation.results import evaluate
from potfit.graph.batch import Loader
from potfit.learn.stepping import Weights
from potfit.runs.history import score_of
from potfit.runs.interrupts import leave
from potfit.train.linear.solving import Data, solve
from potfit.train.records import Records
from potfit.train.settings.groups import REFERENCES
from potfit.train.state import Status


class DirectFit:
    """Fills `state` in one go. There is nothing to resume, so an interrupted fit starts again."""

    def __init__(self, records: Records) -> None:
        self.records, self.plan, self.state = records, records.plan, records.state
        self._progress = records.journal.progress

    def run(self) -> Iterator[Status]:
        """Yield once, when the weights are there."""
        plan, state = self.plan, self.state
        valid = plan.sets["valid"].loader if "valid" in plan.sets else None
        free = np.array(list(plan.references.origins.values())) == "least squares"
        free &= REFERENCES not in plan.settings.frozen
        start = plan.start_params and plan.start_params["model"]
        data = Data(self._parts(), plan.train, valid, plan.anchors)
        solution = solve(plan.model, start, data, plan.terms, free, plan.settings, self._advance)
        state.best = {"model": solution.params, "shifts": solution.shifts / plan.shift_unit}
        state.weights = Weights(state.best, (), state.best)
        state.seconds, state.frames_seen = self._progress.seconds(), plan.train_frames
        state.ending = "length"
        position = {"epoch": 1.0, "frames": state.frames_seen, "seconds": state.seconds}
        for step, row in enumerate(solution.history, 1):
            self.records.log({"step": step} | position | row)
        state.step, state.best_step = len(state.history), solution.best + 1
        if valid is not None:
            columns = state.history[solution.best]
            state.selection.score = score_of(columns, plan.settings.select_by)
            state.errors["valid"] = self.errors("valid").to_dict()
        yield Status(state, self.records.objective.potential)

    def errors(self, name: str) -> Errors:
        """Those of the potential as it is saved, on "valid" or "test"."""
        potential = self.records.objective.potential(self.state.best)
        return Errors(evaluate(potential, self.plan.given[name]))

    def _parts(self) -> Iterator[Loader]:
        plan, stream = self.plan, self.plan.stream
        if stream is None:
            yield plan.train
            return
        for frames in runs_of_frames(stream.view.atom_counts):
            if loader := plan.streamed(frames):
                yield loader

    def _advance(self, frames: int) -> None:
        if number := self.records.journal.interrupts.received:
            self._progress.say("\nInterrupted. The same command starts the solving again.")
            leave(number)
        self.state.frames_seen += frames
        done, total = self.state.frames_seen, self.plan.train_frames
        self._progress.watch(done / total, f"frame {done:,} of {total:,}")
