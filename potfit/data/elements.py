"""From the names and type numbers in files to atomic numbers."""

from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING

import numpy as np
from ase.data import atomic_numbers, chemical_symbols

from potfit.exceptions import PotfitError
from potfit.support.wording import spell_option

if TYPE_CHECKING:
    from potfit.data.dataset import Dataset

HEAVIEST = len(chemical_symbols) - 1
# The per-atom field that holds the names of beads.
NAME_FIELD = "bead"


def atomic_number(element: str | int) -> int:
    """The atomic number of a symbol in any letter case, or of an atomic number."""
    text = str(element).strip()
    number = int(text) if text.isdecimal() else atomic_numbers.get(text.capitalize(), 0)
    if not 1 <= number <= HEAVIEST:
        raise PotfitError(f"{element!r} is no chemical element. Give a symbol such as Cu.")
    return number


def is_symbol(name: str) -> bool:
    """Whether a name is an element's symbol, in any letter case."""
    return atomic_numbers.get(name.capitalize(), 0) > 0


def type_names(data: "Dataset") -> dict[int, str]:
    """For each atomic number of a data set its symbol, or the one bead that it stands in for."""
    names = {number: chemical_symbols[number] for number in data.elements}
    column = data.atom_fields.get(NAME_FIELD)
    if column is not None and all(own is not None and own.dtype.kind == "U" for own in column):
        pairs = set(zip(data.numbers.tolist(), np.concatenate(column).tolist(), strict=True))
        names |= pairs if len(pairs) == len(names) else ()
    return names


def numbers_of_types(
    types: Iterable[object], elements: Mapping[str, str] | None, place: str, first_type: int = 1
) -> np.ndarray:
    """Atomic numbers (atoms,) of a file's symbols, labels or type numbers.

    `elements` is the user's map. Its keys "#0", "#1", ... stand for a list, which counts from the
    format's `first_type`. A bare number is never taken for an atomic number: most are types.
    """
    names = [str(name) for name in types]
    known = {}
    for name in dict.fromkeys(names):
        symbol = name
        if elements and name in elements:
            symbol = elements[name]
        elif elements and name.isdecimal():
            symbol = elements.get(f"#{int(name) - first_type}", name)
        known[name] = atomic_numbers.get(symbol.capitalize(), 0)
    unknown = sorted((name for name in known if not known[name]), key=lambda n: (len(n), n))
    if unknown:
        example = ",".join(f"{name}:SYMBOL" for name in unknown[:8])
        raise PotfitError(
            f"{place}: the file does not say which element each of the atom types "
            f"{', '.join(unknown[:8])} is. Set {spell_option('elements', example)}."
        )
    return np.fromiter(map(known.__getitem__, names), np.int64, len(names))
