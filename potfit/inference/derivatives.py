"""Energies, forces and stress from one gradient with respect to the edge vectors."""

import dataclasses
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from potfit.graph import Batch, Graph
from potfit.models import Model

_VOIGT = ((0, 0), (1, 1), (2, 2), (1, 2), (0, 2), (0, 1))


class Prediction(NamedTuple):
    """A model's results for a batch, without reference energies, shaped like its labels.

    `extras` holds the predictions for a fit's extra targets, by name.
    """

    atom_energies: jax.Array
    energies: jax.Array
    forces: jax.Array
    stresses: jax.Array
    extras: Any = None


def predict_atoms(
    model: Model, params: Any, graph: Graph
) -> tuple[jax.Array, jax.Array, jax.Array]:
    """Per-atom results, zero for padding.

    Returns:
        Energies (atoms,) in eV, forces (atoms, 3) in eV/Å, and each atom's share (atoms, 6) of the
        derivative by strain, in eV and Voigt order. Its sum over the volume is the stress.
    """

    def total_energy(vectors: jax.Array) -> tuple[jax.Array, jax.Array]:
        energies = model(params, dataclasses.replace(graph, vectors=vectors))
        energies = jnp.where(graph.atom_mask, energies, 0)
        return energies.sum(), energies

    gradients, energies = jax.grad(total_energy, has_aux=True)(graph.vectors)
    gradients = jnp.where(graph.edge_mask[..., None], gradients, 0)
    # An edge's vector grows with its neighbor's position and shrinks with its center's.
    forces = graph.sum_rows(gradients.sum(axis=1)).at[graph.neighbors].add(-gradients)
    moments = (graph.vectors[..., :, None] * gradients[..., None, :]).sum(axis=1)
    first, second = zip(*_VOIGT, strict=True)
    strain_gradients = (moments[:, first, second] + moments[:, second, first]) / 2
    return energies, forces, graph.sum_rows(strain_gradients)


def predict_batch(model: Model, params: Any, batch: Batch) -> Prediction:
    """The results for every pack of a batch."""

    def predict_pack(pack: Batch) -> Prediction:
        energies, forces, strain_gradients = predict_atoms(model, params, pack.graph)

        def by_frame(values: jax.Array) -> jax.Array:
            return jax.ops.segment_sum(values, pack.frame_of_atom, len(pack.frames))

        stresses = by_frame(strain_gradients) / pack.volumes[:, None]
        return Prediction(energies, by_frame(energies), forces, stresses)

    if len(batch.frames) > 1:
        return jax.vmap(predict_pack)(batch)
    # A device usually has one pack, which traces faster and fuses better without the axis.
    result = predict_pack(jax.tree.map(lambda array: array[0], batch))
    return jax.tree.map(lambda array: array[None], result)
