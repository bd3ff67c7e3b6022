"""Going on from a checkpoint: only with the same run, or with one that is explicitly longer."""

from typing import Any

from potfit.exceptions import PotfitError
from potfit.train.checkpoint import Checkpoint
from potfit.train.folder import Folder
from potfit.train.identity import EXTENDING_SETTINGS, FREE_SETTINGS, differences
from potfit.train.quantities import duration
from potfit.train.records import with_pace
from potfit.train.schedule import ENDLESS
from potfit.train.settings import LENGTH_SETTINGS, Settings
from potfit.train.state import TrainState


def resumed_settings(
    checkpoint: Checkpoint, identity: dict[str, Any], wanted: Settings, extend: bool, folder: Folder
) -> tuple[Settings, set[str]]:
    """The settings to go on with, and the names of those that extend the run."""
    if "method" in checkpoint.problem:
        raise PotfitError(
            f"{folder.name} holds a run of {checkpoint.problem['method']}. Choose another folder."
        )
    stored = Settings.model_validate(checkpoint.problem["settings"])
    found = differences(checkpoint.identity, identity, with_pace(stored, checkpoint.pace))
    others = found.keys() - set(EXTENDING_SETTINGS)
    if others or (found and not extend):
        mend = "To train it for longer, add extend=True (--extend)."
        if others:
            mend = (
                "Repeat the first command to resume it, or choose another output folder. "
                "start_from (--start-from) begins a new run from its potential."
            )
        lines = [f"- {line}" for line in found.values()]
        raise PotfitError("\n".join([f"{folder.name} holds another run:", *lines, mend]))
    names = [*FREE_SETTINGS, *found, *(LENGTH_SETTINGS if found.keys() & LENGTH_SETTINGS else ())]
    return stored.model_copy(update={name: getattr(wanted, name) for name in names}), set(found)


def extend_state(state: TrainState, settings: Settings, changed: set[str]) -> None:
    """Reopen a run. Its schedules go on from where a run of the new length would be."""
    steps = state.pace.steps
    if changed & set(LENGTH_SETTINGS):
        steps, done = settings.steps or ENDLESS, state.step / (settings.steps or ENDLESS)
        if not settings.steps and settings.time:
            done = state.seconds / settings.time
        elif not settings.steps and settings.epochs:
            # A stream plans its steps as it goes.
            done = state.epoch / settings.epochs
        if done < 1:
            state.pace = state.pace.ending_at(steps, state.step, done)
        else:
            steps = 0
    if steps <= state.step:
        raise PotfitError(
            f"The run has done {state.step:,} steps ({state.history[-1]['epoch']:.3g} epochs, "
            f"{duration(state.seconds)}). To extend it, give a greater total length."
        )
    state.ending, state.finished = None, False
    state.selection.waited = state.skipped_in_a_row = 0
    state.errors.pop("test", None)
