"""The settings that follow from other settings, before any look at the data."""

from typing import Any

import numpy as np

from potfit.data.labels import LABELS
from potfit.exceptions import PotfitError
from potfit.models import Model
from potfit.models.description import describe
from potfit.models.protocol import abilities_of
from potfit.train.settings.groups import (
    CUSTOM,
    LEAST_SQUARES,
    POOLED_LOSS,
    REFERENCES,
    ModelSettings,
    Settings,
)
from potfit.train.settings.hooks import Hooks
from potfit.train.settings.optimizer import find_optimizer
from potfit.train.settings.schema import Curve, parts_of_name
from potfit.train.settings.terms import resolve_terms

_ACCURATE_SECONDS, _ACCURATE_DECAY = 1800.0, 0.003

_FOR_STEPS = (
    "learning_rate", "optimizer_options", "schedule", "warmup_steps", "plateau", "weight_decay",
    "clip_norm", "clip_value", "bounds", "patience",
)  # fmt: skip


_OBJECTS_FOR_STEPS = (
    "learning_rate", "terms", "targets", "penalties", "metrics", "project", "update_state",
    "callbacks",
)  # fmt: skip


def settle(settings: Settings, hooks: Hooks) -> Settings:
    """Fill in the precision, the optimizer and the loss. Settings that are settled stay so."""
    direct = _is_solved_directly(settings, hooks)
    _refuse_other_models_settings(settings, hooks, direct)
    chosen = _model_choices(settings, hooks, direct)
    if direct:
        _refuse_step_settings(settings, hooks)
        pooled = {} if "select_by" in settings.model_fields_set else {"select_by": POOLED_LOSS}
        settings = settings.model_copy(update={"optimizer": LEAST_SQUARES} | pooled)
    else:
        chosen |= _optimizer_choices(settings, hooks)
    if settings.preset:
        if not (settings.epochs or settings.steps):
            chosen["time"] = _ACCURATE_SECONDS
        if "weight_decay" not in settings.model_fields_set and not hooks.has_own_rate:
            settings = settings.model_copy(update={"weight_decay": _ACCURATE_DECAY})

    chosen = {name: value for name, value in chosen.items() if getattr(settings, name) is None}
    loss = resolve_terms(settings.loss, hooks, squares=direct)
    return settings.model_copy(update=chosen | {"loss": loss})


def _refuse_other_models_settings(settings: Settings, hooks: Hooks, direct: bool) -> None:
    fast, network = parts_of_name(settings.model)
    named = hooks.model is None and hooks.start_from is None
    linear = fast in ("ace", "pair") and settings.pair_form in (None, "spline")
    splines = fast == "eam" or (fast == "pair" and linear)
    has_network = bool(network or not fast)
    uses = {
        "preset": (named and has_network, "a network that is chosen by name"),
        "layers": (has_network or not named, "a network"),
        "channels": (has_network or not named, "a network"),
        "max_degree": (has_network or fast == "ace" or not named, "a network or ace"),
        "basis_size": (fast == "ace", "the model named ace"),
        "body_order": (fast == "ace", "the model named ace"),
        "pair_form": (fast == "pair", "the model named pair"),
        "knots": (splines, "the splines of the models named pair and eam"),
        "regularisation": (direct or (linear and bool(network)), "least squares"),
        "vacancy_frames": (
            (named and not fast) or settings.vacancy_frames == 0,
            "a network that is chosen by name",
        ),
        "most_repeats": (not direct or settings.most_repeats == 1, "a fit in steps"),
    }
    start = hooks.start_from and hooks.start_from.abilities.network
    for name, own in (("long_range", "long_range"), ("also_fit", "labels")):
        inherited = np.array_equal(getattr(start, own, None), getattr(settings, name))  # type: ignore[arg-type]
        plain = named and not (fast or hooks.topology)
        used = not getattr(settings, name) or plain or inherited
        uses[name] = used, "the models named equivariant and local, fitted from scratch"
    uses["dispersion"] = not hooks.topology, "a potential of atoms"
    for name, (used, owner) in uses.items():
        if getattr(settings, name) is not None and not used:
            raise PotfitError(f"{name} is a setting of {owner}. Leave it out, or set the model.")


