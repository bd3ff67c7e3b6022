"""`Batch`: packs of whole frames with their labels, and the loader that makes them."""

import dataclasses
from collections.abc import Iterator, Sequence

import jax
import numpy as np
from numpy.typing import DTypeLike

from potfit.data import Dataset
from potfit.data.weights import label_weights
from potfit.graph.edges import dataset_edges, dataset_species
from potfit.graph.fields import Field
from potfit.graph.graph import Graph
from potfit.graph.packing import Pack
from potfit.graph.shapes import shape_work
from potfit.graph.table import Placement, Shape, tabulate

# Batches are built several at a time, since a small one costs more in Python than in arithmetic.
_WORK_AT_ONCE = 100_000


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class Batch:
    """Each array has a leading axis of packs, left out below. Missing and padded labels are NaN.

    Attributes:
        graph: The atoms of the pack's frames, as one graph.
        frames: (frames,) index into the data set, or -1 for padding.
        frame_of_atom: (atoms,) index into the pack's frames.
        atom_counts: (frames,), 1 for padding.
        volumes: (frames,) Å³, 1 where the cell has none.
        energies: (frames,) eV, less the reference energies.
        forces: (atoms, 3) eV/Å.
        stresses: (frames, 6) eV/Å³.
        frame_weights: (frames,).
        energy_weights: (frames,) the frame's weight times that of its energy.
        stress_weights: (frames,) the frame's weight times that of its stress.
        atom_weights: (atoms,) the atom's weight times those of its frame and the frame's forces.
        fields: Name -> (frames, ...) or (atoms, ...), the further labels that a fit asked for.
    """

    graph: Graph
    frames: np.ndarray
    frame_of_atom: np.ndarray
    atom_counts: np.ndarray
    volumes: np.ndarray
    energies: np.ndarray
    forces: np.ndarray
    stresses: np.ndarray
    frame_weights: np.ndarray
    energy_weights: np.ndarray
    stress_weights: np.ndarray
    atom_weights: np.ndarray
    fields: dict[str, np.ndarray]


class Loader:
    """A data set with its neighbor lists, from which batches are built.

    Attributes:
        data: The frames.
        elements: The atomic numbers that the model knows.
        edges: Their neighbor lists.
        species: (atoms,) index into the elements.
        baselines: (frames,) eV, the sum of each frame's reference energies in float64.
        weights: Those of the labels.
    """

    def __init__(
        self,
        data: Dataset,
        elements: Sequence[int],
        cutoff: float,
        reference_energies: Sequence[float] | np.ndarray,
        dtype: DTypeLike,
        fields: Sequence[Field] = (),
    ) -> None:
        self.data, self.elements = data, tuple(elements)
        self._fields = [(field, field.values(data)) for field in fields]
        self.species = dataset_species(data, elements)
        self.edges = dataset_edges(data, cutoff, dtype)
        self.count_from(reference_energies)
        volumes = np.abs(np.linalg.det(data.cells))
        self._volumes = np.where(volumes > 0, volumes, 1.0)
        self.weights = label_weights(data)

    def count_from(self, reference_energies: Sequence[float] | np.ndarray) -> None:
        """Set the reference energies, in eV and in the order of the elements."""
        references = np.asarray(reference_energies, np.float64)
        self.baselines = np.add.reduceat(references[self.species], self.data.offsets[:-1])
        self._energies = self.data.energies - self.baselines

    def batch(self, shape: Shape, packs: Sequence[Pack]) -> Batch:
        """The batch of these packs, as NumPy arrays."""
        placement = Placement(self.edges, packs, shape)
        dtype = self.edges.vectors.dtype

        def by_frame(values: np.ndarray, padding: float) -> np.ndarray:
            return placement.spread_frames(values[placement.frames].astype(dtype), padding)

        def by_atom(values: np.ndarray, padding: float) -> np.ndarray:
            return placement.spread_atoms(values[placement.atoms].astype(dtype), padding)

        return Batch(
            graph=tabulate(self.edges, self.species, placement),
            frames=placement.spread_frames(placement.frames.astype(np.int32), -1),
            frame_of_atom=placement.spread_atoms(placement.frame_of_atom, 0),
            atom_counts=by_frame(self.data.atom_counts, 1),
            volumes=by_frame(self._volumes, 1),
            energies=by_frame(self._energies, np.nan),
            forces=by_atom(self.data.forces, np.nan),
            stresses=by_frame(self.data.stresses, np.nan),
            frame_weights=by_frame(self.data.frame_weights, 0),
            energy_weights=by_frame(self.weights.energies, 0),
            stress_weights=by_frame(self.weights.stresses, 0),
            atom_weights=by_atom(self.weights.forces, 0),
            fields={
                field.name: (by_atom if field.per_atom else by_frame)(values, np.nan)
                for field, values in self._fields
            },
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
