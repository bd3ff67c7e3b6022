"""The charges and spins of a fit's frames, and the energy that each such state adds to a frame."""

import dataclasses
from typing import Any

import numpy as np

from potfit.data import Dataset
from potfit.data.labels import ENERGY
from potfit.data.states import State, settle_states, stated_states, states
from potfit.models import Polar, Sum
from potfit.models.protocol import abilities_of
from potfit.support.limits import MOST_STATES, require_within
from potfit.train.settings.groups import Settings
from potfit.train.settings.hooks import Hooks
from potfit.train.settings.schema import parts_of_name


def takes_states(settings: Settings, hooks: Hooks, streams: bool) -> bool:
    """Whether the model of this fit can tell charges and spins apart."""
    if streams or hooks.topology:
        return False
    if model := hooks.start_from.model if hooks.start_from else hooks.model:
        return "states" in abilities_of(model).inputs
    return not parts_of_name(settings.model).fast


def state_energies(train: Dataset, hooks: Hooks, several: bool) -> dict[State, float]:
    """eV for each state: what the formulas leave of the energies, such as that of ionisation.

    It is 0 for the state that is closest to neutral. If `several` cannot be told apart, there are
    none for such frames.
    """
    start = hooks.start_from
    if start and (len(start.states) > 1 or "mesh" in start.abilities.inputs):
        return dict(start.states)
    found = states(train)
    known = sorted(set(map(tuple, found.tolist())), key=lambda s: (abs(s[0]), s))
    if hooks.topology or (len(known) > 1 and not several):
        return {}
    remedy = "Round the charges, or fit a potential to a part of the states."
    require_within(len(known), MOST_STATES, "The number of different charges and spins", remedy)
    labelled = ENERGY.counts_in(train)
    if len(known) == 1 or not labelled.any():
        return dict.fromkeys(known, 0.0)
    columns = np.column_stack([(found[:, None] == known[1:]).all(axis=2), train.energies])[labelled]
    formulas = train.compositions()[labelled]
    columns -= formulas @ np.linalg.lstsq(formulas, columns)[0]
    # What the formulas explain as well stays with the elements.
    left = columns[:, :-1]
    energies = np.linalg.solve(
        left.T @ left + 1e-3 * np.eye(len(known) - 1), left.T @ columns[:, -1]
    )
    return dict(zip(known, [0.0, *energies.round(3).tolist()], strict=True))


def with_electrons(model: Any, settings: Settings, known: tuple[State, ...]) -> Any:
    """A sum that begins with a new network, which gets these states and the charges asked for."""
    polar = settings.long_range or settings.also_fit
    if not polar and len(known) < 2:
        return model
    network = dataclasses.replace(model.terms[0], states=known)
    if polar:
        further = {"long_range": settings.long_range, "labels": tuple(settings.also_fit)}
        network = Polar(**vars(network), **further)  # type: ignore[arg-type]
    return Sum((network, *model.terms[1:]))


def less_state_energies(data: Dataset, energies: dict[State, float]) -> Dataset:
    """The frames as the model learns them. A state that training lacks is an error."""
    if not energies:
        return data
    found = settle_states(stated_states(data), energies, data.place)
    offsets = np.array([energies[charge, spin] for charge, spin in found.tolist()])
    return dataclasses.replace(data, energies=data.energies - offsets) if offsets.any() else data
