"""The wording that messages share, and choices, durations and sizes as people write them."""

import difflib
import math
import re
import shlex
from collections.abc import Iterable
from typing import TypeVar, cast

_Word = TypeVar("_Word")
_NUMBER = r"\d+(?:\.\d*)?|\.\d+"
_SECONDS = {"s": 1, "sec": 1, "m": 60, "min": 60, "h": 3600, "d": 86400}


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


def advise_on_number(text: str) -> str:
    """The mend for text that should have been a number."""
    if re.search(r"\d,\d", text):
        return "It has a decimal comma; write numbers with a decimal point."
    if "***" in text:
        return "The program that wrote it had no room for the number; remove the frame."
    return "Fix or remove it."


def as_listed(word: _Word, choices: Iterable[str]) -> _Word:
    """The choice that `word` is, but for letter case and blanks around it.

    Anything else comes back unchanged, for the caller to refuse. So does a word that could be two
    choices.
    """
    if not isinstance(word, str):
        return word
    alike = {choice for choice in choices if choice.casefold() == word.strip().casefold()}
    return cast(_Word, alike.pop()) if len(alike) == 1 else word


def listed(items: Iterable[str], most: int = 12, separator: str = ", ") -> str:
    """The first few items, and the number of the others."""
    items = list(items)
    return separator.join(items[:most]) + f" and {len(items) - most:,} more" * (len(items) > most)


def printable(text: str, kept: str = "") -> str:
    """With control characters spelled out, but those `kept`, so no name can steer a terminal."""
    return "".join(c if c.isprintable() or c in kept else repr(c)[1:-1] for c in text)


def in_thousandths(value: float) -> str:
    """A thousand times the value, to three digits and with no exponent at ordinary sizes."""
    value *= 1000
    if not 1e-3 <= abs(value) < 1e7:
        return f"{value:.3g}"
    return f"{value:.{max(2 - math.floor(math.log10(abs(value))), 0)}f}"


def thousandth_of(unit: str) -> str:
    """The unit of values that are shown `in_thousandths`."""
    return f"m{unit}" if unit else "1/1000"


def parse_duration(text: str) -> float:
    """Seconds from "90", "90s", "5m", "1h30m" or "1:30:00"."""
    text = text.strip().lower()
    if re.fullmatch(_NUMBER, text):
        return float(text)
    if clock := re.fullmatch(r"(\d+):(\d\d):(\d\d)", text):
        return 3600.0 * int(clock[1]) + 60 * int(clock[2]) + int(clock[3])
    part = rf"({_NUMBER})\s*(sec|min|[smhd])\s*"
    if not re.fullmatch(f"(?:{part})+", text):
        raise ValueError("write a duration such as 90s, 5m or 1h30m")
    return sum(float(amount) * _SECONDS[unit] for amount, unit in re.findall(part, text))


def duration(seconds: float) -> str:
    """Such as "42s", "4m05s" or "2h03m"."""
    minutes, rest = divmod(math.ceil(seconds), 60)
    if minutes >= 60:
        return f"{minutes // 60}h{minutes % 60:02}m"
    return f"{minutes}m{rest:02}s" if minutes else f"{rest}s"


def parse_size(text: str) -> int:
    """Bytes from "500MB", "2 GB", "2G" or "1.5GiB"."""
    found = re.fullmatch(rf"({_NUMBER})\s*([kmgt])(i?)b?", text.strip().lower())
    if not found:
        raise ValueError("write a size such as 500MB or 2GB")
    return round(float(found[1]) * (1024 if found[3] else 1000) ** ("kmgt".index(found[2]) + 1))


def size(count: float) -> str:
    """Bytes as "12.3 MB" or "2 GB"."""
    return f"{count / 1e9:.3g} GB" if count >= 999.5e6 else f"{count / 1e6:.3g} MB"


def capitalized(name: str) -> str:
    """A name from the code, as the start of a title."""
    return name.replace("_", " ").capitalize()
