"""The page of a report: the values that report.html shows. It has no script and loads nothing."""

import math
import platform

import jax
import numpy as np

import potfit
from potfit.data.summary import dataset_facts
from potfit.evaluation.results import Evaluation
from potfit.report.contents import Contents
from potfit.report.figures import breakdown_keys, key_name
from potfit.report.verdict import HEADLINES, judge, relative_force_error
from potfit.support.machine import core_count
from potfit.support.tables import Column, Table, render
from potfit.support.wording import capitalized, counted, in_thousandths, thousandth_of
from potfit.support.yaml_text import yaml_text

_KIND_COLUMNS = {
    "frames": Column("frames", "{:,}".format),
    "tried": Column("predicted", "{:,}".format),
    "bias": Column("bias, meV/atom", in_thousandths),
    "rmse": Column("RMSE, meV/atom", in_thousandths),
}
_HISTORY_ROWS = 12


def page(contents: Contents) -> str:
    """The whole page, without the sections that have nothing to show."""
    level, reasons = judge(contents)
    versions = (
        f"potfit {potfit.__version__}, jax {jax.__version__}, Python {platform.python_version()}"
    )
    return render(
        "report/report.html",
        **vars(contents),
        contents=contents,
        level=level,
        headline=HEADLINES[level],
        reasons=reasons,
        tiles=_tiles(contents),
        history_table=_history(contents),
        speed_facts=_speed(contents),
        facts=(contents.potential.facts() if contents.potential else {}) | {"Versions": versions},
        dataset_facts=dataset_facts,
        breakdown_keys=breakdown_keys,
        key_name=key_name,
        kind_table=lambda key, rows: Table(rows, {"name": Column(key, str, True)} | _KIND_COLUMNS),
        yaml_text=yaml_text,
    )


def _tiles(contents: Contents) -> tuple[str, dict[str, tuple[str, str]]] | None:
    """The frames that the headline errors are from, and each one's value and unit."""
    # The plots show the first evaluation, which may hold only a sample of its set.
    for title, errors in (contents.evaluations or contents.best_known()).items():
        frames = errors.predictions.data if isinstance(errors, Evaluation) else contents.sets[title]
        tiles = {
            f"{capitalized(own.label.noun)} RMSE": (
                in_thousandths(errors[name].rmse),
                thousandth_of(own.unit),
            )
            for name, own in contents.quantities.items()
            if name in errors
        }
        if (share := relative_force_error(errors, frames)) is not None:
            tiles["Relative force error"] = (in_thousandths(share / 10), "%")
        return contents.frames_of(title, errors), tiles
    return None


def _history(contents: Contents) -> Table:
    rows = contents.history
    columns = {"step": Column("step", "{:,.0f}".format), "epoch": Column("epoch", "{:.1f}".format)}
    if rows and "regularisation" in rows[0]:
        columns = {"regularisation": Column("regularisation", "{:.3g}".format)}
    columns["seconds"] = Column("seconds", "{:,.0f}".format)
    columns["train_loss"] = Column("training loss", "{:.4g}".format)
    columns["valid_loss"] = Column("validation loss", "{:.4g}".format)
    for name, own in contents.quantities.items():
        heading = f"{own.label.noun} RMSE, {thousandth_of(own.unit)}"
        columns[f"valid_{name}_rmse"] = Column(heading, in_thousandths)
    chosen = np.linspace(0, len(rows) - 1, min(_HISTORY_ROWS, len(rows))).round().astype(int)
    return Table(({key: rows[index].get(key) for key in columns} for index in chosen), columns)


def _speed(contents: Contents) -> dict[str, str]:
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
        return {}
    device = jax.default_backend().upper()
    cores = counted(core_count(), "core")
    facts["Measured on"] = f"{device}, with {cores} of {platform.machine()} and any other load"
    return facts
