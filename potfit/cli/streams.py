"""Standard output and error as batch jobs have them: closed, full, or without an Å."""

import os
import sys


def prepare_streams() -> None:
    """Called before anything is printed or opened."""
    # A file that took the number of a closed stream would receive what libraries print.
    while (descriptor := os.open(os.devnull, os.O_RDWR)) <= 2:
        pass
    os.close(descriptor)
    for stream in (sys.stdout, sys.stderr):
        if hasattr(stream, "reconfigure"):
            stream.reconfigure(errors="replace")


def flush_or_discard() -> None:
    """Python would fail on its way out over text that it cannot write, and exit with 120."""
    for stream in filter(None, (sys.stdout, sys.stderr)):
        try:
            stream.flush()
        except OSError:
            os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())
