"""`potfit grow`."""

import contextlib
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

import potfit
from potfit.cli.fit import CHANGES, settings_from
from potfit.cli.reading import METHOD_HELP, with_reading_flags
from potfit.exceptions import PotfitError


@with_reading_flags
def grow(
    structures: Annotated[list[str], Argument(help="Files with crystals or molecules.")],
    reference: Annotated[
        str,
        Option(
            metavar="SPEC",
            help=f"The method that computes energies and forces. {METHOD_HELP} With the word "
            "files, you run the jobs yourself.",
        ),
    ],
    labels: Annotated[
        int,
        Option(metavar="N", help="The greatest number of calculations with the reference method."),
    ],
    temperature: Annotated[
        tuple[float, float],
        Option(metavar="LOW HIGH", help="The range of temperatures to explore, in K."),
    ] = (300, 600),
    pressure: Annotated[
        tuple[float, float],
        Option(metavar="LOW HIGH", help="The range of pressures to explore, in GPa."),
    ] = (0, 0),
    time: Annotated[
        str,
        Option(
            metavar="10m",
            help="The time for all fits and MD. The reference calculations take further time.",
        ),
    ] = "10m",
    data: Annotated[
        list[str] | None,
        Option(metavar="FILE", help="Frames that the same method has labelled. Repeatable."),
    ] = None,
    tolerance: Annotated[
        float,
        Option(
            metavar="EV/Å",
            help="A frame is not computed if all its forces are less uncertain than this.",
        ),
    ] = 0.03,
    workers: Annotated[
        int | None, Option(metavar="N", help="Calculations that run at once. The default is 2.")
    ] = None,
    scheduler: Annotated[
        str | None, Option(metavar="ADDRESS", help="Compute the labels on this Dask cluster.")
    ] = None,
    timeout: Annotated[
        str | None,
        Option(
            metavar="2h",
            help="The time limit of one calculation. Default: 20 times the slowest one so far.",
        ),
    ] = None,
    model: Annotated[str | None, Option(metavar="NAME", help="The model, as for fit.")] = None,
    config: Annotated[Path | None, Option(metavar="YAML", help="Settings for the fits.")] = None,
    changes: CHANGES = None,
    seed: Annotated[int, Option(metavar="N", help="The seed of all that is random.")] = 0,
    out: Annotated[
        Path, Option(metavar="DIR", help="The folder for the results. The same command resumes.")
    ] = Path("grown"),
    quiet: Annotated[bool, Option("--quiet", help="Print only warnings and errors.")] = False,
    *,
    read_options: dict[str, Any],
) -> None:
    """Make a training set and a potential from a structure and a reference method."""
    settings = settings_from(changes, {"model": model, "read": read_options or None})
    geometry = {n: own for n, own in read_options.items() if n in ("elements", "cell", "pbc")}
    limits: dict[str, Any] = {"time": time, "timeout": timeout}
    with contextlib.ExitStack() as stack:
        executor = stack.enter_context(_client(scheduler)).get_executor() if scheduler else None
        potfit.grow(
            potfit.read(structures, **geometry), reference, labels, temperature=temperature,
            pressure=pressure, **limits, data=data or None, tolerance=tolerance,
            executor=executor, workers=workers, seed=seed, out=out, config=config,
            verbose=not quiet, **settings,
        )  # fmt: skip


def _client(address: str) -> Any:
    try:
        from distributed import Client

        return Client(address)
    except ImportError:
        raise PotfitError("--scheduler needs Dask: pip install 'potfit[dask]'") from None
    except (OSError, ValueError) as error:
        raise PotfitError(
            f"No Dask scheduler answers at {address} ({error}). Give the address that "
            "dask scheduler prints."
        ) from None
