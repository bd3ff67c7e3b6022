"""Putting off SIGTERM and Ctrl-C until a checkpoint is written."""

import contextlib
import signal
import threading
from collections.abc import Iterator
from typing import Any, NoReturn

_SIGNALS = (signal.SIGINT, signal.SIGTERM)


class Interrupts:
    """Attributes:
    received: The number of the signal that is waiting, or 0.
    """

    def __init__(self) -> None:
        self.received = 0

    @contextlib.contextmanager
    def deferred(self) -> Iterator[None]:
        """Note signals rather than act on them. A second Ctrl-C acts at once."""
        # Only the main thread may set handlers, and a signal that is ignored stays so.
        numbers = _SIGNALS if threading.current_thread() is threading.main_thread() else ()
        before = {
            number: signal.signal(number, self._note)
            for number in numbers
            if signal.getsignal(number) is not signal.SIG_IGN
        }
        try:
            yield
        finally:
            for number, handler in before.items():
                signal.signal(number, signal.SIG_DFL if handler is None else handler)

    def _note(self, number: int, _: Any) -> None:
        if self.received == number == signal.SIGINT:
            raise KeyboardInterrupt
        self.received = number


def leave(number: int) -> NoReturn:
    """End as the signal would have, but through Python's own clean-up."""
    if number == signal.SIGINT:
        raise KeyboardInterrupt
    raise SystemExit(128 + number)
