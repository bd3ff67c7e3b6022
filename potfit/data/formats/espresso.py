"""The output of Quantum ESPRESSO's pw.x.

ASE parses the geometry. The labels are taken here, because a step can mark several energies with
"!" and only the last belongs to the forces. That energy is the free energy. Stress is compression
positive.
"""

import itertools
import re
from pathlib import Path

import numpy as np
from ase.io import espresso

from potfit.data.formats.numbers import parse_floats, split_columns
from potfit.data.reading.frames import Frame, Reading
from potfit.data.reading.jobs import FailedJob, charge_field
from potfit.support.files import open_text

_START = "Program PWSCF"
_THRESHOLD = re.compile(r" +(?:scf )?convergence threshold += *(\S+)")
_ENERGY = re.compile(r"!+ +total energy += *(\S*)")
_ACCURACY = re.compile(r" +estimated scf accuracy +< *(\S+)")
_FORCES = re.compile(" +Forces acting on atoms")
_FORCE = re.compile(r" +atom +(\d+) type +\d+ +force =(.*)")
_STRESS = re.compile(r" +total +stress ")
_AXIS = re.compile(r" +a\(([123])\) = \((.*)\)")
_ATOMS = re.compile(r" +number of atoms/cell += *(\d{1,30})\s")
_SITE = re.compile(r" +(\d+) +\S+ +tau\(.*\) = \(.*\)")
_VECTOR = re.compile(r" *(?:[A-Za-z]\S* +)?(?:-?\d[\d.]*+\s*){3}")
_ELECTRONS = re.compile(r" +number of electrons += *(\S+)")
_VALENCE = re.compile(r" +([A-Za-z]\S*) +(\d+\.\d\d) +\d+\.\d+ +\w+ ?\( ?\d")


def read_espresso(path: Path, reading: Reading) -> None:
    """Add the converged steps of one or more runs to `reading`."""
    reading.defaults |= {
        "energy_unit": "Rydberg",
        "force_unit": "Rydberg/Bohr",
        "stress_unit": "Rydberg/Bohr^3",
        "stress_sign": "compression",
    }
    with open_text(path) as file:
        output = _Output([line for line in file if line[-1] == "\n"], reading)
    starts = [number for number, line in enumerate(output.lines) if _START in line] or [0]
    try:
        for start, stop in itertools.pairwise([*starts, len(output.lines)]):
            output.read_run(range(start, stop))
    except ValueError as error:
        raise reading.error(str(error), output.index, output.at + 1) from None
    reading.leave_out_unconverged(output.unconverged, "above conv_thr")


