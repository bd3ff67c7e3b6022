"""The history of a run: its columns, and the same rows as TensorBoard events."""

import contextlib
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from potfit.exceptions import PotfitError
from potfit.support.wording import as_listed, suggest


def term_columns(prefix: str, names: list[str], sums: Any, counts: Any) -> dict[str, float]:
    """The mean and the count of each term. One that counted nothing has no mean."""
    columns = {}
    for name, total, count in zip(names, sums, counts, strict=True):
        if count:
            columns[f"{prefix}_{name}_loss"] = float(total / count)
        columns[f"{prefix}_{name}_count"] = round(count)
    return columns


def score_of(columns: dict[str, float], name: str) -> float:
    """The value that `select_by` names, among the columns of a validation."""
    for spelled in (name, f"valid_{name}"):
        if (candidate := as_listed(spelled, columns)) in columns:
            return columns[candidate]
    raise PotfitError(f"select_by: validation gives no {name!r}. {suggest(name, columns)}")


class Board:
    """Writes at once: the thread of tensorboardX's own writer dies on a full disk, and then blocks.

    What an earlier process logged from `first_step` on is hidden. A failure ends only the log.
    """

    def __init__(self, folder: Path, first_step: int, warn: Callable[[str], None]) -> None:
        try:
            from tensorboardX.event_file_writer import EventsWriter
            from tensorboardX.proto import event_pb2
        except ImportError:
            raise PotfitError("tensorboard needs tensorboardX: pip install tensorboardX") from None
        self._event, self._warn, self._writer = event_pb2.Event, warn, None
        with self._guarded():
            folder.mkdir(exist_ok=True)
            self._writer = EventsWriter(str(folder / "events"), f".{first_step}")
        self._write(step=first_step, session_log={"status": event_pb2.SessionLog.START})

    def log(self, row: dict[str, float]) -> None:
        values = [{"tag": name, "simple_value": row[name]} for name in row if name != "step"]
        self._write(step=row["step"], summary={"value": values})

    def close(self) -> None:
        with self._guarded():
            if self._writer is not None:
                self._writer.close()

    @contextlib.contextmanager
    def _guarded(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            self._writer = None
            self._warn(f"The TensorBoard log cannot be written ({error}), so it ends here.")

    def _write(self, **content: Any) -> None:
        with self._guarded():
            if self._writer is not None:
                self._writer.write_event(self._event(wall_time=time.time(), **content))
                self._writer.flush()
