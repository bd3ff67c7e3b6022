"""`potfit convert`."""

from pathlib import Path
from typing import Annotated, Any

import typer

from potfit.cli.reading import FILES_HELP, with_reading_flags


@with_reading_flags
def convert(
    files: Annotated[list[str], typer.Argument(metavar="FILE...", help=FILES_HELP)],
    out: Annotated[
        Path, typer.Option(metavar="FILE", help="Ends in .h5, or in .xyz and perhaps .gz.")
    ],
    overwrite: Annotated[bool, typer.Option("--overwrite", help="Replace the output.")] = False,
    *,
    read_options: dict[str, Any],
) -> None:
    """Write frames as extended XYZ or as potfit's HDF5 store, in eV and Å."""
    from potfit.data import read
    from potfit.data.destinations import check_destination
    from potfit.data.hints import counted

    out = check_destination(out, *files, overwrite=overwrite)
    dataset = read(files, **read_options)
    dataset.write(out, overwrite=overwrite)
    print(dataset.summary())
    print(f"Wrote {counted(len(dataset), 'frame')} to {out}")
