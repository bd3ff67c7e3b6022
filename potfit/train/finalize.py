"""What a fit does after training. All of it shrinks with a short fit, and none can lose it."""

from collections.abc import Callable

import jax
import numpy as np

from potfit.potential import Potential
from potfit.runs.folder import RunFolder
from potfit.train.progress import Progress
from potfit.train.result import FitResult
from potfit.train.setup.plan import Plan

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


def equip(potential: Potential, plan: Plan, warn: Callable[[str], None]) -> Potential:
    """The potential with its uncertainty."""
    valid = plan.given.get("valid")
    try:
        from potfit.uncertainty.calibration import calibrate

        seconds = min(_calibration_seconds(plan), _ENOUGH_FOR_CALIBRATION)
        return calibrate(potential, plan.given["train"], valid, seconds)
    except Exception as error:
        warn(f"The uncertainty could not be calibrated, so the potential has none ({error}).")
        return potential


def write_report(
    folder: RunFolder, result: FitResult, plan: Plan, progress: Progress, spent: float
) -> None:
    """Called once the potential is saved. It has what is left after `spent` seconds of closing."""
    if not plan.settings.report:
        return
    seconds = _seconds_for_report(plan, result.history[-1]["seconds"], spent)
    try:
        from potfit.report import write_fit_report

        write_fit_report(
            folder.name / "report.html", result.potential, plan.given, result.history,
            result.settings, seconds, progress.warnings, errors=result.errors,
        )  # fmt: skip
    except Exception as error:
        progress.warn(
            f"The report could not be written ({error}). The potential is saved; "
            "potfit eval --report tries again."
        )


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
