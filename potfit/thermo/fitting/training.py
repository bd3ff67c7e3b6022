"""The loop of `difftre` and `relative_entropy`: update, reweight, and sample again when needed."""

import dataclasses
from collections.abc import Sequence
from typing import Any

import numpy as np

from potfit.data import Dataset
from potfit.exceptions import PotfitError
from potfit.potential import Potential
from potfit.runtime import release_freed_memory
from potfit.support.wording import counted
from potfit.thermo.fitting.force_matching import ForceMatcher
from potfit.thermo.fitting.method import Estimate, Method, Reweighted, TargetAverage
from potfit.thermo.fitting.options import Options
from potfit.thermo.fitting.steps import Stepper
from potfit.thermo.fitting.training_state import Point, TrainingState
from potfit.thermo.journal import StepJournal
from potfit.thermo.sampling.sampler import BlowUpError, Sampler
from potfit.thermo.sampling.simulation import ADVICE
from potfit.thermo.sampling.state import State
from potfit.thermo.space import Space
from potfit.train.result import DivergenceError

_MOST_FAILURES = 5


@dataclasses.dataclass(frozen=True, repr=False)
class Result:
    """Attributes:
    potential: After the last update that held.
    history: One dictionary for each update and one for the end, as in history.csv.
    averages: For each target by name, its `grid`, what was `found` and what is `wanted`.
    trajectories: For each state the last frames, from which those were found.
    """

    potential: Potential
    history: list[dict[str, float]]
    averages: dict[str, TargetAverage]
    trajectories: list[Dataset]

    def __repr__(self) -> str:
        return f"<Result of {counted(int(self.history[-1]['step']), 'update')}: {self.potential}>"


