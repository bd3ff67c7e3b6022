"""What stands in for the training loop when a model is solved directly."""

import dataclasses
from collections.abc import Callable, Iterator

import numpy as np

from potfit.analysis.evaluation import evaluate
from potfit.analysis.predictors import parts_of
from potfit.graph.batch import Loader
from potfit.metrics import Errors
from potfit.train.callbacks import Status
from potfit.train.constraints import REFERENCES
from potfit.train.interrupts import Interrupts, leave
from potfit.train.linear.solving import Data, solve
from potfit.train.objective import Objective
from potfit.train.problem import Problem
from potfit.train.progress import Progress
from potfit.train.records import Records
from potfit.train.selection import score_of
from potfit.train.state import TrainState, Weights
from potfit.train.terms import has_weighted_label, weigh_groups


@dataclasses.dataclass
class DirectFit:
    """Fills `state` in one go. There is nothing to resume, so an interrupted fit starts again."""

    problem: Problem
    objective: Objective
    state: TrainState
    records: Records
    progress: Progress
    interrupts: Interrupts
    clock: Callable[[], float]

    def run(self) -> Iterator[Status]:
        """Yield once, when the weights are there."""
        problem, state = self.problem, self.state
        valid = problem.sets["valid"].loader if "valid" in problem.sets else None
        free = np.array(list(problem.references.origins.values())) == "least squares"
        free &= REFERENCES not in problem.settings.frozen
        start = problem.start_params and problem.start_params["model"]
        data = Data(self._parts(), problem.train, valid, problem.anchors)
        solution = solve(
            problem.model, start, data, problem.terms, free, problem.settings, self._advance
        )
        state.best = {"model": solution.params, "shifts": solution.shifts / problem.shift_unit}
        state.weights = Weights(state.best, (), state.best)
        state.seconds, state.frames_seen, state.ending = (
            self.clock(),
            problem.train_frames,
            "length",
        )
        position = {"epoch": 1.0, "frames": state.frames_seen, "seconds": state.seconds}
        state.history = [
            {"step": step} | position | row for step, row in enumerate(solution.history, 1)
        ]
        state.step, state.best_step = len(state.history), solution.best + 1
        if valid is not None:
            columns = state.history[solution.best]
            state.selection.score = score_of(columns, problem.settings.select_by)
        for row in state.history:
            self.records.log(row)
        if valid is not None:
            state.errors["valid"] = self.errors("valid").to_dict()
        yield Status(state, self.objective.potential)

    def errors(self, name: str) -> Errors:
        """Those of the potential as it is saved, on "valid" or "test"."""
        potential = self.objective.potential(self.state.best)
        return Errors(evaluate(potential, self.problem.given[name]))

    def _parts(self) -> Iterator[Loader]:
        problem, stream = self.problem, self.problem.stream
        if stream is None:
            yield problem.train
            return
        for frames in parts_of(stream.view.atom_counts):
            data = weigh_groups(stream.view.read(frames[stream.trained[frames]]), problem.settings)
            if len(data := data[has_weighted_label(data, problem.terms)]):
                yield problem.loader_for(data)

    def _advance(self, frames: int) -> None:
        if number := self.interrupts.received:
            self.progress.say("\nInterrupted. The same command starts the solving again.")
            leave(number)
        self.state.frames_seen += frames
        self.progress.count_frames(self.state.frames_seen, self.problem.train_frames)
