"""What a run says. Plain lines read the same in a terminal, a notebook and a log file."""

import contextlib
import logging
import sys
import textwrap
from collections.abc import Iterable, Mapping, Sequence
from time import monotonic

from potfit.support.messages import logger, warn
from potfit.support.tables import plain_lines
from potfit.support.wording import duration

_ROWS = 20
_LONGEST_SILENCE = 60.0  # seconds
_BAR_WIDTH = 24


class Progress:
    """The clock of a run, a row at every twentieth of it, and a live line for whoever watches.

    Args:
        started: When the run began, on the monotonic clock.
        leads: Whether this is the process that speaks for all.
    """

    def __init__(self, verbose: bool, started: float | None = None, leads: bool = True) -> None:
        self._verbose, self._leads, self._live = verbose and leads, leads, False
        self._started = monotonic() if started is None else started
        # A stream that was closed raises, or is None.
        with contextlib.suppress(AttributeError, ValueError):
            watched = sys.stdout.isatty() or "ipykernel" in type(sys.stdout).__module__
            self._live = watched and logger().isEnabledFor(logging.INFO)
        self._first: tuple[int, float] | None = None
        self._last_line = self._last_live = 0.0
        self._live_width = self._rows_printed = 0
        self.warnings: list[str] = []

    def seconds(self) -> float:
        """Since the run began, without the pauses between its parts."""
        return monotonic() - self._started

    def say(self, text: str) -> None:
        """Log lines that stay."""
        self.clear()
        if self._verbose:
            logger().info("%s", text)
        self._last_line = self.seconds()

    def warn(self, text: str, *, from_any_process: bool = False) -> None:
        """Give a `PotfitWarning`, also in a quiet run."""
        self.warnings.append(text)
        if self._leads or from_any_process:
            self.clear()
            warn(text)

    def describe(self, lines: Iterable[tuple[str, str]]) -> None:
        """Say texts under their headings."""
        for name, text in lines:
            self.say(
                textwrap.fill(text, 100, initial_indent=f"{name:<12}", subsequent_indent=" " * 12)
            )

    def go_on_from(self, step: int, seconds: float, verb: str = "Resuming") -> None:
        """Starting again is not charged to a budget, or a run that is often killed would starve."""
        self._started = monotonic() - seconds
        self.say(f"{verb} from step {step:,}.")

    def left(self, step: int, steps: int) -> str:
        """The time that is left at the pace since the first call, which gives an empty text."""
        now = self.seconds()
        first, then = self._first = self._first or (step, now)
        return duration((now - then) / (step - first) * (steps - step)) if step > first else ""

    def row(
        self,
        step: int,
        steps: int,
        cells: Mapping[str, str],
        title: str = "",
        units: Sequence[str] = (),
    ) -> None:
        """Say a row if one is due. The first has headings, and units for the last columns."""
        if step * _ROWS < self._rows_printed * steps and step < steps and not self._is_silent():
            return
        cells = {
            "step": f"{step:,}",
            "elapsed": duration(self.seconds()),
            "left": self.left(step, steps),
            **cells,
        }
        widths, lines = [max(len(name) + 2, 10) for name in cells], [list(cells.values())]
        if not self._rows_printed:
            self.say(title and f"\n{title}")
            lines[:0] = [list(cells), [*[""] * (len(cells) - len(units)), *units]]
        for line in filter(any, lines):
            self.say("".join(map(str.rjust, line, widths)))
        self._rows_printed = step * _ROWS // max(steps, 1) + 1

    def watch(self, share: float, status: str = "sampling") -> None:
        """Show how far the work is: live where someone watches, and else once in a while."""
        if self._verbose and self._live and self.seconds() - self._last_live > 0.5:
            from rich.progress_bar import ProgressBar

            bar = "".join(plain_lines(ProgressBar(1, share, _BAR_WIDTH)))
            self._overwrite(f"{bar:<{_BAR_WIDTH}} {share:.0%}, {status}")
            self._last_live = self.seconds()
        elif self._is_silent() and not self._live:
            self.say(f"{share:.0%}, {status}")

    def clear(self) -> None:
        """Take the live line away."""
        if self._live_width:
            self._overwrite("")

    def _overwrite(self, text: str) -> None:
        # A closed pipe or a full disk must not end a run.
        with contextlib.suppress(OSError, ValueError):
            print(f"\r{text:<{self._live_width}}", end="" if text else "\r", flush=True)
        self._live_width = len(text)

    def _is_silent(self) -> bool:
        return self.seconds() - self._last_line > _LONGEST_SILENCE
