"""The training loop."""

import collections
import dataclasses
import math
from collections.abc import Iterator
from typing import NamedTuple

import jax
import numpy as np

from potfit.evaluation.errors import Errors
from potfit.graph import Batch
from potfit.graph.table import Shape
from potfit.runs.history import score_of, term_columns
from potfit.runs.interrupts import leave
from potfit.support.machine import device_profile
from potfit.train.finalize import closing_seconds
from potfit.train.gradient.batches import Batches, Window
from potfit.train.gradient.programs import Programs
from potfit.train.gradient.stepping import Report
from potfit.train.gradient.validation import Scorer
from potfit.train.progress import FitProgress
from potfit.train.records import Records
from potfit.train.schedule import ENDLESS, Pacer, rate_share
from potfit.train.settings.terms import term_weights
from potfit.train.state import Status, on_host


class _Started(NamedTuple):
    step: int
    packed_report: jax.Array
    rate: float
    shape: Shape
    pieces: list[Batch]
    window: Window


@dataclasses.dataclass
class Loop:
    """Advances `state` until it has an ending.

    Whatever decides a later step is in the state at each checkpoint and at each yield. On a GPU,
    steps are started ahead of their reports, which also brings their batches to the device early.
    """

    records: Records
    programs: Programs
    scorer: Scorer
    batches: Batches
    progress: FitProgress

    def __post_init__(self) -> None:
        records = self.records
        self.plan, self.objective, self.state = records.plan, records.objective, records.state
        settings = self.settings = self.plan.settings
        self.status = Status(self.state, self.objective.potential)
        self._pacer, self._labels = None, self.plan.hooks.labels
        if settings.time and not settings.steps:
            budget = settings.time - closing_seconds(self.plan, bool(records.journal.folder))
            # Scoring a batch takes about a third as long as training on it.
            self._pacer = Pacer(budget, closing_steps=self.scorer.batch_count // 3)
        self._epochs = float(self.state.epoch)
        self._unreported: collections.deque[_Started] = collections.deque()
        watched = self.plan.hooks.callbacks or self.programs.has_state
        self._ahead = 0 if watched else device_profile().steps_ahead

    def run(self) -> Iterator[Status]:
        """Yield after each validation."""
        state = self.state
        self._call("on_run_start")
        if not state.history:
            self._validate()
            self.records.journal.checkpoint()
            yield self.status
            self._agree()
        while not state.ending:
            yield from self._train(self.batches.window(state.epoch, state.window))
        if state.history[-1]["step"] < state.step:
            self._validate()
            self.progress.advance(state, self._labels)
            yield self.status
        self._call("on_run_end")

    def errors(self, name: str) -> Errors:
        """Those of the best weights, on "valid" or "test"."""
        return self.scorer.errors(self.programs.place(self.state.best), name)

    def _train(self, window: Window) -> Iterator[Status]:
        state, length = self.state, len(window.plan)
        self._plan_stream(length)
        if state.position >= length:
            # A window may have no labels, or fewer steps than before a resume with other pieces.
            state.position = 0
            self._move_on(0)
            return
        steps = window.steps(state.position)
        upcoming = next(steps, None)
        while upcoming is not None and not state.ending:
            shape, pieces = upcoming
            self._epochs = (
                state.epoch + (state.window + state.position / length) / self.batches.windows
            )
            if state.window == state.position == 0:
                self._call("on_epoch_start")
            self._call("on_step_start")
            controls = self._controls()
            state.weights, packed = self.programs.step(state.weights, shape, pieces, controls)
            # The next batch is built while the devices work.
            upcoming = next(steps, None)
            state.step += 1
            state.frames_seen += window.frame_counts[state.position]
            state.weights = self.programs.rotate(state.weights, state.step)
            self._unreported.append(
                _Started(state.step, packed, float(controls[0]), shape, pieces, window)
            )
            self._catch_up(self._ahead)

            before, epoch = self._epochs, state.epoch
            self._move_on(length)
            self._call("on_step_end")
            validates = bool(state.ending) or self._validation_is_due(before)
            if validates:
                self._validate()
            if state.epoch > epoch:
                self._call("on_epoch_end")
            self.progress.advance(state, self._labels)
            if validates:
                yield self.status
            # An exchange among processes waits for all steps before it.
            alone = self.plan.layout.processes.size == 1
            if alone or validates or state.step % (1 + 8 * self._ahead) == 0:
                self._agree()

    def _plan_stream(self, length: int) -> None:
        """A stream's steps per epoch show only as its windows are packed."""
        state, settings = self.state, self.settings
        if settings.steps or not settings.epochs or state.position >= length:
            return
        done = state.epoch * self.batches.windows + state.window
        later = settings.epochs * self.batches.windows - done - 1
        end, planned = state.step + length - state.position, state.pace.steps
        steps = end + round(later * end / (done + 1))
        # Within a window only an extended run plans, or a resume would differ from an unbroken run.
        if state.position and planned != ENDLESS:
            return
        if not later or planned <= end or abs(steps - planned) > 0.05 * (planned - state.step):
            state.pace = state.pace.ending_at(steps, state.step)

    def _move_on(self, length: int) -> None:
        state, settings = self.state, self.settings
        state.position = (state.position + 1) % max(length, 1)
        if not state.position:
            state.window = (state.window + 1) % self.batches.windows
            state.epoch += not state.window
        within = state.window + state.position / max(length, 1)
        self._epochs = state.epoch + within / self.batches.windows
        if state.skipped_in_a_row >= settings.max_skipped_steps:
            state.ending = "divergence"
        elif state.step >= state.pace.steps or (
            not settings.steps and state.epoch == settings.epochs
        ):
            state.ending = "length"

    def _controls(self) -> np.ndarray:
        state, settings = self.state, self.settings
        fraction = state.pace.fraction(state.step)
        position = {"fraction": fraction, "step": state.step, "epoch": self._epochs}
        own_schedule = self.plan.hooks.learning_rate
        rate = float(own_schedule(state.step)) if own_schedule else settings.learning_rate or 1.0
        rate *= rate_share(settings, position) * state.selection.rate_factor
        # A young average follows closely, or it would remember the random start.
        decay = min(settings.average_decay, state.step / (state.step + 10))
        weights = term_weights(self.objective.terms, position)
        return np.array([rate, 1 - decay, *weights], settings.dtype)

    def _catch_up(self, ahead: int = 0) -> None:
        """Wait for all but so many steps, and for any that might turn out to end the run."""
        state, most = self.state, self.settings.max_skipped_steps
        while len(self._unreported) > max(min(ahead, most - state.skipped_in_a_row - 1), 0):
            self._record(self._unreported.popleft())

    def _record(self, started: "_Started") -> None:
        step, packed, rate, shape, pieces, window = started
        state, names, report = self.state, self.objective.names, Report.unpack(packed)
        own = {} if self.plan.hooks.has_own_rate else {"learning_rate": rate}
        own |= {"train_loss": report.loss, "gradient_norm": report.gradient_norm}
        self.status.last_step = own | term_columns("train", names, report.sums, report.counts)
        if not report.applied:
            state.skipped, state.skipped_in_a_row = state.skipped + 1, state.skipped_in_a_row + 1
            frames = np.concatenate([piece.frames[piece.frames >= 0] for piece in pieces])
            places = "; ".join(window.loader.data.place(frame) for frame in np.sort(frames))
            self.progress.warn(
                f"Step {step:,} was skipped, as its loss or gradient is not finite. "
                f"Its frames{' in this process' * (self.plan.layout.processes.size > 1)}: {places}",
                from_any_process=True,
            )
            return
        state.weights = self.programs.advance_state(state.weights, shape, pieces)
        state.skipped_in_a_row = 0
        values = {"steps": 1, "loss": report.loss, "norm": report.gradient_norm}
        for name, total, count in zip(names, report.sums, report.counts, strict=True):
            values |= {f"sum {name}": total, f"count {name}": count}
        state.tallies = {name: state.tallies.get(name, 0) + value for name, value in values.items()}

    def _validation_is_due(self, epochs_before: float) -> bool:
        if self.settings.validation_steps:
            return self.state.step % self.settings.validation_steps == 0
        interval = self.settings.validation_interval or 1.0
        before, after = (math.floor(e / interval + 1e-9) for e in (epochs_before, self._epochs))
        return after > before

    def _validate(self) -> None:
        """Score the average of the weights, keep it if it is the best, and add to the history."""
        state, settings = self.state, self.settings
        self._catch_up()
        average = on_host(state.weights.average)
        row = self._training_columns(average)
        is_best = math.isfinite(row["parameter_norm"])
        if "valid" in self.plan.sets:
            columns, errors = self.scorer.validate(state.weights.average)
            row |= columns
            is_best &= state.selection.observe(score_of(columns, settings.select_by), settings)
            if is_best or state.best is None:
                state.errors = {"valid": errors.to_dict()}
            if settings.patience and state.selection.waited >= settings.patience:
                state.ending = state.ending or "patience"
        else:
            is_best &= state.ending != "divergence"
        if is_best or state.best is None:
            state.best, state.best_step = average, state.step
        state.seconds = row["seconds"] = self.progress.seconds()
        self.records.log(row)
        self._call("on_validation")

    def _training_columns(self, average: object) -> dict[str, float]:
        """Means over the steps since the last row."""
        state, names = self.state, self.objective.names
        tallies, state.tallies = state.tallies, {}
        row = {"step": state.step, "epoch": self._epochs, "frames": state.frames_seen}
        if "learning_rate" in self.status.last_step:
            row["learning_rate"] = self.status.last_step["learning_rate"]
        if tallies:
            row["train_loss"] = tallies["loss"] / tallies["steps"]
            row["gradient_norm"] = tallies["norm"] / tallies["steps"]
            sums, counts = ([tallies[f"{part} {n}"] for n in names] for part in ("sum", "count"))
            row |= term_columns("train", names, sums, counts)
        squares = sum(np.square(leaf, dtype=float).sum() for leaf in jax.tree.leaves(average))
        row["parameter_norm"] = math.sqrt(squares / self.objective.members)
        return row | {"skipped_steps": state.skipped}

    def _agree(self) -> None:
        """Act on signals, on requests to stop and on the clock, in every process alike."""
        state = self.state
        own = [
            self.records.journal.interrupts.received,
            self.status._stop_requested,
            self.progress.seconds(),
        ]
        signal, stop, state.seconds = self.plan.layout.processes.gather_numbers(own).max(0).tolist()
        if stop:
            state.ending = state.ending or "callback"
        if self._pacer is not None and not state.ending:
            state.pace = self._pacer.adjust(state.pace, state.step, state.seconds)
        if signal:
            self._catch_up()
            self.records.journal.interrupted(state.step)
            leave(int(signal))
        if not state.ending:
            self.records.journal.keep_up(state.history, self._catch_up)

    def _call(self, event: str) -> None:
        for callback in self.plan.hooks.callbacks:
            getattr(callback, event)(self.status)
