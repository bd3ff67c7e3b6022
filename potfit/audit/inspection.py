"""`inspect`: what a data set holds, and what is wrong with it."""

import collections
import dataclasses
from typing import Any

import numpy as np

from potfit.audit import Problem, full_checks, sampling
from potfit.data import Dataset, read
from potfit.data.elements import chemical_symbols, type_names
from potfit.data.summary import describe_conventions, summarize
from potfit.support.tables import ShownAsText
from potfit.support.wording import counted, listed

_MOST_LISTED = 21
NEIGHBOR_CUTOFF = 5.0  # Å
_PAIR_BUDGET = 5_000_000


@dataclasses.dataclass(frozen=True)
class Statistics:
    """Counts, and ranges as {"min", "median", "max"}, or None where there is no value.

    Attributes:
        elements: symbol -> atoms.
        groups: `config_type` -> frames.
        labels: as `Dataset.label_counts`.
        energy_per_atom: eV.
        force_length: eV/Å.
        pressure: eV/Å³, compression positive.
        neighbors: per atom, within NEIGHBOR_CUTOFF.
        shortest_distances: "C-H" -> Å, for pairs within NEIGHBOR_CUTOFF.
        frames_measured: how many frames the last two cover.
    """

    frames: int
    atoms: int
    elements: dict[str, int]
    groups: dict[str, int]
    labels: dict[str, int]
    energy_per_atom: dict[str, float] | None
    force_length: dict[str, float] | None
    pressure: dict[str, float] | None
    neighbors: dict[str, float] | None
    shortest_distances: dict[str, float]
    frames_measured: int


@dataclasses.dataclass(frozen=True, repr=False)
class Inspection(ShownAsText):
    """The result of `inspect`. It prints as a short report.

    Attributes:
        problems: certain faults first.
        tested: for "forces" and "stress", the evidence on their sign and unit, if there was any.
        frames_fitted: how many frames were searched for outliers.
    """

    dataset: Dataset
    statistics: Statistics
    problems: list[Problem]
    tested: dict[str, str]
    frames_fitted: int

    def to_dict(self) -> dict[str, Any]:
        """Plain values for JSON. A problem's `files` map a name to its frames in that file."""
        sources = self.dataset.sources
        problems = []
        for problem in self.problems:
            files: dict[str, list[int]] = {}
            for source, index in self.dataset.origins[list(problem.frames)].tolist():
                files.setdefault(sources[source].name, []).append(index)
            problems.append(vars(problem) | {"frames": list(problem.frames), "files": files})
        return dataclasses.asdict(self.statistics) | {
            "files": [
                {"name": s.name, "read_as": describe_conventions(s), "notes": list(s.notes)}
                for s in sources
            ],
            "tested": self.tested,
            "frames_fitted": self.frames_fitted,
            "problems": problems,
        }

    def _text(self) -> str:
        parts = [summarize(self.dataset, most_notes=None), self._figures(), self._findings()]
        return "\n\n".join(filter(None, parts))

    def _figures(self) -> str:
        figures = self.statistics
        distances = sorted(figures.shortest_distances.items(), key=lambda pair: pair[1])
        rows = {
            "Atoms": listed(
                (f"{name} {count:,}" for name, count in figures.elements.items()), _MOST_LISTED
            ),
            "Groups": listed(
                (f"{name} ({count:,})" for name, count in figures.groups.items()), _MOST_LISTED
            ),
            "Energy (eV/atom)": _spread(figures.energy_per_atom, ".4f"),
            "Force (eV/Å)": _spread(figures.force_length, ".3g"),
            "Pressure (eV/Å³)": _spread(figures.pressure, ".3g"),
            f"Neighbors in {NEIGHBOR_CUTOFF:g} Å": _spread(figures.neighbors, ".0f"),
            "Shortest (Å)": listed(
                (f"{pair} {length:.2f}" for pair, length in distances), _MOST_LISTED
            ),
        }
        lines = [f"{title:<18}{text}" for title, text in rows.items() if text]
        if figures.frames_measured < figures.frames:
            lines.append(f"Distances are from {counted(figures.frames_measured, 'frame')}.")
        return "\n".join(lines)

    def _findings(self) -> str:
        lines = [
            f"{counted(len(self.problems), 'problem')}:" if self.problems else "No problems found."
        ]
        for problem in self.problems:
            level = "Fault" if problem.certain else "Warning"
            lines += [
                f"- {level} ({problem.target}, {problem.kind}): {problem.message}",
                f"  {problem.mend}",
            ]
        blamed = {problem.target for problem in self.problems if problem.kind in ("sign", "unit")}
        for target in ("forces", "stress"):
            if self.statistics.labels[target] and target not in blamed | self.tested.keys():
                lines.append(
                    f"The sign and the unit of the {target} could not be tested with these labels."
                )
        if len(self.dataset) and not self.frames_fitted:
            lines.append("Outliers were not sought: that needs a good linear fit to the forces.")
        elif self.frames_fitted < len(self.dataset):
            frames = counted(len(self.dataset), "frame")
            lines.append(f"Outliers were sought in {self.frames_fitted:,} of {frames}.")
        return "\n".join(lines)


