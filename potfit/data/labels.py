"""The table of labels. Batches, the loss, the history, errors, plots and reports loop over it."""

import dataclasses
from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING, Annotated, Any, Literal, NamedTuple

import numpy as np
import pydantic

from potfit.exceptions import PotfitError
from potfit.support.limits import LARGEST_LABEL
from potfit.support.validation import Count, validate_fields
from potfit.support.wording import suggest

if TYPE_CHECKING:
    from potfit.data.dataset import Dataset


@dataclasses.dataclass(frozen=True)
class Label:
    """A quantity that frames have and that a model predicts.

    Attributes:
        name: Its name in the loss, the history and the errors, and the field that holds it.
        per: Whether each "frame" or each "atom" has a value.
        shape: That of one value.
        unit: That of the values in the files, which are not converted.
        extensive: Whether a frame's value is the sum of its atoms' shares, and not their mean.
        spellings: Other fields that may hold it.
    """

    name: Annotated[str, pydantic.Field(min_length=1)]
    per: Literal["frame", "atom"]
    shape: tuple[Count, ...] = ()
    unit: str = ""
    extensive: bool = False
    spellings: Annotated[tuple[str, ...], "give a tuple of names"] = ()

    def __post_init__(self) -> None:
        validate_fields(self)

    @classmethod
    def of_field(cls, data: "Dataset", name: str) -> "Label":
        """That of a field, laid out as in the first frame that has it."""
        columns, per_atom = data.frame_fields | data.atom_fields, name in data.atom_fields
        if name not in columns:
            raise PotfitError(f"No training frame has the field {name!r}. {suggest(name, columns)}")
        shape = np.shape(next(value for value in columns[name] if value is not None))
        return cls(name, "atom" if per_atom else "frame", shape[per_atom:], extensive=not per_atom)

    @property
    def per_atom(self) -> bool:
        return self.per == "atom"

    @property
    def noun(self) -> str:
        """What one value is called."""
        return self.name

    def values(self, data: "Dataset") -> np.ndarray:
        """(frames or atoms, *shape) in float64, with NaN where a frame has none."""
        bounds = data.offsets if self.per_atom else np.arange(len(data) + 1)
        values = np.full((bounds[-1], *self.shape), np.nan)
        columns = data.atom_fields if self.per_atom else data.frame_fields
        for name in (self.name, *self.spellings):
            for frame, value in enumerate(columns.get(name, ())):
                if value is None:
                    continue
                array, own = np.asarray(value), values[bounds[frame] : bounds[frame + 1]]
                # Files write a matrix as one row.
                if array.shape[self.per_atom :] == (np.prod(self.shape),):
                    array = array.reshape(array.shape[: self.per_atom] + self.shape)
                fits = array.dtype.kind in "biuf" and array.shape[self.per_atom :] == self.shape
                if not fits or (np.abs(array * 1.0) > LARGEST_LABEL).any():
                    raise PotfitError(
                        f"{data.place(frame)}: the field {name!r} must hold finite numbers of "
                        f"shape {self.shape} for each {self.per}. Fix or remove it there."
                    )
                if (np.abs(own - array) > 0).any():
                    raise PotfitError(
                        f"{data.place(frame)}: {name!r} and another field both hold the label "
                        f"{self.name!r}, and they differ. Keep only the right one as a spelling."
                    )
                own[:] = np.where(np.isnan(own), array, own)
        return values

    def weights(self, data: "Dataset") -> np.ndarray:
        """(frames or atoms,) what each value counts in a loss."""
        return self._with_atom_weights(data, data.frame_weights)

    def _with_atom_weights(self, data: "Dataset", weights: np.ndarray) -> np.ndarray:
        return data.atom_weights * weights[data.frame_of_atom] if self.per_atom else weights

    def counts_in(self, data: "Dataset") -> np.ndarray:
        """(frames,) whether each has a value with a weight."""
        known = np.isfinite(as_rows(self.values(data))).any(axis=1) & (self.weights(data) > 0)
        return np.bincount(data.frame_of_atom, known, len(data)) > 0 if self.per_atom else known

    def nearest_to(self, predicted: Any, values: Any, cells: Any, periodic: Any) -> Any:
        """The values, each as the one of its equivalents that is closest to the prediction."""
        return values

    def of_frames(self, sums: Any, atom_counts: Any, volumes: Any) -> Any:
        """The values (frames, *shape) of frames, from the sums of their atoms' shares."""
        return sums if self.extensive else divided(sums, atom_counts)


