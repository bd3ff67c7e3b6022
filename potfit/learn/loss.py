"""`Loss`: a sum and a count per target, added freely and divided once."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from numbers import Real
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
import optax
from jax import Array
from jax.typing import ArrayLike

from potfit.exceptions import PotfitError

_Any = TypeVar("_Any")


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Loss:
    """Sums and counts of named targets. `Loss()` is the empty one.

    `a + b` pools the targets that both have and keeps the others, and `weight * a` sets how much
    the targets of `a` count in `total()`:

        loss = Loss.mse("energy", ...) + 10 * Loss.length("forces", ...)

    Adding the losses of several batches gives the loss of their union, which a mean of means
    does not. Every leaf is additive, so `lax.psum` and a sum over a stacked axis are exact too.

    Attributes:
        sums: For each target, the sum of the losses of its unmasked elements. Scalars.
        counts: For each target, the number of those elements. Scalars, floating point so that a
            huge set rounds rather than overflows.
        weighted_sums: `sums` times the weight of each target.
    """

    sums: dict[str, Array] = field(default_factory=dict)
    counts: dict[str, Array] = field(default_factory=dict)
    weighted_sums: dict[str, Array] = field(default_factory=dict)

    # Makes a NumPy scalar on the left of `*` defer to `__rmul__`.
    __array_ufunc__ = None

    @classmethod
    def of(
        cls,
        name: str,
        values: ArrayLike,
        mask: ArrayLike | None = None,
        weights: ArrayLike | None = None,
    ) -> "Loss":
        """Sum and count elementwise losses that are already computed.

        A NaN under the mask stays out of the sum. To keep it out of the gradient as well, select
        with `jnp.where` before the arithmetic that makes `values`.

        Args:
            name: The name of the target.
            values: The loss of each element, (samples, ...).
            mask: Nonzero where an element counts. Its axes are the leading axes of `values`: for
                (samples, atoms, 3) it is (samples,), (samples, atoms) or (samples, atoms, 3).
            weights: Factors, laid out like a mask. They scale the sum and leave the count alone.
        """
        if not isinstance(name, str):
            raise PotfitError(
                "A Loss takes the name of its target first, as in "
                'Loss.mse("energy", predictions, targets).'
            )
        values = _floating(values)
        counted = _counted(mask, values.shape)
        values = jnp.where(counted, values, 0)
        if weights is not None:
            values = values * jnp.where(counted, _spread("weights", weights, values.shape), 0)
        total = jnp.sum(values)
        return cls({name: total}, {name: jnp.sum(counted, dtype=total.dtype)}, {name: total})

    @classmethod
    def mse(
        cls,
        name: str,
        predictions: ArrayLike,
        targets: ArrayLike,
        mask: ArrayLike | None = None,
        weights: ArrayLike | None = None,
    ) -> "Loss":
        """Squared errors, counted by element. `mask` and `weights` are as in `Loss.of`."""
        return cls.of(name, jnp.square(_errors(predictions, targets, mask)), mask, weights)

    @classmethod
    def mae(
        cls,
        name: str,
        predictions: ArrayLike,
        targets: ArrayLike,
        mask: ArrayLike | None = None,
        weights: ArrayLike | None = None,
    ) -> "Loss":
        """Absolute errors, counted by element. `mask` and `weights` are as in `Loss.of`."""
        errors = _errors(predictions, targets, mask)
        # jnp.abs has gradient 1 at zero, which would push an exact prediction away from its target.
        return cls.of(name, jnp.sign(errors) * errors, mask, weights)

    @classmethod
    def huber(
        cls,
        name: str,
        predictions: ArrayLike,
        targets: ArrayLike,
        mask: ArrayLike | None = None,
        weights: ArrayLike | None = None,
        delta: float = 1.0,
    ) -> "Loss":
        """e²/2 for errors e up to `delta` and `delta (|e| − delta/2)` beyond, counted by element.

        `delta` has the unit of the targets. `mask` and `weights` are as in `Loss.of`.
        """
        if isinstance(delta, Real) and not delta > 0:
            raise PotfitError(f"The Huber loss needs a positive delta, not {delta}.")
        values = optax.losses.huber_loss(_errors(predictions, targets, mask), delta=delta)
        return cls.of(name, values, mask, weights)

    @classmethod
    def length(
        cls,
        name: str,
        predictions: ArrayLike,
        targets: ArrayLike,
        mask: ArrayLike | None = None,
        weights: ArrayLike | None = None,
        smoothing: float = 0.0,
    ) -> "Loss":
        """`sqrt(|e|² + smoothing²) − smoothing` for error vectors e on the last axis.

        It counts vectors, not components, and `weights` are per vector at the finest. A masked
        component is left out of its vector, which counts if any component is left. `smoothing`
        has the unit of the targets. The gradient at zero error is zero, also without smoothing.
        """
        if isinstance(smoothing, Real) and not smoothing >= 0:
            raise PotfitError(f"The smoothing of an error length must be 0 or more: {smoothing}.")
        errors = _errors(predictions, targets, mask)
        if errors.ndim < 2:
            raise PotfitError(
                f"An error length needs the shape (samples, ..., components), not {errors.shape}. "
                "For one number per sample, use the absolute error."
            )
        squares = jnp.sum(jnp.square(errors), axis=-1, keepdims=True)
        # This form of the difference does not cancel when the error is far below the smoothing.
        lengths = squares / (
            jnp.sqrt(jnp.where(squares == 0, 1, squares) + smoothing**2) + smoothing
        )
        counted = jnp.any(_counted(mask, errors.shape), axis=-1, keepdims=True)
        return cls.of(name, lengths, counted, weights)

    def per_target(self) -> dict[str, Array]:
        """The mean of each target, without the target's weight. It is 0 where nothing counts."""
        return {name: _mean(self.sums[name], self.counts[name]) for name in self.sums}

    def total(self, counts: Mapping[str, ArrayLike] | None = None) -> Array:
        """The weighted sum of the means of the targets, a scalar.

        Args:
            counts: The counts of a larger batch that this loss is a part of. The totals of the
                parts, and their gradients, then add up to those of the larger batch.
        """
        counts = self.counts if counts is None else counts
        # Sorted as jit sorts dictionaries, so that the rounding is the same inside and outside.
        means = [_mean(self.weighted_sums[name], counts[name]) for name in sorted(self.sums)]
        return jnp.asarray(sum(means, 0.0))

    def __add__(self, other: "Loss") -> "Loss":
        if not isinstance(other, Loss):
            return NotImplemented
        return Loss(
            _pooled(self.sums, other.sums),
            _pooled(self.counts, other.counts),
            _pooled(self.weighted_sums, other.weighted_sums),
        )

    def __radd__(self, other: Any) -> "Loss":
        # The built-in `sum` starts from 0.
        return self if isinstance(other, int) and other == 0 else NotImplemented

    def __mul__(self, weight: ArrayLike) -> "Loss":
        if jnp.ndim(weight) != 0:
            raise PotfitError(
                f"The weight of a target is a scalar, not of shape {jnp.shape(weight)}. "
                "Pass the weights of samples as `weights`."
            )
        scaled = {name: value * weight for name, value in self.weighted_sums.items()}
        return Loss(self.sums, self.counts, scaled)

    __rmul__ = __mul__


