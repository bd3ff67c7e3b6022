"""The data sets of a fit: reading them, checking their labels, and holding out frames."""

import dataclasses
from collections.abc import Callable
from typing import Any

import numpy as np

from potfit.audit import quick_checks
from potfit.data import Dataset, read
from potfit.data.electric import ELECTRIC
from potfit.data.sources.store_view import StoreView, find_stores
from potfit.data.splitting import draw, frame_keys, held_out, spared, trajectories
from potfit.data.states import STATE_FIELDS, states
from potfit.evaluation.errors import require_labels
from potfit.exceptions import PotfitError
from potfit.models.beads.model import require_bead_frames
from potfit.runs.processes import Processes
from potfit.support.wording import spell_option, suggest
from potfit.train.fingerprint import digest_data
from potfit.train.settings.groups import DataSettings, Settings
from potfit.train.settings.hooks import Hooks
from potfit.train.settings.terms import group_names
from potfit.train.setup.stream_summary import StreamSummary, summarize_stream

# In memory, an atom with its neighbor list takes about a kilobyte.
_MOST_ATOMS_IN_MEMORY = 500_000
_AUDIT_SHARE = 0.005
_AUDIT_SECONDS = 2.0
# A checkpoint names the version of its split, so that a run resumes on the frames it began with.
# Version 1 takes single frames at random.
SPLIT_VERSION = 2
# The validation frames of a large stream come from this many evenly spaced places.
_WINDOWS, _WINDOW_ATOMS = 100, 5000


@dataclasses.dataclass(frozen=True)
class Inputs:
    """Attributes:
    train: The training frames, or the summary of stores that are streamed.
    others: "valid" and "test", where they were given.
    digests: For each of the three, as from `digest_data`.
    """

    train: Dataset | StreamSummary
    others: dict[str, Dataset]
    digests: dict[str, Any]


def read_inputs(
    sources: dict[str, Any], settings: DataSettings, hooks: Hooks, processes: Processes
) -> Inputs:
    """`sources` has "train", "valid" and "test", each None or anything that `potfit.read` takes."""
    fields = hooks.field_names + ([settings.group_field] if settings.group_weights else [])
    view = None if hooks.topology else _view(sources["train"], settings, [*fields, *STATE_FIELDS])
    sets, digests = {}, {}
    for name, source in sources.items():
        if (source is None and name != "train") or (name == "train" and view is not None):
            continue
        sets[name] = source if isinstance(source, Dataset) else read(source, **settings.read)
        require_labels(sets[name], "fit to" if name == "train" else "compare with", hooks.labels)
        require_bead_frames(hooks.topology, sets[name])
        digests[name] = digest_data(sets[name], fields)

    train: Dataset | StreamSummary
    if view is None:
        train = sets.pop("train")
        groups = {name for name in group_names(train, settings.group_field) if name is not None}
    else:
        train = summarize_stream(view, settings, fields, hooks.labels, processes)
        digests["train"], groups = train.digest, train.groups
    for name in settings.group_weights.keys() - groups:
        raise PotfitError(
            f"group_weights: no training frame has {name!r} as its {settings.group_field}. "
            + suggest(name, sorted(groups))
        )
    return Inputs(train, sets, digests)


def audit(
    train: Dataset,
    valid: Dataset | None,
    settings: Settings,
    warn: Callable[[str], None],
    test: Dataset | None = None,
    takes_states: bool = False,
) -> None:
    """Run the quick checks, for a time that shrinks with a short budget."""
    seconds = min(_AUDIT_SHARE * (settings.time or 300), _AUDIT_SECONDS)
    problems = quick_checks(train, valid, seconds, settings.reference_energies, test)
    fitted = {"geometry", "energy", "forces"}
    fitted |= {str(term.target) for term in settings.loss.values() if term.weight != 0}
    # The audit does not know which model and which labels are asked for.
    problems = [p for p in problems if p.target not in ELECTRIC or p.target in fitted]
    problems = [
        p for p in problems if not (takes_states and p.kind in ("charge", "spin")) or p.certain
    ]
    certain = [
        str(p)
        for p in problems
        if p.target in fitted
        and (p.certain or p.kind in ("charge", "spin") or p.target in ELECTRIC)
    ]
    if certain and not settings.ignore_faults:
        last = f"To fit to these labels anyway, set {spell_option('ignore_faults')}."
        raise PotfitError("\n".join(["The labels have a fault.", *certain, last]))
    for problem in problems:
        warn(str(problem))


def _view(source: Any, settings: DataSettings, fields: list[str]) -> StoreView | None:
    paths = [] if settings.stream is False else find_stores(source)
    if settings.stream and not paths:
        raise PotfitError(
            "Only potfit's HDF5 stores can be streamed, by their paths. Make one with: "
            "potfit convert FILE... --out train.h5"
        )
    view = StoreView(paths, fields) if paths else None
    if not view or not (settings.stream or view.atom_counts.sum() > _MOST_ATOMS_IN_MEMORY):
        return None
    if settings.read:
        raise PotfitError(
            "Reading options do not apply to stores that are streamed. Give them to other files as "
            "FILE::option=value, apply them with potfit convert, or set stream to false."
        )
    return view


def hold_out(data: Dataset, fraction: float, seed: int, version: int) -> tuple[Dataset, Dataset]:
    """Training frames and validation frames. Every element and state stays in training."""
    count, keys = min(_count(fraction, len(data)), len(data) - 1), frame_keys(seed, len(data))
    held = (
        held_out(data, count, keys)
        if version > 1
        else draw(count, keys, np.zeros(len(data), bool), [])
    )
    kinds = np.unique(states(data), axis=0, return_inverse=True)[1].ravel()
    present = np.hstack([data.compositions() > 0, kinds[:, None] == np.arange(kinds.max() + 1)])
    held &= ~present[:, ~present[~held].any(axis=0)].any(axis=1)
    return data[~held], data[held]


def hold_out_of_stream(
    summary: StreamSummary, fraction: float, seed: int, version: int
) -> tuple[StreamSummary, Dataset]:
    """The summary without the validation frames, and those frames."""
    view, count = summary.view, _count(fraction, len(summary.view))
    frames, keys = np.arange(len(view)), frame_keys(seed, len(view))
    last, found = np.isin(frames, summary.witnesses), []
    if version > 1 and count:
        length = max(_WINDOW_ATOMS / view.atom_counts.mean(), 4 * count / _WINDOWS)
        frames = frames[frames % (len(view) / _WINDOWS) < length]
        data = view.read(frames)
        last, found = last[frames] | spared(data, keys[frames]), trajectories(data)
    held = np.setdiff1d(frames[draw(count, keys[frames], last, found)], summary.witnesses)
    trained = summary.trained.copy()
    trained[held] = False
    return dataclasses.replace(summary, trained=trained), view.read(held)


def _count(fraction: float, frames: int) -> int:
    return max(round(fraction * frames), 1) if fraction else 0
