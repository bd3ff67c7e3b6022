"""The conventions of one file, as the user states them."""

import contextlib
import dataclasses
import math
import re
from collections.abc import Callable, Mapping
from typing import Any, ClassVar

import numpy as np

from potfit.data import units
from potfit.data.elements import atomic_number, chemical_symbols
from potfit.exceptions import PotfitError
from potfit.support.wording import as_listed, suggest

VOIGT_ORDER = ("xx", "yy", "zz", "yz", "xz", "xy")
_CHOICES = {
    "force_sign": ("force", "gradient"),
    "stress_sign": ("tension", "compression"),
    "isolated_atoms": ("reference", "keep", "drop"),
}


@dataclasses.dataclass(frozen=True, kw_only=True)
class ReadOptions:
    """How to read a file. What is None comes from the format; docs/data.md has the table.

    Units and signs describe the numbers in the file. A key of "none" leaves that label out.
    """

    __pydantic_config__: ClassVar = {"extra": "forbid"}

    format: str | None = None
    labels: str | None = None
    energy_key: str | None = None
    forces_key: str | None = None
    stress_key: str | None = None
    virial_key: str | None = None
    energy_unit: str | None = None
    length_unit: str | None = None
    force_unit: str | None = None
    stress_unit: str | None = None
    force_sign: str | None = None
    stress_sign: str | None = None
    stress_order: str | None = None
    energy_shift: float | dict[str, float] | str | None = None
    elements: dict[str | int, str] | list[str] | str | None = None
    cell: list[float] | list[list[float]] | str | None = None
    pbc: bool | list[bool] | str | None = None
    weight: float = 1.0
    isolated_atoms: str = "reference"
    skip_frames: list[int] | int | str | None = None
    every: int = 1
    keep_whole_frames: bool = False
    keep_unconverged: bool = False

    def __post_init__(self) -> None:
        for field in dataclasses.fields(self):
            value = as_listed(getattr(self, field.name), _CHOICES.get(field.name, ()))
            object.__setattr__(self, field.name, value)
            if value is None and field.default is None:
                continue
            try:
                _CHECKS.get(field.name, _text)(value)
            except (PotfitError, TypeError, ValueError) as error:
                raise PotfitError(f"The option {field.name}={value!r} is wrong: {error}") from None

    def updated(self, changes: Mapping[str, Any]) -> "ReadOptions":
        """A copy with those `changes` that are not None. They may be text, as flags give them."""
        names = [field.name for field in dataclasses.fields(self)]
        for name in changes:
            if name not in names:
                raise PotfitError(f"{name!r} is no reading option. {suggest(str(name), names)}")
        given = {name: value for name, value in changes.items() if value is not None}
        for name, value in given.items():
            if isinstance(value, str) and name in ("weight", "energy_shift", "every"):
                with contextlib.suppress(ValueError):
                    given[name] = int(value) if name == "every" else float(value)
            elif isinstance(value, str) and name.startswith("keep_"):
                given[name] = TRUTH_VALUES.get(value.lower(), value)
        return dataclasses.replace(self, **given)

    @property
    def type_map(self) -> dict[str, str] | None:
        """`elements` in the form that `numbers_of_types` takes."""
        return None if self.elements is None else _type_map(self.elements)


def parse_cell(value: Any) -> np.ndarray:
    """A cell (3, 3) from the 3 edges of a box or the 9 components of its vectors."""
    numbers = np.array(_words(value) if isinstance(value, str) else value, dtype=float).ravel()
    if numbers.size not in (3, 9) or not np.isfinite(numbers).all():
        raise ValueError("give 3 edge lengths or the 9 components of the lattice vectors.")
    return np.diag(numbers) if numbers.size == 3 else numbers.reshape(3, 3)


