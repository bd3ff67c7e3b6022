"""The weights that carry frames over from one potential to another."""

from typing import NamedTuple

import numpy as np
from scipy.special import entr, softmax


class FrameWeights(NamedTuple):
    """Attributes:
    weights: (frames,), which add up to 1.
    effective_size: How many frames they amount to: the exponential of their entropy.
    """

    weights: np.ndarray
    effective_size: float


def weigh(changes: np.ndarray, thermal: float) -> FrameWeights:
    """For frames whose energies change by `changes` (frames,) eV, at kT = `thermal` eV.

    If one is not finite, the weights are NaN and amount to no frame.
    """
    if not np.isfinite(changes).all():
        return FrameWeights(np.full(len(changes), np.nan), 0.0)
    weights = softmax(-changes / thermal)
    return FrameWeights(weights, float(np.exp(entr(weights).sum())))


def covariance(weights: np.ndarray, first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """(frames,), (frames, m) and (frames, n) -> (m, n)."""
    return ((first - weights @ first).T * weights) @ (second - weights @ second)
