"""The total charge and the spin that frames state."""

import contextlib

import numpy as np

from potfit.data.dataset import Dataset

_CHARGE = ("charge", "total_charge", "tot_charge", "net_charge", "totalcharge", "molecular_charge")
_SPIN = ("spin", "total_spin", "mult", "multiplicity", "spin_multiplicity", "uhf", "nupdown")
# Values that add up to the total charge: of two fragments, and of the atoms.
_FRAGMENT_CHARGES = ("chargeA", "chargeB")
_ATOM_CHARGES = ("initial_charges", "formal_charges", "mbis_charges")
# Those that a stream must read for this check.
STATE_FIELDS = (
    *(case(name) for name in _CHARGE + _SPIN for case in (str, str.capitalize, str.upper)),
    *_FRAGMENT_CHARGES,
    *_ATOM_CHARGES,
)


def states(dataset: Dataset) -> np.ndarray:
    """(frames, 2) the total charge, and the spin as its file counts it, or NaN.

    A frame that states no charge is neutral.
    """
    charges, fields = _stated(dataset, _CHARGE), dataset.frame_fields
    if all(name in fields for name in _FRAGMENT_CHARGES):
        sums = sum(_totals(fields[name]) for name in _FRAGMENT_CHARGES)
        charges = np.where(np.isnan(charges), sums, charges)
    for name in _ATOM_CHARGES:
        if name in dataset.atom_fields:
            sums = _totals(dataset.atom_fields[name]).round()
            charges = np.where(np.isnan(charges), sums, charges)
    return np.column_stack([np.nan_to_num(charges), _stated(dataset, _SPIN)]).round(1) + 0.0


def first_of_each_state(dataset: Dataset) -> dict[str, int]:
    """For each combination of charge and spin, a name for it and its first frame."""
    found, frames = np.unique(np.nan_to_num(states(dataset), nan=-1), axis=0, return_index=True)
    return {f"state {state}": int(frame) for state, frame in zip(found, frames, strict=True)}


def _stated(dataset: Dataset, names: tuple[str, ...]) -> np.ndarray:
    """(frames,) the number under any of some names, in any letter case; NaN if there is none."""
    values = np.full(len(dataset), np.nan)
    for name, column in dataset.frame_fields.items():
        if name.lower() in names:
            values = np.where(np.isnan(values), _totals(column), values)
    return values


def _totals(column: np.ndarray) -> np.ndarray:
    """(frames,) the sum of each frame's numbers in a field; NaN where it has none."""
    totals = np.full(len(column), np.nan)
    for frame, value in enumerate(column):
        with contextlib.suppress(TypeError, ValueError):
            totals[frame] = value.sum() if isinstance(value, np.ndarray) else value
    return totals
