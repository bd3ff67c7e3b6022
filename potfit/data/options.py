"""The conventions of one file, as the user states them."""

import dataclasses
import re
from collections.abc import Mapping
from typing import Annotated, Any, Literal

import numpy as np
import pydantic

from potfit.data import units
from potfit.data.electric import moment_unit
from potfit.data.elements import atomic_number, chemical_symbols
from potfit.support.validation import Count, Weight, parsed_by, require_known, validate_fields

VOIGT_ORDER = ("xx", "yy", "zz", "yz", "xz", "xy")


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
    names = ["".join(sorted(word.lower())) for word in _words(value)]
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


_Text = Annotated[str, pydantic.Field(pattern=r"\S"), "it must be text"]
_Truth = Annotated[
    bool, pydantic.BeforeValidator(lambda value: TRUTH_VALUES.get(str(value).lower(), value))
]


@dataclasses.dataclass(frozen=True, kw_only=True)
class ReadOptions:
    """How to read a file. What is None comes from the format; docs/data.md has the table.

    Units and signs describe the numbers in the file. A key of "none" leaves that label out.
    Any value may be given as text, as flags give it.
    """

    __pydantic_config__ = pydantic.ConfigDict(extra="forbid")

    format: _Text | None = None
    labels: _Text | None = None
    energy_key: _Text | None = None
    forces_key: _Text | None = None
    stress_key: _Text | None = None
    virial_key: _Text | None = None
    energy_unit: Annotated[str, parsed_by(units.energy_factor)] | None = None
    length_unit: Annotated[str, parsed_by(units.length_factor)] | None = None
    force_unit: Annotated[str, parsed_by(units.force_factor)] | None = None
    stress_unit: Annotated[str, parsed_by(units.stress_factor)] | None = None
    dipole_unit: Annotated[str, parsed_by(moment_unit)] | None = None
    polarization_unit: Annotated[str, parsed_by(moment_unit)] | None = None
    force_sign: Literal["force", "gradient"] | None = None
    stress_sign: Literal["tension", "compression"] | None = None
    stress_order: Annotated[str, parsed_by(parse_stress_order)] | None = None
    energy_shift: Annotated[Any, parsed_by(parse_energy_shift)] = None
    elements: Annotated[Any, parsed_by(_type_map)] = None
    cell: Annotated[Any, parsed_by(parse_cell)] = None
    pbc: Annotated[Any, parsed_by(parse_pbc)] = None
    weight: Weight = 1.0
    isolated_atoms: Literal["reference", "keep", "drop"] = "reference"
    skip_frames: Annotated[Any, parsed_by(parse_frame_ranges)] = None
    every: Count = 1
    keep_whole_frames: _Truth = False
    keep_unconverged: _Truth = False

    def __post_init__(self) -> None:
        validate_fields(self)

    def updated(self, changes: Mapping[str, Any]) -> "ReadOptions":
        """A copy with those `changes` that are not None."""
        require_known(changes, vars(self), "reading option")
        given = {name: value for name, value in changes.items() if value is not None}
        return dataclasses.replace(self, **given)

    @property
    def type_map(self) -> dict[str, str] | None:
        """`elements` in the form that `numbers_of_types` takes."""
        return None if self.elements is None else _type_map(self.elements)
