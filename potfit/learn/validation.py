"""Predictions and losses over all samples of a jax-sgmc data loader."""

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from numbers import Integral
from operator import itemgetter
from typing import TYPE_CHECKING, Any

import jax
import jax.numpy as jnp
from jax import Array
from jax.sharding import Mesh

from potfit.exceptions import PotfitError
from potfit.learn.objective import LossFunction, Score, score
from potfit.learn.sharding import BatchedModel, Devices, PyTree, first_samples, pad_samples

if TYPE_CHECKING:
    from jax_sgmc.data import DataLoader


def init_val_predictions(
    batched_model: BatchedModel,
    val_loader: "DataLoader",
    batch_size: int = 1,
    batch_cache: int = 10,
    *,
    mesh: Mesh | None = None,
) -> tuple[Callable[[PyTree], PyTree], Callable[[], None]]:
    """Prepare to run a model over a whole data set.

    >>> from jax_sgmc.data.numpy_loader import NumpyDataLoader
    >>> loader = NumpyDataLoader(x=np.ones(4), y=np.full(4, 3.0))
    >>> model = lambda slope, batch: slope * batch["x"]
    >>> predict, release = learn.init_val_predictions(model, loader)
    >>> predict(2.0).tolist()
    [2.0, 2.0, 2.0, 2.0]

    Args:
        batched_model: `(params, batch)` → a pytree with the samples on each leading axis.
        val_loader: A jax-sgmc loader, such as `NumpyDataLoader` or `DeviceNumpyDataLoader`.
        batch_size: How many samples are evaluated at once, over all devices. It is rounded up to
            a multiple of the device count, and may exceed the size of the set.
        batch_cache: How many batches at most are taken from the loader at once.
        mesh: The devices to use; all local ones by default.

    Returns:
        `predict(params)`, which gives one prediction per sample in the loader's order, and
        `release()`, which lets go of the loader. `predict` cannot be used after that.
    """
    chunks = _Chunks(batched_model, val_loader, batch_size, batch_cache, Devices(mesh))

    def predict(params: PyTree) -> PyTree:
        return chunks.run(params, keys=())[0]

    return predict, chunks.release


def init_val_loss_fn(
    model: BatchedModel,
    loss_fn: LossFunction,
    val_loader: "DataLoader",
    val_targets_keys: Sequence[str] | None = None,
    batch_size: int = 1,
    batch_cache: int = 100,
    *,
    mesh: Mesh | None = None,
) -> tuple[Callable[..., Any], Callable[[], None]]:
    """Prepare to compute the loss of a whole data set.

    The model runs batch by batch, but `loss_fn` is called once, on all samples. So any loss
    function is exact, and the predictions and targets of the whole set must fit in memory.

    >>> from jax_sgmc.data.numpy_loader import NumpyDataLoader
    >>> loader = NumpyDataLoader(x=np.ones(4), y=np.full(4, 3.0))
    >>> model = lambda slope, batch: slope * batch["x"]
    >>> loss_fn = lambda found, batch: learn.mse_loss(found, batch["y"])
    >>> loss, release = learn.init_val_loss_fn(model, loss_fn, loader)
    >>> float(loss(1.0))
    4.0

    Args:
        model: `(params, batch)` → a pytree with the samples on each leading axis.
        loss_fn: `(predictions, batch)` → a scalar, a scalar and a dictionary, or a `Loss`.
        val_loader: A jax-sgmc loader.
        val_targets_keys: The entries of the loader that `loss_fn` needs; all by default.
        batch_size: As in `init_val_predictions`.
        batch_cache: As in `init_val_predictions`.
        mesh: The devices to use; all local ones by default.

    Returns:
        `loss(params, per_target=False)` → the scalar loss, and with `per_target` also the
        dictionary of per-target losses; and `release()`, which lets go of the loader.
    """
    chunks = _Chunks(model, val_loader, batch_size, batch_cache, Devices(mesh))
    score_all = jax.jit(partial(score, loss_fn))

    def loss(params: PyTree, per_target: bool = False) -> Array | Score:
        result = score_all(*chunks.run(params, val_targets_keys))
        return result if per_target else result[0]

    return loss, chunks.release


def sweep(run: Callable[[Any], Any], batches: Iterable[Any]) -> Iterator[tuple[Any, Any]]:
    """Each batch with its result. The next batch is built while the devices work on this one."""
    pending: list[tuple[Any, Any]] = []
    for batch in batches:
        # Without the wait, the loop would run ahead and load the whole set onto the devices.
        done = jax.block_until_ready(pending)
        pending = [(batch, run(batch))]
        yield from done
    yield from jax.block_until_ready(pending)


