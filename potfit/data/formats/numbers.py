"""Numbers as programs and people write them."""

import re
from collections.abc import Sequence

import numpy as np

from potfit.support.wording import advise_on_number

_FORTRAN = re.compile(r"([+-]?(?:\d+\.?\d*|\.\d+))(?:[dD]([+-]?\d+)|(?<=\d)([+-]\d{3}))")


def parse_float(word: str) -> float:
    """A number, perhaps with a Fortran exponent or a typographic minus; else ValueError."""
    word = word.replace("−", "-")
    try:
        if "_" in word:
            raise ValueError(word)
        return float(word)
    except ValueError:
        match = _FORTRAN.fullmatch(word)
        if not match or (match[3] and "." not in match[1]):
            raise ValueError(word) from None
        return float(f"{match[1]}e{match[2] or match[3]}")


def parse_floats(words: Sequence[str] | np.ndarray, count: int | None = None) -> np.ndarray:
    """The numbers of some words. The ValueError is worded for the user."""
    if count is not None and len(words) != count:
        raise ValueError(f"expected {count} numbers, found {len(words)}. Fix the line.")
    try:
        return np.array([parse_float(word) for word in words])
    except ValueError as error:
        word = str(error)[:40]
        raise ValueError(f"{word!r} is not a number. {advise_on_number(word)}") from None


def split_columns(line: str) -> list[str]:
    """The words of a Fortran table's line, where a minus sign can fill the gap between two."""
    return re.sub(r"(?<=\d)-(?=\d*\.)", " -", line).split()


def looks_cut(last: str, others: list[str]) -> bool:
    """Whether the word that ends a file is shorter than the same column's numbers above it."""

    def digits(word: str) -> int:
        return len(word.partition(".")[2])

    if not others:
        return last.endswith(".")
    if all("e" in word.lower() for word in others) and digits(last) < min(map(digits, others)):
        return True
    # Numbers written in full vary in length, and a cut so late would change nothing that matters.
    return digits(last) < min(12, *map(digits, others))