class Training:
    """`run()` takes it from its start, or from its folder's checkpoint, to the `Result`."""

    def __init__(
        self,
        potential: Potential,
        space: Space,
        states: Sequence[State],
        method: Method,
        options: Options,
    ) -> None:
        self._potential, self._space, self._method = potential, space, method
        self._options = options
        systems = [readout.system for readout in method.readouts]
        self._samplers = [Sampler(*own) for own in zip(systems, states, strict=True)]
        atoms, frames = sum(len(own.masses) for own in systems), min(own.frames for own in states)
        self._stepper = Stepper(options, space, atoms, frames)
        matching = options.force_data is not None
        self._matcher = ForceMatcher(potential, space, options) if matching else None
        settings = {"potential": potential.fingerprint(), "states": list(map(_plain, states))}
        settings |= method.identity | options.identity()
        self._journal = StepJournal(
            options.out, method.name, settings, options.checkpoint_interval, options.verbose
        )
        self._progress = self._journal.progress

    def run(self) -> Result:
        vector, updates = self._space.start, self._options.updates
        forces = [] if self._matcher is None else self._matcher.start(vector)
        point = Point(vector, self._stepper.start(vector), forces)
        with self._journal.opened() as checkpoint:
            self._introduce()
            if checkpoint is None:
                state = TrainingState(point, point, self._first_trajectories(vector))
            else:
                state = TrainingState.restored(checkpoint, point, self._method.readouts)

            self._journal.note(state.progress(), state.arrays())
            while state.step < updates and state.failures < _MOST_FAILURES:
                state = self._update(state)
                self._journal.note(state.progress(), state.arrays())
            result = self._finish(state)
        if state.failures >= _MOST_FAILURES:
            error = DivergenceError(
                f"The fit stopped after {_MOST_FAILURES} rollbacks in a row. The last potential "
                "with stable dynamics is this error's result, and is in any output folder. "
                f"{ADVICE}"
            )
            error.result = result  # type: ignore[assignment]
            raise error
        return result

    def _introduce(self) -> None:
        options, stepper = self._options, self._stepper
        lines = [("Potential", f"{self._potential!r}"[1:-1])]
        for sampler in self._samplers:
            state, frames = sampler.state, sampler.frames_per_chain * sampler.state.chains
            held = "constant volume" if state.pressure is None else f"{state.pressure:g} bar"
            text = (
                f"{len(sampler.system.masses):,} particles at {state.temperature:g} K and {held}; "
                f"{counted(frames, 'frame')} from {counted(state.chains, 'chain')}, "
                f"{state.interval:,} steps of {state.timestep:g} fs apart"
            )
            lines.append(("State", text))
        text = (
            f"{self._method.name}, {counted(options.updates, 'update')} of "
            f"{counted(len(self._space.start), 'parameter')}, {stepper.name}"
        )
        text += f", learning rate {stepper.rate:g}" * (not options.has_own_optimizer)
        if self._matcher is not None:
            text += f", each followed by {counted(options.force_steps, 'step')} of force matching"
        self._progress.describe([*lines, ("Training", f"{text}, seed {options.seed}")])

    def _first_trajectories(self, vector: np.ndarray) -> list[Reweighted]:
        try:
            return [self._sample(index, vector, None, 0) for index in range(len(self._samplers))]
        except BlowUpError as error:
            raise PotfitError(f"{error} That was under the starting potential. {ADVICE}") from error

    def _sample(
        self, index: int, vector: np.ndarray, before: Reweighted | None, step: int
    ) -> Reweighted:
        def watch(share: float) -> None:
            self._journal.heed_signals()
            self._progress.watch(share)

        sampler, seed = self._samplers[index], [self._options.seed, step, index]
        chains = sampler.start(seed) if before is None else before.run.chains
        equilibration = sampler.state.equilibration // (1 if before is None else 5)
        run = sampler.run(self._space.params(vector), chains, equilibration, seed, watch)
        release_freed_memory()
        return Reweighted(self._method.readouts[index], run, vector)

    def _evaluate(self, state: TrainingState, curvature: bool) -> tuple[Estimate, dict[str, Any]]:
        """What the method finds at the state's point, and the row of the history."""
        vector, seed = state.point.vector, [self._options.seed, state.step]
        found = self._method.evaluate(vector, state.trajectories, curvature, seed)
        row = {"step": state.step, "seconds": self._progress.seconds(), **found.columns}
        row["effective_share"] = min(own.share(vector) for own in state.trajectories)
        row |= {"samplings": state.samplings, "rollbacks": state.rollbacks}
        shown = [*self._method.shown, "effective_share", "samplings"]
        self._progress.row(
            state.step, self._options.updates, {name: f"{row[name]:.4g}" for name in shown}
        )
        return found, row

    def _update(self, state: TrainingState) -> TrainingState:
        found, row = self._evaluate(state, self._stepper.is_newton)
        if not np.isfinite(found.gradient).all() and not state.step:
            raise PotfitError("The first gradient is not finite. Check the model and the targets.")
        before = state
        state = dataclasses.replace(state, step=state.step + 1, history=[*state.history, row])
        try:
            if not np.isfinite(found.gradient).all():
                raise BlowUpError("The gradient is not finite.")
            return self._moved_to(state, self._next_point(before, found, row))
        except BlowUpError as error:
            self._progress.warn(
                f"{error} Update {state.step} is rolled back to the last potential with stable "
                "dynamics, and steps are halved."
            )
            return dataclasses.replace(
                state,
                point=state.anchor,
                caution=state.caution / 2,
                failures=state.failures + 1,
                rollbacks=state.rollbacks + 1,
            )

    def _next_point(self, state: TrainingState, found: Estimate, row: dict[str, Any]) -> Point:
        vector, optimizer, forces = state.point
        change, optimizer = self._stepper.change(vector, optimizer, found, state.step)
        vector = vector + state.caution * change
        if self._matcher is not None:
            share, seed = self._stepper.decay(state.step), [self._options.seed, state.step]
            vector, forces, row["force_rmse"] = self._matcher.run(
                vector, forces, state.caution * share, seed
            )
        return Point(vector, optimizer, forces)

    def _moved_to(self, state: TrainingState, point: Point) -> TrainingState:
        """With new frames where the old ones no longer stand for the point, or are due."""
        due = self._stepper.wants_new_frames(state.step)
        trajectories = [
            self._sample(index, point.vector, own, state.step)
            if due or own.share(point.vector) < self._options.resample_below
            else own
            for index, own in enumerate(state.trajectories)
        ]
        if trajectories == list(state.trajectories):
            return dataclasses.replace(state, point=point)
        return dataclasses.replace(
            state,
            point=point,
            anchor=point,
            trajectories=trajectories,
            caution=min(1.2 * state.caution, 1.0),
            failures=0,
            samplings=state.samplings + 1,
        )

    def _finish(self, state: TrainingState) -> Result:
        found, row = self._evaluate(state, self._stepper.is_newton)
        if self._stepper.is_far(found):
            self._progress.warn(
                "The fit has not converged. Go on from its potential, or give it more updates."
            )
        if len(state.history) == state.step:
            state = dataclasses.replace(state, history=[*state.history, row])
        start, frames = self._potential, [own.frames for own in state.trajectories]
        metadata = {"method": self._method.name, "options": self._journal.settings}
        params = self._space.params(state.point.vector)
        potential = Potential(start.model, params, start.reference_energies, start.dtype, metadata)
        self._journal.note(state.progress(), state.arrays())
        self._journal.finish(potential)
        return Result(potential, list(state.history), found.averages, frames)


def _plain(state: State) -> dict[str, Any]:
    values = {name: value for name, value in vars(state).items() if name != "targets"}
    return values | {"start": state.start.fingerprint()}
