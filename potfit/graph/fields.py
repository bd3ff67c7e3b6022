"""Numeric fields of a data set, as labels for extra targets."""

from typing import NamedTuple

import numpy as np

from potfit.data import Dataset
from potfit.exceptions import PotfitError
from potfit.support.wording import suggest


class Field(NamedTuple):
    """`shape` is that of the value for one atom or frame."""

    name: str
    per_atom: bool
    shape: tuple[int, ...]

    @classmethod
    def find(cls, data: Dataset, name: str) -> "Field":
        """The field of this name, laid out as in the first frame that has it."""
        columns = data.frame_fields | data.atom_fields
        if name not in columns:
            raise PotfitError(f"No training frame has the field {name!r}. {suggest(name, columns)}")
        per_atom = name in data.atom_fields
        first = next(value for value in columns[name] if value is not None)
        return cls(name, per_atom, np.shape(first)[per_atom:])

    def values(self, data: Dataset) -> np.ndarray:
        """(atoms or frames, *shape) in float64, with NaN where a frame has none."""
        bounds = data.offsets if self.per_atom else np.arange(len(data) + 1)
        values = np.full((bounds[-1], *self.shape), np.nan)
        columns = data.atom_fields if self.per_atom else data.frame_fields
        for frame, value in enumerate(columns.get(self.name, ())):
            if value is None:
                continue
            array = np.asarray(value)
            if array.dtype.kind not in "biuf" or array.shape[self.per_atom :] != self.shape:
                raise PotfitError(
                    f"{data.place(frame)}: the field {self.name!r} must hold numbers of shape "
                    f"{self.shape} for each {'atom' if self.per_atom else 'frame'}. Mend or remove "
                    "it there."
                )
            values[bounds[frame] : bounds[frame + 1]] = array
        return values
