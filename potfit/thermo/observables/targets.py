"""The ensemble averages that `difftre` fits."""

import abc
import dataclasses
from collections.abc import Callable
from typing import TYPE_CHECKING, Annotated, Any, ClassVar

import numpy as np
from ase import units

from potfit.data import Dataset
from potfit.exceptions import PotfitError
from potfit.learn import mse_loss
from potfit.support.validation import Positive, validate_fields
from potfit.thermo.observables import histograms
from potfit.thermo.observables.geometry import volumes

if TYPE_CHECKING:
    from potfit.thermo.sampling.state import State

_POINTS_IN_A_BIN = 16
# g/cm³ for a dalton per Å³.
_DENSITY_UNIT = 1e27 / units.kg


@dataclasses.dataclass(frozen=True, eq=False, kw_only=True)
class Target(abc.ABC):
    """Attributes:
    tolerance: The error, in the target's unit, that counts as 1. It weighs the targets.
    loss: From the averages and the wanted values, both over the tolerance, to a number.
    name: Its name in the history.
    """

    tolerance: Positive = 1.0
    loss: Annotated[Callable[[Any, Any], Any], "give a function, such as learn.mae_loss"] = mse_loss
    name: str = ""

    def __post_init__(self) -> None:
        validate_fields(self)
        try:
            finite = np.isfinite(self._wanted()).all()
        except (TypeError, ValueError):
            finite = np.False_
        if not finite:
            raise PotfitError(f"The value of the target {self.name} must be finite numbers.")

    @abc.abstractmethod
    def _wanted(self) -> np.ndarray:
        """The values to reach, with one axis or more."""

    def _grid(self) -> np.ndarray | None:
        """Where those lie."""
        return None

    def _finish(self, average: Any) -> Any:
        """From the ensemble average to what is compared."""
        return average

    def _require(self, state: "State") -> None:  # noqa: B027
        """Raise if the state cannot have it."""


class OfGeometry(Target):
    """A target that the parameters change only through the frames' weights."""

    @abc.abstractmethod
    def _by_frame(self, frames: Dataset, masses: np.ndarray) -> np.ndarray:
        """(frames, values)."""


class OfPotential(Target):
    """A target whose value in a frame may depend on the parameters."""

    @abc.abstractmethod
    def _of_frame(self, frame: Any) -> Any:
        """Its values, computed with jax."""


@dataclasses.dataclass(frozen=True, eq=False)
class RadialDistribution(OfGeometry):
    """g(r) on any rising grid, which is interpolated onto even bins over its whole range.

    Attributes:
        distances: (points,) Å, up to half the box.
        values: (points,).
        pair: Two names of beads or elements. By default, all pairs count.
        width: Å, about that of a bin.
    """

    distances: Any
    values: Any
    _: dataclasses.KW_ONLY
    pair: histograms.Names = None
    width: Positive = 0.05
    tolerance: Positive = 0.02
    name: str = "radial"

    def __post_init__(self) -> None:
        _settle_curve(self, "distances")
        if self.distances[-1] <= 2:
            raise PotfitError(
                f"The distances end at {self.distances[-1]:g}, so they seem to be in nm. Give Å."
            )
        super().__post_init__()

    def _edges(self) -> np.ndarray:
        return histograms.bin_edges(self.distances[0], self.distances[-1], self.width)

    def _grid(self) -> np.ndarray:
        return histograms.middles(self._edges())

    def _wanted(self) -> np.ndarray:
        points = _points_in_bins(self._edges())
        return np.average(np.interp(points, self.distances, self.values), 1, points**2)

    def _by_frame(self, frames: Dataset, masses: np.ndarray) -> np.ndarray:
        return histograms.radial_by_frame(frames, self._edges(), self.pair)


