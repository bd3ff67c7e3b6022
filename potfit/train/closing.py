"""What a fit does after training. All of it shrinks with a short fit, and none can lose it."""

from collections.abc import Callable

import jax
import numpy as np

from potfit.potential import Potential
from potfit.train.folder import Folder
from potfit.train.problem import Problem
from potfit.train.progress import Progress
from potfit.train.result import FitResult

# Each takes these seconds of a fit of five minutes or more.
_CALIBRATION_SECONDS, _REPORT_SECONDS, _FULL_LENGTH = 10.0, 15.0, 300.0
# More frames than these seconds allow add less to the uncertainty than the time adds to the report.
_ENOUGH_FOR_CALIBRATION = 6.0
# From this length on, a fit without a budget gets the report of a fit of five minutes.
_WORTH_A_WHOLE_REPORT = 30.0
# On a slow machine the report runs over a little, or it would compile its check and never run it.
_MOST_STRETCH, _MOST_STRETCH_WITHOUT_BUDGET = 1.4, 3.0


def closing_seconds(problem: Problem, has_folder: bool) -> float:
    """The part of a time budget that training must leave."""
    reports = has_folder and problem.settings.report
    return _calibration_seconds(problem) + reports * _report_seconds(problem)


def has_sound_start(problem: Problem) -> bool:
    """Whether all starting weights were fitted before, or were set by the user in a model."""
    start, model = problem.extensions.start_from, problem.extensions.model
    if start is not None:
        return len(problem.model.elements) == len(start.elements)
    if problem.start_params is not None or model is None:
        # Lennard-Jones and Morse start from a search on the forces.
        return problem.start_params is not None or (
            problem.settings.model == "pair" and problem.settings.pair_form != "spline"
        )
    first, second = (jax.tree.leaves(model.init(jax.random.key(seed))) for seed in (0, 1))
    return all(map(np.array_equal, first, second))


def equip(potential: Potential, problem: Problem, warn: Callable[[str], None]) -> Potential:
    """The potential with its uncertainty."""
    valid = problem.given.get("valid")
    try:
        from potfit.analysis.calibration import calibrate

        seconds = min(_calibration_seconds(problem), _ENOUGH_FOR_CALIBRATION)
        return calibrate(potential, problem.given["train"], valid, seconds)
    except Exception as error:
        warn(f"The uncertainty could not be calibrated, so the potential has none ({error}).")
        return potential


def write_report(
    folder: Folder, result: FitResult, problem: Problem, progress: Progress, spent: float
) -> None:
    """Called once the potential is saved. It has what is left after `spent` seconds of closing."""
    if not problem.settings.report:
        return
    seconds = _seconds_for_report(problem, result.history[-1]["seconds"], spent)
    try:
        from potfit.analysis.report import write_fit_report

        write_fit_report(
            folder.name / "report.html", result.potential, problem.given, result.history,
            result.settings, seconds, progress.warnings, errors=result.errors,
        )  # fmt: skip
    except Exception as error:
        progress.warn(
            f"The report could not be written ({error}). The potential is saved; "
            "potfit eval --report tries again."
        )


def _seconds_for_report(problem: Problem, trained: float, spent: float) -> float:
    """After `trained` seconds of training and `spent` of closing."""
    seconds, slowness = _report_seconds(problem), max(spent / _ENOUGH_FOR_CALIBRATION, 1.0)
    if problem.settings.time:
        return max(min(slowness, _MOST_STRETCH) * seconds, closing_seconds(problem, True) - spent)
    if problem.seconds < _WORTH_A_WHOLE_REPORT:
        return seconds
    slowness = min(max(slowness, trained / _FULL_LENGTH), _MOST_STRETCH_WITHOUT_BUDGET)
    return max(slowness * (_CALIBRATION_SECONDS + _REPORT_SECONDS) - spent, _REPORT_SECONDS)


def _share(problem: Problem) -> float:
    """In proportion to the length, and less below a minute, where training needs every second."""
    return min(problem.seconds / _FULL_LENGTH, 1.0) * min(problem.seconds / 60, 1.0)


def _calibration_seconds(problem: Problem) -> float:
    if problem.settings.time:
        return _CALIBRATION_SECONDS * _share(problem)
    # Without a budget, a few seconds more matter less than having the uncertainty.
    return min(problem.seconds / 3, _CALIBRATION_SECONDS)


def _report_seconds(problem: Problem) -> float:
    return _REPORT_SECONDS * _share(problem)
