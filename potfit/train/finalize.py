"""What a fit does after training. All of it shrinks with a short fit, and none can lose it."""

import contextlib
import dataclasses
from collections.abc import Iterator

import jax
import numpy as np

from potfit.exceptions import PotfitError
from potfit.runs.journal import Journal
from potfit.train.result import FitResult
from potfit.train.setup.plan import Plan
from potfit.uncertainty.calibration import calibrate

# Each takes these seconds of a fit of five minutes or more.
_CALIBRATION_SECONDS, _REPORT_SECONDS, _FULL_LENGTH = 10.0, 15.0, 300.0
# More frames than these seconds allow add less to the uncertainty than the time adds to the report.
_ENOUGH_FOR_CALIBRATION = 6.0
# From this length on, a fit without a budget gets the report of a fit of five minutes.
_WORTH_A_WHOLE_REPORT = 30.0
# On a slow machine the report runs over a little, or it would compile its check and never run it.
_MOST_STRETCH, _MOST_STRETCH_WITHOUT_BUDGET = 1.4, 3.0


def closing_seconds(plan: Plan, has_folder: bool) -> float:
    """The part of a time budget that training must leave."""
    reports = has_folder and plan.settings.report
    return _calibration_seconds(plan) + reports * _report_seconds(plan)


def has_sound_start(plan: Plan) -> bool:
    """Whether all starting weights were fitted before, or were set by the user in a model."""
    start, model = plan.hooks.start_from, plan.hooks.model
    if start is not None:
        return len(plan.model.elements) == len(start.elements)
    if plan.start_params is not None or model is None:
        # Lennard-Jones and Morse start from a search on the forces.
        return plan.start_params is not None or (
            plan.settings.model == "pair" and plan.settings.pair_form != "spline"
        )
    first, second = (jax.tree.leaves(model.init(jax.random.key(seed))) for seed in (0, 1))
    return all(map(np.array_equal, first, second))


def equip(result: FitResult, plan: Plan, journal: Journal) -> FitResult:
    """Save the potential, and then give it its uncertainty."""
    journal.save(result.potential, finished=False)
    seconds = min(_calibration_seconds(plan), _ENOUGH_FOR_CALIBRATION)
    with _after_saving(
        "The uncertainty could not be calibrated, so the potential has none", result, journal
    ):
        potential = calibrate(
            result.potential, plan.given["train"], plan.given.get("valid"), seconds
        )
        result = dataclasses.replace(result, potential=potential)
    journal.save(result.potential)
    return result


def write_report(result: FitResult, plan: Plan, journal: Journal, spent: float) -> None:
    """Called once the potential is saved. It has what is left after `spent` seconds of closing."""
    if not (plan.settings.report and journal.folder and journal.processes.leads):
        return
    from potfit.report import write_fit_report

    seconds = _seconds_for_report(plan, result.history[-1]["seconds"], spent)
    with _after_saving(
        "The report could not be written; potfit eval --report tries again", result, journal
    ):
        fitted = result.potential.without_dispersion()
        write_fit_report(
            journal.folder.name / "report.html", fitted, plan.given, result.history,
            result.settings, seconds, journal.progress.warnings, errors=result.errors,
        )  # fmt: skip


@contextlib.contextmanager
def _after_saving(failure: str, result: FitResult, journal: Journal) -> Iterator[None]:
    """What the data or the disk do not allow is a warning. Any other error goes on its way."""
    place = f"saved in {journal.folder.name}" if journal.folder else "this error's `result`"
    try:
        yield
    except PotfitError as error:
        journal.progress.warn(f"{failure}. {error}")
    except Exception as error:
        error.add_note(f"{failure}. The fitted potential is {place}.")
        error.result = result  # type: ignore[attr-defined]
        raise


def _seconds_for_report(plan: Plan, trained: float, spent: float) -> float:
    """After `trained` seconds of training and `spent` of closing."""
    seconds, slowness = _report_seconds(plan), max(spent / _ENOUGH_FOR_CALIBRATION, 1.0)
    if plan.settings.time:
        return max(min(slowness, _MOST_STRETCH) * seconds, closing_seconds(plan, True) - spent)
    if plan.seconds < _WORTH_A_WHOLE_REPORT:
        return seconds
    slowness = min(max(slowness, trained / _FULL_LENGTH), _MOST_STRETCH_WITHOUT_BUDGET)
    return max(slowness * (_CALIBRATION_SECONDS + _REPORT_SECONDS) - spent, _REPORT_SECONDS)


def _share(plan: Plan) -> float:
    """In proportion to the length, and less below a minute, where training needs every second."""
    return min(plan.seconds / _FULL_LENGTH, 1.0) * min(plan.seconds / 60, 1.0)


def _calibration_seconds(plan: Plan) -> float:
    if plan.settings.time:
        return _CALIBRATION_SECONDS * _share(plan)
    # Without a budget, a few seconds more matter less than having the uncertainty.
    return min(plan.seconds / 3, _CALIBRATION_SECONDS)


def _report_seconds(plan: Plan) -> float:
    return _REPORT_SECONDS * _share(plan)
