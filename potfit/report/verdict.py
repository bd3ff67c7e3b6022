"""The verdict at the top of a report, from all that was measured."""

import math
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from potfit.data import Dataset
from potfit.evaluation.columns import frame_errors
from potfit.evaluation.errors import Errors
from potfit.report.contents import Contents
from potfit.report.energies import energy_heights, scatter_excess
from potfit.support.wording import counted, in_thousandths

HEADLINES = {
    "fault": "Do not rely on this potential yet",
    "doubt": "Use this potential with care",
    "unchecked": "Not checked for molecular dynamics",
    "passed": "No problem found",
}
_ADVICE = {
    "training": "Fit for longer or with a larger model, and check their labels.",
    "new": "Train on more frames like them, and check that the labels share their energy zero.",
}
_LEVELS = ("fault", "doubt", "passed", "note")
# Of the force RMSE to the root mean square of the forces.
_LARGE_SHARE, _USELESS_SHARE = 0.25, 0.7
# Of the force RMSE of one set to that of another.
_LARGE_GAP = 2.5
_FEWEST_FRAMES_FOR_OUTLIERS = 40
# Of an energy error to what is tolerated.
_USELESS_EXCESS = 10.0
# Of the energy RMSE to the spread of the energies, if it is over so many eV/atom on so many frames.
_LARGE_ENERGY_SHARE, _LEAST_ENERGY_ERROR, _FEWEST_FRAMES_FOR_SPREAD = 0.5, 0.001, 20
_KINDS_NAMED = 4
# Of all runs together.
_FEWEST_STEPS = 200


class Reason(NamedTuple):
    level: str
    text: str


def judge(contents: Contents) -> tuple[str, list[Reason]]:
    """A key of HEADLINES, and the reasons with the gravest first."""
    reasons = [*_of_stability(contents), *_of_errors(contents), *_of_labels(contents)]
    reasons = [*_of_energies(contents), *reasons]
    reasons.sort(key=lambda reason: _LEVELS.index(reason.level))
    levels = {reason.level for reason in reasons}
    return next((level for level in _LEVELS[:3] if level in levels), "unchecked"), reasons


def relative_force_error(errors: Errors, data: Dataset) -> float | None:
    """The force RMSE of a set over the root mean square of its force labels."""
    labels = data.forces[np.isfinite(data.forces)]
    if "forces" not in errors or not labels.any():
        return None
    return errors["forces"].rmse / math.sqrt(np.mean(labels**2))


def _of_stability(contents: Contents) -> Iterator[Reason]:
    stability = contents.stability
    if stability is None or stability.verdict == "unchecked":
        yield Reason("note", "Low errors alone do not show that molecular dynamics will hold.")
        if stability is not None and stability.runs and stability.elements_missed:
            missed = ", ".join(stability.elements_missed)
            yield Reason("note", f"There was no time for a run with {missed}.")
    elif stability.verdict == "stable":
        steps = sum(run.times[-1] / run.timestep for run in stability.runs)
        level = "passed" if steps >= _FEWEST_STEPS and stability.squeezes else "note"
        yield from (Reason(level, text) for text in stability.reasons)
        if level == "note":
            yield Reason("note", "That is too little to show that molecular dynamics will hold.")
    else:
        yield from (Reason(f.level, f.message) for f in stability.findings if f.level != "note")


