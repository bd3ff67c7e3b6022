"""`Options`: the settings that `difftre` and `relative_entropy` share."""

import dataclasses
import os
from collections.abc import Mapping, Sequence
from typing import Any

import optax

from potfit.data import read
from potfit.exceptions import PotfitError
from potfit.support.wording import as_listed, suggest
from potfit.thermo.checks import require_positive, require_whole
from potfit.train.settings.hooks import Hooks


@dataclasses.dataclass(frozen=True)
class Options:
    """docs/thermodynamics.md explains each."""

    updates: int = 40
    optimizer: Any = None
    learning_rate: float | None = None
    frozen: Sequence[str] | str = ()
    resample_below: float = 0.9
    force_data: Any = None
    force_steps: int = 20
    force_learning_rate: float = 1e-3
    seed: int = 0
    out: str | os.PathLike[str] | None = None
    checkpoint_interval: float = 30.0
    verbose: bool = True

    def __post_init__(self) -> None:
        object.__setattr__(self, "optimizer", as_listed(self.optimizer, ("newton", "adam")))
        require_whole(1, updates=self.updates, force_steps=self.force_steps)
        require_whole(0, seed=self.seed)
        require_positive(
            learning_rate=1 if self.learning_rate is None else self.learning_rate,
            force_learning_rate=self.force_learning_rate,
            checkpoint_interval=self.checkpoint_interval,
            resample_below=self.resample_below,
        )
        if self.resample_below > 1:
            raise PotfitError("resample_below is a share of the frames. Give at most 1.")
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
        for name in given.keys() - {*names, *others}:
            raise PotfitError(f"There is no setting {name!r}. {suggest(name, [*names, *others])}")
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
