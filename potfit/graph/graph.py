"""`Graph`: all that a model sees of a structure."""

import dataclasses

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
    """

    species: jax.Array
    atom_mask: jax.Array
    neighbors: jax.Array
    vectors: jax.Array
    edge_mask: jax.Array
    extra_centers: jax.Array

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
