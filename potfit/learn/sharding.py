"""The samples on the leading axis of a batch, and their splitting over devices."""

import math
from collections import defaultdict
from collections.abc import Callable
from typing import Any, TypeAlias

import jax
import jax.numpy as jnp
from jax.flatten_util import ravel_pytree
from jax.sharding import Mesh, NamedSharding, PartitionSpec

from potfit.exceptions import PotfitError

PyTree: TypeAlias = Any
BatchedModel: TypeAlias = Callable[[PyTree, PyTree], PyTree]


class Devices:
    """The devices of a mesh. Each holds all parameters and a share of the samples."""

    def __init__(self, mesh: Mesh | None) -> None:
        if mesh is None:
            mesh = Mesh(jax.local_devices(), ("samples",))
        if not isinstance(mesh, Mesh):
            raise PotfitError(
                f"`mesh` must be a jax.sharding.Mesh or None, not a {type(mesh).__name__}. "
                'Make one with Mesh(devices, ("samples",)).'
            )
        # The explicit axes of `jax.make_mesh` would make a loss function annotate its shardings.
        self.mesh = Mesh(mesh.devices, mesh.axis_names)
        self.count: int = mesh.size
        self.replicated = NamedSharding(self.mesh, PartitionSpec())
        self.split = NamedSharding(self.mesh, PartitionSpec(mesh.axis_names))

    def round_up(self, samples: int) -> int:
        """The least multiple of the device count that holds `samples`."""
        return math.ceil(samples / self.count) * self.count

    def replicate(self, tree: PyTree) -> PyTree:
        """Put parameters or state on every device.

        A step returns them that way, so without this the second step would compile again.
        """
        return jax.tree.map(lambda leaf: _place(leaf, self.replicated), tree)

    def distribute(self, batch: PyTree) -> PyTree:
        """Move a batch's device arrays to the mesh. jit transfers NumPy arrays faster itself."""
        sharding = self.replicated if count_samples(batch) % self.count else self.split
        return jax.tree.map(
            lambda leaf: _place(leaf, sharding) if isinstance(leaf, jax.Array) else leaf, batch
        )

    def finish(self, result: PyTree) -> PyTree:
        """Wait for a result of several CPU devices.

        They share a pool of threads. Once a loop has run far enough ahead, queued programs hold
        the threads that the running one needs, and XLA ends the process.
        """
        if self.count > 1 and self.mesh.devices.flat[0].platform == "cpu":
            for leaf in jax.tree.leaves(result):
                if isinstance(leaf, jax.Array) and not isinstance(leaf, jax.core.Tracer):
                    leaf.block_until_ready()
        return result

    def shard(self, batched_model: BatchedModel) -> BatchedModel:
        """The model, split over the devices, for use under jit.

        Only the model is split. Losses and their gradients are taken outside, on the whole batch,
        so there is no mean of means and no factor of the device count to get right.
        """

        def checked_model(params: PyTree, batch: PyTree) -> PyTree:
            predictions = batched_model(params, batch)
            _check_predictions(predictions, count_samples(batch))
            return predictions

        if self.count == 1:
            return checked_model

        def model(params: PyTree, batch: PyTree) -> PyTree:
            packed, unpack = pack(params)
            # With check_vma, a gradient that the model takes with respect to a value that all
            # devices share, such as a zero strain, would be summed over the devices.
            split_model = jax.shard_map(
                lambda packed, share: checked_model(unpack(packed), share),
                mesh=self.mesh,
                in_specs=(self.replicated.spec, self.split.spec),
                out_specs=self.split.spec,
                check_vma=False,
            )
            samples = count_samples(batch)
            predictions = split_model(packed, pad_samples(batch, self.round_up(samples)))
            return first_samples(predictions, samples)

        return model


