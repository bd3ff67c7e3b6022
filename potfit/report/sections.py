"""The sections of a report as HTML. Whatever comes from a user goes through `escape`."""

import base64
import math
import platform
from collections.abc import Iterable

import jax
import numpy as np
import yaml

import potfit
from potfit.data.display import dataset_facts, escape, html_facts
from potfit.display import potential_facts
from potfit.evaluation.errors import UNITS, in_thousandths
from potfit.evaluation.results import Evaluation
from potfit.report.contents import Contents
from potfit.report.figures import breakdown_keys, key_name
from potfit.report.verdict import HEADLINES, judge, relative_force_error
from potfit.runtime import core_count
from potfit.support.tables import Column, Table
from potfit.support.wording import counted

_MARKS = {"fault": "Fault", "doubt": "Doubt", "passed": "Passed", "note": "Note"}
_TILES = {"forces": "Force", "energy_per_atom": "Energy", "stress": "Stress"}
_KIND_COLUMNS = {
    "frames": Column("frames", "{:,}".format),
    "tried": Column("predicted", "{:,}".format),
    "bias": Column("bias, meV/atom", in_thousandths),
    "rmse": Column("RMSE, meV/atom", in_thousandths),
}
_MOST_REASONS = 12
_HISTORY_ROWS = 12
_WORST_ROWS = 8


def verdict(contents: Contents) -> str:
    level, reasons = judge(contents)
    items = [
        f'<li><b class="mark {reason.level}">{_MARKS[reason.level]}</b>'
        f"<span>{escape(reason.text)}</span></li>"
        for reason in reasons[:_MOST_REASONS]
    ]
    if len(reasons) > _MOST_REASONS:
        items.append(f"<li>The sections below have {len(reasons) - _MOST_REASONS} more.</li>")
    return (
        f'<div class="verdict {level}"><p class="headline">{HEADLINES[level]}</p>'
        f"<ul>{''.join(items)}</ul></div>{_caveats(contents)}{_tiles(contents)}"
    )


def _caveats(contents: Contents) -> str:
    caveats = contents.potential.metadata.get("caveats") if contents.potential else None
    items = "".join(f"<li>{escape(str(text))}</li>" for text in caveats or ())
    return f'<div class="caveats"><b>Keep in mind</b><ul>{items}</ul></div>' if items else ""


def _tiles(contents: Contents) -> str:
    # The plots show the first evaluation, which may hold only a sample of its set.
    for title, errors in (contents.evaluations or contents.best_known()).items():
        frames = errors.predictions.data if isinstance(errors, Evaluation) else contents.sets[title]
        tiles = {
            f"{name} RMSE": (in_thousandths(errors[target].rmse), f"m{UNITS[target]}")
            for target, name in _TILES.items()
            if target in errors
        }
        if (share := relative_force_error(errors, frames)) is not None:
            tiles["Relative force error"] = (in_thousandths(share / 10), "%")
        shown = "".join(
            f"<div>{name}<p><b>{value}</b> {unit}</p></div>"
            for name, (value, unit) in tiles.items()
        )
        return f'<div class="tiles">{shown}</div>' + _aside(
            f"On {contents.frames_of(title, errors)}."
        )
    return ""


def data(contents: Contents) -> str:
    return _columns(
        _heading(f"{title.capitalize()} frames") + html_facts(dataset_facts(frames))
        for title, frames in reversed(contents.sets.items())
    )


def audit(contents: Contents) -> str:
    if contents.potential is not None and contents.potential.topology is not None:
        return ""
    if contents.problems is None:
        text = "The labels were not audited for this page."
        text += " The warnings of the fit's own audit are in the verdict." * bool(contents.history)
        return _paragraph(text + " For the full audit:") + _code(contents.commands.audit)
    which = "training" if "training" in contents.sets else "given"
    items = "".join(
        f"<li><b>{'Fault' if problem.certain else 'Warning'}.</b> {escape(str(problem))}</li>"
        for problem in contents.problems
    )
    found = f"<ul>{items}</ul>" if items else _paragraph(f"No fault showed in the {which} labels.")
    if contents.audited_fully:
        return found
    rest = "This was the quick audit of signs, units and energy zeros. For single frames at fault:"
    return found + _aside(rest) + _code(contents.commands.audit)


def errors(contents: Contents) -> str:
    parts = []
    for title, known in contents.best_known().items():
        evaluation = contents.evaluations.get(title)
        whole = evaluation is not None and len(evaluation.predictions.data) == len(
            contents.sets[title]
        )
        shown = evaluation if whole and evaluation is not None else known
        table = shown.by("target") if shown is evaluation and evaluation is not None else known
        parts += [_heading(contents.frames_of(title, shown)), _wide(table._repr_html_())]
    for title, evaluation in list(contents.evaluations.items())[:1]:
        parts.append(
            _aside(
                "Forces and stress count by component, and the bias is the mean of the prediction "
                "less the label. Relative is the RMSE over the root mean square of the labels. "
                "The angle is the mean between predicted and labelled forces."
            )
        )
        for key in breakdown_keys(evaluation):
            summary = f"By {key_name(key)}, on {contents.frames_of(title, evaluation)}"
            parts.append(_folded(summary, _wide(evaluation.by(key)._repr_html_())))
    for title, found in contents.energies.items():
        for key, rows in found.rows.items():
            table = Table(rows, {"name": Column(key, str, True)} | _KIND_COLUMNS)
            summary = f"Energies of the {title} frames by {key}, the worst first"
            parts.append(_folded(summary, _wide(table._repr_html_())))
    return "".join(parts)


