"""`Probe`: the calculator of scans and checks, which compiles little and can run out of time."""

import contextlib
import math
from collections.abc import Iterator, Sequence
from time import monotonic

import numpy as np
from ase import Atoms

from potfit.graph.edges import Edges, frame_edges
from potfit.graph.shapes import shape_work
from potfit.graph.table import Shape, extra_rows
from potfit.inference.calculator import Calculator, _roomy_shape
from potfit.inference.cost import compile_seconds
from potfit.inference.estimator import GROUP
from potfit.potential import Potential

_SPARE_ROWS = 16


class OutOfTime(Exception):
    """The probe's deadline has passed, or would pass while it compiles."""


class Probe(Calculator):
    """A calculator without uncertainty that takes any shape it has, however much is padding.

    Attributes:
        deadline: On the monotonic clock.
    """

    def __init__(self, potential: Potential, seconds: float = math.inf) -> None:
        super().__init__(potential._attach(GROUP, {}))
        self.deadline = monotonic() + seconds
        self._compiled: set[Shape] = set()
        self._compile_seconds = compile_seconds(potential)

    def _heed_formula(self, atoms: Atoms, species: np.ndarray) -> None:
        """A probe compares only the energies of frames with one formula."""

    @contextlib.contextmanager
    def share_of_time(self, share: float) -> Iterator[None]:
        """Bring the deadline forward, to this share of the time that is left."""
        before, now = self.deadline, monotonic()
        self.deadline = min(now + share * (before - now), before)
        try:
            yield
        finally:
            self.deadline = before

    def seconds_left(self) -> float:
        return self.deadline - monotonic()

    def make_room(self, structures: Sequence[Atoms]) -> None:
        """Compile one shape that holds each of these structures."""
        counts = [
            frame_edges(
                a.positions, a.cell.array, a.pbc, self.potential.cutoff, "f4"
            ).neighbor_counts
            for a in structures
        ]
        shapes = [_roomy_shape(own) for own in counts]
        width = max(shapes, key=shape_work).width
        extra = max(
            shape.extra_rows if shape.width == width else int(extra_rows(own + 2, width).sum())
            for shape, own in zip(shapes, counts, strict=True)
        )
        # In a small cell, one atom that moves brings many of its images into reach.
        extra += _SPARE_ROWS
        self._shapes.append(Shape(1, max(shape.atoms for shape in shapes), extra, width))
        self.per_atom(structures[0])

    @property
    def capacity(self) -> int | None:
        """The atoms that the smallest shape holds, if there is one."""
        return min((shape.atoms for shape in self._shapes), default=None)

    def per_atom(self, atoms: Atoms) -> tuple[np.ndarray, ...]:
        """The results of `predict_atoms`: without reference energies, and perhaps not finite."""
        return tuple(array.mean(axis=0) for array in self._predict(atoms)[1])

    def _predict(self, atoms: Atoms) -> tuple[np.ndarray, list[np.ndarray], np.ndarray | None]:
        started, compiled = monotonic(), len(self._compiled)
        if started >= self.deadline:
            raise OutOfTime
        results = super()._predict(atoms)
        if len(self._compiled) > compiled:
            self._compile_seconds = max(self._compile_seconds, monotonic() - started)
        return results

    def _shape_for(self, edges: Edges) -> Shape:
        counts = edges.neighbor_counts
        fitting = [
            shape
            for shape in self._shapes
            if len(counts) <= shape.atoms
            and extra_rows(counts, shape.width).sum() <= shape.extra_rows
        ]
        shape = min(fitting, key=shape_work) if fitting else _roomy_shape(counts)
        if shape not in self._compiled:
            if monotonic() + self._compile_seconds > self.deadline:
                raise OutOfTime
            self._compiled.add(shape)
        if not fitting:
            self._shapes.append(shape)
        return shape
