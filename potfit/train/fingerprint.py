"""What makes two commands the same run, and what differs where they are not."""

import hashlib
import json
import sys
from collections.abc import Sequence
from typing import Any

import numpy as np
import optax

from potfit.data import Dataset
from potfit.data.dataset import ATOM_ARRAYS, FRAME_ARRAYS
from potfit.exceptions import PotfitError
from potfit.models.description import describe
from potfit.runs.folder import Checkpoint, RunFolder
from potfit.support.wording import duration
from potfit.train.schedule import ENDLESS, Pace, with_pace
from potfit.train.settings.groups import LENGTH_SETTINGS, LengthSettings, Settings
from potfit.train.settings.hooks import Hooks
from potfit.train.state import TrainState

# These may change between the parts of a run. They alter its result by rounding at most; the
# reading options and the paths of potentials are judged by what they lead to.
FREE_SETTINGS = (
    "read",
    "start_from",
    "priors",
    "ignore_faults",
    "micro_batches",
    "memory_limit",
    "devices",
    "checkpoint_interval",
    "checkpoints_kept",
    "report",
    "tensorboard",
)
EXTENDING_SETTINGS = (*LENGTH_SETTINGS, "patience", "min_gain")

_SETS = {"train": "training", "valid": "validation", "test": "test"}


def short_hash(content: Any) -> str:
    return hashlib.sha256(content).hexdigest()[:16]


def digest_data(data: Dataset, fields: Sequence[str]) -> dict[str, Any]:
    """The number of frames, and a hash of each array and of each of the named fields."""

    parts = {
        name.replace("_", " "): short_hash(getattr(data, name))
        for name in ("offsets", *FRAME_ARRAYS, *ATOM_ARRAYS)
    }
    parts["isolated atoms"] = short_hash(repr(sorted(data.isolated_energies.items())).encode())
    for name in fields:
        column = (data.frame_fields | data.atom_fields).get(name, ())
        values = [np.asarray(value).tolist() for value in column]
        parts[f"field {name}"] = short_hash(repr(values).encode())
    return {"frames": len(data), "parts": parts}


def identify(wanted: Settings, hooks: Hooks, digests: dict[str, Any]) -> dict[str, Any]:
    """Plain values for a checkpoint. `digests` has one for each of the data sets."""
    objects: dict[str, Any] = {}
    if hooks.model is not None:
        objects["the model"] = describe(hooks.model)
    if (start := hooks.start_from) is not None:
        objects["the potential to start from"] = start.fingerprint()
    if hooks.priors is not None:
        objects["the potential of the priors"] = hooks.priors.fingerprint()
    identity = {
        "settings": wanted.model_dump(mode="json", include=wanted.model_fields_set),
        "data": digests,
        "objects": objects,
        "functions": hooks.signatures(),
        "libraries": [optax.__version__, *sys.version_info[:2]],
    }
    return json.loads(json.dumps(identity))


def differences(then: dict[str, Any], now: dict[str, Any], chosen: Settings) -> dict[str, str]:
    """A line for each thing that differs. A setting may also state what was `chosen` for it."""
    found = {}
    resolved, defaults = chosen.model_dump(mode="json"), Settings().model_dump(mode="json")
    for name in Settings.model_fields:
        before, after = (side["settings"].get(name) for side in (then, now))
        meant = defaults[name] if after is None else after
        if name not in FREE_SETTINGS and before != after and meant != resolved[name]:
            was = resolved[name] if before is None else before
            found[name] = f"{name} was {_shown(was)} and is now {_shown(after)}"
    for name, title in _SETS.items():
        before, after = (side["data"].get(name) for side in (then, now))
        if before != after:
            found[name] = f"the {title} set {_data_difference(before, after)}"
    for name in then["objects"] | now["objects"]:
        if then["objects"].get(name) != now["objects"].get(name):
            found[name] = f"{name} is another"
    for name in then["functions"] | now["functions"]:
        before, after = (side["functions"].get(name) for side in (then, now))
        if before is None or after is None:
            found[name] = f"{name} is {'new' if before is None else 'missing'}"
        elif before != after and then["libraries"] == now["libraries"]:
            changed = [sorted(set(a) - set(b)) for a, b in ((before, after), (after, before))]
            found[name] = f"{name} held the numbers {changed[0]} and now holds {changed[1]}"
    return found


def _shown(value: Any) -> str:
    return "not set" if value is None else json.dumps(value, ensure_ascii=False)


def _data_difference(before: dict[str, Any] | None, after: dict[str, Any] | None) -> str:
    if before is None or after is None:
        return "is new" if before is None else "is missing"
    if before["frames"] != after["frames"]:
        return f"had {before['frames']:,} frames and now has {after['frames']:,}"
    if before.get("streams") != after.get("streams"):
        counts = [side.get("streams", 0) for side in (before, after)]
        return f"was streamed by {counts[0]} processes and now by {counts[1]}"
    parts = before["parts"] | after["parts"]
    changed = [name for name in parts if before["parts"].get(name) != after["parts"].get(name)]
    return f"differs in its {', '.join(changed)}"


def resumed_settings(
    checkpoint: Checkpoint,
    identity: dict[str, Any],
    wanted: Settings,
    extend: bool,
    folder: RunFolder,
) -> tuple[Settings, set[str]]:
    """The settings to go on with, and the names of those that extend the run."""

    stored = Settings.model_validate(checkpoint.problem["settings"])
    found = differences(checkpoint.identity, identity, with_pace(stored, Pace.of(checkpoint)))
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


def extend_state(state: TrainState, settings: LengthSettings, changed: set[str]) -> None:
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
