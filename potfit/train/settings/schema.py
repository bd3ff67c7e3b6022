"""The settings that have settings of their own, and the checking that all share."""

import difflib
from typing import Annotated, Any, ClassVar, Literal, get_args, get_origin

import numpy as np
import pydantic
from pydantic import Discriminator, Field, Tag

from potfit.support.limits import LARGEST_COUNT
from potfit.support.wording import as_listed, suggest

Count = Annotated[int, Field(gt=0, le=LARGEST_COUNT)]
Positive = Annotated[float, Field(gt=0)]
Weight = Annotated[float, Field(ge=0)]
Share = Annotated[float, Field(ge=0, lt=1)]


class Section(pydantic.BaseModel):
    """A mapping that refuses unknown keys, and a yes or no in the place of a number.

    Its choices are read in any letter case.
    """

    model_config = pydantic.ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False)
    # What other programs call some of the keys.
    other_names: ClassVar[dict[str, str]] = {}

    @pydantic.model_validator(mode="before")
    @classmethod
    def _know_keys(cls, values: Any) -> Any:
        if not isinstance(values, dict):
            return values
        for name, value in values.items():
            if name not in cls.model_fields:
                names = [*cls.model_fields, *cls.other_names]
                near = difflib.get_close_matches(str(name).lower(), names, n=1)
                meant = cls.other_names.get(near[0], near[0]) if near else str(name)
                raise ValueError(f"{name!r} is no setting. {suggest(meant, cls.model_fields)}")
            if isinstance(value, bool) and cls.model_fields[name].annotation not in (
                bool,
                bool | None,
            ):
                raise ValueError(f"{name} cannot be {value}: a yes or no does not fit here")
        return {
            name: as_listed(value, _choices(cls.model_fields[name].annotation))
            for name, value in values.items()
        }


def _choices(annotation: Any) -> list[str]:
    """The words of every `Literal` in a type."""
    if get_origin(annotation) is Literal:
        return list(get_args(annotation))
    return [word for part in get_args(annotation) for word in _choices(part)]


class Curve(Section):
    """A value that changes during a run. It is constant before the first point and after the last.

    Attributes:
        by: What the first number of a point counts: the fraction of the run, steps or epochs.
        points: Pairs of a position and a value.
        between: Whether the value moves along straight lines, or jumps at each point.
    """

    by: Literal["fraction", "step", "epoch"] = "fraction"
    points: list[tuple[Weight, Weight]]
    between: Literal["lines", "jumps"] = "lines"

    @pydantic.model_validator(mode="after")
    def _order_points(self) -> "Curve":
        positions = [position for position, _ in self.points]
        if not positions or positions != sorted(set(positions)):
            raise ValueError("give one point or more, with rising positions")
        if self.by == "fraction" and positions[-1] > 1:
            raise ValueError("a fraction of the run is at most 1. Set `by` to step or epoch")
        return self

    def at(self, position: dict[str, float]) -> float:
        """The value where the run has the given "fraction", "step" and "epoch"."""
        positions, values = zip(*self.points, strict=True)
        if self.between == "lines":
            return float(np.interp(position[self.by], positions, values))
        return values[max(int(np.searchsorted(positions, position[self.by], "right")) - 1, 0)]


def _form(value: Any) -> str:
    return "<curve>" if isinstance(value, dict | Curve) else "<plain>"


_CurveForm = Annotated[Curve, Tag("<curve>")]
WeightOrCurve = Annotated[Annotated[Weight, Tag("<plain>")] | _CurveForm, Discriminator(_form)]
NameOrCurve = Annotated[
    Annotated[Literal["linear", "cosine", "constant"], Tag("<plain>")] | _CurveForm,
    Discriminator(_form),
]


class Term(Section):
    """One named term of the loss. What is None comes from its target.

    Attributes:
        target: energy (per atom), total_energy, forces, stress, or an extra target. By default
            the term's own name.
        kind: The measure of the errors. "length" is that of each error vector.
        weight: Its factor in the loss.
        delta: Where the Huber loss turns from square to straight, in the target's unit.
    """

    target: str | None = None
    kind: Literal["mse", "mae", "huber", "length"] | None = None
    weight: WeightOrCurve | None = None
    delta: Positive = 0.01


class Plateau(Section):
    """Multiply the learning rate by `factor` after `patience` validations without a gain.

    `cooldown` validations then pass uncounted. The product of the factors stays above `lowest`.
    """

    factor: Annotated[float, Field(gt=0, lt=1)] = 0.5
    patience: Count = 5
    cooldown: Annotated[int, Field(ge=0)] = 0
    lowest: Share = 0.0
