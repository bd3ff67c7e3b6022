"""The cell of each step of a CP2K run: from NAME-1.cell, or else from the log and the input."""

import collections
from pathlib import Path

import numpy as np

from potfit.data.formats.cp2k_input import Box, Input
from potfit.data.formats.cp2k_log import LoggedRun, LoggedShape
from potfit.data.formats.numbers import parse_floats
from potfit.data.reading.frames import Frame, Reading
from potfit.exceptions import PotfitError
from potfit.support.files import open_text
from potfit.support.wording import spell_option


def find_box(inputs: list[Input], logged: Box | None) -> Box | None:
    """A run's box, from its log and the inputs that may be its own."""
    boxes = [found.box() for found in inputs]
    varies = any(box.varies for box in boxes)
    cells = [box.cell for box in boxes if box.cell is not None]
    if logged is not None and logged.cell is not None:
        # The log is sure to be this run's, but it rounds the cell to three decimals.
        agreeing = (cell for cell in cells if np.abs(cell - logged.cell).max() < 6e-4)
        return logged._replace(cell=next(agreeing, logged.cell), varies=logged.varies or varies)
    if len({box.pbc.tobytes() for box in boxes}) != 1:
        return None
    agree = len({cell.tobytes() for cell in cells}) == 1
    return Box(cells[0] if agree else None, boxes[0].pbc, varies)


def cells_of_steps(
    reading: Reading, cell_file: Path | None, runs: list[LoggedRun], boxes: list[Box | None]
) -> list[np.ndarray | None]:
    """For each frame of a trajectory its cell (3, 3) in Å, where that is not its box's."""
    printed = _read_cell_file(cell_file) if cell_file else {}
    # A restarted run writes again the steps that followed its last restart file.
    repeats = collections.Counter(frame.values["step"] for frame in reading.frames)
    seen: collections.Counter[int] = collections.Counter()
    shapes = sorted((shape for run in runs for shape in run.shapes), key=lambda s: s.energy)
    energies = np.array([shape.energy for shape in shapes])
    cells: list[np.ndarray | None] = []
    for frame, box in zip(reading.frames, boxes, strict=True):
        step, energy = frame.values["step"], frame.values["energy"]
        found, varies = printed.get(step, []), box is not None and box.varies
        if len(found) == repeats[step]:
            cells.append(found[seen[step]])
        elif not varies and len({cell.tobytes() for cell in found}) <= 1:
            cells.append(found[0] if found else None)
        else:
            # The log gives the energies of MD to twelve digits.
            doubt = 2e-10 + 1e-11 * abs(energy)
            low, high = np.searchsorted(energies, [energy - doubt, energy + doubt])
            cells.append(_stretched(box, shapes[low:high], frame, reading))
        seen[step] += 1
    return cells


def _stretched(
    box: Box | None, shapes: list[LoggedShape], frame: Frame, reading: Reading
) -> np.ndarray:
    if box is None or box.cell is None or len({shape.edges.tobytes() for shape in shapes}) != 1:
        why = "neither NAME-1.cell nor the log gives it for this step"
    elif not shapes[0].keeps_angles:
        why = "the log's edges and angles do not give its orientation"
    else:
        return box.cell * (shapes[0].edges / np.linalg.norm(box.cell, axis=1))[:, None]
    raise reading.error(
        f"the cell changes in this run, but {why}. Print it with MOTION/PRINT/CELL.", frame.index
    )


def set_cell(frame: Frame, cell: np.ndarray | None, box: Box | None, reading: Reading) -> None:
    """Give a frame its own cell in Å, or else the box's unless the user gives one."""
    options = reading.options
    frame.cell = box.cell if cell is None and box is not None and options.cell is None else cell
    frame.pbc = None if box is None or frame.cell is None else box.pbc
    is_molecule = box is not None and not box.pbc.any()
    if frame.cell is None and options.cell is None and options.pbc is None and not is_molecule:
        raise reading.error(
            "the cell is unknown. Put the run's input, log or NAME-1.cell beside this file, or "
            f"set {spell_option('cell', 'A,B,C')}; for a molecule, {spell_option('pbc', 'F')}."
        )


def _read_cell_file(path: Path) -> dict[int, list[np.ndarray]]:
    cells: dict[int, list[np.ndarray]] = {}
    with open_text(path) as file:
        for line, text in enumerate(file, 1):
            if text[-1] == "\n" and "#" not in text and text.strip():
                try:
                    numbers = parse_floats(text.split()[:11], 11)
                    cells.setdefault(int(numbers[0]), []).append(numbers[2:].reshape(3, 3))
                except (ValueError, OverflowError) as error:
                    raise PotfitError(f"{path}, line {line}: {error}") from None
    return cells
