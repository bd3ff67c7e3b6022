"""`difftre`: fitting to ensemble averages by differentiable trajectory reweighting."""

import collections
import hashlib
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from potfit.exceptions import PotfitError
from potfit.potential import Potential, PotentialLike, as_potential
from potfit.runtime import precision, prepare_runtime
from potfit.thermo.fitting.method import Estimate, Reweighted, TargetAverage
from potfit.thermo.fitting.options import Options
from potfit.thermo.fitting.training import Result, Training
from potfit.thermo.observables.targets import OfGeometry, OfPotential, Target
from potfit.thermo.observables.weights import covariance
from potfit.thermo.sampling.samples import Readout
from potfit.thermo.sampling.state import State
from potfit.thermo.sampling.system import System
from potfit.thermo.space import Space


def difftre(potential: PotentialLike, states: State | Sequence[State], **settings: Any) -> Result:
    """Fit a potential so that its ensemble averages reach the targets of one state or several.

    >>> short = {"chains": 2, "frames": 20, "interval": 5, "equilibration": 20}
    >>> state = thermo.State(atoms, 40, targets=[thermo.Pressure(1000)], **short)
    >>> result = thermo.difftre("run", state, updates=1, verbose=False)

    Args:
        potential: The potential to start from, or the path of its file.
        states: Each with its `targets`.
        **settings: Such as `updates`, `frozen`, `force_data` and `out`. See docs/thermodynamics.md.
    """
    options = Options.of(settings)
    listed: Sequence[Any] = states if isinstance(states, list | tuple) else [states]
    if not listed or not all(isinstance(state, State) and state.targets for state in listed):
        raise PotfitError("Give one state or more, as thermo.State(atoms, 300, targets=[...]).")
    prepare_runtime()
    potential = as_potential(potential)
    space = Space(potential.params, options.frozen)
    return Training(potential, space, listed, Averages(potential, space, listed), options).run()


class Averages:
    """An `Objective`: the sum of the targets' losses.

    The gradient of an average ⟨O⟩ is ⟨∇O⟩ − Cov(O, ∇U) / kT.
    """

    name = "difftre"

    def __init__(self, potential: Potential, space: Space, states: Sequence[State]) -> None:
        self._targets = _named_targets(states)
        self.readouts: Sequence[Readout] = [
            Readout(
                System(potential, state.start, state.temperature),
                space.params,
                [target for target in state.targets if isinstance(target, OfPotential)],
            )
            for state in states
        ]
        # What is wrong with a target shows before the first simulation.
        for state, readout in zip(states, self.readouts, strict=True):
            for target in state.targets:
                if isinstance(target, OfGeometry):
                    target._by_frame(state.start[0], readout.system.masses)
        named = {name: target for own in self._targets for name, target in own.items()}
        self._losses = {name: _derivatives(target) for name, target in named.items()}
        self.shown: Sequence[str] = ["loss", *(f"{name}_rmse" for name in named)]
        self.identity = {"targets": {name: _plain(target) for name, target in named.items()}}

    def evaluate(
        self,
        vector: np.ndarray,
        trajectories: Sequence[Reweighted],
        curvature: bool,
        seed: Sequence[int],
    ) -> Estimate:
        columns, averages, hessians = {"loss": 0.0}, {}, []
        gradient, fisher = np.zeros(len(vector)), 0.0
        for targets, own in zip(self._targets, trajectories, strict=True):
            thermal, rows, weights = own.system.thermal, own.rows(vector), own.weights(vector)[0]
            gradients = own.samples.gradients(vector) if curvature else np.zeros((*rows.shape, 0))
            fisher += covariance(weights, gradients[:, 0], gradients[:, 0]) / thermal**2
            factors, first = np.zeros_like(rows), 1
            for name, target in targets.items():
                wanted = target._wanted()
                span = slice(first, first + wanted.size * isinstance(target, OfPotential))
                first = span.stop
                values = own.measure(target) if isinstance(target, OfGeometry) else rows[:, span]
                mean = weights @ values
                with precision("float64"):
                    loss, by_mean, bend = map(np.asarray, self._losses[name](mean))
                found = np.reshape(target._finish(mean), wanted.shape)
                averages[name] = TargetAverage(target._grid(), found, wanted)
                columns["loss"] += float(loss)
                columns[f"{name}_loss"] = float(loss)
                columns[f"{name}_rmse"] = float(np.sqrt(np.mean((found - wanted) ** 2)))

                factors[:, 0] -= weights * ((values - mean) @ by_mean) / thermal
                jacobian = -covariance(weights, values, gradients[:, 0]) / thermal
                if isinstance(target, OfPotential):
                    factors[:, span] = np.outer(weights, by_mean)
                    jacobian += np.tensordot(weights, gradients[:, span], 1)
                hessians.append(jacobian.T @ bend @ jacobian)
            gradient += (
                np.tensordot(factors, gradients) if curvature else own.samples.pull(vector, factors)
            )
        return Estimate(columns, averages, gradient, hessians, fisher)


def _named_targets(states: Sequence[State]) -> list[dict[str, Target]]:
    """For each state, its targets. Those that share a name are numbered from 1."""
    counts = collections.Counter(target.name for state in states for target in state.targets)
    seen: collections.Counter[str] = collections.Counter()

    def distinct(name: str) -> str:
        seen[name] += 1
        return name if counts[name] == 1 else f"{name}_{seen[name]}"

    named = [{distinct(target.name): target for target in state.targets} for state in states]
    if len({name for own in named for name in own}) < counts.total():
        raise PotfitError("Two targets end up with the same name. Give each a name of its own.")
    return named


def _derivatives(target: Target) -> Callable[[np.ndarray], Any]:
    """From the flat average to the loss, its gradient and its Hessian."""
    wanted = target._wanted()

    def loss(mean: jax.Array) -> jax.Array:
        found = target._finish(mean).reshape(wanted.shape)
        value = target.loss(found / target.tolerance, wanted / target.tolerance)
        if jnp.shape(value):
            raise PotfitError(f"The loss of the target {target.name} must give one number.")
        return value

    return jax.jit(lambda mean: (*jax.value_and_grad(loss)(mean), jax.hessian(loss)(mean)))


def _plain(target: Target) -> dict[str, Any]:
    """Functions by their names, and arrays by a hash."""

    def plain(value: Any) -> Any:
        if callable(value):
            return getattr(value, "__name__", type(value).__name__)
        if isinstance(value, np.ndarray | jax.Array) and value.size > 1:
            return hashlib.sha256(np.asarray(value).tobytes()).hexdigest()[:16]
        return value

    return {"kind": type(target).__name__} | {n: plain(own) for n, own in vars(target).items()}
