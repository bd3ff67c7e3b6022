"""A `TrainState` as JSON and arrays, and back."""

import dataclasses
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

import potfit
from potfit.exceptions import PotfitError
from potfit.support.archive import read_archive, write_archive
from potfit.train.schedule import Pace
from potfit.train.selection import Selection
from potfit.train.state import TrainState, Weights

FORMAT_VERSION = 1


@dataclasses.dataclass(frozen=True)
class Checkpoint:
    """Attributes:
    identity: The data and the settings as they were given.
    problem: What was chosen from them: settings, model and reference energies.
    progress: The fields of the state that are no arrays.
    arrays: The others, by their path in the state.
    """

    identity: dict[str, Any]
    problem: dict[str, Any]
    progress: dict[str, Any]
    arrays: dict[str, np.ndarray]

    @classmethod
    def of(
        cls, state: TrainState, identity: dict[str, Any], problem: dict[str, Any]
    ) -> "Checkpoint":
        progress = {
            name: dataclasses.asdict(value) if isinstance(value, Pace | Selection) else value
            for name, value in vars(state).items()
            if name not in ("weights", "best")
        }
        leaves = _named_leaves(state.weights, state.best)
        return cls(identity, problem, progress, {n: _storable(leaf) for n, leaf in leaves.items()})

    @classmethod
    def from_bytes(cls, content: bytes) -> "Checkpoint":
        """Raises as `read_archive` does."""
        header, arrays = read_archive(content, "checkpoint", FORMAT_VERSION)
        return cls(header["identity"], header["problem"], header["progress"], arrays)

    def write(self, path: Path) -> None:
        header = {name: getattr(self, name) for name in ("identity", "problem", "progress")}
        header["written_by"] = f"potfit {potfit.__version__}"
        write_archive(path, "checkpoint", FORMAT_VERSION, header, self.arrays, overwrite=True)

    @property
    def pace(self) -> Pace:
        return Pace(tuple(map(tuple, self.progress["pace"]["plans"])))

    def state(self, template: Weights) -> TrainState:
        """The state, with weights on the host that are laid out like `template`."""
        wanted = _named_leaves(template, template.average)
        if wanted.keys() != self.arrays.keys() or any(
            self.arrays[name].shape[: leaf.ndim] != leaf.shape for name, leaf in wanted.items()
        ):
            raise PotfitError(
                "The checkpoint holds other parameters or another optimizer's state than this fit "
                "has. Use the model and the optimizer that the run began with."
            )
        leaves = [_restored(self.arrays[name], leaf) for name, leaf in wanted.items()]
        weights, best = jax.tree.unflatten(jax.tree.structure((template, template.average)), leaves)
        parts: dict[str, Any] = {
            "pace": self.pace,
            "selection": Selection(**self.progress["selection"]),
        }
        return TrainState(weights, best=best, **self.progress | parts)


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
