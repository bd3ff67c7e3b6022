"""`potfit properties`."""

import json
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

import potfit
from potfit.cli.reading import METHOD_HELP, with_reading_flags
from potfit.exceptions import PotfitError


@with_reading_flags
def properties(
    potential: Annotated[
        str, Argument(help="A potential.h5 or its folder, or any method that --reference takes.")
    ],
    structure: Annotated[str, Argument(help="A file with one crystal or one molecule.")],
    further: Annotated[list[str] | None, Argument(hidden=True, metavar="")] = None,
    reference: Annotated[
        str | None, Option(metavar="SPEC", help=f"The method to compare with. {METHOD_HELP}")
    ] = None,
    values: Annotated[
        Path | None, Option(metavar="YAML", help="Known values to compare with, such as c11: 170.")
    ] = None,
    only: Annotated[
        list[str] | None,
        Option(metavar="NAME...", help="Compute only these, such as: elastic vacancy surfaces."),
    ] = None,
    as_json: Annotated[bool, Option("--json", help="Print JSON, with the curves.")] = False,
    report: Annotated[
        Path | None, Option(metavar="HTML", help="Also write the table and plots as a web page.")
    ] = None,
    *,
    read_options: dict[str, Any],
) -> None:
    """Compute elastic constants, defect energies, phonons, or a molecule's frequencies."""
    from potfit.report import check_report_path
    from potfit.support.messages import warn

    if further and not only:
        raise PotfitError(f"{further[0]} is one argument too many. Give a single structure.")
    if report:
        check_report_path(report)
    found = potfit.compute_properties(
        potential,
        potfit.read(structure, **read_options),
        reference=reference,
        values=values,
        only=[*(only or ()), *(further or ())],
        verbose=not as_json,
    )
    for note in found.notes * as_json:
        warn(note)
    print(json.dumps(found.to_dict(), allow_nan=False) if as_json else f"\n{found}")
    if report:
        found.write_report(report)