def inspect(dataset: Any, test: Any = None) -> Inspection:
    """Summarise a data set and test its labels against each other. No label is altered.

    >>> found = potfit.inspect("train.xyz::force_sign=gradient")
    >>> found.problems[0].kind
    'sign'

    Args:
        dataset: a `Dataset`, or anything that `potfit.read` takes.
        test: a test set, likewise. It is checked too, and for frames shared with `dataset`.
    """
    dataset = read(dataset)
    audit = full_checks(dataset, None if test is None else read(test))
    return Inspection(dataset, statistics_of(dataset), *audit)


def _spread(values: dict[str, float] | None, style: str) -> str:
    if values is None:
        return ""
    return f"{values['min']:{style}} to {values['max']:{style}}, median {values['median']:{style}}"


def statistics_of(dataset: Dataset) -> Statistics:
    """The statistics of a data set. Distances come from a sample where it is very large."""
    sample = sampling.draw(dataset, np.arange(len(dataset)), _PAIR_BUDGET, NEIGHBOR_CUTOFF)
    atoms, names = np.bincount(dataset.numbers), type_names(dataset)
    groups = [name for name in dataset.frame_fields.get("config_type", ()) if name is not None]
    return Statistics(
        frames=len(dataset),
        atoms=len(dataset.numbers),
        elements={name: int(atoms[number]) for number, name in names.items()},
        groups=dict(collections.Counter(groups).most_common()),
        labels=dataset.label_counts(),
        energy_per_atom=_range(dataset.energies / dataset.atom_counts),
        force_length=_range(np.linalg.norm(dataset.forces, axis=1)),
        pressure=_range(-dataset.stresses[:, :3].mean(axis=1)),
        neighbors=_range(np.bincount(sample.centers, minlength=len(sample.data.numbers))),
        shortest_distances=_shortest_distances(sample, names),
        frames_measured=len(sample.frames),
    )


def _range(values: np.ndarray) -> dict[str, float] | None:
    values = values[np.isfinite(values)]
    if not len(values):
        return None
    return dict(
        zip(("min", "median", "max"), np.quantile(values, [0, 0.5, 1]).tolist(), strict=True)
    )


def _shortest_distances(sample: sampling.Sample, names: dict[int, str]) -> dict[str, float]:
    numbers = sample.data.numbers
    shortest = np.full((len(chemical_symbols),) * 2, np.inf)
    lengths = np.sqrt(np.einsum("px,px->p", sample.vectors, sample.vectors))
    np.minimum.at(shortest, (numbers[sample.centers], numbers[sample.others]), lengths)
    return {
        f"{names[first]}-{names[second]}": float(shortest[first, second])
        for first, second in np.argwhere(np.triu(np.isfinite(shortest)))
    }
