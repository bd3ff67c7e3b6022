"""`Batch`: packs of whole frames with their labels, and the loader that makes them."""

import dataclasses
from collections.abc import Iterator, Sequence

import jax
import numpy as np
from numpy.typing import DTypeLike

from potfit.data import Dataset
from potfit.data.labels import ENERGY, FORCES, LABELS, STRESS, ByLabel, Label
from potfit.data.states import states
from potfit.graph.edges import dataset_edges, dataset_species
from potfit.graph.graph import Graph
from potfit.graph.packing import Pack
from potfit.graph.shapes import shape_work
from potfit.graph.table import Placement, Shape, tabulate
from potfit.neighbors import lattice

# Batches are built several at a time, since a small one costs more in Python than in arithmetic.
_WORK_AT_ONCE = 100_000


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class Batch(ByLabel):
    """Each array has a leading axis of packs, left out below. Missing and padded labels are NaN.

    Attributes:
        graph: The atoms of the pack's frames, as one graph.
        frames: (frames,) index into the data set, or -1 for padding.
        frame_of_atom: (atoms,) index into the pack's frames.
        atom_counts: (frames,), 1 for padding.
        volumes: (frames,) Å³, 1 where the cell has none.
        frame_weights: (frames,).
        by_label: (frames or atoms, ...). Energies are less the reference energies.
        weights: By label, (frames or atoms,), with those of the frame and the atom in them.
    """

    graph: Graph
    frames: np.ndarray
    frame_of_atom: np.ndarray
    atom_counts: np.ndarray
    volumes: np.ndarray
    frame_weights: np.ndarray
    by_label: dict[str, np.ndarray]
    weights: dict[str, np.ndarray]

    energy_weights = property(lambda self: self.weights[ENERGY.name])
    atom_weights = property(lambda self: self.weights[FORCES.name])
    stress_weights = property(lambda self: self.weights[STRESS.name])
    fields = property(lambda self: self.by_label)


class Loader:
    """A data set with its neighbor lists, from which batches are built.

    Attributes:
        data: The frames.
        elements: The atomic numbers that the model knows.
        edges: Their neighbor lists.
        species: (atoms,) index into the elements.
        baselines: (frames,) eV, the sum of each frame's reference energies in float64.
        by_label, weights: As in a batch, for all frames.
        inputs: The further inputs that the graphs carry.
    """

    def __init__(
        self,
        data: Dataset,
        elements: Sequence[int],
        cutoff: float,
        reference_energies: Sequence[float] | np.ndarray | None = None,
        dtype: DTypeLike = np.float64,
        labels: Sequence[Label] = LABELS,
        inputs: Sequence[str] = (),
    ) -> None:
        self.data, self.elements, self.labels, self.inputs = data, tuple(elements), labels, inputs
        self.by_label = {label.name: label.values(data) for label in labels}
        self.weights = {label.name: label.weights(data) for label in labels}
        self.species = dataset_species(data, elements)
        self.edges = dataset_edges(data, cutoff, dtype).for_inputs(inputs, lambda: states(data))
        self.count_from([0] * len(elements) if reference_energies is None else reference_energies)
        volumes = lattice.volumes(data.cells)
        self.volumes = np.where(volumes > 0, volumes, 1.0)

    def count_from(self, reference_energies: Sequence[float] | np.ndarray) -> None:
        """Set the reference energies, in eV and in the order of the elements."""
        references = np.asarray(reference_energies, np.float64)
        self.baselines = np.add.reduceat(references[self.species], self.data.offsets[:-1])
        self.by_label[ENERGY.name] = self.data.energies - self.baselines

    def batch(self, shape: Shape, packs: Sequence[Pack]) -> Batch:
        """The batch of these packs, as NumPy arrays."""
        placement = Placement(self.edges, packs, shape)
        dtype = self.edges.vectors.dtype

        def spread(values: np.ndarray, padding: float, per_atom: bool = False) -> np.ndarray:
            if per_atom:
                return placement.spread_atoms(values[placement.atoms].astype(dtype), padding)
            return placement.spread_frames(values[placement.frames].astype(dtype), padding)

        layouts = [(label.name, label.per_atom) for label in self.labels]
        return Batch(
            graph=tabulate(self.edges, self.species, placement, self.inputs),
            frames=placement.spread_frames(placement.frames.astype(np.int32), -1),
            frame_of_atom=placement.spread_atoms(placement.frame_of_atom, 0),
            atom_counts=spread(self.data.atom_counts, 1),
            volumes=spread(self.volumes, 1),
            frame_weights=spread(self.data.frame_weights, 0),
            by_label={name: spread(self.by_label[name], np.nan, own) for name, own in layouts},
            weights={name: spread(self.weights[name], 0, own) for name, own in layouts},
        )

    def batches(self, plan: Sequence[tuple[Shape, list[Pack]]]) -> Iterator[Batch]:
        """The batches of a plan from `plan_batches`, in order."""
        start = 0
        while start < len(plan):
            shape, packs = plan[start]
            size = len(packs)
            limit = min(len(plan), start + _WORK_AT_ONCE // (size * shape_work(shape)))
            stop = start + 1
            while stop < limit and plan[stop][0] == shape:
                stop += 1
            joined = self.batch(shape, [pack for _, packs in plan[start:stop] for pack in packs])
            arrays, structure = jax.tree.flatten(joined)
            for first in range(0, (stop - start) * size, size):
                yield jax.tree.unflatten(
                    structure, [array[first : first + size] for array in arrays]
                )
            start = stop