def plots(contents: Contents) -> str:
    return _pictures(contents, "plots")


def worst(contents: Contents) -> str:
    parts = []
    for index, (title, evaluation) in enumerate(contents.evaluations.items()):
        lists = {
            f"By the {name.lower()} error": evaluation.worst_frames(_WORST_ROWS, target)
            for target, name in _TILES.items()
            if target in evaluation
        }
        if "forces" in evaluation:
            lists["Single atoms"] = evaluation.worst_atoms(_WORST_ROWS)
        tables = "".join(_heading(name) + _wide(rows._repr_html_()) for name, rows in lists.items())
        parts.append(_folded(f"Of {contents.frames_of(title, evaluation)}", tables, not index))
    return (
        _aside("Frames and atoms count from 0 within their file.") + "".join(parts) if parts else ""
    )


def stability(contents: Contents) -> str:
    if contents.stability is None:
        return ""
    return _pictures(contents, "stability") + contents.stability._repr_html_()


def fit(contents: Contents) -> str:
    rows = contents.history
    if not rows:
        return ""
    columns = {"step": Column("step", "{:,.0f}".format), "epoch": Column("epoch", "{:.1f}".format)}
    if "regularisation" in rows[0]:
        columns = {"regularisation": Column("regularisation", "{:.3g}".format)}
    columns["seconds"] = Column("seconds", "{:,.0f}".format)
    columns["train_loss"] = Column("training loss", "{:.4g}".format)
    columns["valid_loss"] = Column("validation loss", "{:.4g}".format)
    for target, name in _TILES.items():
        heading = f"{name.lower()} RMSE, m{UNITS[target]}"
        columns[f"valid_{target}_rmse"] = Column(heading, in_thousandths)
    chosen = np.unique(np.linspace(0, len(rows) - 1, _HISTORY_ROWS).round().astype(int))
    table = Table(({key: rows[i].get(key) for key in columns} for i in chosen), columns)
    pictures = _pictures(contents, "fit")
    summary = (
        f"{len(chosen)} of the {len(rows):,} rows of history.csv"
        if len(chosen) < len(rows)
        else "The history"
    )
    warnings = "".join(f"<li><b>Warning.</b> {escape(note)}</li>" for note in contents.notes)
    return (
        pictures
        + _folded(summary, _wide(table._repr_html_()), not pictures)
        + f"<ul>{warnings}</ul>" * bool(warnings)
    )


def speed(contents: Contents) -> str:
    facts = {}
    if contents.history:
        first, last = contents.history[0], contents.history[-1]
        if "seconds" in last:
            facts["The fit"] = f"{last['seconds']:,.0f} s"
        spent = last.get("seconds", math.nan) - first.get("seconds", math.nan)
        frames = last.get("frames", 0) - first.get("frames", 0)
        if spent > 0 and frames > 0:
            facts["Training"] = (
                f"{frames / spent:,.0f} frames a second, after {first['seconds']:,.0f} s to start"
            )
    facts |= contents.speed
    if not facts:
        return ""
    device = jax.default_backend().upper()
    cores = counted(core_count(), "core")
    facts["Measured on"] = f"{device}, with {cores} of {platform.machine()} and any other load"
    return html_facts(facts)


def settings(contents: Contents) -> str:
    facts = {} if contents.potential is None else potential_facts(contents.potential)
    facts["Versions"] = (
        f"potfit {potfit.__version__}, jax {jax.__version__}, Python {platform.python_version()}"
    )
    parts = [html_facts(facts)]
    if contents.potential is not None:
        parts.append(_paragraph("To repeat this, given the same frames and reading options:"))
        parts.append(_code(contents.commands.repeat))
    if contents.settings:
        text = yaml.safe_dump(
            dict(contents.settings), sort_keys=False, default_flow_style=None, allow_unicode=True
        )
        parts.append(_folded("Every setting of the fit, as in config.yaml", _code(text)))
    return "".join(parts)


def left_out(contents: Contents) -> str:
    by_command: dict[str, list[str]] = {}
    for text, command in contents.left_out:
        by_command.setdefault(command, []).append(text)
    return "".join(
        _paragraph(" ".join([*texts, "For the rest:"])) + _code(command)
        for command, texts in by_command.items()
    )


def _pictures(contents: Contents, section: str) -> str:
    figures = "".join(
        f'<figure><img alt="{escape(caption)}" src="data:image/png;base64,'
        f'{base64.b64encode(png).decode()}"><figcaption>{escape(caption)}</figcaption></figure>'
        for caption, png in contents.pictures.get(section, ())
    )
    return f'<div class="figures">{figures}</div>' if figures else ""


def _columns(parts: Iterable[str]) -> str:
    return f'<div class="columns">{"".join(f"<div>{part}</div>" for part in parts)}</div>'


def _folded(summary: str, body: str, is_open: bool = False) -> str:
    return f"<details{' open' * is_open}><summary>{escape(summary)}</summary>{body}</details>"


def _wide(table: str) -> str:
    return f'<div class="wide">{table}</div>'


def _heading(text: str) -> str:
    return f"<h3>{escape(text)}</h3>"


def _paragraph(text: str) -> str:
    return f"<p>{escape(text)}</p>"


def _aside(text: str) -> str:
    return f'<p class="aside">{escape(text)}</p>'


def _code(text: str) -> str:
    return f"<pre>{escape(text)}</pre>"