@dataclasses.dataclass(frozen=True, eq=False)
class AngularDistribution(OfGeometry):
    """The density of the angles between neighbors. It is normalised, and 0 beyond its grid.

    Attributes:
        angles: (points,) degrees, on any rising grid.
        values: (points,), with the factor sin θ in them.
        cutoff: Å, within which both neighbors lie.
        triplet: Three names, with the apex in the middle. By default, all count.
        width: Degrees, about that of a bin.
    """

    angles: Any
    values: Any
    cutoff: Positive
    _: dataclasses.KW_ONLY
    triplet: histograms.Names = None
    width: Positive = 3.0
    tolerance: Positive = 0.02
    name: str = "angular"

    def __post_init__(self) -> None:
        _settle_curve(self, "angles")
        if not 2 * np.pi < self.angles[-1] <= 180.01:
            raise PotfitError(f"The angles end at {self.angles[-1]:g}. Give degrees, up to 180.")
        super().__post_init__()

    def _edges(self) -> np.ndarray:
        return histograms.bin_edges(0, 180, self.width)

    def _grid(self) -> np.ndarray:
        return histograms.middles(self._edges())

    def _wanted(self) -> np.ndarray:
        values = np.interp(_points_in_bins(self._edges()), self.angles, self.values, 0, 0)
        return histograms.as_density(values.mean(axis=1))

    def _finish(self, average: Any) -> Any:
        return histograms.as_density(average)

    def _by_frame(self, frames: Dataset, masses: np.ndarray) -> np.ndarray:
        return histograms.angles_by_frame(frames, self._edges(), self.cutoff, self.triplet)


@dataclasses.dataclass(frozen=True, eq=False)
class _Number(Target):
    value: float

    # Whether it needs a state with a pressure.
    _under_pressure: ClassVar[bool]

    def _wanted(self) -> np.ndarray:
        return np.array([float(self.value)])

    def _require(self, state: "State") -> None:
        volumes(state.start, f"the target {self.name}")
        if self._under_pressure == (state.pressure is None):
            mend = "Give it a pressure" if self._under_pressure else "Leave its pressure out"
            raise PotfitError(f"The state fixes the target {self.name} already. {mend}.")


@dataclasses.dataclass(frozen=True, eq=False, kw_only=True)
class Density(_Number, OfGeometry):
    """`value` in g/cm³, for a state with a pressure."""

    tolerance: Positive = 0.005
    name: str = "density"

    _under_pressure = True

    def _by_frame(self, frames: Dataset, masses: np.ndarray) -> np.ndarray:
        return _DENSITY_UNIT * masses.sum() / volumes(frames, "a density")[:, None]


@dataclasses.dataclass(frozen=True, eq=False, kw_only=True)
class Pressure(_Number, OfPotential):
    """`value` in bar, for a state at constant volume."""

    tolerance: Positive = 100.0
    name: str = "pressure"

    _under_pressure = False

    def _of_frame(self, frame: Any) -> Any:
        return frame.pressure


@dataclasses.dataclass(frozen=True, eq=False)
class Average(OfPotential):
    """The average of your own function.

    Attributes:
        function: From a frame to an array, with jax. docs/thermodynamics.md lists what a frame has.
        value: What its average should be.
    """

    function: Annotated[Callable[[Any], Any], "give a function of a frame, and then its average"]
    value: Any
    _: dataclasses.KW_ONLY
    name: str = "average"

    def _wanted(self) -> np.ndarray:
        return np.array(self.value, float, ndmin=1)

    def _of_frame(self, frame: Any) -> Any:
        return self.function(frame)


def _settle_curve(target: Any, axis: str) -> None:
    try:
        grid, values = (np.array(getattr(target, name), float) for name in (axis, "values"))
    except (TypeError, ValueError):
        grid = values = np.zeros(0)
    if grid.ndim != 1 or grid.shape != values.shape or len(grid) < 2:
        raise PotfitError(f"{axis} and values must be two lists of numbers, of the same length.")
    wrong = ~(np.isfinite(grid + values) & (grid >= 0) & (np.diff(grid, prepend=-1) > 0))
    if wrong.any():
        point = int(wrong.argmax())
        raise PotfitError(
            f"Point {point} of the distribution is ({grid[point]:g}, {values[point]:g}). Give "
            f"finite numbers, with {axis} that rise from zero or more."
        )
    if not values.sum() > 0:
        raise PotfitError("The distribution is nowhere above zero. Give g itself, and not g − 1.")
    object.__setattr__(target, axis, grid)
    object.__setattr__(target, "values", values)


def _points_in_bins(edges: np.ndarray) -> np.ndarray:
    """(bins, points)."""
    shares = (np.arange(_POINTS_IN_A_BIN) + 0.5) / _POINTS_IN_A_BIN
    return edges[:-1, None] + np.diff(edges)[:, None] * shares
