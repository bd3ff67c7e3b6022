"""Knowing again the files that frames were read from, under whatever name."""

import contextlib
import contextvars
import os
from collections.abc import Iterator

# Inode, size and time of change. The device is left out, since it differs among a cluster's nodes.
FileId = tuple[int, int, int]

_opened: contextvars.ContextVar[set[FileId]] = contextvars.ContextVar("opened")


def file_id(path: str | os.PathLike[str]) -> FileId:
    """It survives links and renaming, ends when the file changes, and gives no name away."""
    status = os.stat(path)  # noqa: PTH116
    return status.st_ino, status.st_size, abs(status.st_mtime_ns)


@contextlib.contextmanager
def noting_inputs() -> Iterator[set[FileId]]:
    """Gather the files that `note_input` is given within the block."""
    files: set[FileId] = set()
    token = _opened.set(files)
    try:
        yield files
    finally:
        _opened.reset(token)


def note_input(path: str | os.PathLike[str]) -> None:
    """Called for each file that a reader takes values from."""
    _opened.get(set()).add(file_id(path))
