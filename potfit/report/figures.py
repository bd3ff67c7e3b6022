"""The pictures of a report, the most telling first, for as long as there is time."""

import io
import sys
import warnings
from collections.abc import Callable, Iterator
from functools import partial
from time import monotonic
from typing import Any, NamedTuple

from potfit.data.labels import LABELS, quantities_of, telling
from potfit.evaluation.results import Evaluation
from potfit.report.contents import Contents, Picture
from potfit.support.wording import capitalized

# On two idle cores.
_IMPORT_SECONDS, _FIGURE_SECONDS = 0.55, 0.25
_INCHES, _DOTS_PER_INCH = (4.3, 3.4), 150
_STYLE = {"font.size": 9.5, "axes.spines.top": False, "axes.spines.right": False}


class _Wanted(NamedTuple):
    urgency: int
    section: str
    caption: str
    plot: Callable[..., Any]


def draw(contents: Contents) -> None:
    """Add the pictures to the contents."""
    importing = _IMPORT_SECONDS * ("matplotlib.figure" not in sys.modules)
    if contents.seconds_left() < importing + _FIGURE_SECONDS:
        contents.left_out.append(("There was no time for plots.", contents.commands.report))
        return
    wanted, times = list(_wanted(contents)), list[float]()
    drawn: dict[int, bytes] = {}
    for index in sorted(range(len(wanted)), key=lambda index: wanted[index].urgency):
        if contents.seconds_left() < (sum(times) / len(times) if times else 0):
            missing = f"There was no time for {len(wanted) - len(times)} of the plots."
            contents.left_out.append((missing, contents.commands.report))
            break
        started = monotonic()
        with contents.attempt(f'The plot "{wanted[index].caption}"', contents.commands.report):
            drawn[index] = png_of(wanted[index].plot)
        times.append(monotonic() - started)
    for index in sorted(drawn):
        picture = Picture(wanted[index].caption, drawn[index])
        contents.pictures.setdefault(wanted[index].section, []).append(picture)


def png_of(plot: Callable[..., Any]) -> bytes:
    """What `plot(ax=...)` draws. The user's own style and figures play no part."""
    from matplotlib import style
    from matplotlib.figure import Figure

    with style.context(["default", _STYLE]), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")
        figure, file = Figure(_INCHES, _DOTS_PER_INCH, layout="constrained"), io.BytesIO()
        plot(ax=figure.subplots())
        figure.savefig(file, format="png")
    return file.getvalue()


def _wanted(contents: Contents) -> Iterator[_Wanted]:
    from potfit.plots import curves, history

    if contents.rounds and any(row["forces_rmse"] for row in contents.rounds):
        caption = "The error on each round's frames, before they were trained on"
        yield _Wanted(0, "rounds", caption, partial(history.round_errors, contents.rounds))
    if contents.evaluations:
        yield from _of_errors(contents)
    if len(contents.history) > 1:
        further = contents.quantities.keys() - quantities_of(LABELS)
        for index, target in enumerate(history.curve_targets(contents.history)):
            if index >= 3 and target not in further:
                continue
            caption = f"{_title(target)} during the fit"
            plot = partial(history.training_curves, contents, target)
            yield _Wanted(3 if index else 0, "fit", caption, plot)
    if (stability := contents.stability) is not None:
        dots = " A dot marks the shortest distance in training." * bool(
            stability.training_distances
        )
        for present, urgency, caption, plot_of in (
            (stability.dimers, 1, f"Two atoms alone.{dots}", curves.dimer_curves),
            (stability.equations_of_state, 2, "Cells, scaled evenly", curves.equation_of_state),
            (stability.runs, 2, "Energy in short dynamics", curves.energy_conservation),
        ):
            if present:
                yield _Wanted(urgency, "stability", caption, partial(plot_of, stability))


def _of_errors(contents: Contents) -> Iterator[_Wanted]:
    from potfit.plots import errors

    title, main = next(iter(contents.evaluations.items()))
    several: Any = contents.evaluations if len(contents.evaluations) > 1 else main
    frames = contents.frames_of(title, main)
    targets = list(telling(main.quantities))
    for index, target in enumerate(targets):
        plot = partial(errors.parity, main, target)
        yield _Wanted(min(index, 2), "plots", f"{_title(target)} of {frames}", plot)
    plot = partial(errors.error_distribution, several, targets[0])
    yield _Wanted(2, "plots", "How the errors are spread", plot)
    for key in breakdown_keys(main):
        plot = partial(errors.errors_by, several_with(contents, key), key, targets[0])
        yield _Wanted(2 if key != "force" else 3, "plots", f"Errors by {key_name(key)}", plot)
    if main.predictions.force_uncertainty is not None and "forces" in main:
        caption = f"Error against uncertainty, for {frames}"
        yield _Wanted(2, "plots", caption, partial(errors.uncertainty, main))


def _title(target: str) -> str:
    return "Energies" if target == "energy_per_atom" else capitalized(target)


def breakdown_keys(evaluation: Evaluation) -> list[str]:
    """The keys that divide these frames into more than one group."""
    data = evaluation.predictions.data
    groups = {str(name) for name in data.frame_fields.get("config_type", ())}
    divides = {
        "element": "forces" in evaluation and len(data.elements) > 1,
        "config_type": len(groups) > 1,
        "file": len(set(data.origins[:, 0].tolist())) > 1,
        "force": "forces" in evaluation,
    }
    return [key for key, wanted in divides.items() if wanted]


def several_with(contents: Contents, key: str) -> Any:
    """The evaluations whose bars can stand beside each other."""
    (_, main), *_ = contents.evaluations.items()
    alike = {t: one for t, one in contents.evaluations.items() if key in breakdown_keys(one)}
    return alike if len(alike) > 1 and key != "file" else main


def key_name(key: str) -> str:
    return {"force": "the size of the force", "config_type": "group"}.get(key, key)
