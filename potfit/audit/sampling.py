"""Choosing the frames that the audit has time for, and finding their neighbors."""

import dataclasses
import itertools
from pathlib import PurePath

import numpy as np

from potfit.data.dataset import Dataset
from potfit.data.kinds import rank_within
from potfit.data.summary import describe_conventions
from potfit.exceptions import PotfitError
from potfit.neighbors.search import neighbor_pairs

# The fit has terms for each pair of elements, so it takes the frames of the commonest only.
MOST_ELEMENTS = 8
# The work for a frame and for an atom, in units of the work for a pair.
_FRAME_COST = 60
_ATOM_COST = 12
_FRAMES_OF_A_FILE, _FRAMES_OF_A_PART = 4, 48
MOST_PARTS = 16


@dataclasses.dataclass(frozen=True)
class Sample:
    """Some frames of a data set with their directed pairs, sorted by center.

    Attributes:
        data: the frames.
        frames: (frames,) their indices in the whole set.
        parts: (frames,) the parts of the set that they lie in.
        centers, others: (pairs,) indices into the atoms of `data`.
        vectors: (pairs, 3) Å.
    """

    data: Dataset
    frames: np.ndarray
    parts: np.ndarray
    cutoff: float
    centers: np.ndarray
    others: np.ndarray
    vectors: np.ndarray

    def only(self, kept: np.ndarray) -> "Sample":
        """The frames at which a mask (frames,) is true."""
        atoms = np.repeat(kept, self.data.atom_counts)
        pairs, slots = atoms[self.centers], np.cumsum(atoms) - 1
        centers, others = slots[self.centers[pairs]], slots[self.others[pairs]]
        frames = self.data[kept], self.frames[kept], self.parts[kept]
        return Sample(*frames, self.cutoff, centers, others, self.vectors[pairs])


def shuffled(frames: np.ndarray) -> np.ndarray:
    """`frames` in a seeded random order."""
    return frames[np.argsort(np.random.PCG64(0).random_raw(len(frames)), kind="stable")]


def spread_over_files(
    dataset: Dataset, frames: np.ndarray, parts: np.ndarray | None = None
) -> np.ndarray:
    """`frames` in a seeded random order whose start has a few frames of each file.

    With `parts`, each frame's part of the set, the start also has the same share of each part.
    """
    frames = shuffled(frames)
    frames = _take_turns(frames, dataset.origins[frames, 0], _FRAMES_OF_A_FILE)
    return frames if parts is None else _take_turns(frames, parts[frames], _FRAMES_OF_A_PART)


def _take_turns(frames: np.ndarray, groups: np.ndarray, turns: int) -> np.ndarray:
    return frames[np.argsort(np.minimum(rank_within(groups), turns), kind="stable")]


def of_common_elements(dataset: Dataset, frames: np.ndarray) -> np.ndarray:
    """Those of `frames` that hold only the MOST_ELEMENTS elements which are in most of them."""
    if len(dataset.elements) <= MOST_ELEMENTS:
        return frames
    present = dataset.compositions()[frames] > 0
    rare = np.argsort(-present.sum(axis=0), kind="stable")[MOST_ELEMENTS:]
    return frames[~present[:, rare].any(axis=1)]


def draw(
    dataset: Dataset,
    frames: np.ndarray,
    budget: float,
    cutoff: float,
    parts: np.ndarray | None = None,
    most_frames: float = np.inf,
) -> Sample:
    """As many of `frames` as `budget` pays for, counted in pairs within `cutoff` Å."""
    chosen: list[int] = []
    pairs = []
    atoms = 0
    for frame in spread_over_files(dataset, frames, parts).tolist():
        if budget <= 0 or len(chosen) >= most_frames:
            break
        start, stop = dataset.offsets[frame : frame + 2].tolist()
        budget -= _FRAME_COST
        if (stop - start) * 30 > budget and (chosen or stop - start > 20_000):
            continue
        positions, cell = dataset.positions[start:stop], dataset.cells[frame]
        try:
            centers, others, shifts = neighbor_pairs(positions, cell, dataset.pbc[frame], cutoff)
        except PotfitError:
            continue  # Absurdly dense, which the check of bond lengths reports.
        budget -= len(centers) + _ATOM_COST * len(positions)
        if len(centers) <= 400 * len(positions):
            vectors = positions[others] - positions[centers] + shifts @ cell
            pairs.append((centers + atoms, others + atoms, vectors))
            chosen.append(frame)
            atoms += len(positions)
    nothing = (np.zeros(0, np.int64), np.zeros(0, np.int64), np.zeros((0, 3)))
    joined = map(np.concatenate, zip(nothing, *pairs, strict=True))
    frames = np.array(chosen, dtype=np.int64)
    own_parts = np.zeros_like(frames) if parts is None else parts[frames]
    return Sample(dataset[frames], frames, own_parts, cutoff, *joined)


def parts_of(dataset: Dataset, first_held_out: int) -> np.ndarray:
    """(frames,) each frame's part, counted from 0.

    A part is a file. Among many files it is those that were read alike and, if that gives few
    enough parts, lie in one folder of the level at which the paths first differ. The sources from
    `first_held_out` on, which are of a validation or test set, share no part with the others.
    """
    files, file_of_frame = np.unique(dataset.origins[:, 0], return_inverse=True)
    if len(files) <= MOST_PARTS:
        return file_of_frame
    kinds = [f"{s >= first_held_out} {describe_conventions(dataset.sources[s])}" for s in files]
    folders: list[str] = []
    for side in (files[files < first_held_out], files[files >= first_held_out]):
        paths = [PurePath(dataset.sources[source].name).parent.parts for source in side]
        levels = zip(*paths, strict=False)
        shared = len(list(itertools.takewhile(lambda names: len(set(names)) == 1, levels)))
        folders += ["".join(path[shared : shared + 1]) for path in paths]
    finer = [f"{kind} {folder}" for kind, folder in zip(kinds, folders, strict=True)]
    names = finer if len(set(finer)) <= MOST_PARTS else kinds
    return np.unique(names, return_inverse=True)[1][file_of_frame]


def frames_by_part(parts: np.ndarray) -> list[np.ndarray]:
    """The frames of each part, from each frame's part."""
    return np.split(np.argsort(parts, kind="stable"), np.cumsum(np.bincount(parts))[:-1])
