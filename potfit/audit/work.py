"""A test that needs no model: between two near geometries, the energy changes by the work done."""

from typing import NamedTuple

import numpy as np

from potfit.data.dataset import Dataset
from potfit.neighbors import lattice

_LONGEST_STEP = 0.25  # Å
_LARGEST_STRAIN = 0.06
_GROUP_SIZE = 64
_FEWEST_STEPS = 5


class Steps(NamedTuple):
    """(steps,) energy changes between near frames: as labelled, and as the trapezoid rule gives
    them from the forces and from the stress. NaN where a label is missing."""

    energy: np.ndarray
    by_forces: np.ndarray
    by_stress: np.ndarray
    strained: np.ndarray
    volumes: np.ndarray


def find_steps(dataset: Dataset, frames: np.ndarray, most_atoms: float) -> Steps:
    """Pair frames with the nearest that has the same atoms in the same order."""
    frames = frames[np.isfinite(dataset.energies[frames])]
    # Runs of frames from all over the set, since near frames are mostly stored next to each other.
    runs = np.array_split(frames, max(1, len(frames) // _GROUP_SIZE))
    order = np.argsort(np.random.PCG64(0).random_raw(len(runs)), kind="stable")
    groups: dict[bytes, list[list[int]]] = {}
    for frame in np.concatenate([runs[run] for run in order]).tolist():
        numbers = dataset.numbers[dataset.offsets[frame] : dataset.offsets[frame + 1]]
        parts = groups.setdefault(numbers.tobytes() + dataset.pbc[frame].tobytes(), [[]])
        if len(parts[-1]) == _GROUP_SIZE:
            parts.append([])
        parts[-1].append(frame)
        if (most_atoms := most_atoms - len(numbers) - 10) < 0:
            break
    steps = [
        step
        for parts in groups.values()
        for members in parts
        if len(members) > 1
        for step in _steps_within(dataset, np.array(members))
    ]
    return Steps(*np.array(steps).reshape(-1, len(Steps._fields)).T)


def _steps_within(dataset: Dataset, frames: np.ndarray) -> list[tuple[float, ...]]:
    pbc = dataset.pbc[frames[0]]
    atoms = dataset.offsets[frames, None] + np.arange(dataset.atom_counts[frames[0]])
    cells = dataset.cells[frames] * pbc[:, None]
    duals = lattice.dual_vectors(cells, pbc, lattice.periodic_metrics(cells, pbc))
    positions, forces = dataset.positions[atoms], dataset.forces[atoms]
    fractions = positions @ duals.transpose(0, 2, 1)
    rest = positions - fractions @ cells
    # A few atoms are enough to find the nearest frame.
    few = slice(None, None, max(1, atoms.shape[1] // 8))
    jumps = fractions[:, None, few] - fractions[:, few]
    moves = (jumps - np.rint(jumps)) @ cells[0] + rest[:, None, few] - rest[:, few]
    distances = (moves**2).sum(axis=(2, 3)) + ((cells[:, None] - cells) ** 2).sum(axis=(2, 3))
    distances[distances < 1e-10] = np.inf
    steps: list[tuple[float, ...]] = []
    for a, b in sorted({(min(pair), max(pair)) for pair in enumerate(distances.argmin(axis=1))}):
        jump = fractions[b] - fractions[a]
        move = (jump - np.rint(jump)) @ (cells[a] + cells[b]) / 2 + rest[b] - rest[a]
        strain = (duals[a] + duals[b]).T @ (cells[b] - cells[a]) / 2
        strained = np.abs(strain).max() > 1e-8
        too_far = np.linalg.norm(move, axis=1).max() > _LONGEST_STEP
        if (
            a == b
            or too_far
            or np.abs(strain).max() > _LARGEST_STRAIN
            or (strained and not pbc.all())
        ):
            continue
        volumes = lattice.volumes(cells[[a, b]])
        engineering = (strain + strain.T)[[0, 1, 2, 1, 0, 0], [0, 1, 2, 2, 2, 1]] / [
            2,
            2,
            2,
            1,
            1,
            1,
        ]
        by_stress = volumes @ dataset.stresses[frames[[a, b]]] @ engineering / 2
        by_forces = (
            -((forces[a] + forces[b]) * move).sum() / 2 if np.abs(move).max() > 1e-6 else 0.0
        )
        change = dataset.energies[frames[b]] - dataset.energies[frames[a]]
        steps.append((change, by_forces, by_stress, strained, volumes.mean()))
    return steps


def steady_ratio(work: np.ndarray, change: np.ndarray) -> float | None:
    """The ratio of work to energy change, if nearly all of the larger steps share one."""
    usable = np.isfinite(work) & np.isfinite(change) & (work != 0) & (change != 0)
    work, change = work[usable], change[usable]
    if len(work) < _FEWEST_STEPS:
        return None
    # The smaller steps drown in the rounding and the noise of the energies.
    larger = np.argsort(-np.abs(work * change))[: max(_FEWEST_STEPS, len(work) // 2)]
    ratios = work[larger] / change[larger]
    median = float(np.quantile(ratios, 0.5, method="lower"))
    return median if np.mean(np.abs(ratios / median - 1) < 0.25) >= 0.85 else None
