"""One pass over stores that will be streamed, for what a fit must know of all their frames."""

import dataclasses
from collections.abc import Sequence
from typing import Any

import numpy as np

from potfit.data import Dataset
from potfit.data.labels import Label
from potfit.data.sources.store_view import StoreView
from potfit.data.states import first_of_each_state
from potfit.data.summary import describe_labels
from potfit.graph.packing import shuffled
from potfit.runs.processes import Processes
from potfit.support.wording import counted
from potfit.train.fingerprint import digest_data, short_hash
from potfit.train.settings.groups import DataSettings
from potfit.train.settings.terms import group_names

_ATOMS_AT_ONCE = 500_000
_SAMPLE_FRAMES = 1500
_SAMPLE_ATOMS = 50_000


@dataclasses.dataclass(frozen=True)
class StreamSummary:
    """Attributes:
    view: The frames.
    digest: As from `digest_data`.
    label_counts: As from `Dataset.label_counts`.
    groups: The names of the groups, if they have weights.
    witnesses: Frames that every sample holds: some with each element and field, and the largest.
    trained: (frames,) False for those that are held out.
    """

    view: StoreView
    digest: dict[str, Any]
    label_counts: dict[str, int]
    groups: set[str]
    witnesses: np.ndarray
    trained: np.ndarray

    def summary(self) -> str:
        labels = describe_labels(self.label_counts)
        return f"{counted(len(self.view), 'frame')}, streamed from disk\nLabels: {labels}"

    def sample(self) -> Dataset:
        """Training frames that stand for all when defaults, shapes and references are chosen."""
        order = shuffled(len(self.view), np.random.PCG64(2**40))
        order = order[self.trained[order]][:_SAMPLE_FRAMES]
        order = order[np.cumsum(self.view.atom_counts[order]) <= _SAMPLE_ATOMS]
        return self.view.read(np.union1d(order, self.witnesses))


def summarize_stream(
    view: StoreView,
    settings: DataSettings,
    fields: Sequence[str],
    labels: Sequence[Label],
    processes: Processes,
) -> StreamSummary:
    """Each process reads its share of the frames, and all get the same result."""
    ends = np.flatnonzero(np.diff(np.cumsum(view.atom_counts) // _ATOMS_AT_ONCE)) + 1
    parts = np.split(np.arange(len(view)), ends)
    own = [
        _look(view, frames, settings, fields, labels)
        for frames in parts[processes.index :: processes.size]
    ]
    by_process = processes.gather(own)
    found = [
        by_process[index % processes.size][index // processes.size] for index in range(len(parts))
    ]

    witnesses: dict[str, int] = {"largest": int(view.atom_counts.argmax())}
    for part in found:
        witnesses = part["witnesses"] | witnesses
    hashes = {
        name: short_hash("".join(part["parts"][name] for part in found).encode())
        for name in found[0]["parts"]
    }
    return StreamSummary(
        view,
        {"frames": len(view), "parts": hashes, "streams": processes.size},
        {name: sum(part["labels"][name] for part in found) for name in found[0]["labels"]},
        {name for part in found for name in part["groups"]},
        np.unique(list(witnesses.values())),
        np.ones(len(view), bool),
    )


def _look(
    view: StoreView,
    frames: np.ndarray,
    settings: DataSettings,
    fields: Sequence[str],
    labels: Sequence[Label],
) -> dict[str, Any]:
    data = view.read(frames, check=False)
    numbers, owners = data.numbers, data.frame_of_atom
    marks = {
        "any": np.ones(len(data), bool),
        "energy": np.isfinite(data.energies),
        "forces": np.isfinite(data.forces[data.offsets[:-1], 0]),
    }
    witnesses = {}
    for number in data.elements:
        has = np.bincount(owners[numbers == number], minlength=len(data)) > 0
        for name, mark in marks.items():
            for frame in frames[has & mark][:1]:
                witnesses[f"{number} {name}"] = int(frame)
    for name, column in (data.frame_fields | data.atom_fields).items():
        witnesses[f"field {name}"] = int(frames[[v is not None for v in column].index(True)])
    # The audit sees only the sample, which must hold every charge and spin.
    witnesses |= {name: int(frames[own]) for name, own in first_of_each_state(data).items()}
    return digest_data(data, fields) | {
        "labels": data.label_counts(labels),
        "groups": list(set(group_names(data, settings.group_field)) - {None}),
        "witnesses": witnesses,
    }
