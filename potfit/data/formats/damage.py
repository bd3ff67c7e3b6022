"""Finding the place at which a library gave up on a file, since its errors name none."""

import io
from typing import IO

from potfit.data.reading.frames import Reading
from potfit.exceptions import PotfitError
from potfit.support.wording import spell_option


class CountedLines(io.TextIOWrapper):
    """A text file that knows its line that was read last. After a jump, `line` is None."""

    line: int | None = 0

    def __init__(self, file: IO[bytes], first_line: int = 1) -> None:
        super().__init__(file, encoding="utf-8-sig", errors="replace")
        self.line = first_line - 1

    def readline(self, size: int = -1) -> str:  # type: ignore[override]
        text = super().readline(size)
        if text and self.line is not None:
            self.line += 1
        return text

    def read(self, size: int | None = -1) -> str:
        self.line = None
        return super().read(size)

    def readlines(self, hint: int = -1) -> list[str]:  # type: ignore[override]
        self.line = None
        return super().readlines(hint)

    def seek(self, cookie: int, whence: int = 0) -> int:
        self.line = None
        return super().seek(cookie, whence)


def unreadable(reading: Reading, error: BaseException, line: int | None = None) -> PotfitError:
    """The error for the frame that follows those of `reading`, at `line` if that is known."""
    last = reading.frames[-1] if reading.frames else None
    after = f" after line {last.line}" if last and last.line and not line else ""
    reason = ": ".join(filter(None, (type(error).__name__, str(error)[:200])))
    return reading.error(
        f"cannot be read{after} ({reason}). It may be damaged or cut off: fix it, or copy it "
        f"again. If its format was mistaken, set {spell_option('format', 'NAME')}.",
        last.index + 1 if last else 0 if line else None,
        line or None,
    )
