"""What the trainers print, in the manner of `fit`."""

from collections.abc import Mapping, Sequence
from time import monotonic

from potfit.support.quantities import duration
from potfit.train.progress import Progress

_ROWS = 20


class Table(Progress):
    """A row at every twentieth of a run, and a live line between them."""

    def __init__(self, verbose: bool) -> None:
        self._origin = monotonic()
        super().__init__(self.seconds, verbose, True, None)
        self._first: tuple[int, float] | None = None

    def seconds(self) -> float:
        """Since the run began, without the pauses between its parts."""
        return monotonic() - self._origin

    def go_on_from(self, step: int, seconds: float) -> None:
        self._origin = monotonic() - seconds
        self.say(f"Resuming from step {step:,}.")

    def watch(self, share: float) -> None:
        """Called while chains run."""
        if self._verbose:
            self._show_status(f"sampling, {share:.0%} done")

    def clear(self) -> None:
        if self._live_width:
            self.show("\r" + " " * self._live_width + "\r", end="")
            self._live_width = 0

    def row(self, row: Mapping[str, float], steps: int, columns: Sequence[str]) -> None:
        """Called with each row of the history, of which these columns are shown."""
        step, now = int(row["step"]), self.seconds()
        widths = [10] * 3 + [max(len(name) + 2, 10) for name in columns]
        if self._first is None:
            self._first = step, now
            self.say("\n" + "".join(map(str.rjust, ["step", "elapsed", "left", *columns], widths)))
        elif step * _ROWS < self._rows_printed * steps and step < steps and not self._is_silent():
            return
        pace = (now - self._first[1]) / max(step - self._first[0], 1)
        left = duration(pace * (steps - step)) if pace else ""
        cells = [f"{step:,}", duration(now), left, *(f"{row[name]:.4g}" for name in columns)]
        self.say("".join(map(str.rjust, cells, widths)))
        self._rows_printed = step * _ROWS // steps + 1
