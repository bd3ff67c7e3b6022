"""The model that a name stands for, built to suit the data."""

import dataclasses
from typing import Any, NamedTuple

import jax
import numpy as np

from potfit.data.references import References
from potfit.exceptions import PotfitError
from potfit.graph.batch import Loader
from potfit.models import ACE, EAM, Model, PairSpline, Sum
from potfit.train.linear.rows import Anchors
from potfit.train.linear.solving import Data, Solution, require_memory, solve
from potfit.train.settings.groups import (
    LEAST_SQUARES,
    POOLED_LOSS,
    REFERENCES,
    BatchSettings,
    Settings,
)
from potfit.train.settings.hooks import Hooks
from potfit.train.settings.model_names import parts_of_name
from potfit.train.settings.terms import active_terms, resolve_terms
from potfit.train.setup import defaults
from potfit.train.setup.anchors import anchors_for
from potfit.train.setup.defaults import choose_network
from potfit.train.setup.energy_zero import binding_energies, estimate_lone_atoms, references_beside
from potfit.train.setup.extent import Extent
from potfit.train.setup.fast_models import build_fast_model, choose_fast_model

# A network on top of a solved model has only that model's errors left to learn.
_REMAINING_SCALE = 0.3
_MOST_STARTING_UNKNOWNS = 4000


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
    seconds: float,
    scale: float,
) -> Built:
    """For a fit of about this length, whose data are `scale` times the training loader's."""
    train, names = loaders["train"], parts_of_name(settings.model)
    lone = estimate_lone_atoms(train.data, extent, references)
    binding = binding_energies(train.data, lone)
    if names.network or not names.fast:
        settings = settings.model_copy(update=choose_network(settings, train.edges, seconds))
        network = defaults.build_network(settings, train, extent)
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
