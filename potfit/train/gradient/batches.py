"""The steps of an epoch, for a training set that is held in memory."""

import dataclasses
import itertools
from collections.abc import Iterator
from typing import Protocol

from potfit.graph import Batch
from potfit.graph.batch import Loader
from potfit.graph.packing import Pack
from potfit.graph.table import Shape
from potfit.train.setup.layout import cut_into_pieces
from potfit.train.setup.plan import Plan


@dataclasses.dataclass(frozen=True)
class Window:
    """Frames that are in memory together, and the steps that train on them.

    Attributes:
        loader: The frames.
        plan: For each step its shape, and its pieces of one pack for each device of this process.
        frame_counts: For each step, its frames in all processes.
    """

    loader: Loader
    plan: list[tuple[Shape, list[list[Pack]]]]
    frame_counts: list[int]

    def steps(self, first: int) -> Iterator[tuple[Shape, list[Batch]]]:
        """The shape and the pieces of each step, from that with the index `first`."""
        plan = self.plan[first:]
        batches = self.loader.batches([(shape, piece) for shape, own in plan for piece in own])
        for shape, pieces in plan:
            yield shape, list(itertools.islice(batches, len(pieces)))


class Batches(Protocol):
    """An epoch is `windows` windows, each of which depends on the seed and its place alone."""

    windows: int

    def window(self, epoch: int, index: int) -> Window: ...

    def close(self) -> None: ...


class MemoryBatches:
    """Every process plans the same steps, and builds the batches for its own devices."""

    windows = 1

    def __init__(self, plan: Plan, smaller: dict[Shape, Shape]) -> None:
        self._plan, self._smaller = plan, smaller

    def window(self, epoch: int, index: int) -> Window:
        loader, layout = self._plan.train, self._plan.layout
        whole = self._plan.epoch_plan(epoch)
        steps = cut_into_pieces(loader.edges, whole, self._smaller, len(layout.devices))
        plan = [(shape, [piece[layout.own_packs] for piece in pieces]) for shape, pieces in steps]
        return Window(loader, plan, [sum(map(len, packs)) for _, packs in whole])

    def close(self) -> None:
        """There is nothing to release."""
