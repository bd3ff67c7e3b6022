"""Which files in a folder belong to one CP2K run.

Positions, forces and velocities are written in one layout, so that only a file's name, or the
input that chose the name, tells which it holds.
"""

import contextlib
import contextvars
import functools
import re
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from potfit.data.formats.cp2k_input import Input, parse_input
from potfit.support.files import COMPRESSIONS, read_head

_START = re.compile(r"\s*(\d+) *\n *i = +(\d+),.* E = *(\S+)")
_MIDDLE_NAME = re.compile(r"(.*)-(pos|frc|vel|shpos|shvel|shfrc|copos|covel|cofrc|fmlabels)-(.*)")
_FORCE_TABLE = re.compile(r"\s*(ATOMIC FORCES in|FORCES\| Atomic forces)")
_WORDS = {
    "pos": "pos|positions?|traj|trajectory|coords?|coordinates",
    "frc": "frc|forces?",
    "vel": "vel|velocity|velocities",
}
_SECTIONS = {"pos": "TRAJECTORY", "frc": "FORCES", "vel": "VELOCITIES"}
_folders: contextvars.ContextVar[dict[tuple, "RunFiles"]] = contextvars.ContextVar("folders")


class TrajectoryFile(NamedTuple):
    """What a file holds ("pos", "frc", ... or None), and its first atom count, step and energy."""

    role: str | None
    start: tuple[str, ...]


def plain_name(path: Path) -> str:
    """The file's name without the suffix of a compression."""
    return path.stem if path.suffix in COMPRESSIONS else path.name


def log_header(path: Path, key: str) -> str | None:
    """What follows `key` in the start of a log; "" if nothing does, and None for any other file."""
    text = read_head(path)[1]
    if not re.search(r"^ CP2K\| version", text, re.MULTILINE):
        return None
    match = re.search(rf"^ {re.escape(key)} +(.*\S)", text, re.MULTILINE)
    return match[1] if match else ""


@contextlib.contextmanager
def remembering_folders() -> Iterator[None]:
    """Within the block a folder is searched once, and not once for each of its runs."""
    token = _folders.set({})
    try:
        yield
    finally:
        _folders.reset(token)


def folder_of(path: Path) -> "RunFiles":
    """The folder that a file lies in."""
    key = path.parent, path.parent.stat().st_mtime_ns
    return _folders.get({}).setdefault(key, RunFiles(path.parent))


