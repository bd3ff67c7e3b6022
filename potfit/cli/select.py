"""`potfit select`."""

import os
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Exit, Option

import potfit
from potfit.cli.reading import FILES_HELP, with_reading_flags
from potfit.exceptions import PotfitError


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
    overwrite: Annotated[bool, Option("--overwrite", help="Replace the output.")] = False,
    *,
    read_options: dict[str, Any],
) -> None:
    """Choose uncertain and mutually different frames to label."""
    from potfit.data.hints import counted

    out = out.expanduser()
    if os.path.lexists(out) and not overwrite:
        raise PotfitError(f"{out}: exists already. Choose another name, or give --overwrite.")
    loaded, data = potfit.load(potential), potfit.read(pool, **read_options)
    inputs = [potential, potential / "potential.h5", *(source.name for source in data.sources)]
    if any(Path(str(name)).expanduser().resolve() == out.resolve() for name in inputs):
        raise PotfitError(f"{out}: is one of the inputs. Choose another name.")
    chosen = potfit.select(
        loaded, data, count, min_uncertainty=min_uncertainty, max_uncertainty=max_uncertainty
    )
    if not len(chosen):
        print(f"None of {counted(len(data), 'frame')} is in that range, so nothing was written.")
        raise Exit(1)
    chosen.write(out)
    largest = [own.max() for own in chosen.atom_fields["force_uncertainty"]]
    print(
        f"Wrote {len(chosen):,} of {counted(len(data), 'frame')} to {out}, best first.\n"
        f"Their most uncertain atoms have {min(largest):.3g} to {max(largest):.3g} eV/Å."
    )
    if len(chosen) < min(count, len(data)):
        print("The other frames repeat these, or are out of range.")
