"""All that `difftre` and `relative_entropy` need to resume, and its form in a checkpoint."""

import dataclasses
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from potfit.runs.folder import Checkpoint
from potfit.thermo.fitting.method import Reweighted
from potfit.thermo.sampling.dynamics import Chains
from potfit.thermo.sampling.sampler import Sampled
from potfit.thermo.sampling.samples import Readout

_COUNTS = ("step", "history", "caution", "failures", "samplings", "rollbacks")


class Point(NamedTuple):
    """The parameters, with the arrays of the optimizer's state and of that of force matching."""

    vector: np.ndarray
    optimizer: list[np.ndarray]
    forces: list[np.ndarray]


@dataclasses.dataclass(frozen=True)
class TrainingState:
    """Attributes:
    point: After `step` updates.
    anchor: The last point that a simulation has held at.
    trajectories: The latest for each state.
    history: A row for each update, with what it started from.
    caution: The share of their length that steps have. A rollback halves it.
    failures: Rollbacks since a simulation held.
    samplings, rollbacks: So far.
    """

    point: Point
    anchor: Point
    trajectories: Sequence[Reweighted]
    step: int = 0
    history: Sequence[dict[str, float]] = ()
    caution: float = 1.0
    failures: int = 0
    samplings: int = 1
    rollbacks: int = 0

    def progress(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in _COUNTS}

    def arrays(self) -> dict[str, np.ndarray]:
        arrays = {}
        for name, point in (("point", self.point), ("anchor", self.anchor)):
            arrays[f"{name}/vector"] = point.vector
            for part in ("optimizer", "forces"):
                arrays |= {f"{name}/{part}/{i}": own for i, own in enumerate(getattr(point, part))}
        for index, own in enumerate(self.trajectories):
            named = {"vector": own.vector, "positions": own.run.positions, "cells": own.run.cells}
            named |= {f"chains/{name}": array for name, array in own.run.chains._asdict().items()}
            arrays |= {f"state_{index}/{name}": array for name, array in named.items()}
        return arrays

    @classmethod
    def restored(
        cls, checkpoint: Checkpoint, like: Point, readouts: Sequence[Readout]
    ) -> "TrainingState":
        arrays = checkpoint.arrays

        def point(name: str) -> Point:
            optimizer, forces = (
                [arrays[f"{name}/{part}/{index}"] for index in range(len(getattr(like, part)))]
                for part in ("optimizer", "forces")
            )
            return Point(arrays[f"{name}/vector"], optimizer, forces)

        def trajectory(name: str, readout: Readout) -> Reweighted:
            chains = Chains(*(arrays[f"{name}/chains/{field}"] for field in Chains._fields))
            run = Sampled(arrays[f"{name}/positions"], arrays[f"{name}/cells"], chains)
            return Reweighted(readout, run, arrays[f"{name}/vector"])

        trajectories = [trajectory(f"state_{index}", own) for index, own in enumerate(readouts)]
        counts = {name: checkpoint.progress[name] for name in _COUNTS}
        return cls(point("point"), point("anchor"), trajectories, **counts)
