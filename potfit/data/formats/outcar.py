"""VASP's OUTCAR.

Forces are derivatives of the free energy, TOTEN. The line "in kB" is compression positive.
"""

import contextlib
import itertools
import re
from collections.abc import Iterator, Mapping
from pathlib import Path

import numpy as np

from potfit.data.elements import numbers_of_types
from potfit.data.formats.cursor import parse_count
from potfit.data.formats.numbers import parse_floats, split_columns
from potfit.data.reading.frames import Frame, Reading
from potfit.data.reading.jobs import charge_field
from potfit.support.files import open_text
from potfit.support.wording import counted

STRESS_CONVENTIONS = {
    "stress_unit": "kbar",
    "stress_sign": "compression",
    "stress_order": "xx,yy,zz,xy,yz,zx",
}
_KEYWORD = re.compile(
    r" +(vasp\.\d|TITEL|POTCAR:|ions per type|NELM += *\d+;|direct lattice vectors|in kB|POSITION"
    r"|ML FORCE on cell|FORCE on cell|free  energy|energy  without)|-+ (Iteration|aborting loop)"
    r"| +(Linear response(?! param)|General timing)"
    r"| +(ICHARG|IALGO|IBRION|LEPSILON|LCALCEPS|NELECT|ZVAL) *= *[-.\w]"
)
# IALGO of ALGO = None, Eigenval and Subrot, which do not optimize the orbitals.
_FROZEN = ("2", "3", "4")


def read_outcar(path: Path, reading: Reading) -> None:
    """Add the converged first-principles steps to `reading`."""
    reading.defaults |= STRESS_CONVENTIONS
    with open_text(path) as file:
        # A last line without its line break may have lost digits.
        run = _Run(enumerate((text for text in file if text[-1] == "\n"), 1), reading)
        try:
            run.parse()
        except ValueError as error:
            raise reading.error(str(error), run.index, run.line) from None
    if run.step_is_open:
        reading.cut_short(run.index, run.line)
    reading.leave_out_unconverged(run.unconverged, "ending at NELM")
    note_learned_steps(reading, run.learned + run.follows_learned_energy)


def has_fixed_density(tags: Mapping[str, str]) -> bool:
    """Whether a run kept its density or its orbitals as they were given, as band runs do."""
    return re.fullmatch(r"1\d", tags.get("ICHARG", "")) is not None or tags.get("IALGO") in _FROZEN


def has_one_ground_state(tags: Mapping[str, str]) -> bool:
    """Whether all that follows the first step is the response to a field or a displacement."""
    in_field = any("T" in tags.get(tag, "").upper() for tag in ("LEPSILON", "LCALCEPS"))
    return tags.get("IBRION") in ("7", "8") or (in_field and tags.get("IBRION") == "-1")


def note_fixed_density(reading: Reading, tags: Mapping[str, str]) -> None:
    """Say why such a run gives no labels."""
    tag = "IALGO" if tags.get("IALGO") in _FROZEN else "ICHARG"
    reading.notes.append(f"a run with {tag}={tags[tag]} is not self-consistent, and is left out")


def note_learned_steps(reading: Reading, count: int) -> None:
    """Say how many steps came from VASP's own force field, and so are no labels."""
    if count:
        reading.notes.append(f"{counted(count, 'machine-learned step')} left out")


