"""The figures that describe a data set."""

import collections
import dataclasses

import numpy as np

from potfit.data import Dataset
from potfit.data.audit import sampling
from potfit.data.elements import chemical_symbols, type_names

NEIGHBOR_CUTOFF = 5.0  # Å
_PAIR_BUDGET = 5_000_000


@dataclasses.dataclass(frozen=True)
class Statistics:
    """Counts, and ranges as {"min", "median", "max"}, or None where there is no value.

    Attributes:
        elements: symbol -> atoms.
        groups: `config_type` -> frames.
        labels: as `Dataset.label_counts`.
        energy_per_atom: eV.
        force_length: eV/Å.
        pressure: eV/Å³, compression positive.
        neighbors: per atom, within NEIGHBOR_CUTOFF.
        shortest_distances: "C-H" -> Å, for pairs within NEIGHBOR_CUTOFF.
        frames_measured: how many frames the last two cover.
    """

    frames: int
    atoms: int
    elements: dict[str, int]
    groups: dict[str, int]
    labels: dict[str, int]
    energy_per_atom: dict[str, float] | None
    force_length: dict[str, float] | None
    pressure: dict[str, float] | None
    neighbors: dict[str, float] | None
    shortest_distances: dict[str, float]
    frames_measured: int


def describe(dataset: Dataset) -> Statistics:
    """The statistics of a data set. Distances come from a sample where it is very large."""
    sample = sampling.draw(dataset, np.arange(len(dataset)), _PAIR_BUDGET, NEIGHBOR_CUTOFF)
    atoms, names = np.bincount(dataset.numbers), type_names(dataset)
    groups = [name for name in dataset.frame_fields.get("config_type", ()) if name is not None]
    return Statistics(
        frames=len(dataset),
        atoms=len(dataset.numbers),
        elements={name: int(atoms[number]) for number, name in names.items()},
        groups=dict(collections.Counter(groups).most_common()),
        labels=dataset.label_counts(),
        energy_per_atom=_range(dataset.energies / dataset.atom_counts),
        force_length=_range(np.linalg.norm(dataset.forces, axis=1)),
        pressure=_range(-dataset.stresses[:, :3].mean(axis=1)),
        neighbors=_range(np.bincount(sample.centers, minlength=len(sample.data.numbers))),
        shortest_distances=_shortest_distances(sample, names),
        frames_measured=len(sample.frames),
    )


def _range(values: np.ndarray) -> dict[str, float] | None:
    values = values[np.isfinite(values)]
    if not len(values):
        return None
    return dict(
        zip(("min", "median", "max"), np.quantile(values, [0, 0.5, 1]).tolist(), strict=True)
    )


def _shortest_distances(sample: sampling.Sample, names: dict[int, str]) -> dict[str, float]:
    numbers = sample.data.numbers
    shortest = np.full((len(chemical_symbols),) * 2, np.inf)
    lengths = np.sqrt(np.einsum("px,px->p", sample.vectors, sample.vectors))
    np.minimum.at(shortest, (numbers[sample.centers], numbers[sample.others]), lengths)
    return {
        f"{names[first]}-{names[second]}": float(shortest[first, second])
        for first, second in np.argwhere(np.triu(np.isfinite(shortest)))
    }
