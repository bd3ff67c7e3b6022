"""`TrainState`: all that changes while a fit runs, and so all that a resume needs."""

import dataclasses
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from potfit.exceptions import PotfitError
from potfit.learn.stepping import Weights
from potfit.potential import Potential
from potfit.runs.folder import Checkpoint
from potfit.train.schedule import Pace, Selection


@dataclasses.dataclass
class TrainState:
    """Nothing random is left to store: the order of the frames follows from the seed and epoch.

    Attributes:
        best: A copy on the host of the average with the best score.
        step: The steps done, skipped ones included.
        epoch, window, position: The next step is at `position` in that window of that epoch.
        seconds: The time used, over all the processes that have worked on the run in turn.
        tallies: Sums over the steps since the last validation, for the next row.
        errors: Those of `best`, for "valid" and at the end for "test", as plain values.
        history: One row for each validation.
        ending: Why training is over: "length", "patience", "callback" or "divergence".
        finished: Whether the results have been written, too.
    """

    weights: Weights
    pace: Pace
    best: Any = None
    selection: Selection = dataclasses.field(default_factory=Selection)
    step: int = 0
    epoch: int = 0
    window: int = 0
    position: int = 0
    frames_seen: int = 0
    seconds: float = 0.0
    skipped: int = 0
    skipped_in_a_row: int = 0
    best_step: int = 0
    tallies: dict[str, float] = dataclasses.field(default_factory=dict)
    errors: dict[str, Any] = dataclasses.field(default_factory=dict)
    history: list[dict[str, float]] = dataclasses.field(default_factory=list)
    ending: str | None = None
    finished: bool = False

    def stored(self) -> tuple[dict[str, Any], dict[str, np.ndarray]]:
        """The `progress` and the `arrays` of a checkpoint."""
        progress = {
            name: dataclasses.asdict(value) if isinstance(value, Pace | Selection) else value
            for name, value in vars(self).items()
            if name not in ("weights", "best")
        }
        leaves = _named_leaves(self.weights, self.best)
        return progress, {name: _storable(leaf) for name, leaf in leaves.items()}

    @classmethod
    def restored(cls, checkpoint: Checkpoint, template: Weights) -> "TrainState":
        """With weights on the host that are laid out like `template`."""
        wanted, arrays = _named_leaves(template, template.average), checkpoint.arrays
        if wanted.keys() != arrays.keys() or any(
            arrays[name].shape[: leaf.ndim] != leaf.shape for name, leaf in wanted.items()
        ):
            raise PotfitError(
                "The checkpoint holds other parameters or another optimizer's state than this fit "
                "has. Use the model and the optimizer that the run began with."
            )
        leaves = [_restored(arrays[name], leaf) for name, leaf in wanted.items()]
        weights, best = jax.tree.unflatten(jax.tree.structure((template, template.average)), leaves)
        own = checkpoint.progress
        own = own | {"pace": Pace.of(checkpoint), "selection": Selection(**own["selection"])}
        return cls(weights, best=best, **own)


class Status:
    """A live view of a fit, for callbacks and for `fit_stepwise`.

    Attributes:
        last_step: The loss, each term with its count, the learning rate and the norms of the
            latest step, named as in history.csv.
    """

    def __init__(self, state: TrainState, as_potential: Callable[[Any], Potential]) -> None:
        self._state, self._as_potential = state, as_potential
        self._stop_requested = False
        self.last_step: dict[str, float] = {}

    @property
    def step(self) -> int:
        """The steps done."""
        return self._state.step

    @property
    def epoch(self) -> int:
        """The epochs that are complete."""
        return self._state.epoch

    @property
    def history(self) -> list[dict[str, float]]:
        """One row for each validation so far."""
        return list(self._state.history)

    @property
    def score(self) -> float | None:
        """The latest value of the column `select_by`, or None without validation."""
        return self._state.selection.score

    @property
    def potential(self) -> Potential:
        """The potential with the present average of the weights."""
        return self._as_potential(on_host(self._state.weights.average))

    def stop(self) -> None:
        """End the run after the present step, as if it had reached its length."""
        self._stop_requested = True


def on_host(tree: Any) -> Any:
    """A copy as NumPy arrays, since the next step overwrites the buffers on the devices."""
    return jax.tree.map(np.array, tree)


def _named_leaves(weights: Weights, best: Any) -> dict[str, Any]:
    """In jax's order. The optimizer's are numbered, since optax may rename its fields."""
    named = {}
    for part, tree in {**weights._asdict(), "best": best}.items():
        for index, (path, leaf) in enumerate(jax.tree.leaves_with_path(tree)):
            name = jax.tree_util.keystr(path, simple=True, separator=".").replace("/", "%2F")
            named[f"{part}/{index if part == 'optimizer' else name}"] = leaf
    return named


def _is_key(leaf: Any) -> bool:
    return jnp.issubdtype(leaf.dtype, jax.dtypes.prng_key)


def _storable(leaf: Any) -> np.ndarray:
    array = np.array(jax.random.key_data(leaf) if _is_key(leaf) else leaf)
    # HDF5 has no bfloat16, and float32 holds it exactly.
    return array if array.dtype.kind in "biufc" else array.astype(np.float32)


def _restored(array: np.ndarray, like: Any) -> Any:
    return (
        jax.random.wrap_key_data(jnp.asarray(array)) if _is_key(like) else array.astype(like.dtype)
    )
