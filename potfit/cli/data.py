"""`potfit inspect` and `potfit convert`."""

import json
from pathlib import Path
from typing import Annotated, Any

import typer

import potfit
from potfit.cli.reading import FILES_HELP, with_reading_flags


@with_reading_flags
def inspect(
    files: Annotated[list[str], typer.Argument(metavar="FILE...", help=FILES_HELP)],
    test: Annotated[
        list[str] | None,
        typer.Option(
            metavar="FILE", help="A test set, which is searched for copies of the other frames."
        ),
    ] = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print JSON.")] = False,
    *,
    read_options: dict[str, Any],
) -> None:
    """Summarise a data set and test its labels against each other."""
    tested = potfit.read(test, **read_options) if test else None
    inspection = potfit.inspect(potfit.read(files, **read_options), tested)
    print(json.dumps(inspection.to_dict(), allow_nan=False) if as_json else inspection)


@with_reading_flags
def convert(
    files: Annotated[list[str], typer.Argument(metavar="FILE...", help=FILES_HELP)],
    out: Annotated[
        Path,
        typer.Option(
            metavar="FILE", help="The file to write. Its name ends in .h5, .xyz or .xyz.gz."
        ),
    ],
    overwrite: Annotated[bool, typer.Option("--overwrite", help="Replace the output.")] = False,
    *,
    read_options: dict[str, Any],
) -> None:
    """Write frames as extended XYZ or as potfit's HDF5 store, in eV and Å."""

    from potfit.support.destinations import check_destination
    from potfit.support.wording import counted

    out = check_destination(out, *files, overwrite=overwrite)
    dataset = potfit.read(files, **read_options)
    dataset.write(out, overwrite=overwrite)
    print(dataset.summary())
    print(f"Wrote {counted(len(dataset), 'frame')} to {out}")
