"""The settings that have parts of their own: curves, terms, plateaus and the names of models."""

from typing import Annotated, Any, Literal, NamedTuple

import numpy as np
import pydantic
from pydantic import Discriminator, Field, Tag

from potfit.support.validation import Count, Positive, Section, Share, Weight

FAST_MODELS = ("ace", "eam", "pair")
NETWORKS = ("equivariant", "local")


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


class Parts(NamedTuple):
    """The fast model and the network that a name asks for; None for one that it does not."""

    fast: str | None
    network: str | None


def parts_of_name(name: str | None) -> Parts:
    """Both are None for no name, and for a user's own model."""
    names = [part.strip() for part in (name or "").split("+")]
    fast, network = (
        next((n for n in names if n in kind), None) for kind in (FAST_MODELS, NETWORKS)
    )
    return Parts(fast, network)


def checked_name(name: str) -> str:
    """The name in its usual spelling. Raises a `ValueError` if there is no such model."""
    name = name.lower()
    names, parts = [part.strip() for part in name.split("+")], parts_of_name(name)
    for part in names:
        if part not in (*FAST_MODELS, *NETWORKS):
            raise ValueError(f"there is no such model. Choose {', '.join(NETWORKS + FAST_MODELS)}.")
    if len(names) > sum(map(bool, parts)):
        raise ValueError("a sum must name one fast model and one network, as in eam+local")
    return "+".join(filter(None, parts))
