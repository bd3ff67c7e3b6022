"""Keeping two processes from writing into the folder of one run."""

import contextlib
import os
from collections.abc import Iterator
from pathlib import Path

import filelock

from potfit.exceptions import PotfitError

# A holder renews its lease every 10 s. One that has not done so for this long is dead.
_LEASE_SECONDS = 30.0
_held_here: set[Path] = set()


@contextlib.contextmanager
def locked(folder: Path, name: Path) -> Iterator[None]:
    """Make the folder and hold it. Messages call it `name`."""
    with contextlib.ExitStack() as stack:
        try:
            if folder.exists() and not folder.is_dir():
                raise PotfitError(f"{name} is a file. Give a folder for the output.")
            folder.mkdir(parents=True, exist_ok=True)
            _acquire(folder, stack)
        except filelock.Timeout:
            raise PotfitError(
                f"{name} is in use by a fit or a calibration that is running. Wait for it, or "
                "write somewhere else."
            ) from None
        except OSError as error:
            raise PotfitError(
                f"{name}: cannot be made and locked ({error.strerror or error}). Choose another "
                "output folder."
            ) from error
        _held_here.add(real := folder.resolve())
        stack.callback(_held_here.discard, real)
        yield


def locked_if_result(
    path: Path, *, unless_held_here: bool = False
) -> contextlib.AbstractContextManager[None]:
    """Hold the run whose potential.h5 or checkpoints/best.h5 this is, if there is one."""
    path = path.resolve()
    run = path.parents[1] if path.match("checkpoints/best.h5") else path.parent
    is_result = run != path.parent or path.name == "potential.h5"
    if not is_result or (unless_held_here and run in _held_here):
        return contextlib.nullcontext()
    is_run = (run / ".lock").exists() or (run / "checkpoints").is_dir()
    return locked(run, run) if is_run else contextlib.nullcontext()


def _acquire(folder: Path, stack: contextlib.ExitStack) -> None:
    descriptor = os.open(folder / ".lock", os.O_RDWR | os.O_CREAT, 0o666)
    stack.callback(os.close, descriptor)
    try:
        # The system releases this kind of lock however its process ends.
        is_free = filelock.lock_descriptor(descriptor, blocking=False)
    except OSError:
        # Lustre and NFS may be mounted without it. A mere marker would outlive a killed job.
        lease = filelock.SoftFileLease(
            folder / ".lease", lease_duration=_LEASE_SECONDS, thread_local=False
        )
        lease.acquire(timeout=1.5 * _LEASE_SECONDS)
        stack.callback(lease.release)
        return
    if not is_free:
        raise filelock.Timeout(str(folder))
    # A forked child shares the descriptor, so closing it alone might not release the lock.
    stack.callback(filelock.unlock_descriptor, descriptor)
