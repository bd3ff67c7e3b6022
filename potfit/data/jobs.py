"""The outputs of many jobs: those that failed, and steps that two of their files both hold."""

import collections
import dataclasses
from collections.abc import Sequence

import numpy as np

from potfit.data.dataset import Dataset
from potfit.data.hints import counted
from potfit.exceptions import PotfitError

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


def without_repeats(jobs: Sequence[Dataset]) -> list[Dataset]:
    """The frames of each file, less those that another of the files holds too."""
    places = sorted(
        (energy, slot, frame)
        for slot, job in enumerate(jobs)
        for frame, energy in enumerate(job.energies.tolist())
        if len(jobs) > 1 and energy == energy
    )
    ranks = [(JOB_FORMATS.index(job.sources[0].format), slot) for slot, job in enumerate(jobs)]
    holders: list[dict[int, str]] = [{} for _ in jobs]
    recent: collections.deque[tuple[float, int, int]] = collections.deque(maxlen=_MOST_COMPARED)
    for place in places:
        while recent and place[0] - recent[0][0] > _SAME_ENERGY:
            recent.popleft()
        for earlier in recent:
            (_, kept, its), (_, other, frame) = sorted((earlier, place), key=lambda p: ranks[p[1]])
            name = jobs[kept].sources[0].name
            if name == jobs[other].sources[0].name or frame in holders[other]:
                continue
            if _are_same(jobs[kept], its, jobs[other], frame):
                holders[other][frame] = name
        recent.append(place)
    return [_without(job, held) for job, held in zip(jobs, holders, strict=True)]


def _are_same(first: Dataset, one: int, second: Dataset, other: int) -> bool:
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
