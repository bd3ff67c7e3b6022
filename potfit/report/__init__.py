"""The report: one HTML file that needs no network, made within a budget of time."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from potfit.data import Dataset
from potfit.evaluation.errors import Errors
from potfit.evaluation.results import Evaluation
from potfit.exceptions import PotfitError
from potfit.potential import Potential
from potfit.properties.values import Properties
from potfit.report.contents import Contents, commands_after_evaluation, commands_after_fit
from potfit.report.figures import draw
from potfit.report.measuring import measure
from potfit.report.page import page
from potfit.report.properties import properties_page
from potfit.support.destinations import PathLike, atomic_path, check_destination, is_report
from potfit.support.tables import Table

__all__ = [
    "check_report_path",
    "write_evaluation_report",
    "write_fit_report",
    "write_properties_report",
]

# The first of these that there is tells most about new frames.
_TITLES = {"test": "test", "valid": "validation", "train": "training"}


def write_fit_report(
    path: PathLike,
    potential: Potential,
    sets: Mapping[str, Dataset],
    history: Sequence[Mapping[str, float]],
    settings: Mapping[str, Any],
    seconds: float,
    notes: Sequence[str] = (),
    *,
    errors: Mapping[str, Errors] | None = None,
    rounds: Table | None = None,
) -> None:
    """Write the report of a fit, beside its potential.h5 and config.yaml.

    Args:
        sets: "train", and perhaps "valid" and "test".
        seconds: The time that it may take. What does not fit is left out, and the page says so.
        notes: The warnings of the fit.
        errors: Those that are known already, by the name of the set.
        rounds: Those of `grow`, if the fit was its last.
    """
    folder = check_report_path(path).parent
    contents = Contents(
        title="Report of a fit",
        seconds=seconds,
        potential=potential,
        sets={title: sets[name] for name, title in _TITLES.items() if len(sets.get(name) or ())},
        errors={_TITLES[name]: own for name, own in (errors or {}).items()},
        history=history,
        settings=settings,
        notes=list(notes),
        commands=commands_after_fit(folder, sets, settings),
        rounds=rounds,
    )
    _write(path, contents)


def write_evaluation_report(
    path: PathLike, evaluation: Evaluation, potential: Potential | None, seconds: float
) -> None:
    """Write the report on one set, whose predictions were kept."""
    check_report_path(path)
    data = evaluation.predictions.data
    settings = {} if potential is None else potential.metadata.get("settings")
    contents = Contents(
        title="Report of an evaluation",
        seconds=seconds,
        potential=potential,
        sets={"given": data},
        errors={"given": evaluation},
        evaluations={"given": evaluation},
        settings=settings if isinstance(settings, Mapping) else {},
        commands=commands_after_evaluation(data),
    )
    _write(path, contents)


def write_properties_report(path: PathLike, found: Properties) -> None:
    """Write the table and the plots of physical properties."""
    _save(check_report_path(path), properties_page(found))


def check_report_path(path: PathLike) -> Path:
    """The path, if it cannot be that of a potential or of data."""
    if Path(path).suffix.lower() not in (".html", ".htm"):
        raise PotfitError(f"{path}: a report is a web page. End its name in .html.")
    return check_destination(path, is_own=is_report)


def _write(path: PathLike, contents: Contents) -> None:
    measure(contents)
    draw(contents)
    _save(path, page(contents))


def _save(path: PathLike, text: str) -> None:
    with atomic_path(Path(path).expanduser()) as temporary:
        temporary.write_text(text, encoding="utf-8", errors="replace")
