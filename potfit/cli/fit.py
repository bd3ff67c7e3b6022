"""`potfit fit`."""

from pathlib import Path
from time import monotonic
from typing import Annotated, Any

from typer import Argument, Option

from potfit.cli.reading import FILES_HELP, with_reading_flags
from potfit.cli.streams import flush_or_discard
from potfit.exceptions import PotfitError

CHANGES = Annotated[
    list[str] | None,
    Option("--set", metavar="NAME=VALUE", help="Any setting of potfit template. Repeatable."),
]


@with_reading_flags
def fit(
    files: Annotated[list[str], Argument(help=FILES_HELP)],
    valid: Annotated[
        list[str] | None,
        Option(metavar="FILE", help="Validation frames; by default 5% are held out. Repeatable."),
    ] = None,
    test: Annotated[
        list[str] | None, Option(metavar="FILE", help="Frames to score at the end. Repeatable.")
    ] = None,
    config: Annotated[
        Path | None, Option(metavar="YAML", help="Settings, which the flags override.")
    ] = None,
    model: Annotated[
        str | None,
        Option(metavar="NAME", help="equivariant, local, ace, eam, pair, or a sum: eam+local."),
    ] = None,
    preset: Annotated[
        str | None, Option(metavar="NAME", help="accurate: a wider network, for 30 minutes.")
    ] = None,
    epochs: Annotated[int | None, Option(metavar="N", help="Passes over the frames.")] = None,
    time: Annotated[
        str | None, Option(metavar="5m", help="Budget for the whole process: 90s, 5m, 1h30m.")
    ] = None,
    seed: Annotated[int | None, Option(metavar="N", help="Seed of all that is random.")] = None,
    cutoff: Annotated[float | None, Option(metavar="Å", help="Radius of one layer.")] = None,
    dtype: Annotated[
        str | None, Option(metavar="TYPE", help="float32, or float64 as for linear models.")
    ] = None,
    long_range: Annotated[
        bool, Option("--long-range", help="Add the Coulomb energy of learned charges.")
    ] = False,
    also_fit: Annotated[
        list[str] | None,
        Option(metavar="LABEL", help="dipole, charges, polarization or born_effective_charges."),
    ] = None,
    dispersion: Annotated[
        str | None, Option(metavar="FUNCTIONAL", help="Add D3(BJ), which the labels lack.")
    ] = None,
    ensemble: Annotated[int | None, Option(metavar="N", help="Train N members together.")] = None,
    start_from: Annotated[
        Path | None, Option(metavar="POTENTIAL", help="Fine-tune this potential.")
    ] = None,
    devices: Annotated[int | None, Option(metavar="N", help="Use N devices, not all.")] = None,
    memory_limit: Annotated[
        str | None, Option(metavar="2GB", help="Split batches to keep a step within this.")
    ] = None,
    changes: CHANGES = None,
    out: Annotated[
        Path, Option(metavar="DIR", help="Folder for the results. The same command resumes.")
    ] = Path("run"),
    extend: Annotated[
        bool, Option("--extend", help="Give the run in DIR a greater length.")
    ] = False,
    ignore_faults: Annotated[
        bool, Option("--ignore-faults", help="Fit even to labels that are certainly wrong.")
    ] = False,
    quiet: Annotated[bool, Option("--quiet", help="Print only warnings and errors.")] = False,
    coordinator: Annotated[
        str | None, Option(metavar="HOST:PORT", help="Where process 0 of several listens.")
    ] = None,
    processes: Annotated[
        int | None, Option(metavar="N", help="Processes that train together; SLURM's by default.")
    ] = None,
    process_id: Annotated[int | None, Option(metavar="N", help="This process, from 0.")] = None,
    *,
    read_options: dict[str, Any],
) -> None:
    """Fit a potential to labelled frames. No setting is needed."""
    started = monotonic()
    from potfit.runs.processes import connect
    from potfit.train.fitting import complete
    from potfit.train.run import Run

    flags: dict[str, Any] = {"model": model, "epochs": epochs, "time": time, "seed": seed}
    flags |= {"cutoff": cutoff, "dtype": dtype, "ensemble": ensemble, "preset": preset}
    flags |= {"start_from": start_from, "devices": devices, "memory_limit": memory_limit}
    flags |= {"ignore_faults": ignore_faults or None, "read": read_options or None}
    flags |= {
        "long_range": long_range or None,
        "also_fit": also_fit or None,
        "dispersion": dispersion,
    }
    settings = settings_from(changes, flags)
    connect(coordinator, processes, process_id)
    sources = {"train": files, "valid": valid or None, "test": test or None}
    try:
        complete(Run(sources, settings, out, config, extend, not quiet, started))
    finally:
        # The result of a fit is its folder, so a log that is lost is no failure.
        flush_or_discard()


def template() -> None:
    """Print a config for fit, with every setting explained."""
    from potfit.train.settings import config

    print(config.template(), end="")


def settings_from(changes: list[str] | None, flags: dict[str, Any]) -> dict[str, Any]:
    """The settings of `--set`, and over them those of the flags that were given."""
    from potfit.train.settings.config import merged, present

    settings: dict[str, Any] = {}
    for own in [*map(_parse_change, changes or []), flags]:
        settings = merged(settings, present(own))
    return settings


def _parse_change(change: str) -> dict[str, Any]:
    """A dotted name reaches into a setting, as in loss.energy=10."""
    from potfit.support.yaml_text import parse_yaml

    name, equals, text = change.partition("=")
    if not equals:
        raise PotfitError(f"--set {change!r} cannot be read. Write it like --set channels=64.")
    value = parse_yaml(text, f"--set {change!r}")
    for part in reversed(name.strip().split(".")):
        value = {part: value}
    return value