def shmap_model(batched_model: BatchedModel, *, mesh: Mesh | None = None) -> BatchedModel:
    """Compile a model and split its samples over devices.

    >>> model = lambda slope, batch: slope * batch["x"]
    >>> learn.shmap_model(model)(2.0, {"x": np.ones(4)}).tolist()
    [2.0, 2.0, 2.0, 2.0]

    Args:
        batched_model: `(params, batch)` → a pytree with the samples on each leading axis. The
            prediction for a sample must not depend on the other samples.
        mesh: The devices to use; all local ones by default.

    Returns:
        `model(params, batch)`, for any number of samples. It can be differentiated.
    """
    devices = Devices(mesh)
    compiled = jax.jit(devices.shard(batched_model))

    def model(params: PyTree, batch: PyTree) -> PyTree:
        return devices.finish(compiled(devices.replicate(params), devices.distribute(batch)))

    return model


def _place(leaf: PyTree, sharding: NamedSharding) -> PyTree:
    if isinstance(leaf, jax.core.Tracer) or getattr(leaf, "sharding", None) == sharding:
        return leaf
    return jax.device_put(leaf, sharding)


def _check_predictions(predictions: PyTree, samples: int) -> None:
    if any(jnp.shape(leaf)[:1] != (samples,) for leaf in jax.tree.leaves(predictions)):
        raise PotfitError(
            f"For {samples} sample(s) the model returned {describe_shapes(predictions)}. Each "
            "prediction needs the samples on its leading axis: vmap the model, and leave sums "
            "over samples to the loss function."
        )


def pack(tree: PyTree) -> tuple[PyTree, Callable[[PyTree], PyTree]]:
    """The tree in few arrays, and the function that restores it with every type unchanged.

    CPU devices wait for each other once per array of a gradient that they sum, so a packed
    gradient is summed faster. Leaves without a gradient, and weakly typed ones, stay as they are.
    """
    leaves, structure = jax.tree.flatten(tree)
    loose = {}
    groups: defaultdict[str, dict[int, jax.Array]] = defaultdict(dict)
    for place, leaf in enumerate(leaves):
        kind = jax.typeof(leaf)
        if jnp.issubdtype(kind.dtype, jnp.inexact) and not kind.weak_type:
            groups[kind.dtype.name][place] = leaf
        else:
            loose[place] = leaf
    raveled = [ravel_pytree(group) for group in groups.values()]

    def unpack(packed: PyTree) -> PyTree:
        vectors, restored = packed
        for vector, (_, unravel) in zip(vectors, raveled, strict=True):
            restored = restored | unravel(vector)
        return jax.tree.unflatten(structure, [restored[place] for place in range(len(leaves))])

    return ([vector for vector, _ in raveled], loose), unpack


def count_samples(batch: PyTree) -> int:
    """The length of the leading axis, which all leaves must share."""
    leaves = jax.tree.leaves(batch)
    lengths = {jnp.shape(leaf)[:1] for leaf in leaves}
    if len(lengths) != 1 or lengths & {(), (0,)}:
        raise PotfitError(
            "Each array of a batch needs the same leading axis, with one or more samples, but "
            f"this batch has {describe_shapes(batch)}. Repeat a shared value for each sample, "
            "or let the model close over it."
        )
    return len(leaves[0])


def first_samples(tree: PyTree, count: int) -> PyTree:
    """The first `count` samples."""
    return jax.tree.map(lambda leaf: leaf[:count], tree)


def pad_samples(batch: PyTree, count: int) -> PyTree:
    """Fill up to `count` samples with copies of the last one.

    Zeros would not do: a model may give NaN for them, and NaN times zero spoils a gradient.
    """
    present = count_samples(batch)
    if present == count:
        return batch
    return jax.tree.map(
        lambda leaf: jnp.concatenate([leaf, jnp.repeat(leaf[-1:], count - present, axis=0)]), batch
    )


def describe_shapes(tree: PyTree) -> str:
    """The place and shape of each leaf, for an error message."""
    shapes = [
        f"{jax.tree_util.keystr(path) or 'an array'} of shape {jnp.shape(leaf)}"
        for path, leaf in jax.tree.leaves_with_path(tree)
    ]
    return ", ".join(shapes) or "no arrays"
