"""`potfit calibrate`."""

import contextlib
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

import potfit
from potfit.cli.reading import FILES_HELP, with_reading_flags


@with_reading_flags
def calibrate(
    potential: Annotated[Path, Argument(help="A potential.h5, or the folder of its fit.")],
    files: Annotated[list[str], Argument(help=f"The training frames. {FILES_HELP}")],
    valid: Annotated[
        list[str] | None,
        Option(metavar="FILE", help="Frames with forces. Default: those that the fit held out."),
    ] = None,
    out: Annotated[
        Path | None, Option(metavar="FILE", help="A new file. Default: add it to the potential's.")
    ] = None,
    *,
    read_options: dict[str, Any],
) -> None:
    """Give a potential a force uncertainty. Its energies and forces stay as they are."""
    from potfit.data.destinations import check_destination
    from potfit.lock import locked_if_result
    from potfit.uncertainty import describe_uncertainty

    with contextlib.ExitStack() as stack:
        if out is None:
            potential = potential.expanduser()
            out = potential / "potential.h5" if potential.is_dir() else potential
            # From before the loading, or a fit could save weights that the older ones then replace.
            stack.enter_context(locked_if_result(out))
            check_destination(out, overwrite=True)
        else:
            out = check_destination(out)
        calibrated = potfit.calibrate(
            potfit.load(potential),
            potfit.read(files, **read_options),
            potfit.read(valid, **read_options) if valid else None,
        )
        calibrated.save(out)
    print(f"{describe_uncertainty(calibrated)}\nWrote {out}")
