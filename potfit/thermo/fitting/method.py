"""What the training loop asks of a method, and the frames that it hands it."""

import dataclasses
from collections.abc import Sequence
from functools import cached_property
from typing import Any, NamedTuple, Protocol

import numpy as np

from potfit.data import Dataset
from potfit.thermo.observables.targets import OfGeometry
from potfit.thermo.observables.weights import FrameWeights, weigh
from potfit.thermo.sampling.sampler import Sampled
from potfit.thermo.sampling.samples import Readout, Samples


class Reweighted:
    """The frames of a run under the parameters `vector`, to be reweighted to others."""

    def __init__(self, readout: Readout, run: Sampled, vector: np.ndarray) -> None:
        self.run, self.vector, self.system = run, vector, readout.system
        self.samples = Samples(readout, run.positions, run.cells)
        self._last = vector, self.samples.rows(vector)
        self._energies = self._last[1][:, 0]
        self._measured: dict[OfGeometry, np.ndarray] = {}

    @cached_property
    def frames(self) -> Dataset:
        """With the energies that they were sampled under."""
        frames = self.system.dataset(self.run.positions, self.run.cells)
        return dataclasses.replace(frames, energies=self._energies + self.system.baseline)

    def rows(self, vector: np.ndarray) -> np.ndarray:
        """Those of `Samples`."""
        if not np.array_equal(vector, self._last[0]):
            self._last = vector, self.samples.rows(vector)
        return self._last[1]

    def weights(self, vector: np.ndarray) -> FrameWeights:
        return weigh(self.rows(vector)[:, 0] - self._energies, self.system.thermal)

    def share(self, vector: np.ndarray) -> float:
        """The effective sample size over the number of frames."""
        return self.weights(vector).effective_size / len(self._energies)

    def measure(self, target: OfGeometry) -> np.ndarray:
        """(frames, values)."""
        if target not in self._measured:
            self._measured[target] = target._by_frame(self.frames, self.system.masses)
        return self._measured[target]


class TargetAverage(NamedTuple):
    """A target's average as it was `found` and as it is `wanted`, on a `grid` if it has one."""

    grid: np.ndarray | None
    found: np.ndarray
    wanted: np.ndarray


class Estimate(NamedTuple):
    """Attributes:
    columns: For the history.
    averages: By the name of the target.
    gradient: (parameters,).
    hessians: (parameters, parameters) for each target, in the manner of Gauss and Newton.
    fisher: (parameters, parameters), by which a step's length is the spread of ΔU / kT.
    """

    columns: dict[str, float]
    averages: dict[str, TargetAverage]
    gradient: np.ndarray
    hessians: Sequence[np.ndarray] = ()
    fisher: Any = None


class Method(Protocol):
    """Attributes:
    name: The method's.
    readouts: For each state.
    shown: The columns that are printed.
    identity: Plain values of what decides the result besides the states and the options.
    """

    name: str
    readouts: Sequence[Readout]
    shown: Sequence[str]
    identity: dict[str, Any]

    def evaluate(
        self,
        vector: np.ndarray,
        trajectories: Sequence[Reweighted],
        curvature: bool,
        seed: Sequence[int],
    ) -> Estimate:
        """At these parameters. The matrices are only there with `curvature`."""