def _of_errors(contents: Contents) -> Iterator[Reason]:
    known = contents.best_known()
    for title, errors in known.items():
        if not all(math.isfinite(own.rmse) for own in errors.values()):
            yield Reason("fault", f"Some predictions for the {title} frames are not finite.")
    if list(contents.sets) == ["training"]:
        yield Reason("doubt", "No frames were held out, so the errors on new ones are unknown.")
    for title in list(known)[:1]:
        if contents.potential is not None and contents.potential.topology is not None:
            yield Reason(
                "note",
                "The forces on beads are mostly noise from the atoms inside them, so their error "
                "stays large.",
            )
        elif (
            share := relative_force_error(known[title], contents.sets[title]) or 0
        ) > _LARGE_SHARE:
            yield Reason(
                "fault" if share > _USELESS_SHARE else "doubt",
                f"The force error on the {title} frames is {share:.0%} of the forces themselves.",
            )
    rmse = {
        title: own["forces"].rmse
        for title, own in known.items()
        if "forces" in own
        and contents.count_of(title, own)
        >= min(len(contents.sets[title]), _FEWEST_FRAMES_FOR_OUTLIERS)
    }
    for level, new, old, meaning in (
        ("doubt", "test", "validation", "They reach beyond the training data."),
        ("note", "validation", "training", "More frames would help more than a longer fit."),
    ):
        if rmse.get(new, 0) > _LARGE_GAP * rmse.get(old, math.inf):
            yield Reason(
                level,
                f"The force RMSE is {in_thousandths(rmse[old])} meV/Å on the {old} frames, but "
                f"{in_thousandths(rmse[new])} on the {new} frames. {meaning}",
            )
    for title, evaluation in contents.evaluations.items():
        yield from (Reason("note", note) for note in evaluation.notes)
        if "forces" not in evaluation:
            continue
        predictions = evaluation.predictions
        squares = frame_errors(predictions)["force_rmse"] ** 2 * predictions.data.atom_counts
        squares = np.sort(squares[np.isfinite(squares)])
        few = max(len(squares) // 100, 1)
        if len(squares) >= _FEWEST_FRAMES_FOR_OUTLIERS and squares[-few:].sum() > squares.sum() / 2:
            yield Reason(
                "note",
                f"Over half of the squared force error lies in {few:,} of {len(squares):,} {title} "
                "frames. Look at the worst frames, and at their labels.",
            )


def _of_energies(contents: Contents) -> Iterator[Reason]:
    for title, errors in list(contents.best_known().items())[:1]:
        if "energy_per_atom" in errors:
            yield from _of_all_energies(contents, title, errors)
    for title, found in reversed(contents.energies.items()):
        # A group and a kind that are the same frames are named once, as the group.
        rows = {(row["frames"], row["bias"]): row for own in found.rows.values() for row in own}
        wrong = sorted((r for r in rows.values() if r["excess"] > 1), key=lambda r: -r["excess"])
        if wrong:
            named = "; ".join(map(_describe_kind, wrong[:_KINDS_NAMED]))
            more = f"; and {len(wrong) - _KINDS_NAMED} more" * (len(wrong) > _KINDS_NAMED)
            yield Reason(
                _level_of(wrong[0]["excess"]),
                f"The energies of some {title} frames are off: {named}{more}. "
                + _ADVICE.get(title, _ADVICE["new"]),
            )
        if found.untried:
            text = f"There was no time for the energies of {found.untried:,} kinds or groups"
            yield Reason("note", f"{text} of {title} frames.")
    if not contents.energies and any(np.isfinite(d.energies).any() for d in contents.sets.values()):
        yield Reason("note", "The energies were not judged by kind of frame.")


def _of_all_energies(contents: Contents, title: str, errors: Errors) -> Iterator[Reason]:
    """From the errors of the whole set, which are known even where there is no time to predict."""
    heights, rmse = energy_heights(contents.sets[title]), errors["energy_per_atom"].rmse
    spread, excess = math.sqrt(np.nanmean(heights**2)), scatter_excess(rmse, heights)
    blurred = rmse > max(_LARGE_ENERGY_SHARE * spread, _LEAST_ENERGY_ERROR)
    if excess > 1 or (blurred and np.isfinite(heights).sum() >= _FEWEST_FRAMES_FOR_SPREAD):
        yield Reason(
            _level_of(excess),
            f"The energy RMSE on {contents.frames_of(title, errors)} is {in_thousandths(rmse)} "
            f"meV/atom, while the energies themselves spread by {in_thousandths(spread)}.",
        )


def _level_of(excess: float) -> str:
    return "fault" if excess > _USELESS_EXCESS else "doubt"


def _describe_kind(row: dict[str, Any]) -> str:
    error = (
        f"{in_thousandths(abs(row['bias']))} meV/atom too {'high' if row['bias'] > 0 else 'low'}"
    )
    if not abs(row["bias"]) > 0.7 * row["rmse"]:
        error = f"RMSE {in_thousandths(row['rmse'])} meV/atom"
    about = "about " * (row["tried"] < row["frames"])
    return f"{row['name']} ({counted(row['frames'], 'frame')}, {about}{error})"


def _of_labels(contents: Contents) -> Iterator[Reason]:
    problems = contents.problems or []
    for problem in problems:
        yield Reason("fault" if problem.certain else "doubt", problem.message)
    told = set(map(str, problems))
    yield from (Reason("doubt", note) for note in contents.notes if note not in told)
