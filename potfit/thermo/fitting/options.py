"""`Options`: the settings that `difftre` and `relative_entropy` share."""

import dataclasses
from collections.abc import Mapping, Sequence
from typing import Annotated, Any

import optax
import pydantic

from potfit.data import read
from potfit.exceptions import PotfitError
from potfit.support.destinations import PathLike
from potfit.support.validation import Count, Positive, Whole, require_known, validate_fields
from potfit.support.wording import as_listed
from potfit.train.settings.hooks import Hooks


@dataclasses.dataclass(frozen=True)
class Options:
    """docs/thermodynamics.md explains each."""

    updates: Count = 40
    optimizer: Any = None
    learning_rate: Positive | None = None
    frozen: Sequence[str] | str = ()
    resample_below: Annotated[Positive, pydantic.Field(le=1)] = 0.9
    force_data: Any = None
    force_steps: Count = 20
    force_learning_rate: Positive = 1e-3
    seed: Whole = 0
    out: PathLike | None = None
    checkpoint_interval: Positive = 30.0
    verbose: bool = True

    def __post_init__(self) -> None:
        object.__setattr__(self, "optimizer", as_listed(self.optimizer, ("newton", "adam")))
        validate_fields(self)
        if self.has_own_optimizer and self.learning_rate:
            raise PotfitError(
                "The optimizer is ready-made, with its rate. Leave learning_rate out."
            )
        if not self.has_own_optimizer and self.optimizer not in (None, "newton", "adam"):
            raise PotfitError('optimizer must be "newton", "adam", or one made with optax.')
        if self.force_data is not None:
            object.__setattr__(self, "force_data", read(self.force_data))

    @classmethod
    def of(cls, given: Mapping[str, Any], others: Sequence[str] = ()) -> "Options":
        """From keyword arguments, among which may also be `others`."""
        names = [field.name for field in dataclasses.fields(cls)]
        require_known(given, [*names, *others], "setting")
        return cls(**{name: given[name] for name in names if name in given})

    @property
    def has_own_optimizer(self) -> bool:
        return isinstance(self.optimizer, optax.GradientTransformation)

    def identity(self) -> dict[str, Any]:
        """Plain values of those that decide the result."""
        free = ("out", "checkpoint_interval", "verbose")
        values = {name: value for name, value in vars(self).items() if name not in free}
        if self.has_own_optimizer:
            values["optimizer"] = Hooks(optimizer=self.optimizer).signatures()["optimizer"]
        return values | {"force_data": self.force_data and self.force_data.fingerprint()}
