"""The jax settings that potfit runs under. Nothing here happens on import."""

import contextlib
import ctypes
import functools
import gc
import importlib.metadata
import logging
import os
import platform
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import jax
import numpy as np
from jax._src.xla_bridge import backends_are_initialized
from numpy.typing import DTypeLike

from potfit.exceptions import PotfitError
from potfit.support.compile_cache import cache_compilations, compile_afresh
from potfit.support.machine import core_count, device_profile, gpu_profile, use_profile
from potfit.support.messages import warn

# M_TRIM_THRESHOLD, M_TOP_PAD and M_MMAP_THRESHOLD.
_MALLOC_OPTIONS = {-1: 2**28, -2: 2**26, -3: 2**26}
_OLD_EMITTERS: dict[str, Any] = {"xla_cpu_use_fusion_emitters": False}

_SMALL_GPU = 6e9  # Bytes.
_owner: int | None = None


@contextlib.contextmanager
def precision(dtype: DTypeLike) -> Iterator[None]:
    """Compute in float32 or float64 at full precision, whatever the global settings say."""
    with jax.enable_x64(np.dtype(dtype) == np.float64), jax.default_matmul_precision("highest"):
        yield


@contextlib.contextmanager
def without_collection() -> Iterator[None]:
    """Pause Python's garbage collector, which takes a quarter of the time of tracing."""
    was_on = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_on:
            gc.enable()


def prepare_runtime() -> None:
    """Called by whatever runs a model. The user's own choices stand, where they are safe."""
    configure_jax()
    choose_profile()


def configure_jax() -> None:
    """What must be set before jax starts."""
    require_own_jax()
    _keep_freed_memory()
    _use_cores_as_devices()
    _keep_the_host()
    if jax.distributed.is_initialized():
        compile_afresh()
    else:
        cache_compilations()


@functools.cache
def choose_profile() -> None:
    """Start jax, and take the sizes that suit its device."""
    _keep_the_host()
    # jax's own warning does not say what to install.
    logging.getLogger("jax._src.xla_bridge").addFilter(
        lambda record: "NVIDIA GPU may be present" not in record.getMessage()
    )
    device = jax.local_devices()[0]
    if device.platform != "cpu" or os.environ.get("POTFIT_DEVICE_PROFILE") == "gpu":
        memory = (device.memory_stats() or {}).get("bytes_limit", _SMALL_GPU)
        if jax.process_count() > 1:
            # Processes that train together must make the same choices, whatever their cards.
            memory = _SMALL_GPU
        use_profile(gpu_profile(memory))
    elif has_idle_gpu():
        warn("This machine has an NVIDIA GPU, but jax lacks CUDA: pip install 'potfit[cuda]'")


def has_idle_gpu(devices: Path = Path("/dev")) -> bool:
    """Whether there is a card that jax cannot use, and that the user has not ruled out."""
    hidden = os.environ.get("CUDA_VISIBLE_DEVICES") in ("", "-1", "NoDevFiles")
    plugins = (own.name for own in importlib.metadata.entry_points(group="jax_plugins"))
    if hidden or jax.config.values["jax_platforms"] or not any(devices.glob("nvidia[0-9]*")):
        return False
    return not any("cuda" in name for name in plugins)


def _keep_the_host() -> None:
    """Callbacks run on jax's CPU, which JAX_PLATFORMS=cuda would leave out. The first one rules."""
    named = jax.config.values["jax_platforms"]
    if named and "cpu" not in named.split(",") and not backends_are_initialized():
        jax.config.update("jax_platforms", f"{named},cpu")


def quick_compiler_options() -> dict[str, Any]:
    """Options for the CPU with which XLA compiles in half the time, and runs as fast.

    jax's own switch for compiling even faster stands.
    """
    level = 0 if jax.config.values.get("jax_disable_most_optimizations") else 1
    return {"xla_backend_optimization_level": level} | (
        _OLD_EMITTERS if _has_old_emitters() else {}
    )


class QuickJit:
    """`jax.jit` with those options, for a function that nothing else traces.

    jax is not started before the first call, so that its devices can still be chosen.
    """

    def __init__(self, function: Callable[..., Any]) -> None:
        self._function = function

    @functools.cached_property
    def jitted(self) -> Any:
        on_cpu = jax.default_backend() == "cpu"
        return jax.jit(self._function, compiler_options=quick_compiler_options() if on_cpu else {})

    def __call__(self, *arguments: Any) -> Any:
        return self.jitted(*arguments)


@functools.cache
def _has_old_emitters() -> bool:
    """XLA drops such options without notice, and then refuses them."""
    try:
        jax.jit(lambda: None).lower().compile(_OLD_EMITTERS)
    except jax.errors.JaxRuntimeError:
        return False
    return True


def _keep_freed_memory() -> None:
    """Stop glibc from returning a step's buffers to the system, only to fault them in again.

    That takes up to half of the time of a step whose buffers pass 32 MB. Beyond 64 MB it cannot
    be helped, except with a single arena, which slows compiling and small steps.
    """
    if _has_glibc() and not any(name.startswith("MALLOC_") for name in os.environ):
        for option, value in _MALLOC_OPTIONS.items():
            ctypes.CDLL(None).mallopt(option, value)


def release_freed_memory() -> None:
    """Return what a compilation has freed, which glibc would keep for each of its threads."""
    if _has_glibc():
        ctypes.CDLL(None).malloc_trim(0)


@functools.cache
def _has_glibc() -> bool:
    return platform.libc_ver()[0] == "glibc"


def _use_cores_as_devices() -> None:
    """Give jax one CPU device per core, unless it has started or the user has chosen a number.

    The operations of a small batch are too small for XLA to split among threads.
    """
    flags = os.environ.get("XLA_FLAGS", "")
    if jax.config.values["jax_num_cpu_devices"] >= 0 or "host_platform_device_count" in flags:
        return
    # jax refuses once it has started; its one device then uses threads.
    with contextlib.suppress(RuntimeError):
        jax.config.update("jax_num_cpu_devices", min(core_count(), device_profile().most_devices))


def require_own_jax() -> None:
    """Raise at once where computing would wait for ever."""
    if _owner not in (None, os.getpid()):
        raise PotfitError(
            "This process was forked from one that had already used jax, so it cannot run a "
            'potential. Make the pool with multiprocessing.get_context("spawn").Pool(), or give '
            'that context to ProcessPoolExecutor as mp_context, under if __name__ == "__main__".'
        )


def _note_owner() -> None:
    global _owner
    if _owner is None and backends_are_initialized():
        _owner = os.getpid()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_note_owner)
