"""What `check` finds. It prints as a short report that ends in the verdict."""

import dataclasses
import textwrap
from collections.abc import Sequence
from typing import Any, Literal

import numpy as np

from potfit.properties.scans import DimerCurve, EquationOfState, pair_label
from potfit.support.tables import ShownAsText, for_json
from potfit.support.wording import counted

Level = Literal["fault", "doubt", "note"]
Outcome = Literal["stable", "doubtful", "unstable", "unchecked"]

_LEVELS = ("fault", "doubt", "note")
_MEANINGS = {
    "stable": "Short MD runs from these frames were stable.",
    "doubtful": "Nothing failed outright, but there are signs of trouble.",
    "unstable": "Dynamics with this potential can go wrong.",
    "unchecked": "Too many checks were left out to give a verdict.",
}


@dataclasses.dataclass(frozen=True)
class Finding:
    """Attributes:
    level: A "fault" makes the verdict "unstable", and a "doubt" makes it "doubtful".
    kind: "hole", "wall", "kink", "drift", "broken", "collapse", "unseen" or "crystal".
    message: A sentence for the reader.
    """

    level: Level
    kind: str
    message: str


@dataclasses.dataclass(frozen=True, eq=False)
class Squeeze:
    """The closest two atoms of a pair of elements in a frame, pushed together.

    Attributes:
        elements: Their atomic numbers.
        place: The frame's file and index.
        distances: (points,) Å, rising to their distance in the frame.
        energies: (points,) eV, above that of the frame.
    """

    elements: tuple[int, int]
    place: str
    distances: np.ndarray
    energies: np.ndarray

    @property
    def label(self) -> str:
        return pair_label(self.elements)


@dataclasses.dataclass(frozen=True, eq=False)
class ShortRun:
    """One short run of molecular dynamics, sampled every few steps.

    Attributes:
        kind: "NVE" or "heated".
        label: The chemical formula.
        place: The file and index of the frame that it started from.
        temperature: K, at the start of NVE or at the end of heating.
        timestep: fs.
        times: (samples,) fs.
        energies: (samples,) eV/atom: the change of the total energy, less what a thermostat gave.
        temperatures: (samples,) K.
        drift: eV/atom/ps, the slope of `energies`.
        shortest_distances: "C-H" -> Å.
        ending: None, or "broken" or "collapse" if that ended the run.
    """

    kind: str
    label: str
    place: str
    temperature: float
    timestep: float
    times: np.ndarray
    energies: np.ndarray
    temperatures: np.ndarray
    drift: float
    shortest_distances: dict[str, float]
    ending: str | None

    def __str__(self) -> str:
        how = "NVE at" if self.kind == "NVE" else "heated to"
        ending = {None: f"drift {1000 * self.drift:+.2f} meV/atom/ps", "broken": "broke"}
        return (
            f"{self.label}, {how} {self.temperature:g} K for {self.times[-1]:,.0f} fs: "
            + ending.get(self.ending, "collapsed")
        )


