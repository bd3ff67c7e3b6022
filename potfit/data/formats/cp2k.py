"""A CP2K run: NAME-pos-1.xyz, NAME-frc-1.xyz, NAME-1.cell, the log and the input.

Any of the position file, the force file and the log leads to the others in its folder. The XYZ
files give energies in Hartree, and their other units are set in the input. The log names its own
units, and its stress is compression positive.
"""

import dataclasses
import re
from collections.abc import Callable
from pathlib import Path

import numpy as np

from potfit.data import units
from potfit.data.elements import numbers_of_types
from potfit.data.formats import cp2k_log, cp2k_steps
from potfit.data.formats import cp2k_steps as cp2k_cells
from potfit.data.formats.cp2k_files import RunFiles, folder_of, log_header
from potfit.data.formats.cp2k_input import Input, unit_name
from potfit.data.formats.extxyz import split_blocks
from potfit.data.formats.numbers import parse_floats
from potfit.data.reading.frames import Frame, Reading
from potfit.exceptions import PotfitError
from potfit.support.files import open_text
from potfit.support.wording import counted, spell_option

_COMMENT = re.compile(r" *i = +(\d+),(?: *time = *(\S+),)? *E = *(\S+)")
# Two or more atoms never fit into a cube of this edge, in Å; forces in atomic units do.
_SMALLEST_EXTENT = 0.4
_RENAME = "Name the run's files NAME-pos-1.xyz and NAME-frc-1.xyz."


def read_cp2k(path: Path, reading: Reading) -> None:
    """Add the frames of the run that `path` belongs to."""
    reading.defaults |= {
        "energy_unit": "Hartree",
        "force_unit": "Hartree/Bohr",
        "stress_unit": "GPa",
        "stress_sign": "compression",
    }
    folder = folder_of(path)
    main = folder.main_file(path)
    is_log = log_header(path, "") is not None
    if is_log and main == path:
        inputs = folder.inputs(path, [path])
        cp2k_steps.read_log_alone(path, folder, inputs, reading)
    else:
        logs = folder.logs(main)
        inputs = folder.inputs(main, logs)
        _read_trajectory(main, folder, logs, inputs, reading)
    if any(found.words("MOTION/CONSTRAINT/FIXED_ATOMS") is not None for found in inputs):
        _forget_zeroed_forces(reading)


def _read_trajectory(
    main: Path, folder: RunFiles, logs: list[Path], inputs: list[Input], reading: Reading
) -> None:
    role = folder.trajectories[main].role if main in folder.trajectories else None
    if role not in ("pos", None):
        raise reading.error(
            "this file holds no positions, and the position file of its run is not in the same "
            f"folder. {_RENAME}"
        )
    reading.frames = _read_xyz(main, reading)
    if role is None:
        _refuse_other_vectors(main, folder, reading)
    _take_unit("length_unit", "TRAJECTORY", "Ang", units.length_factor, inputs, reading)
    _add_forces(main, folder, inputs, reading)
    runs = [run for log in logs for run in cp2k_log.parse_log(log)]
    matches = cp2k_steps.match_steps(runs, reading.frames)
    # A log may hold earlier runs too, with other cells.
    owners = [match[0] for match in matches if match] or (runs[-1:] if role else [])
    by_run = {id(run): cp2k_cells.find_box(inputs, run.box) for run in runs}
    usual = by_run[id(owners[0])] if owners else cp2k_cells.find_box(inputs, None)
    boxes = [by_run[id(match[0])] if match else usual for match in matches]
    cells = cp2k_cells.cells_of_steps(reading, folder.cell_file(main, inputs), runs, boxes)
    # The cell is always in Å, but will be converted as the positions are.
    length = units.length_factor(reading.options.length_unit or reading.defaults["length_unit"])
    for frame, cell, box in zip(reading.frames, cells, boxes, strict=True):
        cp2k_cells.set_cell(frame, cell, box, reading)
        frame.cell = None if frame.cell is None else frame.cell / length
    cp2k_steps.add_labels(runs, matches, reading)