def _errors(predictions: ArrayLike, targets: ArrayLike, mask: ArrayLike | None) -> Array:
    """Predictions minus targets, with zeros under the mask."""
    predictions, targets = _floating(predictions), _floating(targets)
    if predictions.shape != targets.shape:
        raise PotfitError(
            f"The predictions have shape {predictions.shape} and the targets {targets.shape}. "
            "Reshape one to match the other: a loss does not broadcast them."
        )
    # Selecting before anything nonlinear keeps a masked NaN out of the gradient.
    return jnp.where(_counted(mask, targets.shape), predictions - targets, 0)


def _floating(values: ArrayLike) -> Array:
    """At least float32: half precision cannot count far, and unsigned integers cannot subtract."""
    values = jnp.asarray(values)
    return values.astype(jnp.promote_types(values.dtype, jnp.float32))


def _counted(mask: ArrayLike | None, shape: tuple[int, ...]) -> Array:
    return jnp.ones(shape, bool) if mask is None else _spread("mask", mask, shape).astype(bool)


def _spread(role: str, array: ArrayLike, shape: tuple[int, ...]) -> Array:
    """Broadcast along trailing axes. NumPy's rule would take a mask of 3 atoms for x, y and z."""
    array = jnp.asarray(array)
    if array.ndim > len(shape) or any(
        size not in (1, wanted) for size, wanted in zip(array.shape, shape, strict=False)
    ):
        raise PotfitError(
            f"The shape {array.shape} of the {role} does not fit losses of shape {shape}. "
            f"Give the {role} the leading axes of that shape, such as {shape[:1]}."
        )
    return jnp.broadcast_to(array.reshape(array.shape + (1,) * (len(shape) - array.ndim)), shape)


