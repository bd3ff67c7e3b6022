"""From a model's per-atom energies to all that is derived from them, by one gradient."""

import dataclasses
from collections.abc import Sequence
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from potfit.data.electric import BORN, DIPOLE
from potfit.data.labels import ENERGY, FORCES, LABELS, STRESS, ByLabel, Quantity, divided
from potfit.exceptions import PotfitError
from potfit.graph import Batch, Graph
from potfit.models.ensemble import Shifted
from potfit.models.pairwise import summed_pair_energies
from potfit.models.protocol import Model, abilities_of, labels_of

_VOIGT = ((0, 0), (1, 1), (2, 2), (1, 2), (0, 2), (0, 1))
_SHELLS = 16
# The name under which the features are among the outputs.
FEATURES = " features"


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class Prediction(ByLabel):
    """A model's results for a batch, without reference energies.

    Attributes:
        by_label: Shaped like the labels of the batch.
        by_atom: As `predict_atoms` gives them.
    """

    by_label: dict[str, jax.Array]
    by_atom: dict[str, jax.Array]

    atom_energies = property(lambda self: self.by_atom[ENERGY.name])
    extras = property(lambda self: self.by_label)

    def beside(self, batch: Batch, quantity: Quantity) -> tuple[Any, Any, Any]:
        """The predicted and the labelled values of a quantity, and the weights of their rows."""
        name = quantity.label.name
        predicted, graph = self.by_label[name], batch.graph
        labels = quantity.label.nearest_to(
            predicted, batch.by_label[name], graph.cells, graph.periodic
        )
        predicted, labels = (quantity.of(own, batch.atom_counts) for own in (predicted, labels))
        return predicted, labels, batch.weights[name]


def energy_gradients(
    model: Any, params: Any, graph: Graph, counted: jax.Array, features: bool = False
) -> tuple[dict[str, jax.Array], dict[str, jax.Array]]:
    """The gradients of the energy of the `counted` atoms, by all the geometry in the graph.

    Returns:
        The gradients by the names of the graph's arrays, and outputs as in `predict_atoms`.
    """

    def total_energy(geometry: dict[str, jax.Array]) -> tuple[jax.Array, dict[str, jax.Array]]:
        moved, outputs = dataclasses.replace(graph, **geometry), {}
        if features:
            energies, outputs[FEATURES] = model.energies_and_features(params, moved)
            if (shape := jnp.shape(outputs[FEATURES]))[:-1] != graph.species.shape:
                raise PotfitError(
                    f"energies_and_features returned features of shape {shape} for "
                    f"{len(graph.species)} atoms. Return one row for each atom."
                )
        else:
            energies = model(params, moved)
        energies = jnp.where(counted, energies, 0)
        return energies.sum(), outputs | {ENERGY.name: energies}

    arrays = {"vectors": graph.vectors, "positions": graph.positions, "cells": graph.cells}
    return jax.grad(total_energy, has_aux=True)(arrays)


def predict_atoms(
    model: Model, params: Any, graph: Graph, features: bool = False
) -> dict[str, Any]:
    """Each atom's share (atoms, ...) of each label by name, which is zero for padding.

    That of the stress is the derivative by strain, in eV and Voigt order.
    """
    gradients, outputs = energy_gradients(model, params, graph, graph.atom_mask, features)
    along = _masked(graph.edge_mask, gradients["vectors"])
    # An edge's vector grows with its neighbor's position and shrinks with its center's.
    forces = graph.sum_rows(along.sum(axis=1)).at[graph.neighbors].add(-along)
    by_strain = graph.sum_rows(_voigt(_outer(graph.vectors, along).sum(axis=1)))
    if graph.positions is not None:
        own = _masked(graph.atom_mask, gradients["positions"])
        forces, by_strain = forces - own, by_strain + _voigt(_outer(graph.positions, own))
    if graph.cells is not None:
        by_frame = _voigt(_outer(graph.cells, gradients["cells"]).sum(axis=1))
        sizes = jnp.zeros(len(by_frame), forces.dtype).at[graph.frame_of_atom].add(graph.atom_mask)
        by_strain += _masked(graph.atom_mask, divided(by_frame, sizes.clip(1))[graph.frame_of_atom])
    further, labels = labels_of(model, params, graph), abilities_of(model).labels
    if BORN in labels:
        further[BORN.name] = _born_charges(model, params, graph)
    further = {own.name: _masked(graph.atom_mask, further[own.name]) for own in labels}
    return outputs | {FORCES.name: forces, STRESS.name: by_strain} | further


