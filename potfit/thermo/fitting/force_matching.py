"""The steps of force matching between the updates of another method."""

from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax.sharding import Mesh

from potfit.exceptions import PotfitError
from potfit.graph import Batch
from potfit.inference.derivatives import predict_batch
from potfit.learn import mse_loss, shmap_update_fn
from potfit.potential import Potential
from potfit.runtime import precision
from potfit.thermo.fitting.options import Options
from potfit.thermo.packs import all_packs, packs_for, some_packs
from potfit.thermo.space import Space

_BATCH_ATOMS = 256


class ForceMatcher:
    """Adam on the mean squared error of the forces."""

    def __init__(self, potential: Potential, space: Space, options: Options) -> None:
        if not options.force_data.label_counts()["forces"]:
            raise PotfitError("force_data has no forces. Give frames with them, or leave it out.")
        self._options, self._dtype = options, potential.dtype
        self._packs = all_packs(potential, options.force_data)
        self._optimizer = optax.adam(1.0)

        def forces(vector: jax.Array, batch: Batch) -> jax.Array:
            return predict_batch(potential.model, space.params(vector), batch).forces

        def loss(predicted: jax.Array, batch: Batch) -> jax.Array:
            labels, weights = batch.forces.reshape(-1, 3), batch.atom_weights.ravel()
            return mse_loss(predicted.reshape(-1, 3), labels, jnp.isfinite(labels), weights)

        mesh = Mesh(np.array(jax.local_devices()[:1]), ("samples",))
        self._update = shmap_update_fn(forces, loss, self._optimizer, mesh=mesh)

    def start(self, vector: np.ndarray) -> list[np.ndarray]:
        """The optimizer's state, as its arrays."""
        with precision(self._dtype):
            state = self._optimizer.init(vector.astype(self._dtype))
        arrays, self._structure = jax.tree.flatten(state)
        return list(map(np.asarray, arrays))

    def run(
        self, vector: np.ndarray, state: list[np.ndarray], share: float, seed: Sequence[int]
    ) -> tuple[np.ndarray, list[np.ndarray], float]:
        """New parameters and state, and the RMSE in eV/Å on the way, at a `share` of the rate."""
        random, size = np.random.default_rng(seed), packs_for(self._packs, _BATCH_ATOMS)
        own: Any = jax.tree.unflatten(self._structure, state)
        rate, losses = share * self._options.force_learning_rate, []
        with precision(self._dtype):
            for _ in range(self._options.force_steps):
                batch = some_packs(self._packs, random.choice(len(self._packs.frames), size, False))
                before = vector.astype(self._dtype)
                after, own, loss, _ = self._update(before, own, batch)
                vector = vector + rate * (np.asarray(after) - before)
                losses.append(float(loss))
        return vector, list(map(np.asarray, jax.tree.leaves(own))), float(np.sqrt(np.mean(losses)))
