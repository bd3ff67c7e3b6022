"""`Probe`: the calculator of scans and checks, which compiles little and can run out of time."""

import contextlib
import math
from collections.abc import Iterator, Sequence
from time import monotonic

import numpy as np
from ase import Atoms

from potfit.data.states import State
from potfit.graph.edges import structure_edges
from potfit.graph.shapes import roomy_shape, shape_work
from potfit.graph.table import Shape, extra_rows
from potfit.inference.calculator import Calculator
from potfit.inference.estimator import GROUP
from potfit.inference.evaluator import Evaluator, compile_seconds
from potfit.inference.predictions import Readings
from potfit.potential import Potential

_SPARE_ROWS = 16
# Where a structure from a data set has its `State`, in its `info`.
STATE = "potfit_state"


class OutOfTime(Exception):
    """The probe's deadline has passed, or would pass while it compiles."""


class _Hurried(Evaluator):
    """Takes any compiled shape, however much is padding. `deadline` is on the monotonic clock."""

    def __init__(self, potential: Potential, deadline: float) -> None:
        super().__init__(potential)
        self.deadline, self._compile_seconds = deadline, compile_seconds(potential)
        self._compiled: set[Shape] = set()

    def structure(self, atoms: Atoms, state: State | None = None) -> Readings:
        started, compiled = monotonic(), len(self._compiled)
        if started >= self.deadline:
            raise OutOfTime
        readings = super().structure(atoms, state)
        if len(self._compiled) > compiled:
            self._compile_seconds = max(self._compile_seconds, monotonic() - started)
        return readings

    def shape_for(self, neighbor_counts: np.ndarray) -> Shape:
        fitting = [shape for shape in self.shapes if shape.holds(neighbor_counts)]
        shape = min(fitting, key=shape_work) if fitting else roomy_shape(neighbor_counts)
        if shape not in self._compiled and monotonic() + self._compile_seconds > self.deadline:
            raise OutOfTime
        self._compiled.add(shape)
        self.shapes += [shape] * (not fitting)
        return shape


class Probe(Calculator):
    """A calculator that gives no uncertainty, and raises `OutOfTime` after so many seconds."""

    _evaluator: _Hurried

    def __init__(self, potential: Potential, seconds: float = math.inf) -> None:
        super().__init__(potential.attach(GROUP, {}))
        self._evaluator = _Hurried(self._evaluator.potential, monotonic() + seconds)

    def _state_of(self, atoms: Atoms) -> State | None:
        """Made-up structures state none, and are taken in the one that is closest to neutral."""
        plainest = min(self.potential.states, key=lambda own: (abs(own[0]), own[1]), default=None)
        return atoms.info.get(STATE, plainest) if len(self.potential.states) > 1 else plainest

    def _heed_formula(self, atoms: Atoms, species: np.ndarray) -> None:
        """A probe compares only the energies of frames with one formula."""

    @contextlib.contextmanager
    def share_of_time(self, share: float) -> Iterator[None]:
        """Bring the deadline forward, to this share of the time that is left."""
        before, now = self._evaluator.deadline, monotonic()
        self._evaluator.deadline = min(now + share * (before - now), before)
        try:
            yield
        finally:
            self._evaluator.deadline = before

    def seconds_left(self) -> float:
        return self._evaluator.deadline - monotonic()

    def make_room(self, structures: Sequence[Atoms]) -> None:
        """Compile one shape that holds each of these structures."""
        counts = [structure_edges(own, self.potential.cutoff).neighbor_counts for own in structures]
        shapes = list(map(roomy_shape, counts))
        width = max(shapes, key=shape_work).width
        extra = max(
            shape.extra_rows if shape.width == width else int(extra_rows(own + 2, width).sum())
            for shape, own in zip(shapes, counts, strict=True)
        )
        # In a small cell, one atom that moves brings many of its images into reach.
        extra += _SPARE_ROWS
        self._evaluator.shapes.append(Shape(1, max(shape.atoms for shape in shapes), extra, width))
        self.per_atom(structures[0])

    @property
    def capacity(self) -> int | None:
        """The atoms that the smallest shape holds, if there is one."""
        return min((shape.atoms for shape in self._evaluator.shapes), default=None)

    def per_atom(self, atoms: Atoms) -> dict[str, np.ndarray]:
        """The results of `predict_atoms`: without reference energies, and perhaps not finite."""
        return self._evaluator.structure(atoms, self._state_of(atoms)).by_atom
