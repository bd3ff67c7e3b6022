"""Frames of one isolated atom, which give reference energies and are not trained on."""

import dataclasses
import re

import numpy as np

from potfit.data.dataset import Dataset, add_isolated_energy
from potfit.data.elements import chemical_symbols
from potfit.data.reading.fields import GROUP_KEY
from potfit.data.states import states
from potfit.exceptions import PotfitError
from potfit.support.wording import counted, spell_option

# An atom this far from its images, in Å, hardly feels them, and no usual cutoff reaches them.
LONE_DISTANCE = 8.0
# How much the energy of such an atom may still depend on its box, in eV.
_BOX_EFFECT = 0.1


def take_marked_atoms(dataset: Dataset, treatment: str) -> Dataset:
    """Take out the frames that `config_type` marks as isolated atoms."""
    if treatment == "keep" or GROUP_KEY not in dataset.frame_fields:
        return dataset
    isolated = np.zeros(len(dataset), dtype=bool)
    energies: dict[int, float] = {}
    for frame in _neutral_atoms(dataset):
        group = dataset.frame_fields[GROUP_KEY][frame] or ""
        isolated[frame] = re.fullmatch(r"isolated[ _-]?atoms?", group.lower()) is not None
        if isolated[frame] and treatment == "reference":
            number = int(dataset.numbers[dataset.offsets[frame]])
            energy = float(dataset.energies[frame])
            add_isolated_energy(energies, number, energy, dataset.place(frame))
    if not isolated.any():
        return dataset
    return dataclasses.replace(dataset[~isolated], isolated_energies=energies)


def lone_atoms(dataset: Dataset) -> dict[int, float]:
    """Frames of one neutral atom with an energy and no image nearby -> the nearest image, in Å.

    A store and a file that is read with `isolated_atoms="keep"` hold none: that choice was made.
    """
    open_sources = np.array(
        [s.format != "store" and s.conventions.isolated_atoms != "keep" for s in dataset.sources]
    )
    distances = {
        frame: _nearest_image(dataset.cells[frame], dataset.pbc[frame])
        for frame in _neutral_atoms(dataset)
        if open_sources[dataset.origins[frame, 0]] and dataset.frame_weights[frame] > 0
    }
    return {frame: distance for frame, distance in distances.items() if distance >= LONE_DISTANCE}


def take_lone_atoms(dataset: Dataset) -> Dataset:
    """Take out unmarked lone atoms, where there are other frames for them to be references of."""
    lone = lone_atoms(dataset)
    if not lone or len(lone) == len(dataset):
        return dataset
    taken = np.zeros(len(dataset), dtype=bool)
    chosen: dict[int, int] = {}
    for frame in sorted(lone, key=lambda frame: (-lone[frame], dataset.energies[frame])):
        number = int(dataset.numbers[dataset.offsets[frame]])
        if dataset.sources[dataset.origins[frame, 0]].conventions.isolated_atoms == "drop":
            taken[frame] = True
        elif number not in dataset.isolated_energies:
            taken[frame] = True
            _check_agreement(dataset, chosen.setdefault(number, frame), frame)
    sources = list(dataset.sources)
    for slot, count in enumerate(np.bincount(dataset.origins[taken, 0]).tolist()):
        if count:
            note = (
                f"{counted(count, 'frame')} of one lone atom taken as isolated, and not trained "
                f"on; {spell_option('isolated_atoms', 'keep')} keeps such frames"
            )
            sources[slot] = dataclasses.replace(sources[slot], notes=(*sources[slot].notes, note))
    energies = {number: float(dataset.energies[frame]) for number, frame in chosen.items()}
    return dataclasses.replace(
        dataset[~taken],
        isolated_energies=dataset.isolated_energies | energies,
        sources=tuple(sources),
    )


def _neutral_atoms(dataset: Dataset) -> list[int]:
    """The frames of one atom that have an energy. An ion is no reference for its element."""
    frames = np.flatnonzero((dataset.atom_counts == 1) & np.isfinite(dataset.energies))
    return frames[states(dataset[frames])[:, 0] == 0].tolist()


def _nearest_image(cell: np.ndarray, pbc: np.ndarray) -> float:
    shortest = np.linalg.norm(cell[pbc], axis=1).min(initial=np.inf)
    if LONE_DISTANCE <= shortest < np.inf:
        from ase.geometry import minkowski_reduce

        shortest = np.linalg.norm(minkowski_reduce(cell, pbc)[0][pbc], axis=1).min()
    return float(shortest)


def _check_agreement(dataset: Dataset, chosen: int, frame: int) -> None:
    if abs(dataset.energies[frame] - dataset.energies[chosen]) > _BOX_EFFECT:
        symbol = chemical_symbols[dataset.numbers[dataset.offsets[frame]]]
        raise PotfitError(
            f"{dataset.place(frame)}: a lone {symbol} atom has {dataset.energies[frame]} eV, but "
            f"that of {dataset.place(chosen)} has {dataset.energies[chosen]} eV. They may differ "
            "in spin or in their energy zero. Mark the right one with config_type=IsolatedAtom, "
            f"train on all as frames with {spell_option('isolated_atoms', 'keep')}, or leave all "
            f"out with {spell_option('isolated_atoms', 'drop')}."
        )