@dataclasses.dataclass(frozen=True, eq=False)
class Crystal:
    """A crystal relaxed at zero pressure and temperature, in its conventional cell and axes.

    Attributes:
        label: The formula of the primitive cell.
        place: The file and index of the frame that it was found in.
        space_group: Such as "Fd-3m".
        lengths: (3,) Å, the lattice constants.
        angles: (3,) degrees.
        volume: Å³/atom.
        energy: eV/atom.
        elastic_constants: (6, 6) GPa in Voigt order, with the atoms relaxed under each strain.
        bulk_modulus: GPa, the Voigt average.
    """

    label: str
    place: str
    space_group: str
    lengths: np.ndarray
    angles: np.ndarray
    volume: float
    energy: float
    elastic_constants: np.ndarray
    bulk_modulus: float

    def __str__(self) -> str:
        lengths = {
            f"{length:.3f}": name for name, length in zip("cba", self.lengths[::-1], strict=True)
        }
        lattice = sorted(f"{name} = {length} Å" for length, name in lengths.items())
        square = np.abs(self.angles - 90).max() < 0.05
        if not square:
            lattice.append("angles " + ", ".join(f"{angle:.1f}°" for angle in self.angles))
        names = ["11", "12", "44"]
        if len(lengths) > 1 or not square:
            names = ["11", "22", "33", "12", "13", "23", "44", "55", "66"]
        values = {f"C{n}": self.elastic_constants[int(n[0]) - 1, int(n[1]) - 1] for n in names}
        digits = 0 if self.bulk_modulus > 50 else 2
        moduli = ", ".join(
            f"{name} = {value:.{digits}f}"
            for name, value in (values | {"bulk modulus": self.bulk_modulus}).items()
        )
        return f"{self.label}, {self.space_group}: {', '.join(lattice)}; {moduli} GPa"


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class Stability(ShownAsText):
    """The result of `check`.

    Attributes:
        findings: Faults first, then doubts, then notes.
        dimers, squeezes, equations_of_state: The scans.
        runs: The dynamics.
        crystals: One for each crystal that was recognised among the frames.
        training_distances: "C-H" -> Å, the shortest in training, if the potential knows them.
        left_out: Sentences on what was not done, or was cut short, and why.
        elements_missed: The symbols of those that lack of time kept out of every run.
    """

    findings: list[Finding]
    dimers: list[DimerCurve]
    squeezes: list[Squeeze]
    equations_of_state: list[EquationOfState]
    runs: list[ShortRun]
    crystals: list[Crystal]
    training_distances: dict[str, float]
    left_out: list[str]
    elements_missed: list[str]

    def __post_init__(self) -> None:
        ordered = sorted(self.findings, key=lambda finding: _LEVELS.index(finding.level))
        object.__setattr__(self, "findings", ordered)

    @property
    def verdict(self) -> Outcome:
        """One of stable, doubtful, unstable, and unchecked if scans or dynamics are missing."""
        levels = {finding.level for finding in self.findings}
        if "fault" in levels:
            return "unstable"
        if "doubt" in levels:
            return "doubtful"
        return "stable" if self.dimers and self.runs and not self.elements_missed else "unchecked"

    @property
    def reasons(self) -> list[str]:
        """Sentences that explain the verdict: the faults and doubts, or else what was passed."""
        if found := [finding.message for finding in self.findings if finding.level != "note"]:
            return found
        if self.verdict == "unchecked":
            return list(self.left_out)
        scans = len(self.dimers) + len(self.squeezes) + len(self.equations_of_state)
        length = sum(run.times[-1] for run in self.runs) / 1000
        return [
            f"No hole or kink showed in {counted(scans, 'scan')}.",
            f"Nothing drifted, broke or collapsed in {counted(len(self.runs), 'run')} of "
            f"{length:.2g} ps in all, at up to {max(run.temperature for run in self.runs):g} K.",
        ]

    def to_dict(self) -> dict[str, Any]:
        """Plain values for JSON, curves included. What is not finite becomes None."""
        return {"verdict": self.verdict, "reasons": self.reasons} | for_json(self)

    def _text(self) -> str:
        scans: dict[str, Sequence[object]] = {
            "dimer": self.dimers,
            "squeezed pair": self.squeezes,
            "compressed cell": self.equations_of_state,
        }
        done = ", ".join(counted(len(curves), name) for name, curves in scans.items() if curves)
        rows = {
            "Scans": [done] if done else [],
            "Dynamics": list(map(str, self.runs)),
            "Crystals": list(map(str, self.crystals)),
            "Notes": [finding.message for finding in self.findings if finding.level == "note"],
            "Left out": self.left_out,
        }
        lines = [
            _wrapped("" if index else title, text)
            for title, texts in rows.items()
            for index, text in enumerate(texts)
        ]
        lines += ["", f"Verdict: {self.verdict}. {_MEANINGS[self.verdict]}"]
        found = [finding for finding in self.findings if finding.level != "note"]
        lines += [_wrapped(finding.level.capitalize(), finding.message) for finding in found]
        if self.verdict == "stable":
            lines += [_wrapped("", reason) for reason in self.reasons]
        return "\n".join(lines)


def _wrapped(title: str, text: str) -> str:
    return textwrap.fill(
        text,
        100,
        initial_indent=title.ljust(10),
        subsequent_indent=" " * 12,
        break_long_words=False,
        break_on_hyphens=False,
    )
