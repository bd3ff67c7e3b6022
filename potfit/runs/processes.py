"""The processes that train together: finding each other, and agreeing."""

import contextlib
import json
import math
import os
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import jax
import numpy as np
from jax.sharding import Mesh, NamedSharding
from jax.sharding import PartitionSpec as P

from potfit.exceptions import PotfitError
from potfit.runtime import configure_jax

_PATIENCE = 30  # seconds of silence after which a process counts as lost


def connect(
    coordinator: str | None = None, processes: int | None = None, process_id: int | None = None
) -> None:
    """Join the other processes of a fit. Call it before anything else uses jax.

    Without arguments they are found from SLURM, and a process that `srun` did not start as one of
    several stays alone.

    >>> potfit.train.connect(processes=1)

    Args:
        coordinator: HOST:PORT, where process 0 listens.
        processes: Their number. 1 keeps this process alone under SLURM too.
        process_id: From 0.
    """
    given = [value is not None for value in (coordinator, processes, process_id)]
    tasks = os.environ.get("SLURM_STEP_NUM_TASKS", "1")
    under_slurm = tasks.isdigit() and int(tasks) > 1
    if processes == 1 or not (any(given) or under_slurm) or jax.distributed.is_initialized():
        return
    if not (all(given) or under_slurm):
        raise PotfitError("Outside SLURM, give all of --coordinator, --processes and --process-id.")
    host, _, port = (coordinator or ":0").rpartition(":")
    if coordinator is not None and not (host and port.isdigit()):
        raise PotfitError(f"The coordinator is {coordinator!r}. Write it as HOST:PORT.")
    if processes is not None and not 0 <= (process_id or 0) < processes:
        raise PotfitError(f"With {processes} processes, their ids go from 0 to {processes - 1}.")
    configure_jax()
    # That service would catch SIGTERM and only note it, so a job could not be ended as it compiles.
    jax.config.update("jax_enable_preemption_service", False)
    try:
        jax.distributed.initialize(
            coordinator,
            processes,
            process_id,
            local_device_ids=gpus_of_task(os.environ) if under_slurm else None,
            cluster_detection_method="slurm" if under_slurm else "deactivate",
            heartbeat_timeout_seconds=_PATIENCE,
            shutdown_timeout_seconds=_PATIENCE,
            # jax would listen on every interface, even for processes on one machine.
            coordinator_bind_address=coordinator if host in ("localhost", "127.0.0.1") else None,
        )
    except (RuntimeError, ValueError, KeyError) as error:
        raise PotfitError(
            f"The processes could not connect ({error}). Check the coordinator's address, and "
            "connect before anything else uses jax."
        ) from error
    # Once more, since joined processes must not use the cache.
    configure_jax()


def gpus_of_task(slurm: Mapping[str, str]) -> list[int] | None:
    """A SLURM task's share of the GPUs that it sees, or None if its environment names none.

    jax alone would take the one with the task's number, which a task with its own GPU lacks.
    """
    named = slurm.get("CUDA_VISIBLE_DEVICES") or slurm.get("ROCR_VISIBLE_DEVICES")
    count = len(named.split(",")) if named else int(slurm.get("SLURM_GPUS_ON_NODE") or 0)
    tasks, nodes = (int(slurm.get(f"SLURM_STEP_NUM_{own}", 1)) for own in ("TASKS", "NODES"))
    binding = slurm.get("SLURM_GPU_BIND", "none")
    are_its_own = named and ("SLURM_GPUS_PER_TASK" in slurm or "none" not in binding)
    share = count if are_its_own else max(count // math.ceil(tasks / nodes), 1)
    first = int(slurm.get("SLURM_LOCALID", 0)) * share % max(count, 1)
    return list(range(first, first + share)) if count else None


class Processes:
    """Every process must call the same methods in the same order. Alone, they cost nothing."""

    def __init__(self) -> None:
        self.size, self.index = jax.process_count(), jax.process_index()
        self.leads = self.index == 0

    def gather_numbers(self, numbers: Any) -> np.ndarray:
        """(processes, ...) float64, from an array of one shape in each process."""
        own = np.array(numbers, np.float64)
        if self.size == 1:
            return own[None]
        return self._gather(own.tobytes()).view(np.float64).reshape(self.size, *own.shape)

    def gather_bytes(self, content: bytes) -> list[bytes]:
        """The content of each process."""
        if self.size == 1:
            return [content]
        lengths = self.gather_numbers(len(content)).astype(int).tolist()
        # Few sizes mean few compilations.
        rows = self._gather(content.ljust(1 << max(*lengths, 4096).bit_length()))
        return [row[:length].tobytes() for row, length in zip(rows, lengths, strict=True)]

    def gather(self, value: Any) -> list[Any]:
        """The JSON value of each process."""
        return [json.loads(text) for text in self.gather_bytes(json.dumps(value).encode())]

    def by_leader(self, action: Callable[[], bytes | None]) -> bytes:
        """Let process 0 act. All get what it returns, or raise its error."""
        if self.size == 1:
            return action() or b""
        answer = b""
        try:
            if self.leads:
                answer = b"+" + (action() or b"")
        except PotfitError as error:
            answer = b"-" + str(error).encode(errors="replace")
        answer = self.gather_bytes(answer)[0]
        if answer.startswith(b"-"):
            raise PotfitError(answer[1:].decode())
        return answer[1:]

    @contextlib.contextmanager
    def noticing_losses(self) -> Iterator[None]:
        """Turn the failure of an exchange with another process into a plain error."""
        try:
            yield
        except (jax.errors.JaxRuntimeError, ValueError) as error:
            if self.size == 1 or not any(word in str(error).lower() for word in ("gloo", "nccl")):
                raise
            raise PotfitError(
                "Another process of this fit has ended or cannot be reached. Start them all again "
                "with the same command, and the run resumes from its last checkpoint. If all were "
                f"running, look for the cause in this message, or set NCCL_DEBUG=INFO: {error}"
            ) from error

    def _gather(self, content: bytes) -> np.ndarray:
        """(processes, bytes), through the first device of each, however many it has."""
        firsts = [jax.local_devices(process)[0] for process in range(self.size)]
        mesh, own = Mesh(np.array(firsts), ("processes",)), np.frombuffer(content, np.uint8)[None]
        rows = jax.make_array_from_process_local_data(NamedSharding(mesh, P("processes")), own)
        return np.array(jax.jit(_same, out_shardings=NamedSharding(mesh, P()))(rows))


def _same(array: jax.Array) -> jax.Array:
    return array
