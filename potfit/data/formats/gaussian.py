"""Gaussian's log. ASE parses a step; its cut, its convergence and its axes are judged here.

The forces are in the axes of the input. The log may give the positions only in others, the standard
orientation, as it does for more than 50 atoms.
"""

import io
import re
from collections.abc import Iterator
from pathlib import Path

import numpy as np
from ase.io.gaussian import read_gaussian_out

from potfit.data.formats.atoms import frame_from_atoms
from potfit.data.formats.damage import CountedLines, unreadable
from potfit.data.reading.frames import Frame, Reading
from potfit.support.files import open_text
from potfit.support.wording import spell_option

_ORIENTATION = re.compile(r" +(Input|Z-Matrix|Standard) orientation:")
_ENERGY = re.compile(r"^ +(?:SCF Done:|Energy=|Recovered energy=)", re.M)
_CHARGE = re.compile(r"^ Charge = *(-?\d+) Multiplicity = *(\d+) *$", re.M)
_COORDINATES = re.compile(r"^ \w\S*(?: +-?[01])?((?: +-?\d+\.\d*){3}) *$", re.M)
# With these the forces belong to an energy other than the one that ASE takes.
_OTHER_ENERGY = re.compile(
    r"Total Energy, E\(|ONIOM: extrapolated|Counterpoise[: ]+corrected energy"
)


def read_gaussian(path: Path, reading: Reading) -> None:
    """Add the converged steps of the log's jobs to `reading`."""
    unconverged: list[int] = []
    state: dict[str, int] = {}
    index = 0
    with open_text(path) as file:
        for line, text, is_last in _steps(file):
            for charge, multiplicity in _CHARGE.findall(text)[-1:]:
                state = {"charge": int(charge), "multiplicity": int(multiplicity)}
            energies = _ENERGY.split(text)
            if is_last and "Normal termination" not in text and "Cartesian Forces:" not in text:
                if len(energies) > 1 or not index:
                    reading.cut_short(index, line + text.count("\n") - 1)
                else:
                    reading.notes.append(f"the job is unfinished: it ends after step {index - 1}")
            elif len(energies) > 1:
                frame = _parse_step(text, index, line, reading)
                frame.values |= state
                _add(frame, reading)
                unconverged += [index] * ("Convergence criterion not met" in energies[-2])
                index += 1
    reading.leave_out_unconverged(unconverged, "Convergence criterion not met")


def _steps(file: Iterator[str]) -> Iterator[tuple[int, str, bool]]:
    """The first line and the text of each step, and whether the file ends with it."""
    lines: list[str] = []
    first, has_energy = 1, False
    for number, line in enumerate(file, 1):
        job_starts = line.startswith((" Entering Gaussian System", " Link1:"))
        if lines and (job_starts or (has_energy and _ORIENTATION.match(line))):
            whole = not job_starts or any("Normal termination" in text for text in lines[-20:])
            if whole or any("Cartesian Forces:" in text for text in lines):
                yield first, "".join(lines), False
            lines, first, has_energy = [], number, False
        has_energy = has_energy or _ENERGY.match(line) is not None
        lines.append(line)
    yield first, "".join(lines), True


def _parse_step(text: str, index: int, line: int, reading: Reading) -> Frame:
    with CountedLines(io.BytesIO(text.encode(errors="replace")), line) as file:
        try:
            frame = frame_from_atoms(read_gaussian_out(file), index)
        except (ValueError, IndexError, KeyError) as error:
            raise unreadable(reading, error, file.line) from None
    frame.line, forces = line, frame.columns.get("forces")
    if other := _OTHER_ENERGY.search(text):
        raise reading.error(
            "potfit does not read excited states, ONIOM or counterpoise corrections from a log. "
            "Save the frames as extended XYZ.",
            index,
            line + text.count("\n", 0, other.start()),
        )
    # Ghost atoms have the number 0.
    frame.columns = {key: c for key, c in frame.columns.items() if len(c) == len(frame.numbers)}
    lacks_forces = "Cartesian Forces:" in text or forces is not None
    lacks_forces &= "forces" not in frame.columns
    if lacks_forces or "energy" not in frame.values or not frame.numbers.all():
        message = "the step that starts here has ghost atoms, or has lost lines. Fix or remove it."
        raise reading.error(message, index, line)
    orientation = _ORIENTATION.search(text)
    if forces is None or reading.options.forces_key == "none" or not orientation:
        return frame
    if orientation[1] == "Standard":
        given = _input_positions(text[: orientation.start()], frame.positions)
        if given is None:
            raise reading.error(
                "the forces are in the axes of the input, but the positions are only given in the "
                "standard orientation. Run Gaussian with NoSymm or Geom=PrintInputOrient, or set "
                f"{spell_option('forces_key', 'none')}.",
                index,
                line + text.count("\n", 0, orientation.end()),
            )
        frame.positions = given
    return frame


def _input_positions(header: str, standard: np.ndarray) -> np.ndarray | None:
    """(atoms, 3) the Cartesian input that the log repeats, if it is the same molecule in Å."""
    rows = _COORDINATES.findall(header.rpartition("Multiplicity =")[2])[: len(standard)]
    given = np.array([row.split() for row in rows], dtype=float)
    if given.shape != standard.shape:
        return None
    ours, theirs = given - given.mean(axis=0), standard - standard.mean(axis=0)
    left, _, right = np.linalg.svd(theirs.T @ ours)
    return given if np.abs(theirs @ left @ right - ours).max() < 1e-4 else None


def _add(frame: Frame, reading: Reading) -> None:
    """Add a step, unless it repeats the one before, as the frequencies after an optimization do."""
    for last in reading.frames[-1:]:
        same = np.array_equal(last.numbers, frame.numbers) and "forces" in last.columns
        same = same and abs(last.values["energy"] - frame.values["energy"]) < 1e-5
        if same and np.abs(last.positions - frame.positions).max() < 1e-6:
            return
    reading.frames.append(frame)