@dataclasses.dataclass(frozen=True, kw_only=True)
class _Core(Label):
    """One that readers convert and audit, and that `Dataset` has an `array` for."""

    array: str
    weight_fields: tuple[str, ...]

    @property
    def noun(self) -> str:
        return "force" if self.per_atom else self.name

    def values(self, data: "Dataset") -> np.ndarray:
        return getattr(data, self.array)

    def weights(self, data: "Dataset") -> np.ndarray:
        # A weight of zero has removed its label, unless that came from the other of two names.
        factors = np.ones(len(data))
        for name in reversed(self.weight_fields):
            if name in data.frame_fields:
                given = np.array(data.frame_fields[name].tolist(), dtype=float)
                factors = np.where(given > 0, given, factors)
        return self._with_atom_weights(data, data.frame_weights * factors)

    def of_frames(self, sums: Any, atom_counts: Any, volumes: Any) -> Any:
        return sums if self.extensive else divided(sums, volumes)


# The weights of single labels are fields under MACE's names, so that every format carries them.
WEIGHT_FIELDS = tuple(f"config_{name}_weight" for name in ("energy", "forces", "stress", "virials"))
ENERGY = _Core("energy", "frame", (), "eV", True, array="energies", weight_fields=WEIGHT_FIELDS[:1])
FORCES = _Core("forces", "atom", (3,), "eV/Å", array="forces", weight_fields=WEIGHT_FIELDS[1:2])
STRESS = _Core("stress", "frame", (6,), "eV/Å³", array="stresses", weight_fields=WEIGHT_FIELDS[2:])
LABELS = (ENERGY, FORCES, STRESS)


class Quantity(NamedTuple):
    """What errors are taken of: a label, or an extensive one over the number of atoms."""

    label: Label
    over_atoms: bool = False

    @property
    def name(self) -> str:
        return self.label.name + "_per_atom" * self.over_atoms

    @property
    def unit(self) -> str:
        return self.label.unit + "/atom" * bool(self.over_atoms and self.label.unit)

    @property
    def is_total(self) -> bool:
        """Whether it grows with the frame, so that frames of different sizes do not compare."""
        return self.label.extensive and not (self.over_atoms or self.label.per_atom)

    def of(self, values: Any, atom_counts: Any) -> Any:
        """From the label's values."""
        return divided(values, atom_counts) if self.over_atoms else values


def quantities_of(labels: Iterable[Label]) -> dict[str, Quantity]:
    """By name, such as "energy", "energy_per_atom", "forces" and "stress"."""
    both = (Quantity(label, over_atoms) for label in labels for over_atoms in (False, True))
    return {own.name: own for own in both if not own.over_atoms or Quantity(own.label).is_total}


def loss_targets(labels: Iterable[Label]) -> dict[str, Quantity]:
    """The same by their names in a loss, where "energy" is per atom and "total_energy" is not."""
    found = quantities_of(labels).values()
    return {"total_" * own.is_total + own.label.name: own for own in found}


def telling(quantities: Mapping[str, Quantity]) -> dict[str, Quantity]:
    """Those that sum up a potential's errors, with the forces first."""
    ordered = sorted(quantities.values(), key=lambda own: own.label != FORCES)
    return {own.name: own for own in ordered if not own.is_total}


class ByLabel:
    """Arrays by the names of their labels. The usual three are attributes too, or else None."""

    by_label: Mapping[str, Any]

    energies = property(lambda self: self.by_label.get(ENERGY.name))
    forces = property(lambda self: self.by_label.get(FORCES.name))
    stresses = property(lambda self: self.by_label.get(STRESS.name))


def divided(values: Any, divisors: Any) -> Any:
    """By divisors that have the leading axes of the values. The arrays are NumPy's or jax's."""
    return values / divisors.reshape(divisors.shape + (1,) * (values.ndim - divisors.ndim))


def as_rows(values: np.ndarray) -> np.ndarray:
    """(rows, ...) -> (rows, components)."""
    return values.reshape(len(values), np.prod(values.shape[1:], dtype=int))


def field_names(labels: Iterable[Label]) -> list[str]:
    """The fields that may hold these labels."""
    return [name for own in labels if own not in LABELS for name in (own.name, *own.spellings)]
