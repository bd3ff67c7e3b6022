"""One compiled program for a potential's forces and the features that its uncertainty rests on."""

import dataclasses
import weakref
from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from potfit.exceptions import PotfitError
from potfit.graph import Graph
from potfit.graph.table import Shape
from potfit.inference.derivatives import predict_atoms
from potfit.models import Model
from potfit.models.ensemble import Ensemble, Shifted
from potfit.models.sum import has_features
from potfit.potential import Potential
from potfit.runtime import QuickJit

_SHELLS = 16
_PROGRAMS: weakref.WeakKeyDictionary[Any, Callable[..., Any]] = weakref.WeakKeyDictionary()
_SHAPES: weakref.WeakKeyDictionary[Any, set[Shape]] = weakref.WeakKeyDictionary()


def program_for(potential: Potential) -> Callable[..., Any]:
    """`(params, graph)` -> the results of `Potential._predict_atoms`, and (atoms, features)."""
    # Copies of a potential that differ only in their attachments share this key.
    key = potential._predict_atoms
    if key not in _PROGRAMS:
        model = potential.model
        predict: Any = _predict_members if isinstance(model, Ensemble) else _predict_single
        _PROGRAMS[key] = QuickJit(partial(predict, model))
    return _PROGRAMS[key]


def compiled_shapes(potential: Potential) -> set[Shape]:
    """Those that its program has run packs of frames in. Whoever runs another adds it."""
    return _SHAPES.setdefault(potential._predict_atoms, set())


def _predict_single(model: Any, params: Any, graph: Graph) -> tuple[Any, jax.Array]:
    def total_energy(vectors: jax.Array) -> tuple[jax.Array, tuple[jax.Array, jax.Array]]:
        moved = dataclasses.replace(graph, vectors=vectors)
        energies, features = model.energies_and_features(params, moved)
        if jnp.ndim(features) != 2 or len(features) != len(graph.species):
            raise PotfitError(
                f"energies_and_features returned features of shape {jnp.shape(features)} for "
                f"{len(graph.species)} atoms. Return one row for each atom."
            )
        energies = jnp.where(graph.atom_mask, energies, 0)
        return energies.sum(), (energies, features)

    gradients, (energies, features) = jax.grad(total_energy, has_aux=True)(graph.vectors)

    # The energy's tangent plane has the same forces and stress, and costs no second pass.
    def tangent(_: None, moved: Graph) -> jax.Array:
        return moved.sum_edges((gradients * moved.vectors).sum(axis=-1))

    _, forces, strain_gradients = predict_atoms(tangent, None, graph)  # type: ignore[arg-type]
    return (energies, forces, strain_gradients), features


def _predict_members(model: Ensemble, params: Any, graph: Graph) -> tuple[Any, jax.Array]:
    """The features are those of the first member. They only tell atoms apart, for `select`."""
    if not has_features(model.member):
        results = jax.vmap(partial(predict_atoms, Shifted(model.member)), (0, None))(params, graph)
        return results, _shell_counts(model, graph)
    predict = jax.vmap(partial(_predict_single, model.member), (0, None))
    (energies, forces, strain_gradients), features = predict(params["model"], graph)
    shifts = jnp.where(graph.atom_mask, params["shifts"][:, graph.species], 0)
    return (energies + shifts, forces, strain_gradients), features[0]


def _shell_counts(model: Model, graph: Graph) -> jax.Array:
    """(atoms, elements × shells) smooth counts of each element's atoms by distance."""
    scaled = graph.distances[..., None] / model.cutoff
    middles = np.linspace(0.1, 1, _SHELLS, dtype=scaled.dtype)
    shells = jnp.exp(-((_SHELLS * (scaled - middles)) ** 2)) * (1 - scaled) ** 2
    others = jax.nn.one_hot(graph.species[graph.neighbors], len(model.elements), dtype=shells.dtype)
    counts = jnp.einsum("rwe,rws->res", others * graph.edge_mask[..., None], shells)
    return graph.sum_rows(counts.reshape(len(counts), -1))
