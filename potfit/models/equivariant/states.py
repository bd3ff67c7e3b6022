"""The weights by which a network tells total charges and spins apart."""

import dataclasses
from typing import Any

import jax.numpy as jnp

from potfit.data.states import State

# Each of these tables has a row for each element, and its partner has one for each state.
BY_STATE = {
    "neighbor_gains": "state_gains",
    "embedding": "state_embedding",
    "element_biases": "state_biases",
}


def with_state_shapes(shapes: Any, states: int) -> Any:
    """The shapes of the weights by group and name, with those for so many states."""
    return {
        group: own | {BY_STATE[n]: (states, own[n][1]) for n in BY_STATE if n in own and states > 1}
        for group, own in shapes.items()
    }


def with_state_rows(params: Any) -> Any:
    """The weights, with the rows of the states below those of the elements."""
    return {
        group: own | {n: jnp.vstack([own[n], own[BY_STATE[n]]]) for n in BY_STATE if n in own}
        for group, own in params.items()
    }


def network_in_state(state: State, model: Any, params: Any) -> tuple[Any, Any]:
    """A network for just this state, which needs no input. `params` may have an axis of members."""
    if len(model.states) < 2:
        return model, params
    row, folded = model.states.index(state), {group: dict(own) for group, own in params.items()}
    for own in folded.values():
        for name in BY_STATE.keys() & own.keys():
            own[name] = own[name] + own.pop(BY_STATE[name])[..., [row], :] / model.element_scale
    return dataclasses.replace(model, states=(state,)), folded