def parse_pbc(value: Any) -> np.ndarray:
    """Periodicity (3,) from one or three truth values, or text such as "T T F"."""
    words = _words(value) if isinstance(value, str) else [str(item) for item in np.ravel(value)]
    if len(words) == 1 and re.fullmatch("[TFtf]{3}", words[0]):
        words = list(words[0])
    truths = [TRUTH_VALUES.get(word.lower()) for word in words]
    if len(truths) not in (1, 3) or None in truths:
        raise ValueError("give T or F, once or for each of the three axes.")
    return np.array(truths * (3 // len(truths)))


TRUTH_VALUES = dict.fromkeys(("t", "true", ".true.", "yes", "1"), True) | dict.fromkeys(
    ("f", "false", ".false.", "no", "0"), False
)


def parse_stress_order(value: str) -> list[int]:
    """For each Voigt component, its position among a file's six."""
    names = ["".join(sorted(word.lower())) for word in _words(_text(value))]
    if sorted(names) != sorted(VOIGT_ORDER):
        raise ValueError("name the six components in the file's order, as in xx,yy,zz,xy,yz,zx.")
    return [names.index(name) for name in VOIGT_ORDER]


def parse_energy_shift(value: Any) -> np.ndarray:
    """The shift per atom in eV, by atomic number, from one number or one for each element."""
    if isinstance(value, str) and ":" in value:
        value = _pairs(value)
    shifts = np.zeros(len(chemical_symbols))
    if isinstance(value, Mapping):
        for element, shift in value.items():
            shifts[atomic_number(element)] = float(shift)
    else:
        shifts[:] = float(value)
    if not np.isfinite(shifts).all():
        raise ValueError("give eV per atom, as in 0.25 or H:0.1,O:-2.5.")
    return shifts


def parse_frame_ranges(value: Any) -> list[tuple[int, int]]:
    """First and last index of each range in text such as "3,10-19", or in a list of indices."""
    ranges = []
    for word in _words(value) if isinstance(value, str) else map(str, np.ravel(value)):
        match = re.fullmatch(r"(\d+)(?:-(\d+))?", word)
        if not match or int(match[2] or match[1]) < int(match[1]):
            raise ValueError("give indices from 0 and ranges, as in 3,10-19.")
        ranges.append((int(match[1]), int(match[2] or match[1])))
    return ranges


def _type_map(value: Any) -> dict[str, str]:
    if isinstance(value, str):
        value = _pairs(value) if ":" in value else _words(value)
    if not isinstance(value, Mapping):
        value = {f"#{index}": element for index, element in enumerate(value)}
    return {str(name): chemical_symbols[atomic_number(element)] for name, element in value.items()}


def _words(text: str) -> list[str]:
    return text.replace(",", " ").split()


def _pairs(text: str) -> dict[str, str]:
    pairs = [word.split(":") for word in _words(re.sub(r"\s*:\s*", ":", text))]
    if any(len(pair) != 2 for pair in pairs) or len(dict(pairs)) < len(pairs):
        raise ValueError("give NAME:VALUE pairs, each name once, with commas between them.")
    return dict(pairs)


def _text(value: Any) -> str:
    if not isinstance(value, str) or not value.strip():
        raise ValueError("give text.")
    return value


def _one_of(*choices: object) -> Callable[[Any], None]:
    def check(value: Any) -> None:
        if value not in choices:
            raise ValueError(f"give one of {', '.join(map(str, choices))}.")

    return check


def _weight(value: Any) -> None:
    if isinstance(value, str) or not (math.isfinite(value) and value >= 0):
        raise ValueError("give a number that is zero or more.")


def _stride(value: Any) -> None:
    if isinstance(value, bool) or not isinstance(value, int | np.integer) or value < 1:
        raise ValueError("give a whole number from 1, such as 10 for every tenth frame.")


_CHECKS: dict[str, Callable[[Any], object]] = {
    "energy_unit": lambda unit: units.energy_factor(_text(unit)),
    "length_unit": lambda unit: units.length_factor(_text(unit)),
    "force_unit": lambda unit: units.force_factor(_text(unit)),
    "stress_unit": lambda unit: units.stress_factor(_text(unit)),
    "stress_order": parse_stress_order,
    "energy_shift": parse_energy_shift,
    "elements": _type_map,
    "cell": parse_cell,
    "pbc": parse_pbc,
    "weight": _weight,
    "skip_frames": parse_frame_ranges,
    "every": _stride,
    "keep_whole_frames": _one_of(True, False),
    "keep_unconverged": _one_of(True, False),
    **{name: _one_of(*choices) for name, choices in _CHOICES.items()},
}
