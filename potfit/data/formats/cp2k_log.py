"""The results in a CP2K log, in the layouts of versions 7 to 2025.

CP2K appends to its log, so one file can hold several runs, of which any may have been killed.
"""

import dataclasses
import itertools
import re
from pathlib import Path
from typing import NamedTuple

import numpy as np

from potfit.data import units
from potfit.data.formats.cp2k_input import Box, periodic_axes, unit_name
from potfit.data.formats.numbers import parse_floats
from potfit.exceptions import PotfitError
from potfit.support.files import open_text

_START = re.compile(r" CP2K\| version string")
_BANNER = re.compile(r" DBCSR\| (?:CPU )?Multiplication driver|^.*PROGRAM STARTED AT", re.M)
_ENERGY = re.compile(r"^ ENERGY\| Total FORCE_EVAL.*[\[(]([^\s\])]+)[\])]:?(.*)\n", re.M)
_VERDICT = re.compile(r"SCF (?:run|loop) (NOT converged|FAILED|converged)")
_AFTER_RESULTS = re.compile(r"SCF WAVEFUNCTION|EIGENV|Eigenv|MD\||\*{20}|PROGRAM ENDED")
_FORCES = re.compile(r"^ (?:ATOMIC FORCES in|FORCES\| Atomic forces) \[(.*?)\] *\n", re.M)
_FORCES_END = re.compile(r"^ (?:SUM OF|FORCES\| Sum)", re.M)
_FORCE_ROW = re.compile(r"^(?: FORCES\| +(\d+)| +(\d+) +\d+ +[A-Za-z]\S*)(.*)", re.M)
_STRESS = re.compile(
    r"^ (?:(?:NUMERICAL )?STRESS TENSOR|STRESS\| \w+ stress tensor) \[(\S+)\](?: *\n)+.*\n"
    + r"(?: STRESS\|)? +([XYZxyz] .*)\n" * 3,
    re.M,
)
_COORDINATES = re.compile(r"ATOMIC COORDINATES IN (\S+)\s+Atom .*\n(?: *\n)*((?: *\S.*\n)+)", re.I)
_VECTOR = re.compile(r"^ CELL\| Vector ([abc]) \[(\S+?) *\]:?(.*?)\|", re.M)
_MD_ENERGY = re.compile(r"^ (?:MD\S* |INITIAL )?(?i:potential energy) ?\[hartree\][ =]+(\S+)", re.M)
_MD_CELL = re.compile(
    r"^ (?:MD\S* |INITIAL )?(?:Cell lengths \[bohr\]|CELL LNTHS\[bohr\]"
    r"|(Cell angles \[deg\]|CELL ANGLS\[deg\]))[ =]+(.*)\n",
    re.M,
)
_CHANGING_CELL = re.compile(r"Run type +CELL_OPT|(?i:Ensemble type)[ =]+(NP|MSST|HYDRO)")
_LINE = re.compile(".+")
_USUAL_STATE = (("Charge", "0"), ("Multiplicity", "1"))
_STATE = re.compile(r"^ DFT\| (Charge|Multiplicity) +(-?\d+) *\n", re.M)


@dataclasses.dataclass
class Step:
    """One force evaluation: Hartree, forces (atoms, 3) in Hartree/Bohr and stress (3, 3) in GPa."""

    number: int
    energy: float
    converged: bool
    line: int
    state: dict[str, int]
    forces: np.ndarray | None = None
    stress: np.ndarray | None = None
    is_cut: bool = False


class LoggedShape(NamedTuple):
    """What MD prints of a step's cell: edges (3,) in Å, and whether its angles are the first."""

    energy: float
    edges: np.ndarray
    keeps_angles: bool


@dataclasses.dataclass
class LoggedRun:
    """A run's steps, and the geometry that it started from, in Å."""

    steps: list[Step]
    finished: bool
    last_line: int
    energy_unit: str
    box: Box | None
    shapes: list[LoggedShape]
    symbols: list[str]
    positions: np.ndarray | None


