"""The parts of a fit that are Python objects, and so cannot stand in a config."""

import dataclasses
import functools
from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Annotated, Any

import optax
import pydantic

from potfit.data.electric import ELECTRIC
from potfit.data.labels import LABELS, Label, field_names
from potfit.exceptions import PotfitError
from potfit.models import Model
from potfit.models.beads.topology import Topology
from potfit.models.protocol import abilities_of, check_model
from potfit.potential import Potential
from potfit.support.validation import validate_fields
from potfit.train.settings.groups import CUSTOM

if TYPE_CHECKING:
    from potfit.train.state import Status

_Named = Annotated[
    Mapping[str, Callable[..., Any]], 'map names to functions, as in {"mine": function}'
]
_Function = Annotated[Callable[..., Any], "give a function"]

_NAMED = ("terms", "targets", "penalties", "metrics")


class Callback:
    """Override any of these. With several processes, each process calls its own."""

    def on_run_start(self, status: "Status") -> None:
        """Before anything else, also when a run is resumed."""

    def on_epoch_start(self, status: "Status") -> None:
        """Before the first step of an epoch."""

    def on_step_start(self, status: "Status") -> None:
        """Before each step."""

    def on_step_end(self, status: "Status") -> None:
        """After each step, also one that was skipped."""

    def on_validation(self, status: "Status") -> None:
        """After a row was added to the history."""

    def on_epoch_end(self, status: "Status") -> None:
        """After the last step of an epoch and its validation."""

    def on_run_end(self, status: "Status") -> None:
        """After the last validation of a run that was not interrupted."""


@dataclasses.dataclass(frozen=True)
class Hooks:
    """docs/controls.md gives the form of each."""

    model: Model | None = None
    start_from: Potential | None = None
    priors: Potential | None = None
    also_fit: Sequence[str] = ()
    optimizer: Any = None
    learning_rate: Callable[[int], Any] | None = None
    terms: _Named = dataclasses.field(default_factory=dict)
    targets: _Named = dataclasses.field(default_factory=dict)
    penalties: _Named = dataclasses.field(default_factory=dict)
    metrics: _Named = dataclasses.field(default_factory=dict)
    fields: Annotated[Sequence[str], "give a list of names"] = ()
    project: _Function | None = None
    update_state: _Function | None = None
    callbacks: Annotated[
        Sequence[pydantic.InstanceOf[Callback]], "give a list of Callback objects"
    ] = ()

    def __post_init__(self) -> None:
        validate_fields(self)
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
        return abilities_of(self.model).topology if potential is None else potential.topology

    @property
    def labels(self) -> tuple[Label, ...]:
        """All that the model predicts."""
        return (
            *LABELS,
            *abilities_of(self.model if self.start_from is None else self.start_from.model).labels,
            *(ELECTRIC[name] for name in self.also_fit if not (self.model or self.start_from)),
        )

    @property
    def has_own_rate(self) -> bool:
        """Whether the optimizer is ready-made, with a learning rate inside."""
        return isinstance(self.optimizer, optax.GradientTransformation)

    @property
    def field_names(self) -> list[str]:
        """The fields of the data that go into the batches."""
        return sorted({*self.fields, *self.targets, *field_names(self.labels)})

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
