"""From an `Estimate` to the next parameters."""

import math
from typing import Any

import jax
import numpy as np
import optax
from scipy.linalg import eigh

from potfit.runtime import precision
from potfit.thermo.fitting.method import Estimate
from potfit.thermo.fitting.options import Options
from potfit.thermo.space import Space

# Newton's method estimates a matrix, for which it needs several frames per parameter.
_MOST_FOR_NEWTON = 200
_NEWTON_RATE, _ADAM_RATE = 0.8, 1e-3
# In so many updates a fit has learnt the noise of its frames, however well they still reweight.
_NEWTON_REUSE, _OTHER_REUSE = 3, 10
# Of the mean Fisher information in a parameter's array. Parameters that the frames hardly see,
# as in a core, could otherwise move without bound.
_FLOOR = 0.03
# Of the greatest curvature of the weakest target.
_DAMPING = 3e-3


class Stepper:
    """Attributes:
    name: Of the optimizer.
    rate: Its highest learning rate, or 1 for one that has its own.
    """

    def __init__(self, options: Options, space: Space, atoms: int, frames: int) -> None:
        self._options, self._leaves = options, space.leaves
        few = len(space.start) <= min(_MOST_FOR_NEWTON, frames / 2)
        self.name = options.optimizer or ("newton" if few else "adam")
        self._optimizer = optax.adam(1.0, b1=0.7, b2=0.99)
        self.rate = options.learning_rate or (_NEWTON_RATE if self.is_newton else _ADAM_RATE)
        if options.has_own_optimizer:
            self.name, self._optimizer, self.rate = "your optimizer", options.optimizer, 1.0
        # The spread of a sum over atoms grows with the root of their number.
        self._radius = 0.7 + 0.3 * math.sqrt(atoms)

    @property
    def is_newton(self) -> bool:
        return self.name == "newton"

    def start(self, vector: np.ndarray) -> list[np.ndarray]:
        """The optimizer's state, as its arrays."""
        with precision("float64"):
            state = () if self.is_newton else self._optimizer.init(vector)
        arrays, self._structure = jax.tree.flatten(state)
        return list(map(np.asarray, arrays))

    def decay(self, step: int) -> float:
        """The share of the rate, which falls over the second half so that noise averages out."""
        return min(2 * (1 - step / self._options.updates), 1.0)

    def wants_new_frames(self, step: int) -> bool:
        """After so many updates, whatever the weights are."""
        reuse = _NEWTON_REUSE if self.is_newton else _OTHER_REUSE
        return step == self._options.updates or step % reuse == 0

    def is_far(self, found: Estimate) -> bool:
        """Whether it is known that the optimum lies beyond the reach of one step."""
        known = self.is_newton and bool(np.isfinite(found.gradient).all())
        return known and newton_step(found, self._leaves, self._radius)[1]

    def change(
        self, vector: np.ndarray, state: list[np.ndarray], found: Estimate, step: int
    ) -> tuple[np.ndarray, list[np.ndarray]]:
        """The change of the parameters, and the new state."""
        rate = self.rate * (1.0 if self._options.has_own_optimizer else self.decay(step))
        if self.is_newton:
            return rate * newton_step(found, self._leaves, self._radius)[0], state
        with precision("float64"):
            own: Any = jax.tree.unflatten(self._structure, state)
            change, own = self._optimizer.update(found.gradient, own, vector)
        return rate * np.asarray(change), list(map(np.asarray, jax.tree.leaves(own)))


def newton_step(found: Estimate, leaves: np.ndarray, radius: float) -> tuple[np.ndarray, bool]:
    """A Levenberg-Marquardt step, and whether it was cut.

    It spreads the frames' energies by at most `radius` kT.
    """
    means = (np.bincount(leaves, np.diag(found.fisher)) / np.bincount(leaves))[leaves]
    metric = found.fisher + np.diag(np.where(means > 0, _FLOOR * means, 1))
    scales = np.diag(metric) ** -0.5
    metric, *hessians = (own * np.outer(scales, scales) for own in (metric, *found.hessians))
    curvatures, directions = eigh(sum(hessians), metric)
    projected = directions.T @ (scales * found.gradient)
    if not projected.any():
        return projected, False
    greatest = [eigh(own, metric, eigvals_only=True)[-1] for own in hessians]
    damping = least = max(
        _DAMPING * min(greatest), 1e-6 * float(np.linalg.norm(projected)) / radius
    )
    while np.linalg.norm(moves := projected / (curvatures.clip(0) + damping)) > radius:
        damping *= 1.2
    return -scales * (directions @ moves), damping > least