def _refuse_other_vectors(main: Path, folder: RunFiles, reading: Reading) -> None:
    """Raise if a file whose name says nothing may hold forces or velocities."""
    own = folder.trajectories.get(main)
    for other, found in folder.trajectories.items():
        if other != main and found == own:
            raise reading.error(
                f"potfit cannot tell whether this file or {other.name} holds the positions. "
                f"{_RENAME}"
            )
    for frame in reading.frames[:1]:
        if len(frame.numbers) > 1 and np.ptp(frame.positions, axis=0).max() < _SMALLEST_EXTENT:
            raise reading.error(f"these are forces or velocities, not positions. {_RENAME}")


def _take_unit(
    option: str,
    section: str,
    usual: str,
    factor: Callable[[str], float],
    inputs: list[Input],
    reading: Reading,
) -> None:
    reading.defaults[option] = usual
    atomic = "Bohr" if option == "length_unit" else usual
    stated = {i.path.name: i.word(f"MOTION/PRINT/{section}/UNIT") or usual for i in inputs}
    try:
        named = {factor(unit := unit_name(text, atomic)): unit for text in stated.values()}
    except PotfitError:
        named = {}
    if len(named) == 1:
        reading.defaults[option] = usual if factor(usual) in named else named.popitem()[1]
    elif stated and not getattr(reading.options, option):
        found = ", ".join(f"{unit} in {name}" for name, unit in stated.items())
        raise reading.error(
            f"the UNIT of &{section} is not clear ({found}). Set {spell_option(option, 'UNIT')}."
        )


def _read_xyz(path: Path, reading: Reading) -> list[Frame]:
    own = dataclasses.replace(reading, name=str(path))
    frames = []
    with open_text(path) as file:
        for block in split_blocks(file, own):
            line = block.line
            try:
                if not (comment := _COMMENT.match(block.comment)):
                    raise ValueError("expected 'i = STEP, ... E = ENERGY'. Is this from CP2K?")
                values = {"step": int(comment[1]), "energy": float(parse_floats([comment[3]])[0])}
                rows = [text.split() for text in block.atom_lines]
                table = []
                for row in rows:
                    line += 1
                    table.append(parse_floats(row[1:], 3))
            except ValueError as error:
                raise own.error(str(error), block.index_in_file, line) from None
            place = own.place(block.index_in_file, block.line)
            numbers = numbers_of_types([row[0] for row in rows], reading.options.type_map, place)
            frames.append(Frame(block.index_in_file, numbers, np.array(table), values=values))
    return frames


def _add_forces(main: Path, folder: RunFiles, inputs: list[Input], reading: Reading) -> None:
    paths = folder.companions(main, "frc")
    doubtful = paths if len(paths) > 1 else [] if paths else folder.companions(main, None)
    if doubtful and reading.options.forces_key != "none":
        names = " or ".join(path.name for path in doubtful)
        raise reading.error(
            f"it is unknown whether {names} holds the forces of these steps. {_RENAME} To read no "
            f"forces, set {spell_option('forces_key', 'none')}."
        )
    if len(paths) != 1:
        return
    path = paths[0]
    _take_unit("force_unit", "FORCES", "Hartree/Bohr", units.force_factor, inputs, reading)
    # A restarted run can write a step twice; the energy tells which geometry is meant.
    forces = {(f.values["step"], f.values["energy"]): f for f in _read_xyz(path, reading)}
    shared = {step for step, _ in forces} & {frame.values["step"] for frame in reading.frames}
    for frame in reading.frames:
        match = forces.pop((frame.values["step"], frame.values["energy"]), None)
        if match is not None and np.array_equal(match.numbers, frame.numbers):
            frame.columns["forces"] = match.positions
            shared.discard(frame.values["step"])
    if shared:
        raise reading.error(
            f"{path.name} has other atoms or another energy at step {min(shared)}. "
            "The two files must come from one run."
        )
    if lacking := sum("forces" not in frame.columns for frame in reading.frames):
        reading.notes.append(f"{path.name} has no forces for {counted(lacking, 'frame')}")
    if forces:
        reading.notes.append(
            f"{counted(len(forces), 'step')} of {path.name} without positions left out"
        )


def _forget_zeroed_forces(reading: Reading) -> None:
    """CP2K prints zero for the force on a fixed atom, which is no label."""
    tables = [frame.columns["forces"] for frame in reading.frames if "forces" in frame.columns]
    count = sum(int((table == 0).sum()) for table in tables)
    for table in tables:
        table[table == 0] = np.nan
    if count:
        reading.notes.append(f"{counted(count, 'force component')} of fixed atoms left out")
