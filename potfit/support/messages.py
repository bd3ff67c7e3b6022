"""Messages go to the logger "potfit" and warnings to `warnings`, so a script can redirect both."""

import contextlib
import functools
import logging
import sys
import warnings

from potfit.exceptions import PotfitWarning


class _Printer(logging.Handler):
    """Prints to standard output, unless the script's own logging shows the message there."""

    def emit(self, record: logging.LogRecord) -> None:
        handlers = logger().handlers + logging.root.handlers * logger().propagate
        if not any(getattr(own, "stream", own) in (sys.stdout, sys.stderr) for own in handlers):
            # A closed pipe or a full disk must not end a run.
            with contextlib.suppress(OSError, ValueError):
                print(record.getMessage(), flush=True)


@functools.cache
def logger() -> logging.Logger:
    """It is set up by the first message, so that importing potfit changes nothing."""
    own = logging.getLogger("potfit")
    own.addHandler(_Printer())
    own.setLevel(own.level or logging.INFO)
    return own


def warn(text: str) -> None:
    """Unlike `warnings.warn`, this also shows a warning that an earlier fit gave."""
    warnings.warn_explicit(text, PotfitWarning, "potfit", 0, module="potfit")
