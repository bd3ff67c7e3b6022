"""The command line: arguments and printing. Commands import the heavy libraries themselves."""

import os
import sys

import typer

import potfit
from potfit.cli.calibrate import calibrate
from potfit.cli.check import check
from potfit.cli.convert import convert
from potfit.cli.evaluate import evaluate
from potfit.cli.export import export
from potfit.cli.fit import fit, template
from potfit.cli.inspect import inspect
from potfit.cli.select import select
from potfit.exceptions import PotfitError

app = typer.Typer(
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"]},
)
app.command("fit")(fit)
app.command("eval")(evaluate)
app.command("inspect")(inspect)
app.command("convert")(convert)
app.command("check")(check)
app.command("calibrate")(calibrate)
app.command("select")(select)
app.command("export")(export)
app.command("template")(template)


def _show_version(wanted: bool) -> None:
    if wanted:
        print(f"potfit {potfit.__version__}")
        raise typer.Exit


@app.callback()
def _program(
    version: bool = typer.Option(
        False, "--version", callback=_show_version, is_eager=True, help="Print the version."
    ),
) -> None:
    """Fit interatomic potentials. Units are eV and Å."""


def main() -> None:
    """Run a command. Bad input is printed without a traceback, and the exit status is 2."""
    for stream in (sys.stdout, sys.stderr):
        # A batch job's locale may have no Å.
        if hasattr(stream, "reconfigure"):
            stream.reconfigure(errors="replace")
    # NumPy only prepares batches here, and its idle threads would spin on the cores that train.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    try:
        app(prog_name="potfit")
    except PotfitError as error:
        print(f"Error: {error}", file=sys.stderr, flush=True)
        if "jax" in sys.modules and sys.modules["jax"].distributed.is_initialized():
            # An orderly exit would wait for the other processes, which may be gone or busy.
            sys.stdout.flush()
            os._exit(2)
        sys.exit(2)
