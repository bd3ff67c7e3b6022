"""`Space`: the parameters that are trained, as one vector."""

from collections.abc import Sequence
from typing import Any

import jax
import numpy as np

from potfit.exceptions import PotfitError
from potfit.support.wording import suggest
from potfit.train.gradient.constraints import matches, without_indices


class Space:
    """Attributes:
    start: (parameters,) in float64.
    leaves: (parameters,) the array of the model that each lies in.
    """

    def __init__(self, params: Any, frozen: Sequence[str] | str = ()) -> None:
        patterns = [frozen] if isinstance(frozen, str) else list(frozen)
        paths, self._structure = jax.tree.flatten_with_path(params)
        names = [jax.tree_util.keystr(path, simple=True, separator=".") for path, _ in paths]
        for pattern in patterns:
            if not any(matches(name, [pattern]) for name in names):
                hint = suggest(pattern, map(without_indices, names))
                raise PotfitError(f"frozen: no parameter is named {pattern!r}. {hint}")
        self._arrays = [array for _, array in paths]
        self._trained = [
            index for index, name in enumerate(names) if not matches(name, [*patterns, "state"])
        ]
        sizes = [self._arrays[index].size for index in self._trained]
        if not sum(sizes):
            raise PotfitError("No parameter is left to fit. Add a model, or freeze fewer.")
        self.leaves = np.repeat(np.arange(len(sizes)), sizes)
        self.start = np.concatenate([self._arrays[i].ravel() for i in self._trained], dtype=float)

    def params(self, vector: Any) -> Any:
        """The model's parameters, for a vector of NumPy or of jax."""
        arrays, first = list(self._arrays), 0
        for index in self._trained:
            like = arrays[index]
            arrays[index] = vector[first : first + like.size].reshape(like.shape).astype(like.dtype)
            first += like.size
        return jax.tree.unflatten(self._structure, arrays)
