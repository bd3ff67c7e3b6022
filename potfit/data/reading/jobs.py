"""The outputs of many jobs: those that failed, and steps that two of their files both hold."""

import collections
import dataclasses
from collections.abc import Sequence

import numpy as np

from potfit.data.dataset import Dataset
from potfit.exceptions import PotfitError
from potfit.support.wording import counted

# What programs write while they run. Of two files that hold a step, the earlier here gives it.
JOB_FORMATS = (
    "vasprun",
    "outcar",
    "ml_ab",
    "espresso",
    "cp2k",
    "castep",
    "gaussian",
    "lammps-dump",
)
# The last digits of an OUTCAR, in eV, eV/Å and Å.
_SAME_ENERGY, _SAME_FORCE, _SAME_POSITION = 1e-6, 2e-6, 2e-5
# Bounds the cost where very many frames have one energy.
_MOST_COMPARED = 64


class FailedJob(PotfitError):
    """A job's output gives no frames, since the job was killed, unconverged or of another kind."""


def charge_field(valences: np.ndarray, electrons: float) -> dict[str, float]:
    """A cell's charge, from its atoms' valences (atoms,), unless it is neutral or unknown."""
    charge = float(valences.sum() - electrons)
    # Programs print the fractional valence of a pseudo-hydrogen to two decimals.
    doubt = 0.005 * (1 + np.count_nonzero(valences % 1))
    return {"charge": round(charge, 4)} if len(valences) and abs(charge) > doubt else {}


def with_notes(part: Dataset, notes: Sequence[str]) -> Dataset:
    """The frames of one file, with `notes` before the notes that it has."""
    source = dataclasses.replace(part.sources[0], notes=(*notes, *part.sources[0].notes))
    return dataclasses.replace(part, sources=(source, *part.sources[1:]))


def is_job(file: Dataset) -> bool:
    """Whether the frames of one file are the output of a program's run."""
    return file.sources[0].format in JOB_FORMATS


def without_repeats(files: Sequence[Dataset]) -> list[Dataset]:
    """The frames of each file, less those of a job that another output or a copy holds too."""
    if len(files) < 2 or not any(map(is_job, files)):
        return list(files)
    places = sorted(
        (energy, slot, frame)
        for slot, file in enumerate(files)
        for frame, energy in enumerate(file.energies.tolist())
        if energy == energy
    )
    ranks = [
        (JOB_FORMATS.index(file.sources[0].format) if is_job(file) else -1, slot)
        for slot, file in enumerate(files)
    ]
    holders: list[dict[int, str]] = [{} for _ in files]
    recent: collections.deque[tuple[float, int, int]] = collections.deque(maxlen=_MOST_COMPARED)
    for place in places:
        while recent and place[0] - recent[0][0] > _SAME_ENERGY:
            recent.popleft()
        for earlier in recent:
            (_, kept, its), (_, other, frame) = sorted((earlier, place), key=lambda p: ranks[p[1]])
            name = files[kept].sources[0].name
            is_open = is_job(files[other]) and frame not in holders[other]
            is_open = is_open and name != files[other].sources[0].name
            if is_open and _holds(files[kept], its, files[other], frame):
                holders[other][frame] = name
        recent.append(place)
    return [_without(file, held) for file, held in zip(files, holders, strict=True)]


def _holds(first: Dataset, one: int, second: Dataset, other: int) -> bool:
    """Whether a frame is the same calculation as another, with all its labels and its weight."""
    lacks_stress = (np.isnan(first.stresses[one]) & np.isfinite(second.stresses[other])).any()
    if lacks_stress or first.frame_weights[one] != second.frame_weights[other]:
        return False
    ours, theirs = slice(*first.offsets[one : one + 2]), slice(*second.offsets[other : other + 2])
    if not np.array_equal(first.numbers[ours], second.numbers[theirs]):
        return False
    if not np.allclose(first.forces[ours], second.forces[theirs], 0, _SAME_FORCE, equal_nan=True):
        return False
    # One file may wrap the atoms into the cell, and the other not.
    cell, moves = first.cells[one], first.positions[ours] - second.positions[theirs]
    moves = moves - np.round(moves @ np.linalg.pinv(cell)) @ cell
    return max(np.abs(moves).max(), np.abs(cell - second.cells[other]).max()) < _SAME_POSITION


def _without(job: Dataset, holders: dict[int, str]) -> Dataset:
    if not holders:
        return job
    note = f"{counted(len(holders), 'frame')} left out that {holders[min(holders)]} holds too"
    return with_notes(job[np.setdiff1d(np.arange(len(job)), list(holders))], [note])
