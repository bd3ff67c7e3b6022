"""Tables with a length for each pair of elements, as fields of a model."""

import dataclasses
from typing import Any

import numpy as np
from ase.data import covalent_radii

from potfit.exceptions import PotfitError

Lengths = tuple[tuple[float, ...], ...]
_SMALLEST_METAL = 1.1  # Å, of the covalent radius


def bond_lengths(elements: tuple[int, ...]) -> np.ndarray:
    """(elements, elements) Å, the sums of the covalent radii."""
    radii = covalent_radii[list(elements)]
    return radii[:, None] + radii


def are_metals(elements: tuple[int, ...]) -> np.ndarray:
    """(elements, elements) whether both are so large that they can stand in for each other."""
    large = covalent_radii[list(elements)] > _SMALLEST_METAL
    return large[:, None] & large


def as_lengths(table: np.ndarray) -> Lengths:
    """Plain values, so that the model can be compared and stored."""
    return tuple(map(tuple, table.tolist()))


def settle_lengths(model: Any, field: str, share: float, longest: float) -> None:
    """Check a field of a frozen model, or fill it with a share of the bond lengths if empty."""
    default, given = (
        np.minimum(share * bond_lengths(model.elements), longest),
        getattr(model, field),
    )
    try:
        table = np.array(given, dtype=float) if len(given) else default
    except (TypeError, ValueError):
        table = np.zeros(0)
    if table.shape != default.shape or not np.all(
        (table == table.T) & (table > 0) & (table <= longest)
    ):
        raise PotfitError(
            f"The {field} of {type(model).__name__} must be a symmetric table of shape "
            f"{default.shape}, with lengths above 0 and up to {longest:g} Å for a cutoff of "
            f"{model.cutoff:g} Å."
        )
    object.__setattr__(model, field, as_lengths(table))


def seeing_down_to(model: Any, nearest: np.ndarray) -> Any:
    """The model with `closest` distances that are at most `nearest` (elements, elements) Å."""
    if not model.closest:
        return model
    count = len(model.elements)
    return dataclasses.replace(
        model, closest=as_lengths(np.minimum(nearest[:count, :count], model.closest))
    )
