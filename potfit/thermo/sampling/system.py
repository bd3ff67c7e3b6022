"""`System`: a potential's model on the atoms of one state point."""

import dataclasses
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from ase import units

from potfit.data import Dataset
from potfit.data.elements import NAME_FIELD
from potfit.graph import Graph
from potfit.graph.edges import dataset_species
from potfit.graph.graph import table_graph
from potfit.inference.derivatives import pair_gradients
from potfit.models.beads.model import require_bead_frames
from potfit.models.beads.topology import mass_of
from potfit.models.pairwise import summed_pair_energies
from potfit.models.protocol import require_edges_alone
from potfit.models.sum import plain_terms
from potfit.neighbors.skin import Neighbors, edge_vectors
from potfit.potential import Potential


class System:
    """Attributes:
    model, cutoff, dtype: The potential's.
    species: (atoms,).
    masses: (atoms,) daltons.
    pbc: (3,).
    thermal: eV, kT.
    only_pairs: Whether the model is a sum over pairs without exclusions, which has a faster path.
    baseline: eV, the sum of the reference energies, which `energy` leaves out.
    """

    def __init__(self, potential: Potential, frames: Dataset, temperature: float) -> None:
        topology, self._first = potential.topology, frames[0]
        require_bead_frames(topology, frames)
        require_edges_alone(potential.model, "the sampling")
        potential.refuse_dispersion("the sampling")
        numbers = self._first.numbers
        self.model, self.cutoff, self.dtype = potential.model, potential.cutoff, potential.dtype
        self.species = dataset_species(self._first, potential.elements)
        masses = None if topology else self._first.atom_fields.get("masses", [None])[0]
        masses = [mass_of(number, topology) for number in numbers] if masses is None else masses
        self.masses, self.pbc = np.asarray(masses, float), self._first.pbc[0]
        self.thermal = units.kB * temperature
        self.baseline = sum(potential.reference_energies[number] for number in numbers)
        self.only_pairs = potential.abilities.only_pairs

    def graph(self, neighbors: Neighbors, positions: jax.Array, cell: jax.Array) -> Graph:
        """That of one frame."""
        indices, axes = edge_vectors(neighbors, positions, cell)
        return table_graph(jnp.asarray(self.species), indices, jnp.stack(axes, -1), self.cutoff)

    def energy(
        self, params: Any, neighbors: Neighbors, positions: jax.Array, cell: jax.Array
    ) -> jax.Array:
        """eV."""
        if not self.only_pairs:
            return self.model(params, self.graph(neighbors, positions, cell)).sum()
        indices, _, distances = self._pairs(neighbors, positions, cell)
        return summed_pair_energies(*self._terms(params, indices), distances).sum() / 2

    def forces(
        self, params: Any, neighbors: Neighbors, positions: jax.Array, cell: jax.Array
    ) -> jax.Array:
        """(atoms, 3) eV/Å, and NaN wherever the energy is."""
        if not self.only_pairs:
            energy, gradients = jax.value_and_grad(self.energy, 2)(
                params, neighbors, positions, cell
            )
            return 0 * energy - gradients
        # An atom's own row has all of its pair forces, which saves the scatter of a gradient.
        indices, axes, distances = self._pairs(neighbors, positions, cell)
        gradients = pair_gradients(*self._terms(params, indices), distances)[1] / distances
        return jnp.stack([(gradients * axis).sum(axis=1) for axis in axes], axis=1)

    def dataset(self, positions: np.ndarray, cells: np.ndarray) -> Dataset:
        """Unlabelled frames of these atoms, from (frames, atoms, 3) and (frames, 3, 3) in Å."""
        frames = self._first[np.zeros(len(positions), int)].with_labels({})
        source = dataclasses.replace(frames.sources[0], name="simulation", notes=())
        return dataclasses.replace(
            frames,
            positions=positions.reshape(-1, 3),
            cells=np.where(self.pbc[:, None], cells, frames.cells),
            frame_weights=np.ones(len(frames)),
            frame_fields={},
            atom_fields={
                n: c for n, c in frames.atom_fields.items() if n in (NAME_FIELD, "masses")
            },
            sources=(source,),
            origins=np.column_stack([np.zeros(len(frames), int), np.arange(len(frames))]),
        )

    def _pairs(
        self, neighbors: Neighbors, positions: jax.Array, cell: jax.Array
    ) -> tuple[jax.Array, list[jax.Array], jax.Array]:
        indices, axes = edge_vectors(neighbors, positions, cell)
        squares = axes[0] ** 2 + axes[1] ** 2 + axes[2] ** 2
        return indices, axes, jnp.sqrt(jnp.where(indices < 0, 4 * self.cutoff**2, squares))

    def _terms(self, params: Any, indices: jax.Array) -> tuple[Any, jax.Array, jax.Array]:
        """The pair terms with their parameters, and the species at both ends of each pair."""
        species = jnp.asarray(self.species)
        own, other = species[:, None], species[jnp.maximum(indices, 0)]
        if np.ptp(self.species) == 0:
            own = other = species[0]
        return plain_terms(self.model, params), own, other
