"""Whether a fit is solved by least squares, and whether its settings allow that."""

from potfit.exceptions import PotfitError
from potfit.models import ZBL, Model, Sum
from potfit.models.linear import Linear
from potfit.train.constraints import REFERENCES
from potfit.train.extensions import Extensions
from potfit.train.sections import Curve
from potfit.train.settings import LEAST_SQUARES, Settings

_FOR_STEPS = (
    "learning_rate", "optimizer_options", "schedule", "warmup_steps", "plateau", "weight_decay",
    "clip_norm", "clip_value", "bounds", "patience",
)  # fmt: skip
_OBJECTS_FOR_STEPS = (
    "learning_rate", "terms", "targets", "penalties", "metrics", "project", "update_state",
    "callbacks",
)  # fmt: skip


def is_solved_directly(settings: Settings, extensions: Extensions) -> bool:
    """True for a linear model, unless an optimizer is named."""
    model = extensions.model if extensions.start_from is None else extensions.start_from.model
    linear = settings.model in ("ace", "pair") and settings.pair_form in (None, "spline")
    linear = linear if model is None else _is_linear(model)
    named = "optimizer" in settings.model_fields_set
    if named and settings.optimizer == LEAST_SQUARES and not linear:
        raise PotfitError(
            f"The optimizer {LEAST_SQUARES} needs a linear model: ace, or pair with splines. "
            "Leave the setting out."
        )
    return linear and (not named or settings.optimizer == LEAST_SQUARES)


def refuse_step_settings(settings: Settings, extensions: Extensions) -> None:
    """Raise for what would be ignored without a word."""
    found = [name for name in _FOR_STEPS if getattr(settings, name)]
    found += [name for name in _OBJECTS_FOR_STEPS if getattr(extensions, name)]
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


def _is_linear(model: Model) -> bool:
    """Whether it has linear terms, and besides them only a core."""
    terms = [term for term in _terms(model) if not isinstance(term, ZBL)]
    return bool(terms) and all(isinstance(term, Linear) for term in terms)


def _terms(model: Model) -> list[Model]:
    return (
        [own for term in model.terms for own in _terms(term)] if isinstance(model, Sum) else [model]
    )
