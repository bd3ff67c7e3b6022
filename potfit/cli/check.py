"""`potfit check`."""

import json
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Exit, Option

import potfit
from potfit.cli.reading import FILES_HELP, with_reading_flags


@with_reading_flags
def check(
    potential: Annotated[Path, Argument(help="A potential.h5, or the folder of its fit.")],
    files: Annotated[list[str], Argument(help=f"Frames to start from. {FILES_HELP}")],
    temperature: Annotated[
        float, Option(metavar="K", help="The temperature of the runs at constant energy.")
    ] = 300.0,
    hot_temperature: Annotated[
        float | None,
        Option(metavar="K", help="The temperature of the heated runs. Default: twice as high."),
    ] = None,
    steps: Annotated[int, Option(metavar="N", help="The number of steps in each run.")] = 1000,
    timestep: Annotated[
        float | None,
        Option(metavar="FS", help="The step of MD. Default: 0.5 to 2, by the elements."),
    ] = None,
    frames: Annotated[
        int | None,
        Option(metavar="N", help="How many frames to start from. Default: one for each system."),
    ] = None,
    seed: Annotated[int, Option(metavar="N", help="The seed of the velocities.")] = 0,
    seconds: Annotated[
        float | None, Option(metavar="S", help="Shrink the work to about this time.")
    ] = None,
    strict: Annotated[
        bool, Option("--strict", help="Exit with status 1 if the verdict is doubtful.")
    ] = False,
    as_json: Annotated[bool, Option("--json", help="Print JSON, with the curves.")] = False,
    *,
    read_options: dict[str, Any],
) -> None:
    """Scan a potential for holes and run short dynamics.

    The exit status is 0 for stable or doubtful, 1 for unstable, and 3 if time ran out too soon.
    """
    result = potfit.check(
        potfit.load(potential),
        potfit.read(files, **read_options),
        seconds=seconds,
        temperature=temperature,
        hot_temperature=hot_temperature,
        steps=steps,
        timestep=timestep,
        frames=frames,
        seed=seed,
    )
    print(json.dumps(result.to_dict(), allow_nan=False) if as_json else result)
    raise Exit(
        {"stable": 0, "doubtful": int(strict), "unstable": 1, "unchecked": 3}[result.verdict]
    )