class _Chunks:
    """Runs a model over a loader, in chunks of several batches that all have one shape."""

    def __init__(
        self,
        batched_model: BatchedModel,
        loader: "DataLoader",
        batch_size: int,
        batch_cache: int,
        devices: Devices,
    ) -> None:
        _check_positive("batch_size", batch_size)
        _check_positive("batch_cache", batch_cache)
        self._samples = _count_observations(loader)
        self._loader: DataLoader | None = loader
        self._pipeline: int | None = None
        self._devices = devices

        batch_size = devices.round_up(min(batch_size, self._samples))
        batches = math.ceil(self._samples / batch_size)
        # Chunks of even length, so that the last is not mostly padding.
        batches_per_chunk = math.ceil(batches / math.ceil(batches / batch_cache))
        padded_size = batches_per_chunk * batch_size
        self._chunk_size = min(padded_size, self._samples)
        model = devices.shard(batched_model)

        @jax.jit
        def predict_chunk(params: PyTree, chunk: PyTree) -> PyTree:
            stacked = jax.tree.map(
                lambda leaf: leaf.reshape(batches_per_chunk, batch_size, *leaf.shape[1:]),
                pad_samples(chunk, padded_size),
            )
            predictions = jax.lax.map(partial(model, params), stacked)
            return jax.tree.map(lambda leaf: jax.lax.collapse(leaf, 0, 2), predictions)

        self._predict_chunk = predict_chunk

    def run(self, params: PyTree, keys: Sequence[str] | None) -> tuple[PyTree, PyTree]:
        """The predictions for all samples, and the entries `keys` (None: all) of those samples."""
        params = self._devices.replicate(params)
        predictions: list[PyTree] = []
        targets: list[PyTree] = []
        chunks = map(self._devices.replicate, self._chunks())
        for chunk, predicted in sweep(partial(self._predict_chunk, params), chunks):
            predictions.append(predicted)
            targets.append(chunk if keys is None else _entries(chunk, keys))
        return self._join(predictions), self._join(targets)

    def release(self) -> None:
        """Let go of the loader, so that its data can be freed."""
        self._loader = None

    def _join(self, chunks: list[PyTree]) -> PyTree:
        joined = jax.tree.map(lambda *leaves: jnp.concatenate(leaves), *chunks)
        return first_samples(joined, self._samples)

    def _chunks(self) -> Iterator[PyTree]:
        """The samples in order. The last chunk is filled up with samples to be discarded."""
        from jax_sgmc.data import DeviceDataLoader

        loader, size = self._loader, self._chunk_size
        if loader is None:
            raise PotfitError("This validation set was released. Initialize the function again.")
        starts = range(0, self._samples, size)
        if isinstance(loader, DeviceDataLoader):
            data = loader.get_full_data()
            for start in starts:
                yield pad_samples(jax.tree.map(itemgetter(slice(start, start + size)), data), size)
            return

        # A pipeline remembers its place, so only one that has reached the end is used again.
        pipeline, self._pipeline = self._pipeline, None
        if pipeline is None:
            pipeline = loader.register_ordered_pipeline(cache_size=1, mb_size=size)
        for _ in starts:
            cache, _ = loader.get_batches(pipeline)
            yield jax.tree.map(itemgetter(0), cache)
        self._pipeline = pipeline


def _count_observations(loader: "DataLoader") -> int:
    from jax_sgmc.data import DeviceDataLoader, HostDataLoader

    if not isinstance(loader, DeviceDataLoader | HostDataLoader):
        raise PotfitError(
            f"`val_loader` must be a jax-sgmc loader, not a {type(loader).__name__}. "
            "Wrap arrays with jax_sgmc.data.numpy_loader.NumpyDataLoader(**arrays)."
        )
    samples = loader.static_information["observation_count"]
    if samples == 0:
        raise PotfitError("`val_loader` is empty. Give it at least one sample.")
    return samples


def _entries(chunk: PyTree, keys: Sequence[str]) -> dict[str, PyTree]:
    if isinstance(keys, str) or any(key not in chunk for key in keys):
        raise PotfitError(
            f"`val_targets_keys` must be a list of names out of {sorted(chunk)}, not {keys!r}."
        )
    return {key: chunk[key] for key in keys}


def _check_positive(name: str, value: int) -> None:
    if not isinstance(value, Integral) or value < 1:
        raise PotfitError(f"`{name}` must be a whole number of 1 or more, not {value!r}.")
