"""What stands in for the training loop when a model is solved directly."""

import dataclasses
from collections.abc import Callable, Iterator

import numpy as np

from potfit.evaluation.errors import Errors
from potfit.evaluation.predictors import runs_of_frames
from potfit.evaluation.results import evaluate
from potfit.graph.batch import Loader
from potfit.runs.interrupts import Interrupts, leave
from potfit.train.callbacks import Status
from potfit.train.gradient.constraints import REFERENCES
from potfit.train.linear.solving import Data, solve
from potfit.train.objective import Objective
from potfit.train.progress import Progress
from potfit.train.records import Records
from potfit.train.selection import score_of
from potfit.train.settings.terms import has_weighted_label, weigh_groups
from potfit.train.setup.plan import Plan
from potfit.train.state import TrainState, Weights


@dataclasses.dataclass
class DirectFit:
    """Fills `state` in one go. There is nothing to resume, so an interrupted fit starts again."""

    plan: Plan
    objective: Objective
    state: TrainState
    records: Records
    progress: Progress
    interrupts: Interrupts
    clock: Callable[[], float]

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
        state.seconds, state.frames_seen, state.ending = (
            self.clock(),
            plan.train_frames,
            "length",
        )
        position = {"epoch": 1.0, "frames": state.frames_seen, "seconds": state.seconds}
        state.history = [
            {"step": step} | position | row for step, row in enumerate(solution.history, 1)
        ]
        state.step, state.best_step = len(state.history), solution.best + 1
        if valid is not None:
            columns = state.history[solution.best]
            state.selection.score = score_of(columns, plan.settings.select_by)
        for row in state.history:
            self.records.log(row)
        if valid is not None:
            state.errors["valid"] = self.errors("valid").to_dict()
        yield Status(state, self.objective.potential)

    def errors(self, name: str) -> Errors:
        """Those of the potential as it is saved, on "valid" or "test"."""
        potential = self.objective.potential(self.state.best)
        return Errors(evaluate(potential, self.plan.given[name]))

    def _parts(self) -> Iterator[Loader]:
        plan, stream = self.plan, self.plan.stream
        if stream is None:
            yield plan.train
            return
        for frames in runs_of_frames(stream.view.atom_counts):
            data = weigh_groups(stream.view.read(frames[stream.trained[frames]]), plan.settings)
            if len(data := data[has_weighted_label(data, plan.terms)]):
                yield plan.loader_for(data)

    def _advance(self, frames: int) -> None:
        if number := self.interrupts.received:
            self.progress.say("\nInterrupted. The same command starts the solving again.")
            leave(number)
        self.state.frames_seen += frames
        self.progress.count_frames(self.state.frames_seen, self.plan.train_frames)
