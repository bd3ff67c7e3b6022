"""`potfit fit`."""

from functools import partial
from pathlib import Path
from time import monotonic
from typing import Annotated, Any

from typer import Argument, Option

from potfit.cli.reading import FILES_HELP, with_reading_flags
from potfit.cli.streams import flush_or_discard
from potfit.exceptions import PotfitError

_Frames, _Length, _Model, _Charges, _Machines = (
    partial(Option, rich_help_panel=topic)
    for topic in ("Frames", "Length", "Model", "Charges and long range", "Devices and processes")
)
CHANGES = Annotated[
    list[str] | None,
    Option("--set", metavar="NAME=VALUE", help="Any setting that potfit template lists."),
]


@with_reading_flags
def fit(
    files: Annotated[list[str], Argument(help=f"The training frames. {FILES_HELP}")],
    out: Annotated[
        Path, Option(metavar="DIR", help="The folder for the results. The same command resumes.")
    ] = Path("run"),
    config: Annotated[
        Path | None, Option(metavar="YAML", help="A file of settings, which the flags override.")
    ] = None,
    changes: CHANGES = None,
    seed: Annotated[int | None, Option(metavar="N", help="The seed of all that is random.")] = None,
    quiet: Annotated[bool, Option("--quiet", help="Print only warnings and errors.")] = False,
    valid: Annotated[
        list[str] | None,
        _Frames(
            metavar="FILE",
            help="Frames for choosing the best weights. Default: 5% of the training frames.",
        ),
    ] = None,
    test: Annotated[
        list[str] | None, _Frames(metavar="FILE", help="Frames that are only scored, at the end.")
    ] = None,
    ignore_faults: Annotated[
        bool, _Frames("--ignore-faults", help="Fit even to labels that are certainly wrong.")
    ] = False,
    time: Annotated[
        str | None,
        _Length(metavar="5m", help="How long the whole command may take: 90s, 5m or 1h30m."),
    ] = None,
    epochs: Annotated[
        int | None,
        _Length(metavar="N", help="The number of passes over the frames, instead of --time."),
    ] = None,
    extend: Annotated[
        bool,
        _Length(
            "--extend",
            help="Continue the run in the folder, to a greater total time or more epochs.",
        ),
    ] = False,
    model: Annotated[
        str | None,
        _Model(
            metavar="NAME", help="equivariant, local, ace, eam, pair, or a sum such as eam+local."
        ),
    ] = None,
    preset: Annotated[
        str | None,
        _Model(metavar="NAME", help="The preset accurate fits a wider network, for 30 minutes."),
    ] = None,
    cutoff: Annotated[
        float | None, _Model(metavar="Å", help="How far an atom sees its neighbors, in each layer.")
    ] = None,
    dtype: Annotated[
        str | None,
        _Model(
            metavar="TYPE",
            help="float32 or float64. Default: float32, but float64 for linear models.",
        ),
    ] = None,
    ensemble: Annotated[
        int | None, _Model(metavar="N", help="Fit N models, whose results are averaged.")
    ] = None,
    start_from: Annotated[
        Path | None, _Model(metavar="POTENTIAL", help="Fine-tune this potential.")
    ] = None,
    long_range: Annotated[
        bool,
        _Charges("--long-range", help="Add the Coulomb energy of charges that the network learns."),
    ] = False,
    also_fit: Annotated[
        list[str] | None,
        _Charges(
            metavar="LABEL", help="Fit dipole, charges, polarization or born_effective_charges."
        ),
    ] = None,
    dispersion: Annotated[
        str | None,
        _Charges(
            metavar="FUNCTIONAL", help="Add D3(BJ) for this functional, if the labels lack it."
        ),
    ] = None,
    devices: Annotated[
        int | None, _Machines(metavar="N", help="Use only N of the GPUs or cores.")
    ] = None,
    memory_limit: Annotated[
        str | None,
        _Machines(metavar="2GB", help="The most memory that a training step may use."),
    ] = None,
    coordinator: Annotated[
        str | None,
        _Machines(metavar="HOST:PORT", help="Where the first of several processes listens."),
    ] = None,
    processes: Annotated[
        int | None,
        _Machines(metavar="N", help="How many processes train together. Default: SLURM's tasks."),
    ] = None,
    process_id: Annotated[
        int | None, _Machines(metavar="N", help="The number of this process, counted from 0.")
    ] = None,
    *,
    read_options: dict[str, Any],
) -> None:
    """Fit a potential to labelled frames. No setting is needed.

    --set, --valid, --test and --also-fit may be given several times.
    """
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
