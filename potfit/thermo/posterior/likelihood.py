"""The posterior of a potential's parameters, in coordinates in which it is about round."""

import math
from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from potfit.data import Dataset
from potfit.data.labels import LABELS, loss_targets
from potfit.graph import Batch
from potfit.inference.derivatives import predict_batch
from potfit.models.ensemble import Shifted
from potfit.potential import Potential
from potfit.runtime import QuickJit
from potfit.thermo.packs import all_packs, packs_for, some_packs
from potfit.thermo.space import Space

# Up to this many parameters, the whole curvature is taken out, and else only its diagonal.
_MOST_FOR_A_MATRIX = 1000
_FEWEST_PROBES, _MOST_PROBES = 256, 4000


class Likelihood:
    """Gaussian errors of the labels. The parameters are the model's, and shifts of the references.

    Attributes:
        start: (parameters,) those that are sampled, as the potential has them.
        packs: All frames.
        batch_packs: How many packs a minibatch has.
    """

    def __init__(
        self,
        potential: Potential,
        data: Dataset,
        noise: Mapping[str, float],
        frozen: Sequence[str] | str,
        batch_atoms: int,
    ) -> None:
        self._model, self._noise, self._dtype = Shifted(potential.model), noise, potential.dtype
        self._own = Space(potential.params, frozen)
        self._elements, self._shifts = len(potential.elements), "energy" in noise
        self.start = np.append(self._own.start, np.zeros(self._elements * self._shifts))
        self.packs = all_packs(potential, data)
        self.batch_packs = packs_for(self.packs, batch_atoms)

    def params(self, vector: Any) -> dict[str, Any]:
        """As a member of an ensemble has them."""
        shifts = vector[len(self._own.start) :] if self._shifts else np.zeros(self._elements)
        return {"model": self._own.params(vector), "shifts": shifts.astype(self._dtype)}

    def errors(self, vector: jax.Array, batch: Batch) -> jax.Array:
        """(packs, labels) in units of their noise, and zero for those that are missing."""
        found, parts = predict_batch(self._model, self.params(vector), batch), []
        for name, noise in self._noise.items():
            predicted, labels, weights = found.beside(batch, loss_targets(LABELS)[name])
            errors = jnp.where(jnp.isfinite(labels), predicted - jnp.nan_to_num(labels), 0)
            scaled = errors.reshape(*weights.shape, -1) * jnp.sqrt(weights)[..., None] / noise
            parts.append(scaled.reshape(len(errors), -1))
        return jnp.concatenate(parts, axis=1)

    def whitening(self, packs: Batch, prior_width: float, seed: int) -> tuple[np.ndarray, float]:
        """A matrix or its diagonal that carries round coordinates to changes of the parameters,
        and the greatest curvature that is left in those.

        The curvature is JᵀJ, estimated from products of the Jacobian with random signs.
        """
        size, count = len(self.start), len(self.packs.frames)
        whole = size <= _MOST_FOR_A_MATRIX
        probes = int(np.clip(32 * size * whole, _FEWEST_PROBES, _MOST_PROBES))

        def probe(packs: Batch, vector: jax.Array, key: jax.Array) -> jax.Array:
            first, second = jax.random.split(key)
            batch = some_packs(packs, jax.random.randint(first, (self.batch_packs,), 0, count))
            errors, pull = jax.vjp(lambda own: self.errors(own, batch), vector)
            return pull(jax.random.rademacher(second, errors.shape, errors.dtype))[0]

        run = QuickJit(lambda packs, start, keys: jax.lax.map(partial(probe, packs, start), keys))
        keys = jax.random.split(jax.random.key(seed), probes)
        rows = np.array(run(packs, self.start.astype(self._dtype), keys), float)
        rows *= math.sqrt(count / self.batch_packs / probes)
        if not np.isfinite(rows).all():
            return np.full(size, np.nan), math.nan
        scales = ((rows**2).sum(axis=0) + prior_width**-2) ** -0.5
        rows *= scales
        if not whole:
            return scales, float(np.linalg.eigvalsh(rows @ rows.T)[-1]) + 1
        values, vectors = np.linalg.eigh(rows.T @ rows + np.diag((scales / prior_width) ** 2))
        # So far may a sample of this size have underestimated a curvature.
        greatest = (1 - math.sqrt(size / probes)) ** -2
        return scales[:, None] * vectors / np.sqrt(values.clip(1e-14)), greatest
