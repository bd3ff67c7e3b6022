"""`relative_entropy`: fitting to the distribution of a reference trajectory."""

import dataclasses
from collections.abc import Sequence
from typing import Any

import numpy as np

from potfit.potential import Potential, PotentialLike, as_potential
from potfit.runtime import prepare_runtime
from potfit.thermo.fitting.method import Estimate, Reweighted
from potfit.thermo.fitting.options import Options
from potfit.thermo.fitting.training import Result, Training
from potfit.thermo.observables.geometry import stacked_positions
from potfit.thermo.observables.weights import covariance
from potfit.thermo.sampling.samples import Readout, Samples
from potfit.thermo.sampling.state import State
from potfit.thermo.sampling.system import System
from potfit.thermo.space import Space
from potfit.train.setup.priors import broken_frame

_SAMPLING = [field.name for field in dataclasses.fields(State) if field.name != "targets"][2:]
# An update sees up to this many reference frames for each sampled one.
_REFERENCE_RATIO = 2


def relative_entropy(
    potential: PotentialLike,
    reference: Any,
    temperature: float,
    **settings: Any,
) -> Result:
    """Minimise the relative entropy between a trajectory's ensemble and the potential's.

    >>> short = {"chains": 2, "frames": 20, "interval": 5, "equilibration": 20}
    >>> frames = thermo.simulate("run", thermo.State(atoms, 40, **short), verbose=False)
    >>> result = thermo.relative_entropy("run", frames, 40, updates=1, verbose=False, **short)

    Args:
        potential: The potential to start from, or the path of its file.
        reference: Equilibrium frames of one system, as anything that `potfit.read` takes. They
            need no labels. The chains start from them.
        temperature: K, that of the reference.
        **settings: Those of a `State`, such as `pressure`, `timestep` and `frames`, and those
            that it shares with `difftre`, such as `updates`, `force_data` and `out`.
    """
    options = Options.of(settings, _SAMPLING)
    state = State(reference, temperature, **{n: settings[n] for n in _SAMPLING if n in settings})
    prepare_runtime()
    potential = as_potential(potential)
    space = Space(potential.params, options.frozen)
    return Training(potential, space, [state], Entropy(potential, space, state), options).run()


class Entropy:
    """An `Objective`. Its gradient is (⟨∇U⟩ of the reference − ⟨∇U⟩ of the model) / kT."""

    name = "relative_entropy"

    def __init__(self, potential: Potential, space: Space, state: State) -> None:
        system = System(potential, state.start, state.temperature)
        self.readouts: Sequence[Readout] = [Readout(system, space.params)]
        self.shown: Sequence[str] = ["gradient", "energy_gap"]
        self.identity: dict[str, Any] = {}
        self._data, self._size = state.start, _REFERENCE_RATIO * state.frames
        self._positions = stacked_positions(self._data)
        self._samples: Samples | None = None

    def evaluate(
        self,
        vector: np.ndarray,
        trajectories: Sequence[Reweighted],
        curvature: bool,
        seed: Sequence[int],
    ) -> Estimate:
        (model,) = trajectories
        thermal, weights = model.system.thermal, model.weights(vector).weights
        frames, reference = self._draw(seed)
        shares = self._data.frame_weights[frames] / self._data.frame_weights[frames].sum()
        energies = reference.rows(vector)[:, 0]
        if not np.isfinite(energies).all():
            raise broken_frame(self._data.place(frames[np.isfinite(energies).argmin()]))
        matrices: tuple[Any, ...] = ()
        if curvature:
            theirs, ours = (
                own.gradients(vector)[:, 0] / thermal for own in (reference, model.samples)
            )
            gradient = shares @ theirs - weights @ ours
            # Both count, so that a region which only one of them visits has a curvature too.
            fisher = (covariance(shares, theirs, theirs) + covariance(weights, ours, ours)) / 2
            matrices = [fisher], fisher
        else:
            gradient = reference.pull(vector, shares[:, None] / thermal)
            gradient -= model.samples.pull(vector, weights[:, None] / thermal)
        atoms = self._positions.shape[1]
        gap = (shares @ energies - weights @ model.rows(vector)[:, 0]) / thermal
        columns = {"gradient": float(np.linalg.norm(gradient)), "energy_gap": float(gap)}
        return Estimate({n: own / atoms for n, own in columns.items()}, {}, gradient, *matrices)

    def _draw(self, seed: Sequence[int]) -> tuple[np.ndarray, Samples]:
        """Reference frames for one update, as indices and as samples."""
        frames = np.arange(len(self._data))
        if len(frames) > self._size:
            frames = np.sort(np.random.default_rng(seed).choice(frames, self._size, replace=False))
        if self._samples is None or len(frames) < len(self._data):
            cells = self._data.cells[frames]
            self._samples = Samples(self.readouts[0], self._positions[frames], cells)
        return frames, self._samples
