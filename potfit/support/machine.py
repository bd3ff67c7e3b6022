"""The machine: the cores and memory that this process may use, and its `DeviceProfile`."""

import contextlib
import dataclasses
import math
import os
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

# A search over fewer atoms is over before another thread has the lock.
_FEWEST_ATOMS = 200


@dataclasses.dataclass(frozen=True)
class DeviceProfile:
    """The defaults are those of two CPU cores. Work is counted in edges.

    Attributes:
        edges_at_once, atoms_at_once: Beyond these, a network runs in chunks that fit the cache.
        batch_atoms: In a training step.
        pack_atoms: In one call of an evaluation.
        part_atoms: Neighbor lists are built for this many at a time.
        most_devices: A batch is a handful of frames, so more CPU devices would get nothing to do.
        memory_share: Of the device's memory, what a fit may take.
        training_rate: The work on which the default network trains in a second.
        prediction_rate: The work that gets its forces in a second, at an `edge_cost` of 1.
        basis_rate: The atoms times basis functions that least squares takes in a second.
        work_per_shape: Evaluating this much takes as long as compiling for one more shape.
        seconds_per_shape: A fit of this length repays the compilation of one more shape.
        most_epochs: Of a fit whose length the user has left open.
        steps_ahead: How many training steps are started before the first of them is waited for.
        branches: Whether a compiled program can branch cheaply. A GPU has to ask the host.
        skin: Å by which the calculator's neighbor table reaches further, to serve many steps.
    """

    edges_at_once: int = 16_384
    atoms_at_once: int = 1024
    batch_atoms: int = 60
    pack_atoms: int = 128
    part_atoms: int = 25_000
    most_devices: int = 4
    memory_share: float = 0.7
    training_rate: float = 250_000
    prediction_rate: float = 1e6
    basis_rate: float = 1e6
    work_per_shape: int = 5_000_000
    seconds_per_shape: float = 60
    most_epochs: int = 500
    steps_ahead: int = 0
    branches: bool = True
    skin: float = 0.0


def gpu_profile(memory: float) -> DeviceProfile:
    """For a GPU with so many bytes. Its rates are estimates, since none has been measured."""
    # Training keeps about 10 kB for each edge of a chunk, which then fills a quarter of the memory.
    edges = 2 ** int(math.log2(min(max(memory / 40_000, 2**15), 2**21)))
    return DeviceProfile(
        edges_at_once=edges,
        atoms_at_once=edges // 16,
        batch_atoms=480,
        pack_atoms=edges // 128,
        training_rate=2.5e6,
        prediction_rate=2e7,
        work_per_shape=100_000_000,
        seconds_per_shape=120,
        most_epochs=4000,
        steps_ahead=4,
        branches=False,
        skin=0.5,
    )


_CURRENT = DeviceProfile()


def device_profile() -> DeviceProfile:
    """The one in use."""
    return _CURRENT


def use_profile(profile: DeviceProfile) -> None:
    global _CURRENT
    _CURRENT = profile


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
