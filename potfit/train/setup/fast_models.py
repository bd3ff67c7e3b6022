"""Building the pair, eam and ace models to suit the data."""

import dataclasses
from collections.abc import Sequence
from typing import Any

import jax
import numpy as np

from potfit.graph.batch import Loader
from potfit.inference.derivatives import pair_gradients
from potfit.models import ACE, EAM, LennardJones, Model, Morse, PairSpline
from potfit.models.basis.lengths import as_lengths
from potfit.models.eam import starting_density
from potfit.support.profile import device_profile
from potfit.train.settings.groups import ModelSettings, Settings
from potfit.train.settings.model_names import parts_of_name
from potfit.train.setup import defaults
from potfit.train.setup.defaults import rounded
from potfit.train.setup.extent import Extent

_KNOTS = 24
# For each element, and for all together, since the memory grows with the square of their sum.
_MOST_FUNCTIONS, _MOST_UNKNOWNS, _FEWEST_FUNCTIONS = 800, 3000, 20
_LABELS_PER_UNKNOWN = 10
_STARTING_SECONDS = 15.0
_MOST_EDGES = 100_000


def choose_fast_model(settings: Settings, loader: Loader, scale: float) -> dict[str, Any]:
    """The settings of the fast model that are open. The data are `scale` times the loader's."""
    name, form = parts_of_name(settings.model).fast, settings.pair_form or "spline"
    chosen: dict[str, Any] = {"pair_form": form} if name == "pair" else {}
    if name == "eam" or (name == "pair" and form == "spline"):
        chosen["knots"] = settings.knots or _KNOTS
    if name == "ace":
        chosen["body_order"] = settings.body_order or 5
        chosen["basis_size"] = settings.basis_size or _basis_size(settings, loader, scale)
    return chosen


def build_fast_model(settings: ModelSettings, loader: Loader, extent: Extent) -> Model:
    """That of the resolved settings, without its core."""
    elements, edges, name = loader.elements, loader.edges, parts_of_name(settings.model).fast
    cutoff, atoms, starts = edges.cutoff, len(edges.neighbor_counts), extent.shortest
    # Beads on priors get no core, so their splines must go on rising.
    closest = () if settings.priors else extent.closest
    if name == "ace":
        assert settings.basis_size and settings.body_order
        neighbors = defaults.rounded(max(edges.neighbor_counts.mean(), 1.0))
        degree = min(settings.max_degree or 5, 6)
        sizes = settings.basis_size, settings.body_order, degree
        return ACE(elements, cutoff, *sizes, as_lengths(starts), neighbors)
    if name == "eam":
        own, other = loader.species[edges.centers], loader.species[edges.others]
        places = (edges.lengths - starts[own, other]) / (cutoff - starts[own, other])
        density = defaults.rounded(max(starting_density(places).sum() / atoms, 0.01))
        return EAM(elements, cutoff, settings.knots or _KNOTS, as_lengths(starts), density, closest)
    if settings.pair_form == "lennard_jones":
        return starting_lennard_jones(loader, starts)
    if settings.pair_form == "morse":
        return starting_morse(loader, starts)
    return PairSpline(elements, cutoff, settings.knots or _KNOTS, as_lengths(starts), closest)


def _basis_size(settings: Settings, loader: Loader, scale: float) -> int:
    """What the labels can determine, and what the budget can pay for."""
    labels, elements = scale * sum(loader.data.label_counts().values()), len(loader.elements)
    size = min(labels / _LABELS_PER_UNKNOWN / elements, _MOST_UNKNOWNS / elements, _MOST_FUNCTIONS)
    if settings.time:
        share = 0.2 if parts_of_name(settings.model).network else 0.7
        seconds = share * (settings.time - _STARTING_SECONDS)
        size = min(size, seconds * device_profile().basis_rate / (scale * len(loader.species)))
    return max(int(size), _FEWEST_FUNCTIONS)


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
    def gradients(params: Any, own: jax.Array, other: jax.Array, distances: jax.Array) -> jax.Array:
        return pair_gradients([(models[0], params)], own, other, distances)[1]

    best, factor, most_explained = models[0], 1.0, 0.0
    key, species = jax.random.key(0), (loader.species[centers], loader.species[others])
    for model in models:
        pulls = np.asarray(gradients(model.init(key), *species, distances)) / distances
        forces = np.transpose([np.bincount(rows, pulls * axis) for axis in vectors.T])[known]
        overlap, size = float(forces @ labels[known]), float(forces @ forces)
        if overlap > 0 and overlap**2 / size > most_explained:
            best, factor, most_explained = model, overlap / size, overlap**2 / size
    return best, factor
