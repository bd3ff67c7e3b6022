"""The wording that messages share, and the reading of a choice in any letter case."""

import difflib
import re
import shlex
from collections.abc import Iterable, Sequence
from typing import TypeVar, cast

_Word = TypeVar("_Word")


def spell_option(name: str, value: object = True) -> str:
    """A reading option as typed in Python and on the command line."""
    flag = "--" + name.replace("_", "-")
    if value is not True:
        flag += f" {shlex.quote(str(value))}"
    return f"{name}={value!r} ({flag})"


def suggest(word: str, choices: Iterable[str]) -> str:
    """A sentence that names the choice nearest to a mistyped word, or all of them."""
    by_lower_case = {choice.lower(): choice for choice in choices}
    nearest = difflib.get_close_matches(word.lower(), by_lower_case, n=1)
    if nearest:
        return f"Did you mean {by_lower_case[nearest[0]]!r}?"
    return f"The choices are: {', '.join(by_lower_case.values()) or 'none'}."


def counted(count: int, noun: str) -> str:
    """A count and its noun, such as "1 frame" or "1,200 energies"."""
    if count != 1:
        noun = noun[:-1] + "ies" if noun[-1] == "y" else noun + ("es" if noun[-1] == "s" else "s")
    return f"{count:,} {noun}"


def listed_briefly(names: Sequence[str]) -> str:
    """The first few names, and the number of the others."""
    more = f" and {counted(len(names) - 4, 'other')}" if len(names) > 4 else ""
    return ", ".join(names[:4]) + more


def advise_on_number(text: str) -> str:
    """The mend for text that should have been a number."""
    if re.search(r"\d,\d", text):
        return "It has a decimal comma; write numbers with a decimal point."
    if "***" in text:
        return "The program that wrote it had no room for the number; remove the frame."
    return "Mend or remove it."


def as_listed(word: _Word, choices: Iterable[str]) -> _Word:
    """The choice that `word` is, but for letter case and blanks around it.

    Anything else comes back unchanged, for the caller to refuse. So does a word that could be two
    choices.
    """
    if not isinstance(word, str):
        return word
    alike = {choice for choice in choices if choice.casefold() == word.strip().casefold()}
    return cast(_Word, alike.pop()) if len(alike) == 1 else word
