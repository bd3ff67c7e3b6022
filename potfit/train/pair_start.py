"""Starting values for the Lennard-Jones and Morse forms, from a search on the forces.

From a poor start they train badly: the reference energies settle on its cohesive energy, and then
hold the depth where it is.
"""

import dataclasses
from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from potfit.graph.batch import Loader
from potfit.models import LennardJones, Morse
from potfit.models.lengths import as_lengths
from potfit.train.defaults import rounded

_MOST_EDGES = 100_000


def starting_lennard_jones(loader: Loader, shortest: np.ndarray) -> LennardJones:
    """`shortest` is (elements, elements) Å. One ε and σ serve all elements."""
    sigmas = (shortest.min() * np.geomspace(1, 1.6, 40) ** np.array([[1], [-1]])).round(2)
    models = [LennardJones(loader.elements, loader.edges.cutoff, sigma=s) for s in sigmas.flat]
    model, factor = _closest(models, loader)
    return dataclasses.replace(
        model, sigma=float(model.sigma), epsilon=rounded(factor * model.epsilon)
    )


def starting_morse(loader: Loader, shortest: np.ndarray) -> Morse:
    """`shortest` is (elements, elements) Å. The lengths are one multiple of it."""
    cutoff = loader.edges.cutoff
    models = [
        Morse(
            loader.elements,
            cutoff,
            stiffness=stiffness,
            lengths=as_lengths(np.minimum(stretch * shortest, 0.9 * cutoff).round(2)),
        )
        for stretch in np.linspace(1, 1.6, 13)
        for stiffness in (1.0, 1.3, 1.7, 2.2, 2.8)
    ]
    model, factor = _closest(models, loader)
    return dataclasses.replace(model, depth=rounded(factor * model.depth))


def _closest(models: Sequence[Any], loader: Loader) -> tuple[Any, float]:
    """The model whose forces, times a positive factor, come closest to the labels; and the factor.

    The models differ only in their starting parameters. Without forces the first is taken.
    """
    centers, others = loader.edges.centers, loader.edges.others
    kept = centers % (len(centers) // _MOST_EDGES + 1) == 0
    centers, others, vectors = centers[kept], others[kept], loader.edges.vectors[kept]
    atoms, rows = np.unique(centers, return_inverse=True)
    labels = loader.data.forces[atoms]
    known, distances = np.isfinite(labels), np.linalg.norm(vectors, axis=1)

    @jax.jit
    def slopes(params: Any, own: jax.Array, other: jax.Array, distances: jax.Array) -> jax.Array:
        def energies(distances: jax.Array) -> jax.Array:
            return models[0].pair_energies(params, own, other, distances)

        return jax.jvp(energies, (distances,), (jnp.ones_like(distances),))[1]

    best, factor, most_explained = models[0], 1.0, 0.0
    key, species = jax.random.key(0), (loader.species[centers], loader.species[others])
    for model in models:
        pulls = np.asarray(slopes(model.init(key), *species, distances)) / distances
        forces = np.transpose([np.bincount(rows, pulls * axis) for axis in vectors.T])[known]
        overlap, size = float(forces @ labels[known]), float(forces @ forces)
        if overlap > 0 and overlap**2 / size > most_explained:
            best, factor, most_explained = model, overlap / size, overlap**2 / size
    return best, factor