def _model_choices(settings: ModelSettings, hooks: Hooks, direct: bool) -> dict[str, Any]:
    start, name = hooks.start_from, settings.model or ""
    if start is not None:
        model, members = start.members[0].model, len(start.members)
        if hooks.model is not None and describe(hooks.model) != describe(model):
            raise PotfitError("start_from brings its own model. Leave out model=.")
        if settings.ensemble not in (None, members):
            raise PotfitError(
                f"The potential to start from has {members} member(s), so ensemble cannot be "
                f"{settings.ensemble}: copies of one would stay equal. Leave the setting out."
            )
        chosen = {"dtype": start.dtype, "ensemble": members}
        return chosen | _stated_by(model, settings, "the potential to start from")
    chosen = {"dtype": "float64" if direct else "float32", "ensemble": 1}
    if hooks.model is not None:
        return chosen | _stated_by(hooks.model, settings, "your own model")
    if name.startswith(CUSTOM):
        raise PotfitError(f"These settings are for the {name}. Pass it to fit as model=.")
    if parts_of_name(name).network == "local" and settings.layers not in (None, 1):
        raise PotfitError("The local model has one layer. Use the equivariant model for more.")
    return chosen


def _stated_by(model: Model, settings: ModelSettings, title: str) -> dict[str, Any]:
    network = getattr(model, "terms", [model])[0]
    stated = {name: getattr(network, name, None) for name in ("layers", "channels", "max_degree")}
    stated = {name: value if isinstance(value, int) else None for name, value in stated.items()}
    if settings.model == "local" and stated["layers"] != 1:
        raise PotfitError(f"model cannot be local, since {title} is not. Leave the setting out.")
    if parts_of_name(settings.model).fast:
        raise PotfitError(f"model is decided by {title}. Leave the setting out.")
    for name, value in (stated | {"cutoff": model.cutoff}).items():
        if getattr(settings, name) not in (None, value):
            raise PotfitError(f"{name} is decided by {title}. Leave the setting out.")
    return {"cutoff": float(model.cutoff)}


def _optimizer_choices(settings: Settings, hooks: Hooks) -> dict[str, Any]:
    if hooks.optimizer is None:
        find_optimizer(settings.optimizer)
    if hooks.has_own_rate and (
        settings.learning_rate
        or hooks.learning_rate
        or settings.optimizer_options
        or settings.weight_decay
    ):
        raise PotfitError(
            "The optimizer is already built, so learning_rate, weight_decay and "
            "optimizer_options cannot change it. Leave them out, or pass the function, such as "
            "optimizer=optax.adam."
        )
    if hooks.has_own_rate or hooks.learning_rate is not None:
        return {"schedule": "constant", "warmup_steps": 0}
    chosen = {"schedule": "constant" if settings.plateau else "linear"}
    return chosen | ({} if isinstance(settings.schedule, str | None) else {"warmup_steps": 0})


def _is_solved_directly(settings: Settings, hooks: Hooks) -> bool:
    """True for a linear model, unless an optimizer is named."""
    model = hooks.model if hooks.start_from is None else hooks.start_from.model
    linear = settings.model in ("ace", "pair") and settings.pair_form in (None, "spline")
    linear = linear if model is None else abilities_of(model).linear and hooks.labels == LABELS
    named = "optimizer" in settings.model_fields_set
    if named and settings.optimizer == LEAST_SQUARES and not linear:
        raise PotfitError(
            f"The optimizer {LEAST_SQUARES} needs a linear model: ace, or pair with splines. "
            "Leave the setting out."
        )
    return linear and (not named or settings.optimizer == LEAST_SQUARES)


def _refuse_step_settings(settings: Settings, hooks: Hooks) -> None:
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
