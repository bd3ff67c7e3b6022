"""The total charge and the spin that frames state."""

import contextlib
from collections.abc import Collection, Mapping
from typing import Any

import numpy as np

from potfit.data.dataset import Dataset
from potfit.exceptions import PotfitError

# The total charge in e, and how far the multiplicity lies above the lowest that the number of
# electrons allows. So a closed shell and a plain radical both have 0, and a triplet has 2.
State = tuple[float, float]

_CHARGE = ("charge", "total_charge", "tot_charge", "net_charge", "totalcharge", "molecular_charge")
_MULTIPLICITY = ("spin", "mult", "multiplicity", "spin_multiplicity")
_SPIN = (*_MULTIPLICITY, "total_spin", "uhf", "nupdown")
# Values that add up to the total charge: of two fragments, and of the atoms.
_FRAGMENT_CHARGES = ("chargeA", "chargeB")
_ATOM_CHARGES = ("initial_charges", "formal_charges", "mbis_charges")
_NAMES = {name.lower() for name in _CHARGE + _SPIN + _FRAGMENT_CHARGES}
# Those that a stream must read for this check.
STATE_FIELDS = (
    *(case(name) for name in _CHARGE + _SPIN for case in (str, str.capitalize, str.upper)),
    *_FRAGMENT_CHARGES,
    *_ATOM_CHARGES,
)


def states(dataset: Dataset) -> np.ndarray:
    """(frames, 2) each frame's `State`. One that states none is neutral, with the lowest spin."""
    return np.nan_to_num(stated_states(dataset))


def stated_states(dataset: Dataset) -> np.ndarray:
    """(frames, 2) the same, with NaN for what a frame does not state."""
    charges = _charges(dataset.frame_fields, len(dataset))
    for name in _ATOM_CHARGES:
        if name in dataset.atom_fields:
            sums = _totals(dataset.atom_fields[name]).round()
            charges = np.where(np.isnan(charges), sums, charges)
    protons = np.bincount(dataset.frame_of_atom, dataset.numbers, len(dataset))
    found = _with_spins(charges, dataset.frame_fields, protons)
    # A lone atom has the spin of its ground state, whatever that of the other frames.
    found[dataset.atom_counts == 1, 1] = np.nan
    return found


def ambiguous_spins(dataset: Dataset) -> np.ndarray:
    """The frames whose "spin" of 1 may be a singlet or a triplet, since others like them have 0."""
    spins = _stated(dataset.frame_fields, ("spin",), len(dataset))
    protons = np.bincount(dataset.frame_of_atom, dataset.numbers, len(dataset))
    even = ((protons - states(dataset)[:, 0]) % 2 == 0) & (dataset.atom_counts > 1)
    return np.flatnonzero(even & (spins == 1) & (even & (spins == 0)).any())


def stated_state(info: Mapping[str, Any], numbers: np.ndarray) -> np.ndarray:
    """(2,) the same for a structure in ASE, whose spin must be a multiplicity."""
    fields = {str(name): [value] for name, value in info.items() if str(name).lower() in _NAMES}
    if not fields:
        return np.full(2, np.nan)
    for name, column in fields.items():
        if column[0] is not None and not np.isfinite(_totals(column)[0]):
            raise PotfitError(f"atoms.info[{name!r}] is {column[0]!r}. Give a number.")
    state = _with_spins(_charges(fields, 1), fields, np.array([numbers.sum()]))[0]
    state[1] = state[1] if len(numbers) > 1 else 0
    electrons, spin = numbers.sum() - np.nan_to_num(state[0]), _stated(fields, _MULTIPLICITY, 1)[0]
    if state[1] > 0 and (electrons + spin) % 2 == 0:
        raise PotfitError(
            f"{electrons:g} electrons cannot have the multiplicity {spin:g}. Give 2S + 1 as "
            "atoms.info['spin'], and check the charge."
        )
    return state


def settle_states(stated: np.ndarray, known: Collection[State], place: Any) -> np.ndarray:
    """(frames, 2) states that are all `known` to a potential, or else an error.

    What is not stated is the potential's only value, or else 0. `place(frame)` names a frame.
    """
    table = np.array(list(known), float).reshape(-1, 2)
    usual = np.where((table == table[:1]).all(axis=0), table[:1].sum(axis=0), 0)
    found = np.where(np.isnan(stated), usual, stated)
    unknown = ~(found[:, None] == table).all(axis=2).any(axis=1)
    for frame in np.flatnonzero(unknown)[: len(table) > 0]:
        raise PotfitError(
            f"{place(frame)} has {describe_states([found[frame]])}, but the potential has seen "
            f"only {describe_states(table)}. Fit one to frames in that state."
        )
    return found


def require_stated(state: np.ndarray, known: Collection[State], remedy: str) -> None:
    """Raise if `state` (2,) lacks a value in which the `known` states differ."""
    for index, name in enumerate(("charge", "spin")):
        if np.isnan(state[index]) and len({own[index] for own in known}) > 1:
            raise PotfitError(
                f"The potential knows {describe_states(known)}, so it needs the {name}. "
                + remedy.format(name)
            )


def describe_states(found: Any) -> str:
    """Such as "charge 0, charge +1 with a multiplicity 2 above the lowest"."""
    return ", ".join(
        f"charge {charge:{'+' if charge else ''}g}"
        + (f" with a multiplicity {spin:g} above the lowest" if spin else "")
        for charge, spin in found
    )


def first_of_each_state(dataset: Dataset) -> dict[str, int]:
    """For each combination of charge and spin, a name for it and its first frame."""
    found, frames = np.unique(states(dataset), axis=0, return_index=True)
    return {f"state {state}": int(frame) for state, frame in zip(found, frames, strict=True)}


def _charges(fields: Mapping[str, Any], count: int) -> np.ndarray:
    charges = _stated(fields, _CHARGE, count)
    if all(name in fields for name in _FRAGMENT_CHARGES):
        sums = sum(_totals(fields[name]) for name in _FRAGMENT_CHARGES)
        charges = np.where(np.isnan(charges), sums, charges)
    return charges


def _with_spins(charges: np.ndarray, fields: Mapping[str, Any], protons: np.ndarray) -> np.ndarray:
    """Files count the spin as 2S + 1 or as 2S, and the number of electrons tells which."""
    spins, halves = (_stated(fields, names, len(charges)) for names in (_SPIN, ("total_spin",)))
    spins = np.where(np.isnan(halves), spins, 2 * halves)
    spins = np.where(spins % 1 == 0.5, 2 * spins, spins).round()
    lowest = 1 + (protons - np.nan_to_num(charges).round()) % 2
    return np.column_stack([charges.round(1), 2 * np.ceil((spins - lowest) / 2).clip(0)]) + 0.0


def _stated(fields: Mapping[str, Any], names: tuple[str, ...], count: int) -> np.ndarray:
    """(frames,) the number under any of some names, in any letter case; NaN if there is none."""
    values = np.full(count, np.nan)
    for name, column in fields.items():
        if name.lower() in names:
            values = np.where(np.isnan(values), _totals(column), values)
    return values


def _totals(column: Any) -> np.ndarray:
    """(frames,) the sum of each frame's numbers in a field; NaN where it has none."""
    totals = np.full(len(column), np.nan)
    for frame, value in enumerate(column):
        with contextlib.suppress(TypeError, ValueError):
            totals[frame] = value.sum() if isinstance(value, np.ndarray) else value
    return totals
