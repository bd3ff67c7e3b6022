"""The parts of a data set that may each have come from another kind of calculation."""

import itertools
from pathlib import PurePath

import numpy as np

from potfit.data.dataset import Dataset
from potfit.data.summary import describe_conventions

MOST_PARTS = 16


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
