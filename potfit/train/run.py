"""`Run`: one fit from its arguments to its files, a validation at a time."""

import contextlib
import dataclasses
from collections.abc import Generator, Iterator
from time import monotonic
from typing import Any

from potfit.exceptions import PotfitError
from potfit.learn.stepping import Weights
from potfit.models.description import has_custom_part
from potfit.potential import load
from potfit.runs.folder import Checkpoint, RunFolder
from potfit.runs.interrupts import leave
from potfit.runs.journal import Journal
from potfit.runs.processes import Processes
from potfit.runtime import precision, prepare_runtime
from potfit.support.destinations import PathLike
from potfit.support.wording import counted
from potfit.train.direct_fit import DirectFit
from potfit.train.finalize import equip, has_sound_start, write_report
from potfit.train.fingerprint import differences, extend_state, identify, resumed_settings
from potfit.train.gradient.batches import Batches, MemoryBatches, StreamBatches
from potfit.train.gradient.loop import Loop
from potfit.train.gradient.memory import Memory
from potfit.train.gradient.programs import Programs
from potfit.train.gradient.validation import Scorer
from potfit.train.objective import Objective
from potfit.train.progress import FitProgress
from potfit.train.records import Records
from potfit.train.result import DivergenceError, FitResult, errors_from
from potfit.train.schedule import ENDLESS, Pace, with_pace
from potfit.train.settings.config import gather_settings
from potfit.train.settings.groups import CUSTOM, LEAST_SQUARES, Settings
from potfit.train.settings.hooks import separate
from potfit.train.settings.resolve import settle
from potfit.train.setup.fine_tuning import member_model
from potfit.train.setup.inputs import read_inputs
from potfit.train.setup.layout import Layout
from potfit.train.setup.plan import Plan
from potfit.train.setup.preparation import prepare
from potfit.train.setup.priors import model_on_priors, with_priors
from potfit.train.state import Status, TrainState


