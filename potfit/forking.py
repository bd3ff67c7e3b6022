"""Noticing a process that was forked after jax had started. It lacks jax's threads, and hangs."""

import os

from jax._src.xla_bridge import backends_are_initialized

from potfit.exceptions import PotfitError

_owner: int | None = None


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
