"""potfit's own cache of compiled programs, which is kept sound and bounded."""

import contextlib
import hashlib
import os
import platform
import time
from pathlib import Path

import jax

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


def cache_compilations() -> None:
    """Keep compiled programs on disk, unless the user has chosen a place or turned that off."""
    chosen = jax.config.values
    if chosen["jax_compilation_cache_dir"] or not chosen["jax_enable_compilation_cache"]:
        return
    if folder := cache_folder():
        jax.config.update("jax_compilation_cache_dir", str(folder))
        _silence_false_alarms()
        with contextlib.suppress(OSError):
            tidy_cache(folder)


def cache_folder() -> Path | None:
    """This processor's. Without a home that can be written to, there is none."""
    with contextlib.suppress(OSError, RuntimeError):
        base = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
        folder = base / "potfit" / _processor_name()
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        if os.access(folder, os.W_OK):
            return folder
    return None


def compile_afresh() -> None:
    """Turn the cache off for one of several processes, even a cache of the user's.

    Only process 0 writes to it. With jax 0.12, a step that one process has loaded and another has
    compiled waits for ever in its exchanges.
    """
    from jax.experimental.compilation_cache.compilation_cache import reset_cache

    jax.config.update("jax_enable_compilation_cache", False)
    reset_cache()


def _silence_false_alarms() -> None:
    """On loading a cached program, XLA logs its own tuning flags as features that the CPU lacks.

    Real failures are raised as exceptions. "1" is jax's own level; any other is the user's choice.
    """
    if os.environ.get("TF_CPP_MIN_LOG_LEVEL") == "1":
        with contextlib.suppress(ImportError):
            from jaxlib.utils import absl_set_min_log_level

            absl_set_min_log_level(3)


def _processor_name() -> str:
    """Differs where machine code may: the nodes of a cluster share a home, but not their CPUs."""
    features = platform.node()
    with contextlib.suppress(OSError), Path("/proc/cpuinfo").open() as lines:
        features = next(
            (line for line in lines if line.startswith(("flags", "Features"))), features
        )
    return f"{platform.machine()}-{hashlib.sha256(features.encode()).hexdigest()[:12]}"