class RunFiles:
    """The CP2K files of a folder, looked at only when they are asked for."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.main_file = functools.cache(self._main_file)
        self._positions_of = functools.cache(self._find_positions)

    @functools.cached_property
    def files(self) -> list[Path]:
        return sorted(
            path for path in self.path.iterdir() if path.is_file() and path.name[0] != "."
        )

    @functools.cached_property
    def trajectories(self) -> dict[Path, TrajectoryFile]:
        found = {}
        for path in self.files:
            name, start = plain_name(path), _START.match(_head(path))
            # A file under CP2K's own name counts even if its start is damaged.
            if start or re.search(r"-(pos|frc)-1\.xyz$", name):
                found[path] = TrajectoryFile(self._role(name), start.groups() if start else (name,))
        return found

    @functools.cached_property
    def force_tables(self) -> list[Path]:
        """The files that may hold the forces of a single point, in the layout of the log."""
        return [path for path in self.files if _FORCE_TABLE.match(_head(path))]

    @functools.cached_property
    def _logs(self) -> list[Path]:
        return [path for path in self.files if "\n CP2K| version" in f"\n{_head(path)}"]

    @functools.cached_property
    def _inputs(self) -> list[Input]:
        paths = (path for path in self.files if Path(plain_name(path)).suffix in (".inp", ".in"))
        return [found for path in paths if (found := parse_input(path)).values]

    def _main_file(self, path: Path) -> Path:
        """The position file of the run that a file belongs to, or else the file itself."""
        run_type = log_header(path, "GLOBAL| Run type")
        if run_type is None:
            matches = self._positions_of(path)
        elif run_type.startswith(("ENERGY", "WAVEFUNCTION", "WFN")):
            matches = []
        else:
            matches = self._positions_of_project(log_header(path, "GLOBAL| Project name") or "")
        return matches[0] if len(matches) == 1 else path

    def companions(self, main: Path, role: str | None) -> list[Path]:
        """The files of this role that belong to a position file; under CP2K's name, just one."""
        found = [
            path
            for path, trajectory in self.trajectories.items()
            if trajectory.role == role and path != main and self._positions_of(path) == [main]
        ]
        return [path for path in found if _are_namesakes(path, main)][:1] or found

    def logs(self, main: Path) -> list[Path]:
        """The logs of the run that wrote a position file."""
        return [path for path in self._logs if self.main_file(path) == main]

    def inputs(self, main: Path, logs: list[Path]) -> list[Input]:
        """The inputs that may be a run's: those that its logs name, or those of its project."""
        stated = [Path(log_header(log, "CP2K| Input file name") or "").name for log in logs]
        for names in (stated, [f"{Path(plain_name(log)).stem}.inp" for log in logs]):
            paths = [self.path / name for name in dict.fromkeys(names)]
            if any(path.is_file() for path in paths):
                return [parse_input(path) for path in paths if path.is_file()]
        stem = _MIDDLE_NAME.fullmatch(plain_name(main))
        own = [found for found in self._inputs if not stem or _may_write(found, stem[1])]
        restart = self.path / f"{stem[1]}-1.restart" if stem else None
        return own or ([parse_input(restart)] if restart and restart.is_file() else [])

    def cell_file(self, main: Path, inputs: list[Input]) -> Path | None:
        """The file with the cell of each step."""
        names = [re.sub(r"-pos-(\d+)\.xyz", r"-\1.cell", plain_name(main))]
        names += [found.file_name("MOTION/PRINT/CELL", "-1.cell") for found in inputs]
        files = {plain_name(path): path for path in reversed(self.files) if path != main}
        return next((files[name] for name in names if name in files), None)

    def _role(self, name: str) -> str | None:
        if standard := _MIDDLE_NAME.fullmatch(name):
            return standard[2]
        for role, section in _SECTIONS.items():
            if any(
                found.file_name(f"MOTION/PRINT/{section}", "") == name for found in self._inputs
            ):
                return role
        roles = [
            r for r, word in _WORDS.items() if re.search(f"(?i)(?<![a-z])({word})(?![a-z])", name)
        ]
        return roles[0] if len(roles) == 1 else None

    def _find_positions(self, path: Path) -> list[Path]:
        own = self.trajectories.get(path)
        if own is None or own.role == "pos":
            return []
        named = [other for other, found in self.trajectories.items() if found.role == "pos"]
        unnamed = [other for other, found in self.trajectories.items() if found.role is None]
        if namesakes := [other for other in named if _are_namesakes(path, other)]:
            return namesakes[:1]
        others = named + (unnamed if own.role else [])
        alike = [other for other in others if self.trajectories[other].start == own.start]
        alike = [other for other in alike if other in named] or alike
        # Files that are printed at different intervals may start at different steps.
        return alike or (others if own.role and len(others) == 1 else [])

    def _positions_of_project(self, project: str) -> list[Path]:
        positions = [
            path for path, found in self.trajectories.items() if found.role in ("pos", None)
        ]
        name = Path(project).name
        own = [path for path in positions if plain_name(path) == f"{name}-pos-1.xyz"]
        renamed = [path for path in positions if not self._is_of_another(path, name)]
        return own[:1] or renamed

    def _is_of_another(self, path: Path, project: str) -> bool:
        stem = _MIDDLE_NAME.fullmatch(plain_name(path))
        if not stem or stem[1].startswith(f"{project}-"):
            return False
        return not any(i.project == project and _may_write(i, stem[1]) for i in self._inputs)


def _head(path: Path) -> str:
    try:
        return read_head(path)[1]
    except Exception:
        # It is no part of the run, or else the damage is reported when it is read by its name.
        return ""


def _are_namesakes(path: Path, main: Path) -> bool:
    ours, theirs = (_MIDDLE_NAME.fullmatch(plain_name(file)) for file in (path, main))
    return bool(ours and theirs and ours.group(1, 3) == theirs.group(1, 3))


def _may_write(found: Input, stem: str) -> bool:
    """Whether an input could have written STEM-pos-1.xyz."""
    unknown = not found.project or "$" in found.project
    return unknown or found.file_name("MOTION/PRINT/TRAJECTORY", "-pos") == f"{stem}-pos"
