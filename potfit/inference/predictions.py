"""What a potential gave for some frames: by atom and member, and laid out like their labels."""

import dataclasses
from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from potfit.data import Dataset
from potfit.data.labels import (
    ENERGY,
    FORCES,
    LABELS,
    ByLabel,
    Label,
    Quantity,
    as_rows,
    quantities_of,
)
from potfit.graph import Batch
from potfit.graph.batch import Loader
from potfit.graph.edges import Edges
from potfit.neighbors import lattice


class Readings(NamedTuple):
    """What the model gave for some frames, without reference energies.

    Attributes:
        edges: Their neighbor lists. A single structure has them only from jax on a CPU.
        species: (atoms,).
        by_member: By label, each atom's share (members, atoms, ...) in float64.
        features: (atoms, features), if they were asked for.
        distances, loneliness: (atoms,) as the estimator defines them, if they came with the forces.
        owned: In a domain of an MD code, the first atoms, which alone have all their neighbors.
    """

    edges: Edges
    species: np.ndarray
    by_member: dict[str, np.ndarray]
    features: Any = None
    distances: Any = None
    loneliness: Any = None
    owned: int | None = None

    @property
    def by_atom(self) -> dict[str, np.ndarray]:
        """The mean of the members."""
        return {name: own.sum(axis=0) / len(own) for name, own in self.by_member.items()}

    @property
    def members(self) -> int:
        return len(self.by_member[ENERGY.name])

    @property
    def forces(self) -> np.ndarray:
        """(members, atoms, 3) eV/Å."""
        return self.by_member[FORCES.name]


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class Predictions(ByLabel):
    """Laid out like the labels in `data`, as `energies`, `forces`, `stresses` and `by_label`.

    Attributes:
        data: The frames with their labels.
        by_label: What was predicted. A frame without a cell has NaN for its stress.
        force_uncertainty: (atoms,) eV/Å, if the potential has one.
        labels: Those that may have been predicted.
    """

    data: Dataset
    by_label: dict[str, np.ndarray]
    force_uncertainty: np.ndarray | None = None
    labels: Sequence[Label] = LABELS

    @classmethod
    def of(
        cls,
        loader: Loader,
        by_atom: dict[str, np.ndarray],
        labels: Sequence[Label],
        uncertainty: Any = None,
    ) -> "Predictions":
        """From each atom's share of each label, without the loader's reference energies."""
        data, volumes = loader.data, lattice.volumes(loader.data.cells)
        by_label, volumes = dict(by_atom), np.where(volumes > 0, volumes, np.nan)
        for label in labels:
            if not label.per_atom:
                sums = np.add.reduceat(by_atom[label.name], data.offsets[:-1])
                by_label[label.name] = label.of_frames(sums, data.atom_counts, volumes)
        by_label[ENERGY.name] += loader.baselines
        return cls(data, by_label, uncertainty, labels)

    @cached_property
    def pairs(self) -> dict[Quantity, tuple[np.ndarray, np.ndarray]]:
        """The predictions and the labels, as (frames or atoms, components)."""
        sizes, given = (
            self.data.atom_counts,
            [own for own in self.labels if own.name in self.by_label],
        )
        return {
            own: (
                as_rows(own.of(self.by_label[own.label.name], sizes)),
                as_rows(own.of(self._labels(own.label), sizes)),
            )
            for own in quantities_of(given).values()
        }

    def _labels(self, label: Label) -> np.ndarray:
        data, predicted = self.data, self.by_label[label.name]
        return label.nearest_to(predicted, label.values(data), data.cells, data.pbc.all(axis=1))

    def __getitem__(self, frames: np.ndarray) -> "Predictions":
        atoms, uncertainty = self.data.atoms_of(frames), self.force_uncertainty
        rows = {label.name: atoms if label.per_atom else frames for label in self.labels}
        by_label = {name: values[rows[name]] for name, values in self.by_label.items()}
        uncertainty = None if uncertainty is None else uncertainty[atoms]
        return Predictions(self.data[frames], by_label, uncertainty, self.labels)

    def __repr__(self) -> str:
        return f"<Predictions for {self.data!r}>"


def gather_atoms(
    whole: dict[str, np.ndarray], data: Dataset, batch: Batch, outputs: Mapping[str, Any]
) -> None:
    """Put a batch's outputs (packs, atoms, ...) in their places among all atoms of its set."""
    atoms = data.atoms_of(batch.frames[batch.frames >= 0])
    for name, values in outputs.items():
        if name not in whole:
            whole[name] = np.zeros((len(data.numbers), *values.shape[2:]), values.dtype)
        whole[name][atoms] = values[np.asarray(batch.graph.atom_mask)]
