"""Keeping each step within a limit of memory."""

import math

from potfit.exceptions import PotfitError
from potfit.graph.batch import Loader
from potfit.graph.packing import Group
from potfit.graph.shapes import frame_work
from potfit.graph.table import Shape
from potfit.support.machine import device_profile, host_memory
from potfit.support.wording import size
from potfit.train.gradient.programs import Programs
from potfit.train.setup.layout import Layout, piece_shape
from potfit.train.setup.plan import Plan


class Memory:
    """Compiles a fit's programs, in smaller shapes where the compiler says that they need too much.

    Attributes:
        smaller: For each set, a group's shape -> the shape of the pieces that it is run in.
    """

    def __init__(self, plan: Plan, programs: Programs) -> None:
        self._programs, layout = programs, plan.layout
        # CPU devices share their memory.
        self._copies = layout.local_count if layout.devices[0].platform == "cpu" else 1
        own_limit = plan.settings.memory_limit or _usable_memory(layout)
        self._limit = float(layout.processes.gather_numbers(own_limit).min())
        groups = [
            (name, packed.loader, group)
            for name, packed in plan.sets.items()
            for group in packed.groups
        ]
        pieces = [plan.settings.micro_batches if name == "train" else 1 for name, *_ in groups]
        while True:
            self.smaller: dict[str, dict[Shape, Shape]] = {name: {} for name in plan.sets}
            for (name, loader, group), count in zip(groups, pieces, strict=True):
                self.smaller[name][group.shape] = piece_shape(loader.edges, group, count)
            programs.accumulates = plan.sets["train"].packs > len(layout.devices) or any(
                shape != small for shape, small in self.smaller["train"].items()
            )
            jobs = [(_purpose(name), self.smaller[name][group.shape]) for name, _, group in groups]
            programs.compile(
                [*(k for job in jobs for k in programs.keys_for(*job)), ("start", None)]
            )
            needs = [self._copies * programs.memory(*job) for job in jobs]
            if max(needs) <= self._limit:
                break
            for index, (_, loader, group) in enumerate(groups):
                if needs[index] > self._limit:
                    pieces[index] = self._more(loader, group, pieces[index], needs[index])

    def admit(self, shape: Shape, loader: Loader | None, group: Group | None) -> None:
        """Compile for a shape that a stream turns out to need, for frames here or elsewhere."""
        need = self._copies * self._programs.memory("train", shape)
        if need > self._limit:
            raise self._too_large(loader, group, need)

    def _more(self, loader: Loader, group: Group, pieces: int, need: int) -> int:
        """A number of pieces that gives a smaller shape, and probably one that is small enough."""
        present = piece_shape(loader.edges, group, pieces)
        if present == piece_shape(loader.edges, group, group.shape.atoms + 1):
            raise self._too_large(loader, group, need)
        pieces = math.ceil(1.1 * pieces * need / self._limit)
        while piece_shape(loader.edges, group, pieces) == present:
            pieces += 1
        return pieces

    def _too_large(self, loader: Loader | None, group: Group | None, need: int) -> PotfitError:
        place = "A frame of another process"
        if loader is not None and group is not None:
            frame = group.frames[frame_work(loader.edges)[group.frames].argmax()]
            place = f"{loader.data.place(frame)}, with {loader.data.atom_counts[frame]:,} atoms,"
        return PotfitError(
            f"{place} needs {size(need)}, and the limit is {size(self._limit)}. Raise "
            "memory_limit, leave the frame out with skip_frames, or choose fewer devices, a "
            "shorter cutoff or a smaller network."
        )


def _purpose(set_name: str) -> str:
    return "train" if set_name == "train" else "score"


def _usable_memory(layout: Layout) -> float:
    """Bytes: most of a GPU's memory, or of the machine's or the job's."""
    statistics = layout.devices[layout.own_packs][0].memory_stats() or {}
    on_host = host_memory() if layout.devices[0].platform == "cpu" else math.inf
    return min(device_profile().memory_share * statistics.get("bytes_limit", math.inf), on_host)
