"""What a fit returns."""

import dataclasses
from typing import Any

from potfit.evaluation.errors import Errors, TargetErrors
from potfit.exceptions import PotfitError
from potfit.potential import Potential


@dataclasses.dataclass(frozen=True, repr=False)
class FitResult:
    """Attributes:
    potential: The potential with the best validation score, or without validation the last.
    history: One dictionary for each validation, as in history.csv.
    errors: The potential's errors on "valid" and "test", where there is such a set.
    settings: Every setting, resolved, as in config.yaml.
    """

    potential: Potential
    history: list[dict[str, float]]
    errors: dict[str, Errors]
    settings: dict[str, Any]

    def __repr__(self) -> str:
        return f"<FitResult of {self.history[-1]['step']:,} steps: {self.potential}>"


class DivergenceError(PotfitError):
    """Several steps in a row were not finite. `result` has the best potential from before."""

    result: FitResult


def errors_from(plain: dict[str, Any]) -> dict[str, Errors]:
    """From the values of `Errors.to_dict`, by the name of the set."""
    return {
        name: Errors({target: TargetErrors(**values) for target, values in targets.items()})
        for name, targets in plain.items()
    }