def _mean(total: Array, count: ArrayLike) -> Array:
    return total / jnp.maximum(count, 1)


def _pooled(first: dict[str, Array], second: dict[str, Array]) -> dict[str, Array]:
    shared = {name: first[name] + second[name] for name in first if name in second}
    return first | second | shared


def mse_loss(
    predictions: ArrayLike,
    targets: ArrayLike,
    mask: ArrayLike | None = None,
    weights: ArrayLike | None = None,
) -> Array:
    """The mean squared error over unmasked elements, or 0 if there are none.

    >>> float(learn.mse_loss(np.array([1.0, 3.0]), np.zeros(2)))
    5.0

    Args:
        predictions: (samples, ...).
        targets: Of the same shape. They may be NaN under the mask.
        mask: Nonzero where an element counts. Its axes are the leading axes of the targets: for
            (samples, atoms, 3) it is (samples,), (samples, atoms) or (samples, atoms, 3).
        weights: Factors, laid out like a mask. They stay out of the denominator.
    """
    return Loss.mse("mse", predictions, targets, mask, weights).total()


def mae_loss(
    predictions: ArrayLike,
    targets: ArrayLike,
    mask: ArrayLike | None = None,
    weights: ArrayLike | None = None,
) -> Array:
    """The mean absolute error over unmasked elements. The arguments are those of `mse_loss`.

    >>> float(learn.mae_loss(np.array([1.0, 3.0]), np.zeros(2)))
    2.0
    """
    return Loss.mae("mae", predictions, targets, mask, weights).total()


def huber_loss(
    predictions: ArrayLike,
    targets: ArrayLike,
    mask: ArrayLike | None = None,
    weights: ArrayLike | None = None,
    delta: float = 1.0,
) -> Array:
    """The mean of e²/2 for errors e up to `delta`, and of `delta (|e| − delta/2)` beyond.

    `delta` has the unit of the targets. The other arguments are those of `mse_loss`.

    >>> float(learn.huber_loss(np.array([1.0, 3.0]), np.zeros(2)))
    1.5
    """
    return Loss.huber("huber", predictions, targets, mask, weights, delta).total()


def length_loss(
    predictions: ArrayLike,
    targets: ArrayLike,
    mask: ArrayLike | None = None,
    weights: ArrayLike | None = None,
    smoothing: float = 0.0,
) -> Array:
    """The mean of `sqrt(|e|² + smoothing²) − smoothing` over error vectors e on the last axis.

    Unlike the absolute error of components, it does not change under rotation. `smoothing` has
    the unit of the targets. See `Loss.length` for masks and weights.

    >>> float(learn.length_loss(np.array([[3.0, 4.0]]), np.zeros((1, 2))))
    5.0
    """
    return Loss.length("length", predictions, targets, mask, weights, smoothing).total()


def identity_loss(predictions: _Any, *args: Any, **kwargs: Any) -> _Any:
    """The prediction itself, for a quantity that is already a loss.

    >>> float(learn.identity_loss(np.array(2.0)))
    2.0
    """
    return predictions
