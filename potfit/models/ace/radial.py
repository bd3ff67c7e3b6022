"""The radial functions of ACE, as sums of waves that LAMMPS's pace style knows as ChebPow."""

import functools

import jax
import jax.numpy as jnp
import numpy as np

from potfit.models.basis.lengths import Lengths

WAVES = 40
COUNT = 16


def waves(distances: jax.Array, cutoff: float) -> jax.Array:
    """(...,) Å -> (..., WAVES): (1 − Tₖ(1 − 2 (1 − r/r꜀)²)) / 2 for k from 1, in closed form."""
    angles = jnp.arcsin(jnp.maximum(1 - distances / cutoff, 0))
    return jnp.sin(angles[..., None] * np.arange(1, WAVES + 1).astype(distances.dtype)) ** 2


@functools.cache
def coefficients(starts: Lengths, cutoff: float) -> np.ndarray:
    """(elements, elements, WAVES, COUNT), from the waves to each pair's radial functions.

    They follow cosines that spend their nodes between the pair's start and the cutoff, more of them
    at short distances, and that level off further in. So they stay bounded where there is no data,
    as polynomials would not.
    """
    angles = (np.arange(400) + 0.5) * np.pi / 800
    basis = np.sin(angles[:, None] * np.arange(1, WAVES + 1)) ** 2
    distances = cutoff * (1 - np.sin(angles))
    relative = distances / np.array(starts)[..., None]
    resolution = 1 / relative / (1 + (0.8 / relative) ** 8) * np.cos(angles)
    phases = np.cumsum(resolution[..., ::-1], axis=-1)[..., ::-1]
    phases *= np.pi / phases[..., :1]
    envelope = (1 - (distances / cutoff) ** 2) ** 2
    wanted = np.cos(phases[..., None] * np.arange(COUNT)) * envelope[:, None]
    return np.linalg.pinv(basis) @ wanted
