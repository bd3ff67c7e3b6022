"""The steps of an epoch, for a training set in memory or on disk.

Stores on disk are cut into short blocks of frames. Each epoch shuffles the blocks and deals them
into windows, and each process reads its own blocks of a window while it trains on the one before.
"""

import dataclasses
import itertools
import math
from collections.abc import Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Protocol

import numpy as np

from potfit.graph import Batch
from potfit.graph.batch import Loader
from potfit.graph.packing import Group, Pack, frame_extra_rows, plan_batches, shuffled
from potfit.graph.shapes import shape_work
from potfit.graph.table import Shape
from potfit.train.gradient.memory import Memory
from potfit.train.setup.extent import extent_of, repeated, repeats_of
from potfit.train.setup.layout import cut_into_pieces
from potfit.train.setup.plan import Plan

# More blocks shuffle better, and cost more reads.
_BLOCKS_PER_WINDOW = 400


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


class StreamBatches:
    """The shapes come from a sample. Frames that fit none get a rounded one of their own."""

    def __init__(self, plan: Plan, memory: Memory) -> None:
        assert plan.stream is not None
        self._plan, self._memory, self._processes = plan, memory, plan.layout.processes

        atoms, limit = np.cumsum(plan.stream.view.atom_counts), plan.settings.stream_atoms
        block_of_frame = (atoms - 1) // max(limit // _BLOCKS_PER_WINDOW, 1)
        self._bounds = np.append(np.flatnonzero(np.diff(block_of_frame, prepend=-1)), len(atoms))
        self.windows = min(
            math.ceil(atoms[-1] / (limit * self._processes.size)), len(self._bounds) - 1
        )
        self._pool = ThreadPoolExecutor(1, "potfit-stream")
        self._ahead: dict[tuple[int, int], Future[tuple[Loader | None, np.ndarray]]] = {}

    def window(self, epoch: int, index: int) -> Window:
        ahead = self._ahead.pop((epoch, index), None)
        loader, repeats = self._load(epoch, index) if ahead is None else ahead.result()
        following = divmod(epoch * self.windows + index + 1, self.windows)
        self._ahead = {following: self._pool.submit(self._load, *following)}

        smaller, groups = self._group(loader)
        layout, seed = self._plan.layout, (self._plan.settings.seed, epoch, index)
        packs = math.ceil(self._plan.sets["train"].packs / self._processes.size)
        own: dict[Shape, list[list[list[Pack]]]] = {shape: [] for shape in smaller}
        for shape, group in groups.items():
            assert loader is not None
            plan = plan_batches(loader.edges, [repeated(group, repeats)], packs, seed)
            steps = cut_into_pieces(loader.edges, plan, smaller, layout.local_count)
            own[shape] = [pieces for _, pieces in steps]
        return self._align(loader or self._plan.train, own, smaller, seed)

    def close(self) -> None:
        self._pool.shutdown(cancel_futures=True)

    def _load(self, epoch: int, index: int) -> tuple[Loader | None, np.ndarray]:
        """This process's frames of a window, and how often each is drawn."""
        plan = self._plan
        order = shuffled(len(self._bounds) - 1, np.random.PCG64((plan.settings.seed, epoch)))
        blocks = np.sort(
            order[index :: self.windows][self._processes.index :: self._processes.size]
        )
        ranges = [np.arange(self._bounds[block], self._bounds[block + 1]) for block in blocks]
        if (loader := plan.streamed(np.concatenate([np.zeros(0, int), *ranges]))) is None:
            return None, np.zeros(0, int)
        most = plan.settings.most_repeats or 1
        return loader, repeats_of(loader, extent_of(loader).coordination, most)

    def _group(self, loader: Loader | None) -> tuple[dict[Shape, Shape], dict[Shape, Group]]:
        """The shapes that all processes use, each with that of its pieces, and the groups here."""
        smaller = dict(self._memory.smaller["train"])
        widest = max(smaller.values(), key=lambda shape: shape.width)
        groups, left, demand = {}, np.zeros(0, int), [0, 0]
        if loader is not None:
            sizes = loader.edges.atom_counts
            prices = np.array([_prices(loader, small) for small in smaller.values()])
            choices = np.where(np.isfinite(prices).any(axis=0), prices.argmin(axis=0), -1)
            for number, shape in enumerate(smaller):
                if (choices == number).any():
                    groups[shape] = Group(shape, np.flatnonzero(choices == number))
            if len(left := np.flatnonzero(choices < 0)):
                demand = [
                    sizes[left].max(),
                    frame_extra_rows(loader.edges, widest.width)[left].max(),
                ]
        atoms, rows = self._processes.gather_numbers(demand).max(axis=0).astype(int).tolist()
        if atoms:
            atoms = _power_of_two(atoms) if atoms > widest.atoms else widest.atoms
            shape = Shape(widest.frames, atoms, _power_of_two(max(rows, atoms // 2)), widest.width)
            if len(left):
                groups[shape] = Group(shape, left)
            smaller[shape] = shape
            self._memory.admit(shape, loader, groups.get(shape))
        return smaller, groups

    def _align(
        self,
        loader: Loader,
        own: dict[Shape, list[list[list[Pack]]]],
        smaller: dict[Shape, Shape],
        seed: tuple[int, ...],
    ) -> Window:
        """Give every process the same shapes in the same order, by adding empty packs."""
        sizes = [
            [
                (len(pieces), sum(len(pack) for piece in pieces for pack in piece))
                for pieces in steps
            ]
            for steps in own.values()
        ]
        everyone = self._processes.gather(sizes)
        empty: list[Pack] = [[] for _ in range(self._plan.layout.local_count)]
        plan, frame_counts = [], []
        for number, (shape, steps) in enumerate(own.items()):
            lists = [process[number] for process in everyone]
            for step in range(max(map(len, lists))):
                counts, frames = zip(*(one[step] for one in lists if step < len(one)), strict=True)
                pieces = steps[step] if step < len(steps) else []
                plan.append((smaller[shape], pieces + [empty] * (max(counts) - len(pieces))))
                frame_counts.append(sum(frames))
        order = shuffled(len(plan), np.random.PCG64((*seed, 1))).tolist()
        return Window(loader, [plan[i] for i in order], [frame_counts[i] for i in order])


def _prices(loader: Loader, shape: Shape) -> np.ndarray:
    """(frames,) the work for the share of a pack that each frame takes, or infinity."""
    sizes, rows = loader.edges.atom_counts, frame_extra_rows(loader.edges, shape.width)
    shares = np.maximum(sizes / shape.atoms, rows / max(shape.extra_rows, 1e-9))
    return np.where(shares <= 1, np.maximum(shares, 1 / shape.frames) * shape_work(shape), np.inf)


def _power_of_two(count: int) -> int:
    return 1 << max(count - 1, 0).bit_length()