class _Run:
    """What has been read of an OUTCAR so far."""

    def __init__(self, lines: Iterator[tuple[int, str]], reading: Reading) -> None:
        self.lines, self.reading = lines, reading
        self.line = self.index = self.learned = 0
        self.unconverged: list[int] = []
        # A step of an on-the-fly run prints the force field's results, then perhaps DFT's.
        self.follows_learned_energy = False
        self.numbers: np.ndarray | None = None
        self.cell: np.ndarray | None = None
        self.most_iterations = 0
        self.counts: np.ndarray = np.zeros(0, int)
        self._start_run()

    def _start_run(self) -> None:
        self.titles: list[str] = []
        self.potentials: list[str] = []
        self.tags: dict[str, str] = {}
        self.valences: list[str] = []
        self.gives_labels = True
        self._start_step()

    def _start_step(self) -> None:
        self.step_is_open = self.stress_is_learned = self.gave_up = False
        self.iterations = 0
        self.stress: np.ndarray | None = None
        self.table: np.ndarray | None = None

    @property
    def is_unconverged(self) -> bool:
        return self.gave_up or 0 < self.most_iterations <= self.iterations

    @property
    def is_dropped(self) -> bool:
        return self.is_unconverged and not self.reading.options.keep_unconverged

    def parse(self) -> None:
        for line, text in self.lines:
            self.line = line
            if match := _KEYWORD.match(text):
                keyword = match[match.lastindex or 0]
                if match[4]:
                    self._read_tag(keyword, text.partition("=")[2].split())
                self._read_header(keyword, text)
                if self.gives_labels or keyword == "energy  without":
                    self._read_step(keyword, text)

    def _read_tag(self, tag: str, words: list[str]) -> None:
        self.tags[tag] = words[0].rstrip(";")
        if tag == "ZVAL":
            self.valences = words

    def _read_header(self, keyword: str, text: str) -> None:
        if keyword.startswith("vasp."):
            if self.step_is_open:
                self.reading.notes.append(
                    f"the step that is cut off at line {self.line} is left out"
                )
                self.index += 1
            self._start_run()
        elif keyword in ("Linear response", "General timing") and self.index and self.table is None:
            # Iterations that no forces follow are those of a response, or of its preparation.
            self.gives_labels = False
            self._start_step()
        elif keyword in ("TITEL", "POTCAR:"):
            words = re.split("[=:]", text, maxsplit=1)[-1].split()
            symbol = re.match("[A-Z][a-z]?|", words[min(1, len(words) - 1)] if words else "")
            (self.titles if keyword == "TITEL" else self.potentials).append(
                symbol[0] if symbol else ""
            )
        elif keyword == "ions per type":
            sizes = [parse_count([word]) for word in text.partition("=")[2].split()]
            self.reading.check_atom_count(sum(sizes), self.index, self.line)
            self.counts = counts = np.array(sizes)
            symbols = self.titles or self.potentials[: len(counts)]
            if len(symbols) != len(counts):
                raise ValueError("the POTCAR titles do not match the ions per type. Is it whole?")
            place = self.reading.place(line=self.line)
            self.numbers = numbers_of_types(symbols, self.reading.options.type_map, place).repeat(
                counts
            )
        elif keyword.startswith("NELM"):
            self.most_iterations = int(re.sub(r"\D", "", keyword))
        elif keyword == "direct lattice vectors":
            self.cell = self._read_table(3, 3)

    def _read_step(self, keyword: str, text: str) -> None:
        if keyword == "Iteration" and has_fixed_density(self.tags):
            note_fixed_density(self.reading, self.tags)
            self.gives_labels = False
        elif keyword == "Iteration":
            self.step_is_open = True
            self.iterations += 1
        elif keyword == "aborting loop":
            self.gave_up = "not reached" in text or "hard stop" in text
        elif self.is_dropped and keyword == "free  energy" and "ML TOTEN" not in text:
            self._close_step()
        elif self.is_dropped and keyword != "free  energy":
            return  # The numbers of a step that diverged often overflow their columns.
        elif keyword.endswith("FORCE on cell"):
            self.stress_is_learned = keyword.startswith("ML")
        elif keyword == "in kB" and not self.stress_is_learned:
            with contextlib.suppress(ValueError):
                self.stress = parse_floats(split_columns(text)[2:], 6)
            if self.stress is None:
                self.reading.notes.append(
                    f"the stress in line {self.line} is illegible and left out"
                )
        elif keyword == "POSITION" and "TOTAL-FORCE" in text and "(ML)" not in text:
            if self.numbers is None:
                raise ValueError("there are forces before any 'ions per type'. Is it whole?")
            self.step_is_open = True
            next(self.lines, None)
            self.table = self._read_table(len(self.numbers), 6)
            self.line, end = next(self.lines, (self.line, "--"))
            if "--" not in end:
                raise ValueError(f"expected the end of {len(self.numbers)} forces. Fix the table.")
        elif keyword == "free  energy" and "ML TOTEN" in text:
            self.learned += self.follows_learned_energy
            self.index += self.follows_learned_energy
            self.follows_learned_energy = True
        elif keyword == "free  energy":
            self._finish_step(float(parse_floats(text.partition("=")[2].split()[:1], 1)[0]))
        elif keyword == "energy  without" and not self.follows_learned_energy:
            for frame in (f for f in self.reading.frames[-1:] if f.index == self.index - 1):
                if "energy_sigma0" not in frame.values:
                    words = text.rpartition("=")[2].split()
                    frame.values["energy_sigma0"] = float(parse_floats(words, 1)[0])

    def _read_table(self, rows: int, width: int) -> np.ndarray | None:
        table = []
        for line, text in itertools.islice(self.lines, rows):
            self.line = line
            table.append(parse_floats(split_columns(text)[:width], width))
        return np.array(table) if len(table) == rows else None

    def _finish_step(self, energy: float) -> None:
        if self.table is None or self.numbers is None or self.cell is None:
            raise ValueError(
                "this step has an energy but no positions and forces, as with NWRITE=0. "
                "Read vasprun.xml instead."
            )
        values = {"free_energy": energy} | ({} if self.stress is None else {"stress": self.stress})
        if len(self.valences) == len(self.counts) and "NELECT" in self.tags:
            electrons, *valences = parse_floats([self.tags["NELECT"], *self.valences])
            values |= charge_field(np.repeat(valences, self.counts), electrons)
        positions, columns = self.table[:, :3], {"forces": self.table[:, 3:]}
        self.reading.frames.append(
            Frame(self.index, self.numbers, positions, self.cell, None, values, columns, self.line)
        )
        self._close_step()

    def _close_step(self) -> None:
        self.unconverged += [self.index] * self.is_unconverged
        self.gives_labels = not has_one_ground_state(self.tags)
        self.index += 1
        self.follows_learned_energy = False
        self._start_step()
