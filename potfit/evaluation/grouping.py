"""Sorting frames or atoms into the groups that errors are broken down by."""

import itertools
import math
from typing import Any, NamedTuple

import numpy as np

from potfit.data import Dataset
from potfit.data.elements import type_names
from potfit.data.sources.paths import natural_order
from potfit.exceptions import PotfitError
from potfit.support.wording import as_listed, suggest

BUILT_IN = ("target", "element", "force", "file")
# A field of real numbers with more values than this is cut into ranges.
MOST_REAL_VALUES = 12
_RANGES = 6
_FORCE_EDGES = (0, 0.1, 0.3, 1, 3, 10)  # eV/Å
_FIELD = "field:"


class Category(NamedTuple):
    """`order` sorts the groups of one key. `name` is None for what lacks the field."""

    order: tuple[Any, ...]
    name: Any


class Grouping(NamedTuple):
    """`codes`, (frames,) or (atoms,), index `groups`."""

    groups: list[Category]
    codes: np.ndarray
    per_atom: bool


def field_of(key: str) -> str | None:
    """The field that a key names. "field:element" reaches a field that a built-in key hides."""
    return None if key in BUILT_IN else key.removeprefix(_FIELD)


def require_key(key: str, fields: set[str]) -> str:
    """The key as it is spelled here. Raise unless errors can be broken down by it."""
    key = as_listed(key, [*BUILT_IN, *fields])
    if not isinstance(key, str) or field_of(key) not in {None, *fields}:
        raise PotfitError(
            f"The errors cannot be broken down by {key!r}: no frame has such a field. "
            + suggest(str(key), [*BUILT_IN, *sorted(fields)])
        )
    return key


def fields_in(data: Dataset) -> set[str]:
    return {*data.frame_fields, *data.atom_fields}


def group_by(data: Dataset, key: str, in_ranges: bool = True) -> Grouping:
    """With `in_ranges`, a field of many real values is cut into ranges of about equal counts."""
    if key == "target":
        return Grouping([Category((), None)], np.zeros(len(data), int), False)
    if key == "element":
        groups = [Category((number,), name) for number, name in type_names(data).items()]
        return Grouping(groups, np.searchsorted(data.elements, data.numbers), True)
    if key == "force":
        names = [f"{low:g} to {high:g} eV/Å" for low, high in itertools.pairwise(_FORCE_EDGES)]
        names.append(f"{_FORCE_EDGES[-1]:g} eV/Å or more")
        lengths = np.sqrt(np.nansum(data.forces**2, axis=1))
        groups = [Category((index,), name) for index, name in enumerate(names)]
        return Grouping(groups, np.searchsorted(_FORCE_EDGES, lengths, side="right") - 1, True)
    if key == "file":
        return Grouping([_group(s.name) for s in data.sources], data.origins[:, 0], False)
    name = str(field_of(key))
    per_atom = name in data.atom_fields and name not in data.frame_fields
    if per_atom:
        values: list[Any] = []
        for own, size in zip(data.atom_fields[name], data.atom_counts.tolist(), strict=True):
            values += [None] * size if own is None else own.tolist()
    else:
        values = list(data.frame_fields.get(name, [None] * len(data)))
    slots: dict[Any, int] = {}
    codes = np.array([slots.setdefault(plain(value), len(slots)) for value in values], int)
    if in_ranges and is_continuous(list(slots)):
        numbers = np.array([np.nan if value is None else value for value in slots], float)
        return _in_ranges(numbers[codes], per_atom)
    return Grouping(list(map(_group, slots)), codes, per_atom)


def is_continuous(names: list[Any]) -> bool:
    """Whether these values of a field are too many real numbers to list."""
    kinds = [type(name) for name in names if name is not None]
    return len(kinds) > MOST_REAL_VALUES and float in kinds and set(kinds) <= {int, float}


def plain(value: Any) -> Any:
    """A field's value as text, a finite number or None."""
    value = value.tolist() if isinstance(value, np.ndarray | np.generic) else value
    if isinstance(value, float) and not math.isfinite(value):
        return None if math.isnan(value) else str(value)
    return value if value is None or isinstance(value, str | int | float) else str(value)


def _group(name: Any) -> Category:
    if name is None:
        return Category((2,), None)
    return Category((1, *natural_order(name)) if isinstance(name, str) else (0, name), name)


def _in_ranges(values: np.ndarray, per_atom: bool) -> Grouping:
    shares = np.linspace(0, 1, _RANGES + 1)[1:-1]
    edges = np.unique(np.nanquantile(values, shares, method="higher"))
    codes = np.where(np.isnan(values), len(edges) + 1, np.searchsorted(edges, values, "right"))
    used, codes = np.unique(codes, return_inverse=True)
    spread = np.nanmax(values) - np.nanmin(values)
    digits = 3 + max(math.ceil(math.log10(np.nanmax(np.abs(values)) / spread)), 1)
    groups = []
    for index in range(len(used)):
        own = values[codes == index]
        name = f"{own.min():.{digits}g} to {own.max():.{digits}g}"
        groups.append(_group(None) if np.isnan(own[0]) else Category((0, index), name))
    return Grouping(groups, codes, per_atom)
