"""Checks of the numbers that users pass."""

import math
import numbers
from typing import Any

from potfit.exceptions import PotfitError


def require_positive(**values: Any) -> None:
    """Raise unless each is a finite number above zero."""
    for name, value in values.items():
        if not isinstance(value, numbers.Real) or not 0 < float(value) < math.inf:
            raise PotfitError(f"{name} must be a positive number, not {value!r}.")


def require_whole(least: int, **values: Any) -> None:
    """Raise unless each is a whole number of at least `least`."""
    for name, value in values.items():
        if not isinstance(value, numbers.Integral) or int(value) < least:
            raise PotfitError(f"{name} must be a whole number from {least}, not {value!r}.")
