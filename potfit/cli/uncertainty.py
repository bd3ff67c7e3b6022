"""`potfit calibrate` and `potfit select`."""

import contextlib
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Exit, Option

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
        Path | None,
        Option(
            metavar="FILE",
            help="A new file for the result. Default: the potential's own file is updated.",
        ),
    ] = None,
    *,
    read_options: dict[str, Any],
) -> None:
    """Give a potential a force uncertainty. Its energies and forces stay as they are."""
    from potfit.support.destinations import check_destination
    from potfit.support.lock import locked_if_result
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


@with_reading_flags
def select(
    potential: Annotated[Path, Argument(help="A potential.h5, or the folder of its fit.")],
    pool: Annotated[list[str], Argument(help=f"Frames to choose from. {FILES_HELP}")],
    count: Annotated[int, Option(metavar="N", help="How many frames to choose.")],
    out: Annotated[
        Path,
        Option(metavar="FILE", help="The file to write. Its name ends in .h5, .xyz or .xyz.gz."),
    ],
    min_uncertainty: Annotated[
        float | None,
        Option(metavar="FORCE", help="Skip frames in which no force is this uncertain, in eV/Å."),
    ] = None,
    max_uncertainty: Annotated[
        float | None,
        Option(
            metavar="FORCE",
            help="Skip frames in which a force is more uncertain than this, in eV/Å.",
        ),
    ] = None,
    keep_labels: Annotated[
        bool,
        Option(
            "--keep-labels",
            help="Keep the energies and forces. Do so only if your reference method gave them.",
        ),
    ] = False,
    overwrite: Annotated[bool, Option("--overwrite", help="Replace the output.")] = False,
    *,
    read_options: dict[str, Any],
) -> None:
    """Choose uncertain and mutually different frames to label."""
    from potfit.support.destinations import check_destination
    from potfit.support.wording import counted

    out = check_destination(out, potential, potential / "potential.h5", *pool, overwrite=overwrite)
    loaded, data = potfit.load(potential), potfit.read(pool, **read_options)
    chosen = potfit.select(
        loaded,
        data,
        count,
        min_uncertainty=min_uncertainty,
        max_uncertainty=max_uncertainty,
        keep_labels=keep_labels,
    )
    if not len(chosen):
        print(f"None of {counted(len(data), 'frame')} is in that range, so nothing was written.")
        raise Exit(1)
    chosen.write(out, overwrite=overwrite)
    largest = [own.max() for own in chosen.atom_fields["force_uncertainty"]]
    print(
        f"Wrote {len(chosen):,} of {counted(len(data), 'frame')} to {out}, best first.\n"
        f"Their most uncertain atoms have {min(largest):.3g} to {max(largest):.3g} eV/Å."
    )
    if not keep_labels and any(data.label_counts().values()):
        print(
            "Their energies and forces are left out, as they may be a potential's predictions. "
            "--keep-labels keeps them."
        )
    if len(chosen) < min(count, len(data)):
        print("The other frames repeat these, or are out of range.")
