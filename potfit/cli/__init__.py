"""The command line: arguments and printing. Commands import the heavy libraries themselves."""

import contextlib
import os
import signal
import sys
import warnings
from typing import NoReturn

import typer

import potfit
from potfit.cli.check import check
from potfit.cli.data import convert, inspect
from potfit.cli.evaluate import evaluate
from potfit.cli.export import export
from potfit.cli.fit import fit, template
from potfit.cli.grow import grow
from potfit.cli.help import ByTopic
from potfit.cli.properties import properties
from potfit.cli.streams import flush_or_discard, prepare_streams
from potfit.cli.uncertainty import calibrate, select
from potfit.exceptions import PotfitError

app = typer.Typer(
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"]},
)
for _command in (
    fit,
    grow,
    inspect,
    convert,
    evaluate,
    check,
    properties,
    calibrate,
    select,
    export,
    template,
):
    app.command("eval" if _command is evaluate else None, cls=ByTopic)(_command)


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
    prepare_streams()
    warnings.formatwarning = lambda message, *_, **__: f"Warning: {message}\n"
    if os.getpid() == 1:
        # The first process of a container gets only the signals that it has a handler for.
        signal.signal(signal.SIGTERM, lambda number, _: os._exit(128 + number))
    # NumPy only prepares batches here, and its idle threads would spin on the cores that train.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    try:
        try:
            app(prog_name="potfit")
        except SystemExit:
            # A result that does not reach a full disk is a failure.
            if sys.stdout is not None:
                sys.stdout.flush()
            raise
    except PotfitError as error:
        _fail(str(error))
    except BrokenPipeError:
        flush_or_discard()
        sys.exit(1)
    except OSError as error:
        place = f"{error.filename}: " if error.filename else ""
        _fail(
            f"{place}{error.strerror or error}. Check the name, the permissions and the free space."
        )


def _fail(message: str) -> NoReturn:
    with contextlib.suppress(OSError):
        print(f"Error: {message}", file=sys.stderr)
    flush_or_discard()
    if "jax" in sys.modules and sys.modules["jax"].distributed.is_initialized():
        # An orderly exit would wait for the other processes, which may be gone or busy.
        os._exit(2)
    sys.exit(2)
