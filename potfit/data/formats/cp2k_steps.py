"""The steps of a CP2K run, with their cells from NAME-1.cell, the log or the input."""

import collections
import re
from pathlib import Path

import numpy as np

from potfit.data import units
from potfit.data.elements import numbers_of_types
from potfit.data.formats import cp2k_log
from potfit.data.formats import cp2k_steps as cp2k_cells
from potfit.data.formats.cp2k_files import RunFiles, log_header, plain_name
from potfit.data.formats.cp2k_input import Box, Input
from potfit.data.formats.cp2k_log import LoggedRun, LoggedShape
from potfit.data.formats.numbers import parse_floats
from potfit.data.reading.frames import Frame, Reading
from potfit.exceptions import PotfitError
from potfit.support.files import open_text
from potfit.support.wording import counted, spell_option

# The XYZ files print energies to ten decimals. In Hartree.
_SAME_ENERGY = 2e-9
_UNCONVERGED = "SCF run NOT converged"

Match = tuple[cp2k_log.LoggedRun, cp2k_log.Step] | None


def match_steps(runs: list[cp2k_log.LoggedRun], frames: list[Frame]) -> list[Match]:
    """For each frame of a trajectory, the step that has its energy."""
    steps = sorted(((run, step) for run in runs for step in run.steps), key=lambda m: m[1].energy)
    energies = np.array([step.energy for _, step in steps])
    # An energy in another unit was converted with CP2K's constants, not with ours.
    share = 0 if all(run.energy_unit.lower() == "hartree" for run in runs) else 1e-7
    matches: list[Match] = []
    for frame in frames:
        energy, number = frame.values["energy"], frame.values["step"]
        doubt = _SAME_ENERGY + share * abs(energy)
        low, high = np.searchsorted(energies, [energy - doubt, energy + doubt])
        # Among steps of one energy, as at the end of a relaxation, the count of steps decides.
        ranks = [(step.is_cut, abs(step.number - number)) for _, step in steps[low:high]]
        matches.append(steps[low + ranks.index(min(ranks))] if ranks else None)
    return matches


def add_labels(runs: list[cp2k_log.LoggedRun], matches: list[Match], reading: Reading) -> None:
    """Give the frames of a trajectory what their steps hold, and leave out the unconverged."""
    logged = sum(len(run.steps) for run in runs)
    if not logged:
        return
    state = next((match[1].state for match in matches if match), {})
    unconverged = []
    for frame, match in zip(reading.frames, matches, strict=True):
        if match is None:
            frame.values |= state
        else:
            _apply(match[1], frame, reading)
            unconverged += [frame.index] * (not match[1].converged)
    absent = sum(match is None for match in matches)
    if absent:
        frames = counted(absent, "frame")
        reading.notes.append(f"{frames} not in the log: no stress, and convergence unchecked")
    _note_without_positions(logged - len(matches) + absent, reading)
    reading.leave_out_unconverged(unconverged, _UNCONVERGED)


def read_log_alone(path: Path, folder: RunFiles, inputs: list[Input], reading: Reading) -> None:
    """Add the first step of each run, since a log gives no other positions."""
    runs, unconverged = cp2k_log.parse_log(path), []
    reading.defaults["energy_unit"] = runs[-1].energy_unit
    scale = units.energy_factor("Hartree") / units.energy_factor(runs[-1].energy_unit)
    for index, run in enumerate(runs):
        if len(run.steps) <= (not run.finished):
            if run is runs[-1] and not run.finished:
                reading.cut_short(len(reading.frames) and index, run.last_line)
            else:
                reading.notes.append(f"the run that ends at line {run.last_line} is not whole")
            continue
        step = run.steps[0]
        if run.positions is None:
            raise reading.error(
                "the log has no coordinates, and no NAME-pos-1.xyz lies beside it. Run CP2K with "
                "PRINT_LEVEL MEDIUM, or put the position file there.",
                index,
                step.line,
            )
        place = reading.place(index, step.line)
        numbers = numbers_of_types(run.symbols, reading.options.type_map, place)
        frame = Frame(index, numbers, run.positions, values={"energy": step.energy * scale})
        frame.line = step.line
        if step.forces is None and len(runs) == len(run.steps) == 1:
            step.forces = _forces_beside(path, folder, inputs, reading)
        _apply(step, frame, reading)
        cp2k_cells.set_cell(frame, None, cp2k_cells.find_box(inputs, run.box), reading)
        reading.frames.append(frame)
        unconverged += [index] * (not step.converged)
    _note_without_positions(sum(len(run.steps[1:]) for run in runs), reading)
    reading.leave_out_unconverged(unconverged, _UNCONVERGED)


def _forces_beside(
    log: Path, folder: RunFiles, inputs: list[Input], reading: Reading
) -> np.ndarray | None:
    """The forces of a single point that FORCE_EVAL/PRINT/FORCES has sent to a file of their own."""
    project = Path(log_header(log, "GLOBAL| Project name") or "").name
    section = "PRINT/FORCES"
    own = [found for found in inputs if found.project == project]
    names = {
        found.file_name(section, "-1_0.xyz") for found in own if found.word(f"{section}/FILENAME")
    }
    if own and not names:
        return None
    pattern = "|".join(map(re.escape, names)) or rf"{re.escape(project)}-[^\d].*-1_0\.xyz"
    paths = [path for path in folder.force_tables if re.fullmatch(pattern, plain_name(path))]
    tables = [table for path in paths for table in cp2k_log.parse_forces(path)]
    if len(tables) > 1 and reading.options.forces_key != "none":
        raise reading.error(
            f"there are {len(tables)} tables of forces in {' and '.join(p.name for p in paths)}. "
            f"Keep only that of this run, or set {spell_option('forces_key', 'none')}."
        )
    return tables[0] if tables else None


def _apply(step: cp2k_log.Step, frame: Frame, reading: Reading) -> None:
    if step.is_cut:
        reading.notes.append(f"the log is cut off inside the results of frame {frame.index}")
    frame.values |= step.state
    if step.stress is not None:
        frame.values["stress"] = step.stress
    if step.forces is None:
        return
    if step.forces.shape != frame.positions.shape:
        raise reading.error(
            f"the log has {counted(len(step.forces), 'force')} after its line {step.line}, for "
            f"{counted(len(frame.numbers), 'atom')}. Is a line lost?",
            frame.index,
        )
    has_file = "forces" in frame.columns
    unit = (has_file and reading.options.force_unit) or reading.defaults["force_unit"]
    forces = step.forces * (units.force_factor("Hartree/Bohr") / units.force_factor(unit))
    sizes = np.linalg.norm(frame.columns.setdefault("forces", forces)), np.linalg.norm(forces)
    # Constraints change the forces of the trajectory, but not by as much as any two units differ.
    if has_file and min(sizes) > 1e-4 and max(sizes) > 10 * min(sizes):
        raise reading.error(
            f"in {unit}, the forces of the force file are {sizes[0] / sizes[1]:.3g} times those of "
            f"the log. Put the input beside them, or set {spell_option('force_unit', 'UNIT')}.",
            frame.index,
        )


def _note_without_positions(count: int, reading: Reading) -> None:
    if count > 0:
        reading.notes.append(f"{counted(count, 'step')} of the log without positions left out")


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
