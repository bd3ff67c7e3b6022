"""`Contents`: what a report is given, what it finds out, and how much time it has left."""

import contextlib
import dataclasses
from collections.abc import Iterator, Mapping, Sequence
from time import monotonic
from typing import Any, NamedTuple

from potfit.analysis.evaluation import Evaluation
from potfit.analysis.report.commands import Commands
from potfit.analysis.report.energies import KindErrors
from potfit.analysis.stability import Stability
from potfit.data import Dataset
from potfit.data.audit import Problem
from potfit.metrics import Errors
from potfit.potential import Potential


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
    evaluations: dict[str, Evaluation] = dataclasses.field(default_factory=dict)
    energies: dict[str, KindErrors] = dataclasses.field(default_factory=dict)
    problems: list[Problem] | None = None
    audited_fully: bool = False
    stability: Stability | None = None
    speed: dict[str, str] = dataclasses.field(default_factory=dict)
    pictures: dict[str, list[Picture]] = dataclasses.field(default_factory=dict)
    left_out: list[tuple[str, str]] = dataclasses.field(default_factory=list)
    started: float = dataclasses.field(default_factory=monotonic)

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
        """A part that fails must not cost the reader the others."""
        try:
            yield
        except Exception as error:
            self.left_out.append((f"{what} failed ({type(error).__name__}: {error}).", command))
