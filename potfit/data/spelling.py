"""Reading a choice in any letter case."""

from collections.abc import Iterable
from typing import TypeVar, cast

_Word = TypeVar("_Word")


def as_listed(word: _Word, choices: Iterable[str]) -> _Word:
    """The choice that `word` is, but for letter case and blanks around it.

    Anything else comes back unchanged, for the caller to refuse. So does a word that could be two
    choices.
    """
    if not isinstance(word, str):
        return word
    alike = {choice for choice in choices if choice.casefold() == word.strip().casefold()}
    return cast(_Word, alike.pop()) if len(alike) == 1 else word
