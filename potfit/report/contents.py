"""`Contents`: what a report is given, what it finds out, and how much time it has left."""

import contextlib
import dataclasses
import shlex
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from time import monotonic
from typing import Any, NamedTuple

from potfit.audit import Problem
from potfit.data import Dataset
from potfit.data.labels import LABELS, Quantity, quantities_of, telling
from potfit.evaluation.errors import Errors
from potfit.evaluation.results import Evaluation
from potfit.exceptions import PotfitError
from potfit.potential import Potential
from potfit.report.energies import KindErrors
from potfit.stability.results import Stability
from potfit.support.messages import warn
from potfit.support.tables import Table

_MOST_FILES = 8


class Commands(NamedTuple):
    """For the whole report, the full audit, the full check of stability, and the run again."""

    report: str
    audit: str
    check: str
    repeat: str


class Picture(NamedTuple):
    caption: str
    png: bytes


@dataclasses.dataclass(kw_only=True)
class Contents:
    """Attributes:
    sets: By their titles. The first is the one to judge by.
    errors: Over whole sets.
    evaluations: With predictions, but perhaps for only some frames of a set.
    energies: The errors by kind of frame, of the sets with energies.
    problems: Those that the audit found, or None if it was not run.
    pictures: By the name of their section.
    left_out: Sentences on what is missing, each with the command that gives it.
    """

    title: str
    seconds: float
    potential: Potential | None
    sets: dict[str, Dataset]
    errors: dict[str, Errors]
    settings: Mapping[str, Any]
    commands: Commands
    history: Sequence[Mapping[str, float]] = ()
    notes: Sequence[str] = ()
    rounds: Table | None = None
    evaluations: dict[str, Evaluation] = dataclasses.field(default_factory=dict)
    energies: dict[str, KindErrors] = dataclasses.field(default_factory=dict)
    problems: list[Problem] | None = None
    audited_fully: bool = False
    stability: Stability | None = None
    speed: dict[str, str] = dataclasses.field(default_factory=dict)
    pictures: dict[str, list[Picture]] = dataclasses.field(default_factory=dict)
    left_out: list[tuple[str, str]] = dataclasses.field(default_factory=list)
    started: float = dataclasses.field(default_factory=monotonic)

    @property
    def quantities(self) -> dict[str, Quantity]:
        """Those that sum up the errors."""
        return telling(quantities_of(self.potential.labels if self.potential else LABELS))

    def seconds_left(self) -> float:
        return self.started + self.seconds - monotonic()

    def best_known(self) -> dict[str, Errors]:
        """The errors of each set that has any: over all its frames, or else over a sample."""
        known: dict[str, Errors] = {**self.evaluations, **self.errors}
        return {title: known[title] for title in self.sets if known.get(title)}

    def count_of(self, title: str, errors: Errors) -> int:
        """How many frames of a set the errors are from."""
        return len(errors.predictions.data if isinstance(errors, Evaluation) else self.sets[title])

    def frames_of(self, title: str, errors: Errors) -> str:
        """Such as "50 validation frames" or "300 of 1,200 training frames"."""
        count, used = len(self.sets[title]), self.count_of(title, errors)
        share = f"{used:,} of " if used < count else ""
        return f"{share}{count:,} {title} frame{'s' * (count != 1)}"

    @contextlib.contextmanager
    def attempt(self, what: str, command: str) -> Iterator[None]:
        """A part that the data or the potential rule out must not cost the reader the others."""
        try:
            yield
        except PotfitError as error:
            self.left_out.append((f"{what} failed. {error}", command))
            warn(f"{what} failed, so the report lacks it. {error}")


def commands_after_fit(
    folder: Path, sets: Mapping[str, Dataset], settings: Mapping[str, Any]
) -> Commands:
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


def commands_after_evaluation(data: Dataset) -> Commands:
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
