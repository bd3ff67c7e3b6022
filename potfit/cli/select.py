"""`potfit select`."""

from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Exit, Option

import potfit
from potfit.cli.reading import FILES_HELP, with_reading_flags


@with_reading_flags
def select(
    potential: Annotated[Path, Argument(help="A potential.h5, or the folder of its fit.")],
    pool: Annotated[list[str], Argument(help=f"Frames to choose from. {FILES_HELP}")],
    count: Annotated[int, Option(metavar="N", help="How many frames to choose.")],
    out: Annotated[Path, Option(metavar="FILE", help="Ends in .h5, or in .xyz and perhaps .gz.")],
    min_uncertainty: Annotated[
        float | None,
        Option(metavar="FORCE", help="In eV/Å. Skip frames in which no atom has this much."),
    ] = None,
    max_uncertainty: Annotated[
        float | None,
        Option(metavar="FORCE", help="In eV/Å. Skip frames in which an atom has more."),
    ] = None,
    keep_labels: Annotated[
        bool, Option("--keep-labels", help="Keep the pool's labels, if they are no predictions.")
    ] = False,
    overwrite: Annotated[bool, Option("--overwrite", help="Replace the output.")] = False,
    *,
    read_options: dict[str, Any],
) -> None:
    """Choose uncertain and mutually different frames to label."""
    from potfit.data.destinations import check_destination
    from potfit.data.hints import counted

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
        print("Their labels are left out, as they may be predictions. --keep-labels keeps them.")
    if len(chosen) < min(count, len(data)):
        print("The other frames repeat these, or are out of range.")
