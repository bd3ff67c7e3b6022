"""Whether a fit is solved by least squares, and whether its settings and the memory allow that."""

import math

from potfit.data import Dataset
from potfit.exceptions import PotfitError
from potfit.models import ZBL, Model, Sum
from potfit.models.basis.linear import Linear
from potfit.support.quantities import size
from potfit.train.gradient.constraints import REFERENCES
from potfit.train.gradient.memory import host_memory
from potfit.train.settings.groups import LEAST_SQUARES, Settings
from potfit.train.settings.hooks import Hooks
from potfit.train.settings.schema import Curve

_FOR_STEPS = (
    "learning_rate", "optimizer_options", "schedule", "warmup_steps", "plateau", "weight_decay",
    "clip_norm", "clip_value", "bounds", "patience",
)  # fmt: skip
_OBJECTS_FOR_STEPS = (
    "learning_rate", "terms", "targets", "penalties", "metrics", "project", "update_state",
    "callbacks",
)  # fmt: skip
# The solution holds this many float64 matrices of unknowns × unknowns at its peak, and the sum of
# the equations two such matrices and this many of unknowns × the labels of a frame.
_SQUARES_HELD, _ROWS_HELD = 7, 5


def is_solved_directly(settings: Settings, hooks: Hooks) -> bool:
    """True for a linear model, unless an optimizer is named."""
    model = hooks.model if hooks.start_from is None else hooks.start_from.model
    linear = settings.model in ("ace", "pair") and settings.pair_form in (None, "spline")
    linear = linear if model is None else _is_linear(model)
    named = "optimizer" in settings.model_fields_set
    if named and settings.optimizer == LEAST_SQUARES and not linear:
        raise PotfitError(
            f"The optimizer {LEAST_SQUARES} needs a linear model: ace, or pair with splines. "
            "Leave the setting out."
        )
    return linear and (not named or settings.optimizer == LEAST_SQUARES)


def refuse_step_settings(settings: Settings, hooks: Hooks) -> None:
    """Raise for what would be ignored without a word."""
    found = [name for name in _FOR_STEPS if getattr(settings, name)]
    found += [name for name in _OBJECTS_FOR_STEPS if getattr(hooks, name)]
    found += ["frozen"] * bool(set(settings.frozen) - {REFERENCES})
    found += ["an ensemble"] * (settings.ensemble not in (None, 1))
    for name, term in settings.loss.items():
        if term.kind not in (None, "mse") or isinstance(term.weight, Curve):
            found.append(f"a scheduled weight or another kind than mse in loss.{name}")
    if found:
        raise PotfitError(
            f"A linear model is solved by least squares, which cannot have {found[0]}. Leave "
            "that out, or set optimizer to soap to train the model step by step."
        )


def require_memory(model: Model, sets: list[Dataset], settings: Settings) -> None:
    """Raise if least squares on these sets would need more memory than it may take."""
    functions = sum(term.polynomials.size for term in _terms(model) if isinstance(term, Linear))
    unknowns = len(model.elements) * (functions + 1)
    limit = settings.memory_limit or host_memory()
    remedy = "raise memory_limit" if settings.memory_limit else "use a machine with more memory"
    if (need := 8 * _SQUARES_HELD * unknowns**2) > limit:
        most = math.isqrt(int(limit / (8 * _SQUARES_HELD)))
        raise PotfitError(
            f"Least squares with {unknowns:,} unknowns needs {size(need)}, and the limit of "
            f"{size(limit)} allows {most:,}. Lower knots (pair) or basis_size (ace), {remedy}, "
            "or set optimizer to soap to train the model step by step."
        )
    for data in sets:
        frame = int(data.atom_counts.argmax())
        atoms = int(data.atom_counts[frame])
        if (need := 8 * unknowns * (2 * unknowns + _ROWS_HELD * (3 * atoms + 8))) > limit:
            raise PotfitError(
                f"{data.place(frame)}, with {atoms:,} atoms, needs {size(need)} in least squares, "
                f"and the limit is {size(limit)}. Leave the frame out with skip_frames, lower "
                f"knots (pair) or basis_size (ace), or {remedy}."
            )


def _is_linear(model: Model) -> bool:
    """Whether it has linear terms, and besides them only a core."""
    terms = [term for term in _terms(model) if not isinstance(term, ZBL)]
    return bool(terms) and all(isinstance(term, Linear) for term in terms)


def _terms(model: Model) -> list[Model]:
    return (
        [own for term in model.terms for own in _terms(term)] if isinstance(model, Sum) else [model]
    )
