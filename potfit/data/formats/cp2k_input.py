"""A CP2K input file: its cell, and the names and units of the files that the run writes."""

import re
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np
from ase.geometry import cellpar_to_cell

from potfit.data import units
from potfit.data.formats.numbers import parse_floats
from potfit.exceptions import PotfitError
from potfit.support.files import open_text

_CHANGING_CELL = re.compile(
    r"ENSEMBLE (NP|MSST|HYDROSTATICSHOCK)|RUN_TYPE CELL_OPT|VARIABLE_VOLUME(?! \.?[FN])", re.I
)
_CELL = "SUBSYS/CELL"
_MOST_INCLUDED = 100
# A variable's value may hold others, and could otherwise double with every line.
_LONGEST_VALUE = 1000


class Box(NamedTuple):
    """A run's first cell (3, 3) in Å, if known, its periodicity (3,), and whether it changes."""

    cell: np.ndarray | None
    pbc: np.ndarray
    varies: bool


class Input(NamedTuple):
    """An input's sections and keywords, by paths such as "GLOBAL/PROJECT", with their words."""

    path: Path
    values: dict[str, list[str]]

    def words(self, *keys: str) -> list[str] | None:
        """The words of the first of `keys` that is set. FORCE_EVAL/ may be left out."""
        paths = (start + key for key in keys for start in ("", "FORCE_EVAL/"))
        return next((self.values[path] for path in paths if path in self.values), None)

    def word(self, *keys: str) -> str:
        """The first of those words, or ""."""
        return (self.words(*keys) or [""])[0].strip("\"'")

    @property
    def project(self) -> str:
        """The name that the run's files start with."""
        return Path(self.word("GLOBAL/PROJECT", "GLOBAL/PROJECT_NAME")).name

    def file_name(self, section: str, ending: str) -> str:
        """The name of the file that a section prints, where CP2K would add `ending`."""
        name = self.word(f"{section}/FILENAME")
        if name.startswith("="):
            return Path(name[1:]).name
        stem = Path(name).name if "/" in name else "-".join(filter(None, (self.project, name)))
        return stem + ending

    def box(self) -> Box:
        """The cell is None where it comes from another file."""
        varies = any(
            _CHANGING_CELL.match(" ".join([path.rpartition("/")[2], *words]))
            for path, words in self.values.items()
        )
        pbc = periodic_axes(self.word(f"{_CELL}/PERIODIC") or "XYZ")
        try:
            return Box(self._cell(), pbc, varies)
        except (ValueError, AssertionError, PotfitError):
            return Box(None, pbc, varies)

    def _cell(self) -> np.ndarray | None:
        restart = Path(self.word("EXT_RESTART/RESTART_FILE_NAME", "EXT_RESTART/EXTERNAL_FILE")).name
        takes_cell = self.word("EXT_RESTART/RESTART_CELL", "EXT_RESTART/RESTART_DEFAULT")
        continues_another = restart and not restart.startswith(f"{self.project}-1")
        if continues_another and not re.match(r"\.?[FN]", takes_cell.upper()):
            return None
        angles = self.words(*(f"{_CELL}/{key}" for key in ("ALPHA_BETA_GAMMA", "ANGLES", "ANGLE")))
        edges = self.words(f"{_CELL}/ABC")
        is_oblique = self.word(f"{_CELL}/SYMMETRY").upper().startswith(("HEX", "RHOMB", "MONO"))
        if self.word(f"{_CELL}/CELL_FILE_NAME") or (edges and is_oblique and not angles):
            return None
        if edges:
            cell = cellpar_to_cell([*_vector(edges, "Ang"), *_vector(angles or ["90"] * 3, "deg")])
        else:
            cell = np.array([_vector(self.words(f"{_CELL}/{axis}") or [], "Ang") for axis in "ABC"])
        repeats = self.words(f"{_CELL}/MULTIPLE_UNIT_CELL") or ["1"] * 3
        return cell * parse_floats(repeats, 3)[:, None]


def periodic_axes(word: str) -> np.ndarray:
    """(3,) from CP2K's XYZ, XY, ... or NONE."""
    return np.array([axis in word.upper() for axis in "XYZ"])


def unit_name(text: str, atomic: str) -> str:
    """potfit's name for a unit such as "eV*angstrom^-1". `atomic` is that of "a.u." and its kin."""
    text = text.strip("[]").lower().replace("molar", "mol")
    if text in ("a.u.", "au", "au_f", "internal_cp2k"):
        return atomic
    names = {"au_e": "Hartree", "kcalmol": "kcal/mol", "kjmol": "kJ/mol"}
    factors = sorted(text.split("*"), key=lambda factor: factor.endswith("^-1"))
    if len(factors) == 2 and factors[1].endswith("^-1"):
        text = f"{factors[0]}/{factors[1].removesuffix('^-1')}"
    return "/".join(names.get(part, part) for part in text.split("/"))


def parse_input(path: Path) -> Input:
    """Read an input with its @SET, @IF and @INCLUDE. Of several FORCE_EVAL, the first counts."""
    values: dict[str, list[str]] = {}
    sections: list[str] = []
    for first, *words in _lines(path, {}, []):
        if first.upper().startswith("&END"):
            del sections[-1:]
            continue
        values.setdefault("/".join([*sections[:8], first.lstrip("&").upper()]), words)
        sections += [first[1:].upper()] * first.startswith("&")
    # Other programs name their inputs .in too.
    is_cp2k = any(path.startswith(("GLOBAL", "FORCE_EVAL", "MOTION", "SUBSYS")) for path in values)
    return Input(path, values if is_cp2k else {})


def _lines(path: Path, variables: dict[str, str], included: list[Path]) -> Iterator[list[str]]:
    def value(match: re.Match[str]) -> str:
        name, dash, default = (match[1] or match[2]).partition("-")
        return variables.get(name, default if dash else match[0])

    with open_text(path) as file:
        text = re.sub(r"\\ *\n", " ", re.sub(r"[!#].*", "", file.read()))
    skipping = False
    for line in text.splitlines():
        words = re.sub(r"\$\{([^}]{1,80})\}|\$(\w+)", value, line[:10_000]).split()
        command = words[0].upper() if words else "@"
        if command in ("@IF", "@ENDIF"):
            skipping = command == "@IF" and not _is_true("".join(words[1:]).strip("()"))
        elif skipping:
            continue
        elif command == "@SET" and len(words) > 1:
            variables[words[1]] = " ".join(words[2:])[:_LONGEST_VALUE]
        elif command == "@INCLUDE" and len(words) > 1 and len(included) < _MOST_INCLUDED:
            included.append(path.parent / words[1].strip("\"'"))
            if included[-1].is_file():
                yield from _lines(included[-1], variables, included)
        elif not command.startswith("@"):
            yield words


def _is_true(condition: str) -> bool:
    left, *comparison = re.split("(==|/=)", condition, maxsplit=1)
    if not comparison:
        return left not in ("", "0")
    return (left == comparison[1]) == (comparison[0] == "==")


def _vector(words: list[str], unit: str) -> np.ndarray:
    """(3,) in Å or degrees. A unit in brackets holds for the numbers that follow it."""
    numbers, factors = [], []
    for word in " ".join(words).replace("]", "] ").replace(",", " ").split():
        if word.startswith("["):
            unit = unit_name(word, "Bohr")
            continue
        numbers.append(word)
        factors.append({"deg": 1.0, "rad": 180 / np.pi}.get(unit) or units.length_factor(unit))
    return parse_floats(numbers, 3) * factors
