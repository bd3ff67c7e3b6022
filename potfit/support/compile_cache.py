"""Keeping potfit's own cache of compiled programs sound and bounded."""

import contextlib
import os
import time
from pathlib import Path

_MOST_BYTES = 2**30
# The nodes of a cluster and their file server may disagree on the time by this much.
_CLOCK_SKEW_SECONDS = 60


def tidy_cache(folder: Path) -> None:
    """Remove damaged entries from one processor's folder, and the least used of all beyond a size.

    Other processes may be using the cache. To them a removed entry is one to compile again.
    """
    _remove_damaged(folder)
    entries = []
    for path in folder.parent.glob("*/*-cache"):
        with contextlib.suppress(OSError):
            status = path.stat()
            entries.append((max(status.st_atime, status.st_mtime), status.st_size, path))
    total = 0
    for _, size, path in sorted(entries, reverse=True):
        total += size
        if total > _MOST_BYTES:
            path.unlink(missing_ok=True)


def _remove_damaged(folder: Path) -> None:
    """jax writes entries in place, so a kill or a full disk cuts them, and it never mends one."""
    try:
        from jax._src.compilation_cache import decompress_executable
    except ImportError:
        return
    stamp, started = folder / ".checked", time.time()
    since = stamp.stat().st_mtime if stamp.exists() else 0.0
    for path in folder.glob("*-cache"):
        try:
            if path.stat().st_mtime >= since:
                decompress_executable(path.read_bytes())
        except Exception:
            # Each of the compressors that jax may choose has errors of its own.
            path.unlink(missing_ok=True)
    stamp.touch()
    os.utime(stamp, (started - _CLOCK_SKEW_SECONDS,) * 2)
