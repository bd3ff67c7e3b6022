"""Running independent jobs on all cores. XLA and the neighbor search release Python's lock."""

from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

from potfit.runtime import core_count

Item = TypeVar("Item")
Result = TypeVar("Result")

# A search over fewer atoms is over before another thread has the lock.
_FEWEST_ATOMS = 200


def for_frames(
    function: Callable[[Item], Result], items: Sequence[Item], atoms: int
) -> list[Result]:
    """The results in order, for jobs that each work on a frame of so many atoms."""
    if atoms < _FEWEST_ATOMS:
        return list(map(function, items))
    with ThreadPoolExecutor(core_count()) as pool:
        return list(pool.map(function, items))
