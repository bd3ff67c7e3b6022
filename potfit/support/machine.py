"""The cores and the memory that this process may use."""

import contextlib
import math
import os
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

from potfit.support.profile import device_profile

# A search over fewer atoms is over before another thread has the lock.
_FEWEST_ATOMS = 200


def for_frames(function: Callable[[int], Any], frames: int, atoms: int) -> list[Any]:
    """The results in order, from all cores, for frames of so many atoms."""
    if atoms < _FEWEST_ATOMS:
        return list(map(function, range(frames)))
    with ThreadPoolExecutor(core_count()) as pool:
        return list(pool.map(function, range(frames)))


def core_count() -> int:
    """The cores that this process may use."""
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def host_memory() -> float:
    """Bytes: most of the machine's memory, or of the job's."""
    limits = [math.inf, *job_limits()]
    with contextlib.suppress(AttributeError, ValueError, OSError):
        limits.append(os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES"))
    with contextlib.suppress(ImportError):
        import resource

        if (cap := resource.getrlimit(resource.RLIMIT_AS)[0]) > 0:
            limits.append(cap)
    return device_profile().memory_share * min(limits)


def job_limits(root: Path = Path("/")) -> list[int]:
    """Bytes: the limits of this process's control group and of those above it, in v1 or v2."""
    limits = []
    with contextlib.suppress(OSError):
        for line in (root / "proc/self/cgroup").read_text().splitlines():
            _, controllers, group = line.split(":", 2)
            if controllers and "memory" not in controllers.split(","):
                continue
            name = "memory.limit_in_bytes" if controllers else "memory.max"
            for part in (Path(group), *Path(group).parents):
                # A group without a limit says "max", or is not mounted in a container.
                with contextlib.suppress(OSError, ValueError):
                    path = root / f"sys/fs/cgroup/{controllers}/{part}/{name}"
                    limits.append(int(path.read_text()))
    return limits