def hessian(model: Any, params: Any, graph: Graph) -> jax.Array:
    """(3 atoms, 3 atoms) eV/Å². In a cell, each atom moves together with its images."""

    def energy(steps: jax.Array) -> jax.Array:
        return jnp.where(graph.atom_mask, model(params, _displaced(graph, steps)), 0).sum()

    rest = jnp.zeros((len(graph.species), 3), graph.vectors.dtype)
    _, response = jax.linearize(jax.grad(energy), rest)

    def row(index: jax.Array) -> jax.Array:
        return response(rest.at[index // 3, index % 3].set(1)).ravel()

    return jax.lax.map(row, jnp.arange(rest.size))


def _born_charges(model: Any, params: Any, graph: Graph) -> jax.Array:
    """(atoms, 3, 3) e: the derivative of each component of the dipole by each coordinate."""

    def dipole(steps: jax.Array) -> jax.Array:
        shares = labels_of(model, params, _displaced(graph, steps))[DIPOLE.name]
        return _masked(graph.atom_mask, shares).sum(axis=0)

    rest = jnp.zeros((len(graph.species), 3), graph.vectors.dtype)
    return jax.jacrev(dipole)(rest).swapaxes(0, 1)


def _displaced(graph: Graph, steps: jax.Array) -> Graph:
    """With the atoms moved by `steps` (atoms, 3) in Å."""
    changes = _masked(graph.edge_mask, steps[graph.neighbors] - steps[graph.centers, None])
    positions = None if graph.positions is None else graph.positions + steps
    return dataclasses.replace(graph, vectors=graph.vectors + changes, positions=positions)


def predict_members(model: Any, params: Any, graph: Graph, features: bool) -> dict[str, Any]:
    """`predict_atoms` with a leading axis of members. A single model is its only member.

    The features have no such axis. An ensemble's are its first member's, to tell atoms apart.
    """
    single = abilities_of(model).members == 1
    model = model if single else Shifted(model.member)
    predict = partial(
        predict_atoms, model, features=features and bool(abilities_of(model).features)
    )
    if single:
        outputs = jax.tree.map(lambda array: array[None], predict(params, graph))
    else:
        outputs = jax.vmap(predict, (0, None))(params, graph)
    if features:
        outputs[FEATURES] = (
            outputs[FEATURES][0] if FEATURES in outputs else _shell_counts(model, graph)
        )
    return outputs


def predict_batch(model: Model, params: Any, batch: Batch) -> Prediction:
    """The results for every pack of a batch."""

    def predict_pack(pack: Batch) -> Prediction:
        by_atom = predict_atoms(model, params, pack.graph)
        by_label = dict(by_atom)
        for label in (*LABELS, *abilities_of(model).labels):
            if not label.per_atom:
                sums = jax.ops.segment_sum(
                    by_atom[label.name], pack.frame_of_atom, len(pack.frames)
                )
                by_label[label.name] = label.of_frames(sums, pack.atom_counts, pack.volumes)
        return Prediction(by_label, by_atom)

    if len(batch.frames) > 1:
        return jax.vmap(predict_pack)(batch)
    # A device usually has one pack, which traces faster and fuses better without the axis.
    result = predict_pack(jax.tree.map(lambda array: array[0], batch))
    return jax.tree.map(lambda array: array[None], result)


def pair_gradients(
    terms: Sequence[tuple[Any, Any]], own: Any, other: Any, distances: jax.Array
) -> tuple[jax.Array, jax.Array]:
    """`summed_pair_energies` in eV, and their derivatives by the distance in eV/Å."""
    energies = partial(summed_pair_energies, terms, own, other)
    return jax.jvp(energies, (distances,), (jnp.ones_like(distances),))


def _masked(mask: jax.Array, values: jax.Array) -> jax.Array:
    return jnp.where(jnp.expand_dims(mask, tuple(range(mask.ndim, values.ndim))), values, 0)


def _outer(first: jax.Array, second: jax.Array) -> jax.Array:
    return first[..., :, None] * second[..., None, :]


def _voigt(moments: jax.Array) -> jax.Array:
    """(rows, 3, 3) -> the symmetric part (rows, 6)."""
    first, second = zip(*_VOIGT, strict=True)
    return (moments[:, first, second] + moments[:, second, first]) / 2


def _shell_counts(model: Model, graph: Graph) -> jax.Array:
    """(atoms, elements × shells) smooth counts of each element's atoms by distance."""
    scaled = graph.distances[..., None] / model.cutoff
    middles = np.linspace(0.1, 1, _SHELLS, dtype=scaled.dtype)
    shells = jnp.exp(-((_SHELLS * (scaled - middles)) ** 2)) * (1 - scaled) ** 2
    others = jax.nn.one_hot(graph.species[graph.neighbors], len(model.elements), dtype=shells.dtype)
    counts = jnp.einsum("rwe,rws->res", others * graph.edge_mask[..., None], shells)
    return graph.sum_rows(counts.reshape(len(counts), -1))
