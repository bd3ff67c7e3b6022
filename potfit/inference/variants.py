"""Forms of a potential that give the same energies more cheaply, or with other outputs."""

import dataclasses
from collections.abc import Callable, Iterable
from functools import partial
from typing import Any

import numpy as np

from potfit.data.states import State, require_stated, settle_states
from potfit.inference.estimator import stored_estimator
from potfit.models.equivariant.states import network_in_state
from potfit.models.protocol import with_network
from potfit.potential import Potential


def state_of(potential: Potential, stated: np.ndarray, place: str, remedy: str) -> State:
    """The state that is meant by `stated` (2,). The `remedy` has {} for what is missing."""
    require_stated(stated, potential.states, remedy)
    charge, spin = settle_states(stated[None], potential.states, lambda _: place)[0].tolist()
    return charge, spin


def in_state(potential: Potential, state: State) -> Potential:
    """The potential for just one of its states."""
    if len(potential.states) < 2:
        return potential
    changed = _changed(potential, partial(network_in_state, state))
    return dataclasses.replace(changed, states={state: potential.states[state]})


def with_labels(potential: Potential, names: Iterable[str]) -> Potential:
    """A potential whose network has charges, predicting these labels."""
    return _changed(
        potential, lambda own, params: (dataclasses.replace(own, labels=tuple(names)), params)
    )


def for_dynamics(potential: Potential) -> Potential:
    """Without the charges and dipoles that its energy does not need."""
    if not has_charges(potential):
        return potential
    if potential.abilities.network.long_range:
        return with_labels(potential, ())
    return _changed(potential, lambda own, params: own.without_charges(params))


def has_charges(potential: Potential) -> bool:
    return hasattr(potential.abilities.network, "without_charges")


def _changed(potential: Potential, change: Callable[..., Any]) -> Potential:
    """The features stay as they were, and so the uncertainty does."""
    model, params = with_network(potential.model, potential.params, change)
    changed = dataclasses.replace(potential, model=model, params=params)
    estimator = stored_estimator(potential)
    return estimator.attach_to(changed) if estimator else changed
