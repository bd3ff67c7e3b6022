"""A finding of the audit."""

import dataclasses
import shlex
from collections.abc import Iterable
from typing import Any

import numpy as np

from potfit.data.dataset import Dataset
from potfit.data.options import parse_frame_ranges
from potfit.data.sources.file_lists import SEPARATOR
from potfit.support.wording import counted, spell_option

_NO_FILES = ("Atoms", "arrays")
_LONGEST_LIST = 120  # Characters.


@dataclasses.dataclass(frozen=True)
class Problem:
    """Something that is wrong with a data set, or may be.

    Attributes:
        target: "energy", "forces", "stress" or "geometry".
        kind: "sign", "unit", "order", "virial", "reference", "offset", "placeholder",
            "impossible", "charge", "spin", "mismatch", "outlier", "net_force", "duplicate",
            "overlap" or "close_atoms".
        message: what was found, and in which files and frames.
        frames: indices into the data set; those of its validation or test set are left out.
        mend: what to do, with the option in Python and as a flag.
        certain: whether a fit to these labels would be wrong beyond doubt.
        options: the reading options of `mend`, for the files of `frames`; empty if it has none.
    """

    target: str
    kind: str
    message: str
    frames: tuple[int, ...]
    mend: str
    certain: bool = False
    options: dict[str, Any] = dataclasses.field(default_factory=dict)

    def __str__(self) -> str:
        return f"{self.message} {self.mend}"


def spell_options(options: dict[str, Any]) -> str:
    """Several reading options, joined by "and"."""
    return " and ".join(spell_option(name, value) for name, value in options.items())


def spell_entry(name: str, options: dict[str, Any]) -> str:
    """A file with options of its own, as typed on the command line."""
    return shlex.quote(
        SEPARATOR.join([name, *(f"{key}={value}" for key, value in options.items())])
    )


def for_its_files_alone(problem: Problem, dataset: Dataset, others_are_read: bool) -> Problem:
    """Say how to keep a mend from the files that are right, since a flag applies to all."""
    names = list(_by_file(dataset, np.array(problem.frames, dtype=np.int64)))
    right = {source.name for source in dataset.sources} - set(names)
    if not (problem.options and names and (right or others_are_read)) or names[0] in _NO_FILES:
        return problem
    # Isolated atoms may lie in any file, and a long list of frames has its own advice.
    if problem.kind == "reference" or len(problem.options.get("skip_frames", "")) > _LONGEST_LIST:
        return problem
    which = "that file" if len(names) == 1 else "those files"
    example = spell_entry(names[0], problem.options)
    return dataclasses.replace(problem, mend=f"{problem.mend} For {which} alone, write {example}")


def name_files(dataset: Dataset, frames: np.ndarray) -> str:
    """The files that some frames come from, shortened."""
    names = list(_by_file(dataset, frames))
    return ", ".join(names) if len(names) < 3 else f"{names[0]} and {len(names) - 1} more files"


def name_frames(dataset: Dataset, frames: np.ndarray) -> str:
    """The first few of some frames, by file and index there."""
    more = f"; and {len(frames) - 4:,} more" if len(frames) > 4 else ""
    return "; ".join(dataset.place(frame) for frame in frames[:4]) + more


def frames_to_skip(
    dataset: Dataset, frames: np.ndarray, target: str, kind: str, finding: str, advice: str = ""
) -> list[Problem]:
    """A problem of single frames, whose mend is to skip them; none if there are no frames."""
    if not len(frames):
        return []
    indices = _by_file(dataset, frames)
    # The mend replaces the option, so it must keep the frames that are skipped already.
    for source in dataset.sources:
        if source.name in indices and source.conventions.skip_frames is not None:
            for start, stop in parse_frame_ranges(source.conventions.skip_frames):
                indices[source.name] += range(start, stop + 1)
    files = {name: _ranges(numbers) for name, numbers in indices.items()}
    if len(files) > 3 or max(map(len, files.values())) > _LONGEST_LIST:
        mend = "each file as FILE::skip_frames=LIST; inspect --json lists them"
    elif len(files) > 1:
        mend = " and ".join(
            spell_entry(name, {"skip_frames": text}) for name, text in files.items()
        )
    else:
        mend = f"with {spell_option('skip_frames', *files.values())}"
    return [
        Problem(
            target,
            kind,
            f"{counted(len(frames), 'frame')} with {finding}: {name_frames(dataset, frames)}.",
            tuple(frames.tolist()),
            f"{advice}To leave them out, read {mend}.",
            options={"skip_frames": next(iter(files.values()))} if len(files) == 1 else {},
        )
    ]


def _by_file(dataset: Dataset, frames: np.ndarray) -> dict[str, list[int]]:
    files: dict[str, list[int]] = {}
    for source, index in dataset.origins[frames].tolist():
        files.setdefault(dataset.sources[source].name, []).append(index)
    return files


def _ranges(indices: Iterable[int]) -> str:
    ordered = np.unique(list(indices))
    runs = np.split(ordered, np.flatnonzero(np.diff(ordered) > 1) + 1)
    return ",".join(f"{run[0]}" if len(run) == 1 else f"{run[0]}-{run[-1]}" for run in runs)
