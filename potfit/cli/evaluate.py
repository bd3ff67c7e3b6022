"""`potfit eval`."""

import json
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

import potfit
from potfit.cli.reading import FILES_HELP, with_reading_flags
from potfit.exceptions import PotfitError

_BY_HELP = "Break the errors down by target, element, force, file or a field. Repeatable."
_PREDICTIONS_HELP = (
    "Write the predictions and their errors as .xyz, or a row for each frame as .csv."
)
_STREAM_HELP = "Keep no predictions, to save memory. Large stores are streamed anyway."


@with_reading_flags
def evaluate(
    potential: Annotated[Path, Argument(help="A potential.h5, or the folder of its fit.")],
    files: Annotated[list[str], Argument(help=FILES_HELP)],
    by: Annotated[list[str] | None, Option(metavar="KEY", help=_BY_HELP)] = None,
    worst: Annotated[
        int, Option(metavar="N", min=0, help="List the N worst frames and atoms.")
    ] = 0,
    predictions: Annotated[Path | None, Option(metavar="FILE", help=_PREDICTIONS_HELP)] = None,
    report: Annotated[
        Path | None, Option(metavar="HTML", help="Write a report, with plots and short MD runs.")
    ] = None,
    compare: Annotated[
        list[Path] | None,
        Option(metavar="POTENTIAL", help="Show this potential beside the first. Repeatable."),
    ] = None,
    align_energies: Annotated[
        bool,
        Option(
            "--align-energies",
            help="Shift the energies by the constant for each element that fits the labels best.",
        ),
    ] = False,
    stream: Annotated[bool, Option("--stream", help=_STREAM_HELP)] = False,
    as_json: Annotated[bool, Option("--json", help="Print JSON, in eV and Å.")] = False,
    *,
    read_options: dict[str, Any],
) -> None:
    """Print a potential's errors in energies, forces and stress on labelled frames."""
    from potfit.evaluation.grouping import fields_in, require_key
    from potfit.evaluation.prediction_files import check_predictions_path
    from potfit.evaluation.streaming import KEPT_WORST, is_too_large
    from potfit.support.tables import for_json

    keys = by or []
    of_one = {"--predictions": predictions, "--report": report, "--worst": worst}
    of_kept = of_one | {"--worst": worst > KEPT_WORST, "--align-energies": align_energies}
    _refuse("--compare", compare, of_one | {"--stream": stream})
    _refuse("--stream", stream, of_kept)
    if report:
        from potfit.report import check_report_path

        check_report_path(report)
    loaded = {str(path): potfit.load(path) for path in [potential, *(compare or [])]}
    first, errors = loaded[str(potential)], None
    may_stream = not (compare or read_options or any(of_kept.values()))
    if stream or (may_stream and is_too_large(files)):
        source = {"path": files, **read_options} if read_options else files
        errors, summary = potfit.evaluate(first, source, keep=False, by=keys), ""
    else:
        data = potfit.read(files, **read_options)
        summary = data.summary()
        keys = [require_key(key, fields_in(data)) for key in keys]
        if predictions:
            check_predictions_path(predictions, data)
        if not compare:
            only_predicts = bool(predictions and not (report or worst or keys or align_energies))
            errors = potfit.evaluate(
                first, data, align_energies=align_energies, allow_unlabelled=only_predicts
            )

    if errors is not None:
        tables = _worst_tables(errors, worst)
        try:
            if as_json:
                print(json.dumps(for_json(_plain(errors, keys) | tables), indent=2), flush=True)
            else:
                _print(summary, errors, keys, tables)
        finally:
            # Also if nobody reads the output any more, as after `| head`.
            if predictions:
                errors.write(predictions)
            if report:
                errors.write_report(report)
        return
    comparison = potfit.compare(loaded, data, align_energies=align_energies)
    if as_json:
        print(json.dumps(for_json({n: _plain(e, keys) for n, e in comparison.items()}), indent=2))
    else:
        _print(summary, comparison, keys, {})


def _refuse(flag: str, given: object, others: dict[str, Any]) -> None:
    for other in [name for name, value in others.items() if given and value]:
        raise PotfitError(f"{flag} cannot be used with this {other}. Leave one of them out.")


def _worst_tables(errors: Any, count: int) -> dict[str, Any]:
    tables = {"worst_frames": errors.worst_frames(count)} if count else {}
    return tables | (
        {"worst_atoms": errors.worst_atoms(count)} if count and "forces" in errors else {}
    )


def _plain(errors: Any, keys: list[str]) -> dict[str, Any]:
    return errors.to_dict() | ({"by": {key: errors.by(key) for key in keys}} if keys else {})


def _print(summary: str, errors: Any, keys: list[str], tables: dict[str, Any]) -> None:
    print(f"{summary}\n\n{errors}" if summary else errors, flush=True)
    for key in keys:
        print(f"\nBy {key}\n{errors.by(key)}", flush=True)
    for name, table in tables.items():
        print(f"\n{name.replace('_', ' ').capitalize()}\n{table}", flush=True)
