"""`Graph`: all that a model sees of a structure."""

import dataclasses
from typing import Any

import jax
import jax.numpy as jnp


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class Graph:
    """Atoms and the vectors to their neighbors, in a table of fixed width.

    Row i of the table belongs to atom i. An atom with more neighbors than fit goes on in extra
    rows, which follow the last atom's. Every pair within the cutoff occurs once from each side.

    Attributes:
        species: (atoms,) index into the model's `elements`.
        atom_mask: (atoms,) False for padding.
        neighbors: (rows, width) index of the atom at the far end of each edge.
        vectors: (rows, width, 3) Å, from the row's atom to the neighbor. A padded edge is as long
            as the cutoff, so that nothing divides by zero and smooth functions vanish there.
        edge_mask: (rows, width) False for padding.
        extra_centers: (rows - atoms,) the atom that each extra row belongs to.
        positions, cells: (atoms, 3) and (frames, 3, 3) Å, if the model has them among its inputs.
        frame_of_atom: (atoms,) index into `cells`, if it has either. A graph may hold many frames.
        periodic: (frames,) whether each is periodic along all three axes. It comes with `cells`.
        states: (atoms, 2) the `State` of each atom's frame, if that is among the inputs.
        mesh: The `Mesh` for long-ranged sums, if that is among the inputs.
    """

    species: jax.Array
    atom_mask: jax.Array
    neighbors: jax.Array
    vectors: jax.Array
    edge_mask: jax.Array
    extra_centers: jax.Array
    positions: Any = None
    cells: Any = None
    frame_of_atom: Any = None
    periodic: Any = None
    states: Any = None
    mesh: Any = dataclasses.field(default=None, metadata={"static": True})

    @property
    def centers(self) -> jax.Array:
        """(rows,) the atom that each row belongs to."""
        own = jnp.arange(self.species.shape[0], dtype=self.extra_centers.dtype)
        return jnp.concatenate([own, self.extra_centers])

    @property
    def distances(self) -> jax.Array:
        """(rows, width) Å."""
        return jnp.sqrt(sum(self.vectors[..., axis] ** 2 for axis in range(3)))

    def sum_rows(self, values: jax.Array) -> jax.Array:
        """Add up the rows of each atom: (rows, ...) -> (atoms, ...)."""
        atoms = self.species.shape[0]
        if values.shape[0] == atoms:
            return values
        return jnp.asarray(values[:atoms]).at[self.extra_centers].add(values[atoms:])

    def sum_edges(self, values: jax.Array) -> jax.Array:
        """Add up the real edges of each atom: (rows, width, ...) -> (atoms, ...)."""
        mask = jnp.expand_dims(self.edge_mask, tuple(range(2, values.ndim)))
        return self.sum_rows(jnp.where(mask, values, 0).sum(axis=1))


def only_edges(graph: Graph, kept: jax.Array, cutoff: float) -> Graph:
    """The graph with all edges but `kept` (rows, width) turned into padding for this cutoff."""
    mask = graph.edge_mask & kept
    padding = jnp.array([cutoff, 0, 0], graph.vectors.dtype)
    vectors = jnp.where(mask[..., None], graph.vectors, padding)
    return dataclasses.replace(graph, vectors=vectors, edge_mask=mask)


def table_graph(
    species: jax.Array, neighbors: jax.Array, vectors: jax.Array, cutoff: float
) -> Graph:
    """From `neighbors` (atoms, width), negative for padding, and `vectors` (atoms, width, 3) in Å.

    Edges beyond the cutoff become padding too. An edge that is NaN stays, so that it shows.
    """
    mask = (neighbors >= 0) & ~((vectors * vectors).sum(axis=-1) >= cutoff**2)
    return Graph(
        species=species,
        atom_mask=jnp.ones(species.shape, bool),
        neighbors=jnp.where(
            mask, neighbors, jnp.arange(species.shape[0], dtype=neighbors.dtype)[:, None]
        ),
        vectors=jnp.where(mask[..., None], vectors, jnp.array([cutoff, 0, 0], vectors.dtype)),
        edge_mask=mask,
        extra_centers=jnp.zeros(0, jnp.int32),
    )
