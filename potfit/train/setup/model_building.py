"""The model that a name stands for, built to suit the data."""

import dataclasses
from collections.abc import Sequence
from typing import Any, NamedTuple

import jax
import numpy as np

from potfit.data.references import References
from potfit.exceptions import PotfitError
from potfit.graph.batch import Loader
from potfit.inference.derivatives import pair_gradients
from potfit.models import ACE, EAM, LennardJones, Model, Morse, PairSpline, Sum
from potfit.models.basis.lengths import as_lengths
from potfit.models.eam import starting_density
from potfit.support.machine import device_profile
from potfit.train.linear.rows import Anchors
from potfit.train.linear.solving import Data, Solution, require_memory, solve
from potfit.train.settings.groups import (
    LEAST_SQUARES,
    POOLED_LOSS,
    REFERENCES,
    BatchSettings,
    ModelSettings,
    Settings,
)
from potfit.train.settings.hooks import Hooks
from potfit.train.settings.schema import parts_of_name
from potfit.train.settings.terms import active_terms, resolve_terms
from potfit.train.setup import defaults
from potfit.train.setup.anchors import anchors_for
from potfit.train.setup.defaults import choose_network, rounded
from potfit.train.setup.energy_zero import binding_energies, estimate_lone_atoms, references_beside
from potfit.train.setup.extent import Extent

# A network on top of a solved model has only that model's errors left to learn.
_REMAINING_SCALE = 0.3
_MOST_STARTING_UNKNOWNS = 4000
_KNOTS = 24
# For each element, and for all together, since the memory grows with the square of their sum.
_MOST_FUNCTIONS, _MOST_UNKNOWNS, _FEWEST_FUNCTIONS = 800, 3000, 20
_LABELS_PER_UNKNOWN = 10
_STARTING_SECONDS = 15.0
_MOST_EDGES = 100_000


class Built(NamedTuple):
    """`params` are those to start from, as `Objective` has them, or None for random ones.
    `anchors` are for least squares."""

    settings: Settings
    model: Model
    params: Any
    references: References
    anchors: Anchors | None = None


def build_named_model(
    settings: Settings,
    loaders: dict[str, Loader],
    references: References,
    extent: Extent,
    sample: defaults.Sample,
    seconds: float,
    scale: float,
) -> Built:
    """For a fit of about this length, whose data are `scale` times the training loader's."""
    train, names = loaders["train"], parts_of_name(settings.model)
    lone = estimate_lone_atoms(train.data, extent, references)
    binding = binding_energies(train.data, lone)
    if names.network or not names.fast:
        settings = settings.model_copy(update=choose_network(settings, train.edges, seconds))
        network = defaults.build_network(settings, train, extent, sample)
    if not names.fast:
        return Built(settings, Sum((network.bound_by(binding), extent.core)), None, lone)

    settings = settings.model_copy(update=choose_fast_model(settings, train, scale))
    term = build_fast_model(settings, train, extent)
    fast, direct = Sum((term, extent.core)), settings.optimizer == LEAST_SQUARES
    start, zero = None, _values(lone)
    is_open = np.array(list(lone.origins.values())) == "least squares"
    is_open &= REFERENCES not in settings.frozen
    # `binding` becomes what the fast model leaves of the way down from lone atoms.
    if isinstance(term, ACE) and (direct or names.network):
        anchors = anchors_for(train.data, extent, binding)
        if direct:
            return Built(settings, fast, None, lone, anchors)
        solution = _solve(fast, settings, loaders, zero, is_open, anchors)
        start, binding = solution.params, solution.shifts
    elif (isinstance(term, EAM) and _is_small(term.pair, settings, train)) or (
        isinstance(term, PairSpline) and names.network
    ):
        pair = Sum((term.pair if isinstance(term, EAM) else term, extent.core))
        solution = _solve(pair, settings, loaders, zero + binding, np.ones(len(zero), bool))
        start, binding = solution.params, binding + solution.shifts
    else:
        if not isinstance(term, ACE | PairSpline) and REFERENCES not in settings.frozen:
            references = references_beside(fast, settings.seed, train, references)
        if not names.network:
            return Built(settings, fast, None, references)
        network = network.bound_by(_values(references) - zero)
        return Built(settings, Sum((network, *fast.terms)), None, lone)

    # Where the data reach to lone atoms, a constant belongs to the reference energy.
    energies = dict(zip(lone.energies, (zero + is_open * binding).tolist(), strict=True))
    lone, binding = References(energies, lone.origins), ~is_open * binding
    if isinstance(term, EAM):
        start[0], binding = term.like_pair(start[0]["weights"], binding), 0 * binding
    else:
        # Linear weights cancel each other so finely that the network's optimizer would wreck them.
        frozen = list(dict.fromkeys([*settings.frozen, "weights"]))
        settings = settings.model_copy(update={"frozen": frozen})
    if not names.network:
        return Built(settings, fast, _starts(settings, None, start, len(zero)), lone)
    energy_scale = defaults.rounded(_REMAINING_SCALE * network.energy_scale)
    network = dataclasses.replace(network.bound_by(binding), energy_scale=energy_scale)
    params = _starts(settings, network, start, len(zero))
    return Built(settings, Sum((network, *fast.terms)), params, lone)


def _is_small(model: PairSpline, settings: BatchSettings, train: Loader) -> bool:
    """Whether solving it is cheap enough to be a mere start."""
    try:
        require_memory(model, [train.data], settings)
    except PotfitError:
        return False
    return len(model.elements) ** 2 * model.knots <= _MOST_STARTING_UNKNOWNS


def _values(references: References) -> np.ndarray:
    return np.array(list(references.energies.values()))


def _solve(
    model: Model,
    settings: Settings,
    loaders: dict[str, Loader],
    zero: np.ndarray,
    free: np.ndarray,
    anchors: Anchors | None = None,
) -> Solution:
    """Least squares with its own default loss, counted from these reference energies in eV."""
    train = loaders["train"]
    for loader in loaders.values():
        loader.count_from(zero)
    unused = {name: term for name, term in settings.loss.items() if term.weight == 0}
    terms = resolve_terms({}, Hooks(), squares=True) | unused
    terms = active_terms(terms, train.data.label_counts())
    by_loss = settings.model_copy(update={"select_by": POOLED_LOSS, "select_direction": "min"})
    data = Data([train], train, loaders.get("valid"), anchors)
    return solve(model, None, data, terms, free, by_loss)


def _starts(settings: Settings, network: Model | None, solved: list[Any], elements: int) -> Any:
    """For each member a random network, if there is one, and the solved terms."""
    init, members = network and jax.jit(network.init), settings.ensemble or 1
    starts = [
        {
            "model": [init(jax.random.key(seed)), *solved] if init else solved,
            "shifts": np.zeros(elements),
        }
        for seed in range(settings.seed, settings.seed + members)
    ]
    return jax.tree.map(
        lambda *own: np.array(own if members > 1 else own[0], settings.dtype), *starts
    )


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
