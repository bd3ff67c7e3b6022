"""Taking the validation frames out of the training frames."""

import dataclasses

import numpy as np

from potfit.data import Dataset
from potfit.data.splitting import draw, frame_keys, held_out, spared, trajectories
from potfit.train.setup.stream_summary import StreamSummary

# A checkpoint names the version of its split, so that a run resumes on the frames it began with.
# Version 1 takes single frames at random.
SPLIT_VERSION = 2
# The validation frames of a large stream come from this many evenly spaced places.
_WINDOWS, _WINDOW_ATOMS = 100, 5000


def hold_out(data: Dataset, fraction: float, seed: int, version: int) -> tuple[Dataset, Dataset]:
    """Training frames and validation frames. Every element stays in training."""
    count, keys = min(_count(fraction, len(data)), len(data) - 1), frame_keys(seed, len(data))
    held = (
        held_out(data, count, keys)
        if version > 1
        else draw(count, keys, np.zeros(len(data), bool), [])
    )
    present = data.compositions() > 0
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
