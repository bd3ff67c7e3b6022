"""The parts of a fit that are Python objects, and so cannot stand in a config."""

import dataclasses
import functools
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import optax

from potfit.exceptions import PotfitError
from potfit.models import Model
from potfit.models.beads.model import topology_of
from potfit.models.beads.topology import Topology
from potfit.models.protocol import check_model
from potfit.potential import Potential
from potfit.train.callbacks import Callback
from potfit.train.settings.groups import CUSTOM

Functions = Mapping[str, Callable[..., Any]]

_NAMED = ("terms", "targets", "penalties", "metrics")


@dataclasses.dataclass(frozen=True)
class Hooks:
    """docs/controls.md gives the form of each."""

    model: Model | None = None
    start_from: Potential | None = None
    priors: Potential | None = None
    optimizer: Any = None
    learning_rate: Callable[[int], Any] | None = None
    terms: Functions = dataclasses.field(default_factory=dict)
    targets: Functions = dataclasses.field(default_factory=dict)
    penalties: Functions = dataclasses.field(default_factory=dict)
    metrics: Functions = dataclasses.field(default_factory=dict)
    fields: Sequence[str] = ()
    project: Callable[[Any], Any] | None = None
    update_state: Callable[[Any, Any], Any] | None = None
    callbacks: Sequence[Callback] = ()

    def __post_init__(self) -> None:
        for name in _NAMED:
            functions = getattr(self, name)
            if not isinstance(functions, Mapping) or not all(
                isinstance(key, str) and callable(value) for key, value in functions.items()
            ):
                raise PotfitError(
                    f'{name} must map names to functions, as in {{"mine": function}}.'
                )
        for name in ("project", "update_state"):
            if not (getattr(self, name) is None or callable(getattr(self, name))):
                raise PotfitError(f"{name} must be a function.")
        for name, kind in (("callbacks", Callback), ("fields", str)):
            items = getattr(self, name)
            if not isinstance(items, list | tuple) or not all(isinstance(i, kind) for i in items):
                raise PotfitError(f"{name} must be a list of {kind.__name__} objects.")
        if not (self.optimizer is None or self.has_own_rate or callable(self.optimizer)):
            raise PotfitError(
                "optimizer must be a name, an optax optimizer, or a function that makes one from "
                "a learning_rate."
            )
        if self.model is not None:
            check_model(self.model)

    @property
    def topology(self) -> Topology | None:
        """The beads, if the fit is one of beads."""
        potential = self.priors or self.start_from
        return topology_of(self.model) if potential is None else potential.topology

    @property
    def has_own_rate(self) -> bool:
        """Whether the optimizer is ready-made, with a learning rate inside."""
        return isinstance(self.optimizer, optax.GradientTransformation)

    @property
    def field_names(self) -> list[str]:
        """The fields of the data that go into the batches."""
        return sorted({*self.fields, *self.targets})

    def signatures(self) -> dict[str, list[float]]:
        """For each function that shapes the result, the numbers that it holds.

        Code cannot be compared, but a changed learning rate or strength shows in these.
        """
        names = ("optimizer", "learning_rate", "project", "update_state")
        functions = {name: getattr(self, name) for name in names}
        for name in _NAMED:
            functions |= {f"{name}[{key!r}]": value for key, value in getattr(self, name).items()}
        return {
            name: sorted(_numbers_in(function, set()))
            for name, function in functions.items()
            if function is not None
        }


def separate(options: Mapping[str, Any]) -> tuple[Hooks, dict[str, Any]]:
    """The Python objects among a fit's keyword arguments, and the settings."""
    settings = {name: value for name, value in options.items() if value is not None}
    objects = {
        name: settings.pop(name)
        for name in (*_NAMED, "fields", "project", "update_state", "callbacks")
        if name in settings
    }
    if callable(settings.get("learning_rate")):
        objects["learning_rate"] = settings.pop("learning_rate")
    for name in ("start_from", "priors"):
        if isinstance(settings.get(name), Potential):
            objects[name], settings[name] = settings[name], CUSTOM + "potential"
    if not isinstance(settings.get("optimizer", ""), str):
        objects["optimizer"], settings["optimizer"] = settings["optimizer"], CUSTOM + "optimizer"
    if not isinstance(settings.get("model", ""), str):
        objects["model"] = settings["model"]
        settings["model"] = CUSTOM + type(objects["model"]).__name__
    return Hooks(**objects), settings


def _numbers_in(value: Any, seen: set[int]) -> list[float]:
    """The floats among a function's constants, defaults and enclosed values, at any depth."""
    if isinstance(value, float):
        return [value] if value == value else []
    if id(value) in seen:
        return []
    seen.add(id(value))
    parts: list[Any] = []
    if isinstance(value, tuple):
        parts = list(value)
    elif isinstance(value, functools.partial):
        parts = [value.func, *value.args, *value.keywords.values()]
    elif hasattr(value, "__code__"):
        parts = [*value.__code__.co_consts, *(value.__defaults__ or ())]
        parts += [
            cell.cell_contents for cell in value.__closure__ or () if "empty" not in repr(cell)
        ]
    return [number for part in parts for number in _numbers_in(part, seen)]
