"""Losses of a single target, as plain scalars. `Loss` has the sums and counts behind them."""

from typing import Any, TypeVar

from jax import Array
from jax.typing import ArrayLike

from potfit.learn.loss import Loss

_Any = TypeVar("_Any")


def mse_loss(
    predictions: ArrayLike,
    targets: ArrayLike,
    mask: ArrayLike | None = None,
    weights: ArrayLike | None = None,
) -> Array:
    """The mean squared error over unmasked elements, or 0 if there are none.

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
    """The mean absolute error over unmasked elements. The arguments are those of `mse_loss`."""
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
    """
    return Loss.length("length", predictions, targets, mask, weights, smoothing).total()


def identity_loss(predictions: _Any, *args: Any, **kwargs: Any) -> _Any:
    """The prediction itself, for a quantity that is already a loss."""
    return predictions
