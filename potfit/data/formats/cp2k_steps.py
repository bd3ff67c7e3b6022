"""The steps of a CP2K log: as frames of their own, or as more labels for those of a trajectory."""

import re
from pathlib import Path

import numpy as np

from potfit.data import units
from potfit.data.elements import numbers_of_types
from potfit.data.formats import cp2k_cells, cp2k_log
from potfit.data.formats.cp2k_files import RunFiles, log_header, plain_name
from potfit.data.formats.cp2k_input import Input
from potfit.data.reading.frames import Frame, Reading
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
