"""From globs and folders to the files that hold frames."""

import glob
import os
import re
from pathlib import Path
from typing import Any

from potfit.data.formats.cp2k_files import folder_of
from potfit.data.formats.registry import ARCHIVE, recognize
from potfit.data.options import ReadOptions
from potfit.data.reading.jobs import JOB_FORMATS
from potfit.exceptions import PotfitError
from potfit.support.files import COMPRESSIONS
from potfit.support.wording import listed, suggest


def expand(pattern: str) -> list[Path]:
    """The path itself if it exists, or else the glob's matches."""
    expanded = os.path.expanduser(pattern)  # noqa: PTH111 (Path would rewrite the pattern)
    if os.path.exists(expanded):  # noqa: PTH110 (Path raises on a name that is too long)
        return [Path(expanded)]
    matches = glob.glob(expanded, recursive=True)  # noqa: PTH207 (Path takes no absolute pattern)
    return [Path(match) for match in sorted(matches, key=natural_order)]


def natural_order(name: object) -> list[Any]:
    """A sorting key that puts step_2 before step_10."""
    parts = re.split(r"([0-9]+)", str(name))
    return [(int(part), part) if index % 2 else part for index, part in enumerate(parts)]


def missing_file(pattern: str) -> PotfitError:
    """The error for a pattern that matches nothing, with the nearest name in its folder."""
    try:
        nearby = [entry.name for entry in Path(pattern).parent.iterdir()]
    except (OSError, ValueError):
        nearby = []
    advice = suggest(Path(pattern).name, nearby)
    advice = advice if advice.startswith("Did") else "Check the path."
    return PotfitError(f"{pattern}: there is no such file. {advice}")


def is_archive(path: Path) -> bool:
    """Whether a path names a zip or tar archive."""
    return os.path.isfile(path) and _format_of(path) == ARCHIVE  # noqa: PTH113 (never raises)


def find_files(paths: list[Path], options: ReadOptions) -> tuple[list[Path], list[str]]:
    """The files to read, one for each job, and notes on what is passed over."""
    if len(paths) == 1 and not paths[0].is_dir():
        return paths, []
    formats: dict[Path, str | None] = {}
    passed: list[Path] = []
    visited: set[Path] = set()
    for path in paths:
        if path.is_dir() and not (options.format or "").lower().startswith("dpdata:"):
            _search(path, formats, passed, visited)
        elif path not in formats:
            formats[path] = _format_of(path)
    if not formats:
        raise PotfitError(
            f"{paths[0]}: the folder holds no file of frames that potfit recognises. Name the "
            "files, or give a glob."
        )
    files = [path for path in formats if not _has_better_twin(path, formats)]
    passed = [path for path in passed if path not in formats]
    names = listed([path.name for path in passed], 4)
    return files, [f"not read from the folder: {names}"] if passed else []


def _search(
    folder: Path, formats: dict[Path, str | None], passed: list[Path], visited: set[Path]
) -> None:
    if folder.resolve() in visited:
        return
    visited.add(folder.resolve())
    if _format_of(folder):
        formats[folder] = "deepmd"
        return
    try:
        entries = sorted((e for e in folder.iterdir() if e.name[0] != "."), key=natural_order)
    except OSError as error:
        raise PotfitError(f"{folder}: cannot be listed ({error.strerror}).") from None
    found = {entry: _format_of(entry) for entry in entries if entry.is_file()}
    # Beside a CP2K run lie its inputs, such as the XYZ file that it started from.
    is_run = "cp2k" in found.values()
    for entry in entries:
        if entry.is_dir() and not is_run:
            _search(entry, formats, passed, visited)
        elif entry.is_dir():
            below: dict[Path, str | None] = {}
            _search(entry, below, passed, visited)
            formats |= {path: name for path, name in below.items() if name in JOB_FORMATS}
            passed += [path for path, name in below.items() if name not in JOB_FORMATS]
        # An archive in a folder is most often a copy of what lies beside it.
        elif found.get(entry) not in (None, ARCHIVE) and (
            found[entry] in JOB_FORMATS or not is_run
        ):
            formats[entry] = found[entry]
        elif not (is_run and entry.suffix in (".inp", ".cell")):
            passed.append(entry)


def _format_of(path: Path) -> str | None:
    try:
        return recognize(path) if path.is_file() or path.is_dir() else None
    except Exception:
        # A file too damaged to recognise must not be passed over: reading it gives the error.
        return "unreadable"


def _has_better_twin(path: Path, formats: dict[Path, str | None]) -> bool:
    """Whether another of the files describes the same calculation."""
    if formats[path] == "outcar":
        stem = re.sub(r"\.(gz|bz2|xz)$", "", path.name).replace("OUTCAR", "vasprun") + ".xml"
        twins = (path.with_name(stem + end) for end in ("", *COMPRESSIONS))
        return any(twin in formats and twin.stat().st_size for twin in twins)
    if formats[path] == "cp2k":
        main = folder_of(path).main_file(path)
        return main != path and main in formats
    return False
