"""The Markov chain over parameters: blackjax's samplers on jax-sgmc's minibatch potential."""

import math
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from potfit.exceptions import PotfitError
from potfit.graph import Batch
from potfit.runs.folder import Checkpoint
from potfit.runtime import QuickJit
from potfit.thermo.journal import StepJournal
from potfit.thermo.packs import some_packs
from potfit.thermo.posterior.likelihood import Likelihood

_LEAPS = 4
_STEPS_AT_ONCE = 200
_MOST_FAILURES = 5
# A chain whose squared errors have grown by this factor has left the posterior.
_WORST_GROWTH = 100


class PosteriorChain:
    """It moves in the round coordinates of `Likelihood.whitening`, under the journal's settings."""

    def __init__(self, likelihood: Likelihood, journal: StepJournal, dtype: str) -> None:
        try:
            import blackjax
        except ImportError as error:
            raise PotfitError("Posterior sampling needs blackjax: pip install blackjax") from error
        from jax_sgmc.data import random_reference_data
        from jax_sgmc.data.numpy_loader import DeviceNumpyDataLoader

        self._likelihood, self._journal, self._progress = likelihood, journal, journal.progress

        self._blackjax, self._settings, self._dtype = blackjax, journal.settings, dtype
        loader = DeviceNumpyDataLoader(pack=np.arange(len(likelihood.packs.frames)))
        self._start_data, self._draw, _ = random_reference_data(loader, 1, likelihood.batch_packs)
        self._packs = jax.device_put(likelihood.packs)
        self._advance = QuickJit(self._take_steps)

    def run(self, checkpoint: Checkpoint | None) -> list[np.ndarray]:
        """The members' parameters, as vectors."""
        steps, members = self._settings["steps"], self._settings["members"]
        if checkpoint is None:
            progress, arrays = self._begin()
        else:
            progress, arrays = checkpoint.progress, checkpoint.arrays

        spacing = (steps - steps // 5) // members
        kept = steps - spacing * np.arange(members)
        if spacing * progress["step_length"] < 1:
            self._progress.warn(
                f"The members are {spacing:,} steps apart, and the chain needs at least "
                f"{1 / progress['step_length']:,.0f} steps to give an independent one, so they "
                "differ too little. The uncertainty is calibrated all the same. Raise steps or "
                "batch_atoms."
            )
        self._journal.note(progress, arrays)
        for last in np.union1d(kept, np.arange(0, steps, _STEPS_AT_ONCE)).tolist():
            if last > progress["step"]:
                progress, place = self._reach(last, progress, arrays)
                arrays = arrays | {"place": place}
                if last in kept:
                    arrays["members"] = np.vstack([arrays["members"], place])
                error = progress["history"][-1]["squared_error"]
                self._progress.row(last, steps, {"squared_error": f"{error:.4g}"})
                self._journal.note(progress, arrays)
        start, matrix = self._likelihood.start, arrays["whitening"]
        return [start + _change(matrix, place) for place in arrays["members"]]

    def _begin(self) -> tuple[dict[str, Any], dict[str, np.ndarray]]:
        likelihood, settings = self._likelihood, self._settings
        matrix, greatest = likelihood.whitening(
            self._packs, settings["prior_width"], settings["seed"]
        )
        if not math.isfinite(greatest):
            raise PotfitError("The potential's predictions are not finite. See potfit.evaluate.")
        # A minibatch's noise heats the chain as much as a step that is longer by this ratio.
        ratio = len(likelihood.packs.frames) / likelihood.batch_packs
        length = settings["step_size"] / (greatest * (1 + ratio))
        size = len(matrix)
        arrays = {"whitening": matrix, "place": np.zeros(size), "members": np.zeros((0, size))}
        return {"step": 0, "history": [], "step_length": length}, arrays

    def _reach(
        self, last: int, progress: dict[str, Any], arrays: dict[str, np.ndarray]
    ) -> tuple[dict[str, Any], np.ndarray]:
        first, length, history = progress["step"], progress["step_length"], progress["history"]
        key = jax.random.fold_in(jax.random.key(self._settings["seed"]), first)
        limit = _WORST_GROWTH * max(history[0]["squared_error"] if history else 1e4, 1)
        matrix, start = (arrays[name].astype(self._dtype) for name in ("whitening", "place"))
        for _ in range(_MOST_FAILURES):
            place, error = self._advance(self._packs, matrix, start, key, last - first, length)
            if np.isfinite(place).all() and error < limit:
                row = {"step": last, "seconds": self._progress.seconds(), "step_length": length}
                history = [*history, row | {"squared_error": float(error)}]
                return {"step": last, "history": history, "step_length": length}, np.asarray(place)
            self._progress.warn(
                f"The chain blew up. It goes back to step {first:,}, with shorter steps."
            )
            length /= 4
        raise PotfitError("The chain keeps blowing up. Check that noise is near the real errors.")

    def _take_steps(
        self, packs: Batch, matrix: Any, place: Any, key: Any, count: Any, length: Any
    ) -> tuple[jax.Array, jax.Array]:
        """The place after `count` steps, and there a minibatch's mean squared error over noise²."""
        from jax_sgmc.potential import minibatch_potential

        likelihood, width = self._likelihood, self._settings["prior_width"]

        def errors(place: jax.Array, drawn: dict[str, jax.Array]) -> jax.Array:
            vector = likelihood.start.astype(self._dtype) + _change(matrix, place)
            return likelihood.errors(vector, some_packs(packs, drawn["pack"]))

        def log_prior(place: jax.Array) -> jax.Array:
            return -((_change(matrix, place) / width) ** 2).sum() / 2

        def log_likelihood(place: jax.Array, one: dict[str, jax.Array]) -> jax.Array:
            return -(errors(place, {"pack": one["pack"][None]}) ** 2).sum() / 2

        potential = minibatch_potential(log_prior, log_likelihood, strategy="vmap")
        gradient = jax.grad(lambda place, batch: -potential(place, batch)[0])
        sampler = self._blackjax.sgld(gradient)
        if self._settings["sampler"] == "sghmc":
            # Its first leap moves before any force has acted, for which the others make up.
            gain = _LEAPS / (_LEAPS - 1)
            sampler = self._blackjax.sghmc(lambda *own: gain * gradient(*own), _LEAPS)
            length = jnp.sqrt(2 * length) / _LEAPS

        def take_step(step: jax.Array, carry: tuple[Any, Any]) -> tuple[Any, Any]:
            data, batch = self._draw(carry[1], information=True)
            return sampler.step(jax.random.fold_in(own, step), carry[0], batch, length), data

        own, for_data = jax.random.split(key)
        place, data = jax.lax.fori_loop(
            0, count, take_step, (place, self._start_data(key=for_data))
        )
        squares = errors(place, self._draw(data)[1]) ** 2
        return place, squares.sum() / jnp.maximum(jnp.count_nonzero(squares), 1)


def _change(matrix: Any, place: Any) -> Any:
    return matrix * place if matrix.ndim == 1 else matrix @ place