def parse_log(path: Path) -> list[LoggedRun]:
    """The runs of a log."""
    log = _Log(path)
    starts = [match.start() for match in _START.finditer(log.text)][1:]
    try:
        return [log.run(*span) for span in itertools.pairwise([0, *starts, len(log.text)])]
    except (ValueError, PotfitError) as error:
        raise PotfitError(f"{path}, line {log.line(log.at)}: {error}") from None


def parse_forces(path: Path) -> list[np.ndarray]:
    """The tables (atoms, 3) in Hartree/Bohr of a file that FORCE_EVAL/PRINT/FORCES has written."""
    log = _Log(path)
    try:
        tables = [log.forces(match.start(), len(log.text)) for match in _FORCES.finditer(log.text)]
    except (ValueError, PotfitError) as error:
        raise PotfitError(f"{path}, line {log.line(log.at)}: {error}") from None
    return [table for table in tables if table is not None]


class _Log:
    """The text of a log. `at` is the offset of what was looked at last."""

    def __init__(self, path: Path) -> None:
        with open_text(path) as file:
            self.text = file.read()
        self.at = self._counted = self._breaks = 0

    def line(self, offset: int) -> int:
        if offset < self._counted:
            self._counted = self._breaks = 0
        self._breaks += self.text.count("\n", self._counted, offset)
        self._counted = offset
        return self._breaks + 1

    def run(self, start: int, stop: int) -> LoggedRun:
        text = self.text
        finished = text.find("PROGRAM ENDED", start, stop) >= 0
        if stop < len(text) and not finished:
            # What the next run prints first would end the line at which this one was killed.
            own_start = _START.search(text, start, stop)
            banner = _BANNER.search(text, own_start.end() if own_start else start, stop)
            end = banner.start() if banner else stop
            stop = max(start, text.rfind("\n", start, end - 1) + 1)
        energies = list(_ENERGY.finditer(text, start, stop))
        edges = [start, *(energy.start() for energy in energies), stop]
        found = _STATE.findall(text, start, edges[1])
        state = {key.lower(): int(n) for key, n in found if (key, n) not in _USUAL_STATE}
        steps = [
            self._step(number, energy, state, edges[number], edges[number + 2])
            for number, energy in enumerate(energies)
        ]
        if steps and not finished:
            steps[-1].is_cut = not _AFTER_RESULTS.search(text, edges[-2], stop)
        unit = unit_name(energies[0][1], "Hartree") if energies else "Hartree"
        box, shapes = self._box(start, edges[1], stop), self._shapes(start, stop)
        symbols, positions = self._coordinates(start, edges[1]) if steps else ([], None)
        last_line = self.line(max(stop - 1, 0))
        return LoggedRun(steps, finished, last_line, unit, box, shapes, symbols, positions)

    def _numbers(self, match: re.Match[str], group: int, words: slice, count: int) -> np.ndarray:
        self.at = match.start(group)
        return parse_floats(match[group].split()[words], count)

    def _step(
        self, number: int, energy: re.Match[str], state: dict[str, int], start: int, stop: int
    ) -> Step:
        # Inner loops may fail while the outer loop goes on to converge.
        verdicts = _VERDICT.findall(self.text, start, energy.start())
        converged = not verdicts or verdicts[-1] == "converged"
        value = float(self._numbers(energy, 2, slice(None), 1)[0])
        value *= units.energy_factor(unit_name(energy[1], "Hartree")) / units.energy_factor("Ha")
        step = Step(number, value, converged, self.line(energy.start()), state)
        step.forces = self.forces(energy.end(), stop)
        if stress := _STRESS.search(self.text, energy.end(), stop):
            rows = [self._numbers(stress, group, slice(1, None), 3) for group in (2, 3, 4)]
            if "".join(row[0] for row in stress.groups()[1:]).upper() != "XYZ":
                raise ValueError("the rows of the stress are not x, y and z. Fix them.")
            unit = unit_name(stress[1], "Hartree/Bohr^3")
            step.stress = np.array(rows) * (units.stress_factor(unit) / units.stress_factor("GPa"))
        return step

    def forces(self, start: int, stop: int) -> np.ndarray | None:
        heading = _FORCES.search(self.text, start, stop)
        end = _FORCES_END.search(self.text, start, stop)
        if not (heading and end):
            # Only in a run that was killed can a table lack its end.
            found = heading or end
            if found and (end or _AFTER_RESULTS.search(self.text, found.end(), stop)):
                self.at = found.start()
                raise ValueError("this table of forces lacks its heading or its sum. Fix it.")
            return None
        rows = []
        for atom, row in enumerate(_FORCE_ROW.finditer(self.text, heading.end(), end.start()), 1):
            rows.append(self._numbers(row, 3, slice(None), 4 if row[1] else 3)[:3])
            if int(row[1] or row[2]) != atom:
                raise ValueError(f"expected the force on atom {atom}. Is a line lost or repeated?")
        self.at = heading.start()
        factor = units.force_factor(unit_name(heading[1], "Hartree/Bohr"))
        return np.array(rows) * (factor / units.force_factor("Ha/Bohr"))

    def _coordinates(self, start: int, stop: int) -> tuple[list[str], np.ndarray | None]:
        table = _COORDINATES.search(self.text, start, stop)
        if not table:
            return [], None
        symbols, rows = [], []
        for atom, row in enumerate(_LINE.finditer(self.text, *table.span(2)), 1):
            words = row[0].split()
            if not words[0].isdecimal():
                break
            rows.append(self._numbers(row, 0, slice(4, 7), 3))
            if words[0] != str(atom):
                raise ValueError(
                    f"expected the position of atom {atom}. Is a line lost or repeated?"
                )
            symbols.append(words[2])
        self.at = table.start()
        factor = units.length_factor(unit_name(table[1], "Bohr"))
        return symbols, np.array(rows) * factor if rows else None

    def _box(self, start: int, header_stop: int, stop: int) -> Box | None:
        vectors: dict[str, np.ndarray] = {}
        for match in _VECTOR.finditer(self.text, start, header_stop):
            vector = self._numbers(match, 3, slice(None), 3)
            vectors.setdefault(match[1], vector * units.length_factor(unit_name(match[2], "Bohr")))
        if len(vectors) < 3:
            return None
        header = self.text[start:header_stop]
        periodic = re.search(r"^ CELL\| Periodicity +(\w+)", header, re.M)
        periodic = periodic or re.search(r"^ POISSON\| Periodicity +(\w+)", header, re.M)
        varies = _CHANGING_CELL.search(self.text, start, stop) is not None
        cell = np.array([vectors[axis] for axis in "abc"])
        return Box(cell, periodic_axes(periodic[1] if periodic else "XYZ"), varies)

    def _shapes(self, start: int, stop: int) -> list[LoggedShape]:
        shapes: list[LoggedShape] = []
        first_angles = None
        energies = list(_MD_ENERGY.finditer(self.text, start, stop))
        for energy, end in zip(energies, [*(e.start() for e in energies[1:]), stop], strict=False):
            rows = _MD_CELL.finditer(self.text, energy.end(), end)
            found = {bool(row[1]): self._numbers(row, 2, slice(None), 3) for row in rows}
            if False in found:
                value = float(self._numbers(energy, 1, slice(None), 1)[0])
                edges = found[False] * units.length_factor("Bohr")
                first_angles = first_angles if shapes else found.get(True)
                # The angles of a step are printed only where the ensemble lets them change.
                same = True not in found or (
                    first_angles is not None and np.abs(found[True] - first_angles).max() < 1e-4
                )
                shapes.append(LoggedShape(value, edges, bool(same)))
        return shapes
