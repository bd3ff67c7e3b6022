"""The commands that a report tells its reader to run."""

import shlex
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

from potfit.data import Dataset

_MOST_FILES = 8


class Commands(NamedTuple):
    """For the whole report, the full audit, the full check of stability, and the run again."""

    report: str
    audit: str
    check: str
    repeat: str


def after_fit(folder: Path, sets: Mapping[str, Dataset], settings: Mapping[str, Any]) -> Commands:
    def beside(name: str) -> str:
        return shlex.quote(str(folder / name))

    files = {name: _files(data) for name, data in sets.items()}
    train = " ".join(files["train"])
    held_out = " ".join(files.get("test") or files.get("valid") or files["train"])
    flags = "".join(
        f" --{name.replace('_', '-')}" + ("" if value is True else f" {shlex.quote(str(value))}")
        for name, value in (settings.get("read") or {}).items()
        if value is not None and value is not False
    )
    others = "".join(
        f" --{name} {file}"
        for name in ("valid", "test")
        if files.get(name) != files["train"]
        for file in files.get(name, ())
    )
    return Commands(
        f"potfit eval {beside('potential.h5')} {held_out}{flags} --report {beside('full.html')}",
        f"potfit inspect {train}{flags}",
        f"potfit check {beside('potential.h5')} {held_out}{flags}",
        f"potfit fit {train}{others} --config {beside('config.yaml')} --out NEW_FOLDER",
    )


def after_evaluation(data: Dataset) -> Commands:
    files = " ".join(_files(data))
    return Commands(
        'potfit.evaluate(potential, data).write_report("report.html", seconds=600)',
        f"potfit inspect {files}",
        f"potfit check POTENTIAL {files}",
        f"potfit eval POTENTIAL {files} --report report.html",
    )


def _files(data: Dataset) -> list[str]:
    names = list(dict.fromkeys(source.name for source in data.sources))
    if len(names) > _MOST_FILES or {"Atoms", "arrays"} & set(names):
        return ["FILE..."]
    return list(map(shlex.quote, names))
