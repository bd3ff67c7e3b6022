"""The model that a name stands for, built to suit the data."""

import dataclasses
from typing import Any, NamedTuple

import jax
import numpy as np

from potfit.data.references import References
from potfit.graph.batch import Loader
from potfit.models import Model, Sum
from potfit.models.linear import Linear
from potfit.train import defaults
from potfit.train.constraints import REFERENCES
from potfit.train.energy_zero import references_beside
from potfit.train.extensions import Extensions
from potfit.train.fast_models import build_fast_model, choose_fast_model
from potfit.train.linear.solving import Data, solve
from potfit.train.model_names import parts_of_name
from potfit.train.network_choice import choose_network
from potfit.train.settings import POOLED_LOSS, Settings
from potfit.train.terms import active_terms, resolve_terms

# A network on top of a solved model has only that model's errors left to learn.
_REMAINING_SCALE = 0.3


class Built(NamedTuple):
    """`params` are those to start from, as `Objective` has them, or None for random ones."""

    settings: Settings
    model: Model
    params: Any
    references: References


def build_named_model(
    settings: Settings,
    loaders: dict[str, Loader],
    references: References,
    seconds: float,
    scale: float,
) -> Built:
    """For a fit of about this length, whose data are `scale` times the training loader's."""
    train, names = loaders["train"], parts_of_name(settings.model)
    if names.network or not names.fast:
        settings = settings.model_copy(update=choose_network(settings, train.edges, seconds))
    if not names.fast:
        return Built(settings, defaults.build_network(settings, train), None, references)
    settings = settings.model_copy(update=choose_fast_model(settings, train, scale))
    fast = build_fast_model(settings, train)
    linear = isinstance(fast.terms[0], Linear)
    if not linear and REFERENCES not in settings.frozen:
        references = references_beside(fast, settings.seed, train, references)
    if not names.network:
        return Built(settings, fast, None, references)
    network: Any = defaults.build_network(settings, train).terms[0]
    if not linear:
        network = dataclasses.replace(network, binding_energies=())
        return Built(settings, Sum((network, *fast.terms)), None, references)
    energy_scale = defaults.rounded(_REMAINING_SCALE * network.energy_scale)
    network = dataclasses.replace(network, binding_energies=(), energy_scale=energy_scale)
    return _on_solved(Built(settings, fast, None, references), network, loaders)


def _on_solved(linear: Built, network: Model, loaders: dict[str, Loader]) -> Built:
    """The linear model is solved first and then frozen: its weights cancel each other so finely
    that the network's optimizer would wreck them."""
    settings, model, _, references = linear
    train = loaders["train"]
    unused = {name: term for name, term in settings.loss.items() if term.weight == 0}
    terms = resolve_terms({}, Extensions(), squares=True) | unused
    terms = active_terms(terms, train.data.label_counts())
    free = np.array(list(references.origins.values())) == "least squares"
    free &= REFERENCES not in settings.frozen
    by_loss = settings.model_copy(update={"select_by": POOLED_LOSS, "select_direction": "min"})
    solution = solve(model, None, Data([train], train, loaders.get("valid")), terms, free, by_loss)
    pairs = zip(references.energies.items(), solution.shifts.tolist(), strict=True)
    energies = {number: energy + shift for (number, energy), shift in pairs}

    init, members = jax.jit(network.init), settings.ensemble or 1
    starts = [
        {"model": [init(jax.random.key(seed)), *solution.params], "shifts": np.zeros(len(free))}
        for seed in range(settings.seed, settings.seed + members)
    ]
    params = jax.tree.map(
        lambda *own: np.array(own if members > 1 else own[0], settings.dtype), *starts
    )
    assert isinstance(model, Sum)
    frozen = list(dict.fromkeys([*settings.frozen, "weights"]))
    return Built(
        settings.model_copy(update={"frozen": frozen}),
        Sum((network, *model.terms)),
        params,
        References(energies, references.origins),
    )