class Run(Iterator[Status]):
    """What `fit_stepwise` returns. Iterating over it trains, and gives a `Status` each time.

    Leaving its `with` block early writes a checkpoint and frees the folder.
    """

    def __init__(
        self,
        sources: dict[str, Any],
        options: dict[str, Any],
        out: PathLike | None = None,
        config: PathLike | None = None,
        extend: bool = False,
        verbose: bool = True,
        started: float | None = None,
    ) -> None:
        """A time budget counts from `started` on the monotonic clock."""
        started = monotonic() if started is None else started
        hooks, given = separate(options)
        self._wanted = wanted = gather_settings(config, given)
        if wanted.start_from and hooks.start_from is None:
            if wanted.start_from.startswith(CUSTOM):
                raise PotfitError("These settings are for fine-tuning. Pass start_from to fit.")
            start = load(wanted.start_from, model=hooks.model)
            hooks = dataclasses.replace(hooks, start_from=start)
        hooks = dataclasses.replace(with_priors(wanted, hooks), also_fit=wanted.also_fit)
        if out is None and (extend or wanted.tensorboard):
            raise PotfitError("extend and tensorboard need the folder of the run. Give out=.")
        self._settings, self._hooks = settle(wanted, hooks), hooks
        prepare_runtime()
        self._processes = Processes()
        self._progress = FitProgress(verbose, started, self._processes.leads)
        self._journal = Journal(
            out, "fit", self._progress, wanted.checkpoint_interval, wanted.checkpoints_kept
        )
        self._folder, self._interrupts = self._journal.folder, self._journal.interrupts
        if wanted.time and wanted.steps:
            self._progress.warn(
                "steps is set, so time is not used. To use it, remove steps and pace."
            )
        self._result: FitResult | None = None
        self._training = False
        self._stages = self._run(sources, extend)

    @property
    def result(self) -> FitResult:
        """What `fit` returns. It is there once the iteration has ended."""
        if self._result is None:
            raise PotfitError("The run has not ended. Iterate to its end, or use status.potential.")
        return self._result

    def __next__(self) -> Status:
        # Neither the precision nor the handling of signals may leak into the caller's code.
        with precision(str(self._settings.dtype)), self._processes.noticing_losses():
            status = None if self._training else next(self._stages)
            self._training = True
            with self._interrupts.deferred():
                status = next(self._stages, None)
        if status is not None:
            return status
        if number := self._interrupts.received:
            self._interrupts.received = 0
            leave(number)
        raise StopIteration

    def close(self) -> None:
        """Write a checkpoint if the run has not ended, and free the folder."""
        self._stages.close()

    def __enter__(self) -> "Run":
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _run(self, sources: dict[str, Any], extend: bool) -> Generator[Any, None, None]:
        """Yields None when all is ready, and then what the loop yields."""
        processes, folder, progress = self._processes, self._folder, self._progress
        self._require_same_command(extend)
        inputs = read_inputs(sources, self._settings, self._hooks, processes)
        identity = self._identity = identify(self._wanted, self._hooks, inputs.digests)
        self._require_same_fit()
        with contextlib.ExitStack() as stack:
            settings, changed = self._settings, set[str]()
            checkpoint = stack.enter_context(self._journal.opened())
            if checkpoint is not None and folder is not None:
                settings, changed = resumed_settings(
                    checkpoint, identity, self._wanted, extend, folder
                )
                if not changed:
                    if self._recall(checkpoint, settings, folder):
                        return
                    self._identity = checkpoint.identity
            if extend and checkpoint is None:
                progress.warn(
                    "There is no run to extend in the output folder, so this one starts afresh."
                )
            progress.say(inputs.train.summary())
            layout, direct = (
                Layout(settings.devices, processes),
                settings.optimizer == LEAST_SQUARES,
            )
            stored = checkpoint.problem if checkpoint and not direct else None
            plan = prepare(settings, self._hooks, inputs, layout, stored, progress.warn)
            del inputs
            progress.introduce(plan)
            loop = (
                self._build_direct_fit(plan)
                if direct
                else self._build_loop(plan, checkpoint, changed, stack)
            )
            stack.callback(loop.records.close)
            yield None
            try:
                yield from loop.run()
            except GeneratorExit:
                self._journal.checkpoint()
                raise
            self._finish(loop)

    def _require_same_command(self, extend: bool) -> None:
        """These decide what the processes exchange, so they are compared before all else."""
        names = ("devices", "micro_batches", "stream")
        own = {name: getattr(self._settings, name) for name in names}
        own |= {"out": self._folder is not None, "extend": extend}
        everyone = self._processes.gather(own)
        if differing := [
            name for name in own if any(other[name] != own[name] for other in everyone)
        ]:
            raise PotfitError(f"Give every process the same {', '.join(differing)}.")

    def _require_same_fit(self) -> None:
        first, *others = self._processes.gather(self._identity)
        for index, other in enumerate(others, 1):
            if found := differences(first, other, self._settings):
                raise PotfitError(
                    f"Process {index} was given another fit than process 0 "
                    f"({'; '.join(found.values())}). Start all with the same data and settings."
                )

    def _recall(self, checkpoint: Checkpoint, settings: Settings, folder: RunFolder) -> bool:
        """Take the result of a finished run from its files, if they are still whole."""
        # One that kept its start is judged again, since earlier versions saved any start.
        if not checkpoint.progress["finished"] or not checkpoint.progress["best_step"]:
            return False
        start, model, potential = self._hooks.start_from, self._hooks.model, None
        if start is not None and has_custom_part(checkpoint.problem["model"]):
            model = member_model(start)
        if model is not None and self._hooks.priors is not None:
            model = model_on_priors(model, self._hooks.priors)
        with contextlib.suppress(PotfitError):
            potential = load(folder.potential, model=model)
        if not self._processes.gather_numbers(potential is not None).all() or potential is None:
            return False
        values = with_pace(settings, Pace.of(checkpoint)).model_dump(mode="json")
        errors = errors_from(checkpoint.progress["errors"])
        self._result = FitResult(potential, checkpoint.progress["history"], errors, values)
        self._raise_divergence(checkpoint.progress["ending"])
        self._progress.recall(self._result, folder)
        return True

    def _build_direct_fit(self, plan: Plan) -> DirectFit:
        if self._processes.size > 1:
            raise PotfitError("A linear model is solved in one process. Start only one.")
        self._progress.say("\nSolving...")
        state = TrainState(Weights(None, None, None), Pace.over(ENDLESS))
        return DirectFit(Records(self._journal, self._identity, plan, Objective(plan), state))

    def _build_loop(
        self,
        plan: Plan,
        checkpoint: Checkpoint | None,
        changed: set[str],
        stack: contextlib.ExitStack,
    ) -> Loop:
        settings, progress, objective = plan.settings, self._progress, Objective(plan)
        programs = Programs(plan, objective)
        state = None if checkpoint is None else TrainState.restored(checkpoint, programs.template)
        if state is not None and changed:
            extend_state(state, settings, changed)
        progress.say("\nCompiling...")
        memory = Memory(plan, programs)
        # A program's first exchange gives up sooner than another process may take to compile.
        self._processes.gather_numbers(0)
        progress.explain_pieces(memory.smaller["train"])
        if state is None:
            pace = Pace(tuple(settings.pace or [(0, 0.0, settings.steps or ENDLESS)]))
            state = TrainState(programs.start(), pace)
        else:
            state.weights, state.finished = programs.place(state.weights), False
            progress.go_on_from(state.step, state.seconds, "Extending" if changed else "Resuming")
        batches: Batches = (
            MemoryBatches(plan, memory.smaller["train"])
            if plan.stream is None
            else StreamBatches(plan, memory)
        )
        stack.callback(batches.close)
        records = Records(self._journal, self._identity, plan, objective, state)
        if changed:
            self._journal.checkpoint()
        return Loop(
            records, programs, Scorer(plan, objective, programs, memory.smaller), batches, progress
        )

    def _finish(self, loop: Loop | DirectFit) -> None:
        state, records = loop.state, loop.records
        if not state.best_step:
            self._journal.checkpoint()
            self._require_sound_start(loop)
        if "test" in loop.plan.sets:
            state.errors["test"] = loop.errors("test").to_dict()
        trained, errors = self._progress.seconds(), errors_from(state.errors)
        result = FitResult(records.best_potential(), state.history, errors, records.settings)
        self._result = result = equip(result, loop.plan, self._journal)
        write_report(result, loop.plan, self._journal, self._progress.seconds() - trained)
        self._progress.conclude(result, state, loop.plan.settings, self._folder)
        self._raise_divergence(state.ending)

    def _require_sound_start(self, loop: Loop | DirectFit) -> None:
        """The weights from before training are kept only if someone fitted or chose them."""
        plan, state = loop.plan, loop.state
        if has_sound_start(plan):
            self._progress.warn(
                "Training did not improve the starting potential, so that potential was kept."
            )
            return
        message = (
            f"In {counted(state.step, 'step')} the fit never did better than its untrained start, "
            "so there is no potential. "
        )
        if state.ending != "divergence":
            raise PotfitError(
                message + "Fit for longer, lower learning_rate, or check the labels and their "
                "units with potfit inspect."
            )
        error = DivergenceError(
            f"{message}It stopped after {plan.settings.max_skipped_steps} steps in a row that "
            "were not finite. Check the skipped frames with potfit inspect, or lower learning_rate."
        )
        error.result = FitResult(
            loop.records.best_potential(), state.history, {}, loop.records.settings
        )
        raise error

    def _raise_divergence(self, ending: str | None) -> None:
        if ending != "divergence":
            return
        result = self.result
        place = (
            "this error's result" if self._folder is None else self._folder.name / "potential.h5"
        )
        error = DivergenceError(
            f"The fit stopped at step {result.history[-1]['step']:,}, after "
            f"{result.settings['max_skipped_steps']} steps in a row that were not finite. The best "
            f"potential, of step {result.potential.metadata['step']:,}, is in {place}. Check the "
            "skipped frames with potfit inspect, or lower learning_rate."
        )
        error.result = result
        raise error
