"""The history as TensorBoard events."""

import time
from pathlib import Path
from typing import Any

from potfit.exceptions import PotfitError


class Board:
    """Writes at once: the thread of tensorboardX's own writer dies on a full disk, and then blocks.

    What an earlier process logged from `first_step` on is hidden. Writing may raise `OSError`.
    """

    def __init__(self, folder: Path, first_step: int) -> None:
        try:
            from tensorboardX.event_file_writer import EventsWriter
            from tensorboardX.proto import event_pb2
        except ImportError:
            raise PotfitError("tensorboard needs tensorboardX: pip install tensorboardX") from None
        self._event = event_pb2.Event
        folder.mkdir(exist_ok=True)
        self._writer = EventsWriter(str(folder / "events"), f".{first_step}")
        self._write(step=first_step, session_log={"status": event_pb2.SessionLog.START})

    def log(self, row: dict[str, float]) -> None:
        values = [{"tag": name, "simple_value": row[name]} for name in row if name != "step"]
        self._write(step=row["step"], summary={"value": values})

    def close(self) -> None:
        self._writer.close()

    def _write(self, **content: Any) -> None:
        self._writer.write_event(self._event(wall_time=time.time(), **content))
        self._writer.flush()