class _Output:
    """The lines of a file. `at` is the index of the one that was looked at last."""

    def __init__(self, lines: list[str], reading: Reading) -> None:
        self.lines, self.reading = lines, reading
        self.at = self.index = 0
        self.unconverged: list[int] = []

    def read_run(self, run: range) -> None:
        is_last, finished = run.stop == len(self.lines), self._has(run, "JOB DONE")
        # The start of the next run ends the line at which this one was killed.
        run = run if is_last or finished else run[:-1]
        cards = [at for at in run if self.lines[at].startswith("ATOMIC_POSITIONS")]
        first: Frame | None = None
        for start, stop in itertools.pairwise([run.start, *cards, run.stop]):
            step = range(start, stop)
            self._refuse_unknown_geometry(step)
            if stop == run.stop and not finished and not self._is_whole(step, first):
                if is_last:
                    self.reading.cut_short(self.index, stop)
                else:
                    self.reading.notes.append(
                        f"the step that is cut off at line {stop} is left out"
                    )
                    self.index += 1
                return
            if start == run.start:
                self._read_header(step)
            else:
                self._move(start)
            if frame := self._read_step(step):
                self.reading.frames.append(frame)
                first = first or frame

    def _has(self, span: range, text: str) -> bool:
        return any(text in self.lines[at] for at in span)

    def _find(self, span: range, pattern: re.Pattern[str]) -> list[tuple[int, re.Match[str]]]:
        return [(at, match) for at in span if (match := pattern.match(self.lines[at]))]

    def _number(self, found: tuple[int, re.Match[str]]) -> float:
        self.at = found[0]
        return float(parse_floats([found[1][1]])[0])

    def _refuse_unknown_geometry(self, step: range) -> None:
        driven = [at for at in step if "@ DRIVER MODE" in self.lines[at]]
        # A relaxation that ends unmagnetized computes its last geometry once more.
        again = [] if self._has(step, "lsda relaxation") else self._find(step, _FORCES)[1:]
        for at in [*driven, *(at for at, _ in again)][:1]:
            raise FailedJob(
                f"{self.reading.place(self.index, at + 1)}: pw.x did not print the positions that "
                "these forces belong to, as in driver mode. Read the trajectory of the program "
                "that drove it, such as i-PI or ASE."
            )

    def _is_whole(self, step: range, first: Frame | None) -> bool:
        """Whether the last step of a run that did not finish has all that it was going to print."""
        if self._has(step, "Writing output data") and self._find(step, _ENERGY):
            return True
        if self._find(step[:-3], _STRESS):
            return True
        return first is not None and "stress" not in first.values and self._has(step, "Total force")

    def _read_header(self, step: range) -> None:
        axes = self._find(step, _AXIS)[:3]
        for axis, (self.at, match) in enumerate(axes, 1):
            parse_floats(match[2].split(), 3)
            if int(match[1]) != axis:
                raise ValueError("this axis is out of turn. Is a line lost or repeated?")
        sites = self._find(step, _SITE)
        sites = [site for slot, site in enumerate(sites) if site[0] == sites[0][0] + slot]
        self.at = step.start
        self._check_count(sites, int(next(map(self._number, self._find(step, _ATOMS)), 1)))
        self.labels = [self.lines[at].split()[1] for at, _ in sites]
        try:
            header = espresso.parse_pwo_start(self.lines[step.start : step.stop], 0)
        except (AssertionError, KeyError, IndexError, ValueError) as error:
            self.at = step.start
            raise ValueError(
                "the run that starts here lacks celldm(1), the number of atoms, the crystal axes "
                f"or a position ({error!r}). Fix them, or copy the file again."
            ) from None
        self.atoms, self.alat = header["atoms"], header["alat"]
        self.threshold = next(map(self._number, self._find(step, _THRESHOLD)), np.inf)
        valences = {match[1]: float(match[2]) for _, match in self._find(step, _VALENCE)}
        electrons = next(map(self._number, self._find(step, _ELECTRONS)), np.nan)
        own = np.array([valences.get(label, np.nan) for label in self.labels])
        self.charge = charge_field(own, electrons)

    def _check_count(self, rows: list[tuple[int, re.Match[str]]], count: int) -> None:
        """Rows must name the atoms 1, 2, 3 and so on, each once."""
        for atom, (self.at, match) in enumerate(rows, 1):
            if int(match[1]) != atom or atom > count:
                raise ValueError(
                    f"atom {match[1]} is out of turn here. Is a line lost or repeated?"
                )
        if len(rows) < count:
            raise ValueError(
                f"found {len(rows)} of the {count:,} atoms. Is a line lost or damaged?"
            )

    def _rows(self, heading: int, count: int) -> list[list[str]]:
        """The words of the table below `heading`, which must have just `count` rows."""
        rows: list[list[str]] = []
        for self.at in range(heading + 1, heading + count + 2):
            line = self.lines[self.at] if self.at < len(self.lines) else ""
            if (_VECTOR.match(line) is None) == (len(rows) < count):
                raise ValueError(
                    f"the table from line {heading + 1} must have {count} rows. Fix it."
                )
            rows.append(split_columns(line))
        return rows[:count]

    def _move(self, card: int) -> None:
        for at in range(max(0, card - 7), card):
            if self.lines[at].startswith("CELL_PARAMETERS"):
                self._rows(at, 3)
                self.at = at
                self.atoms.cell = espresso.get_cell_parameters(self.lines[at : at + 4])[0]
        count, self.at = len(self.atoms), card
        if not re.search("alat|bohr|angstrom|crystal", self.lines[card]):
            raise ValueError("the positions name no unit. Fix the line.")
        pairs = zip(self._rows(card, count), self.labels, strict=True)
        for self.at, (row, label) in enumerate(pairs, card + 1):
            parse_floats(row[1:4], 3)
            if row[0] != label or len(row) not in (4, 7):
                raise ValueError(f"expected {label} and three numbers. Fix the line.")
        rows = espresso.get_atomic_positions(
            self.lines[card : card + count + 1], count, self.atoms.cell.array, self.alat
        )
        self.atoms.positions = [row[1] for row in rows]

    def _read_step(self, step: range) -> Frame | None:
        energies, headings = self._find(step, _ENERGY), self._find(step, _FORCES)
        failed = self._has(step, "convergence NOT achieved")
        if headings and not (energies or failed):
            self.at = headings[0][0]
            raise ValueError("these forces follow no line '!    total energy'. Is the file whole?")
        if not (energies or failed):
            return None
        # With scf_must_converge = .false., pw.x reports convergence whatever the accuracy.
        after = range(energies[-1][0], step.stop)[:4] if energies else range(0)
        for found in self._find(after, _ACCURACY):
            # Both numbers are printed rounded.
            failed |= "*" in found[1][1] or self._number(found) > 1.05 * self.threshold + 5e-9
        self.unconverged += [self.index] * failed
        if failed and not self.reading.options.keep_unconverged:
            self.index += 1
            return None
        atoms = self.atoms
        frame = Frame(self.index, atoms.numbers, atoms.get_positions(), np.array(atoms.cell))
        frame.line = step.start + 1
        if energies:
            frame.values["total_energy"] = self._number(energies[-1])
        frame.values |= self.charge
        if rows := self._find(range(headings[-1][0], step.stop) if headings else step, _FORCE):
            frame.columns["forces"] = self._forces(rows)
        for at, _ in self._find(step, _STRESS)[-1:]:
            frame.values["stress"] = [parse_floats(row[:3], 3) for row in self._rows(at, 3)]
        self.index += 1
        return frame

    def _forces(self, rows: list[tuple[int, re.Match[str]]]) -> np.ndarray:
        # With high verbosity the total is followed by its terms, in tables of the same form.
        rows = [row for slot, row in enumerate(rows) if row[0] == rows[0][0] + slot]
        self._check_count(rows, len(self.atoms))
        forces = []
        for self.at, match in rows:
            forces.append(parse_floats(split_columns(match[2]), 3))
        return np.array(forces)
