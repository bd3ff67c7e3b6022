"""The optimizer of a fit, put together from optax's parts."""

import inspect
from collections.abc import Callable
from typing import Any

import jax
import optax

from potfit.exceptions import PotfitError
from potfit.learn.soap import scale_by_soap
from potfit.support.machine import device_profile
from potfit.support.wording import suggest
from potfit.train.settings.groups import CUSTOM, OptimizerSettings
from potfit.train.settings.hooks import Hooks

Factory = Callable[..., optax.GradientTransformation]


def build_optimizer(
    settings: OptimizerSettings, hooks: Hooks, rate: Any
) -> optax.GradientTransformationExtraArgs:
    """Clipping, the optimizer and weight decay. The layout of its state does not depend on `rate`.

    For an optimizer that has a learning rate of its own, `rate` multiplies its steps.
    """
    parts = []
    if settings.clip_value:
        parts.append(optax.clip(settings.clip_value))
    if settings.clip_norm:
        parts.append(optax.clip_by_global_norm(settings.clip_norm))
    if hooks.has_own_rate:
        parts += [hooks.optimizer, optax.scale(rate)]
    else:
        factory = hooks.optimizer or find_optimizer(settings.optimizer)
        parts.append(factory(learning_rate=rate, **settings.optimizer_options))
    if settings.weight_decay:
        decay = -rate * settings.weight_decay
        parts.append(optax.add_decayed_weights(decay, {"model": True, "shifts": False}))
    return optax.chain(*parts)


def check_optimizer(settings: OptimizerSettings, hooks: Hooks, template: Any) -> None:
    """Raise if the optimizer cannot be made, or cannot take a step with its options."""

    def try_out(params: Any) -> Any:
        optimizer = build_optimizer(settings, hooks, 1.0)
        offered = {"value": 1.0, "grad": params, "value_fn": optax.tree.sum}
        return optimizer.update(params, optimizer.init(params), params, **offered)

    if hooks.optimizer is None and not settings.optimizer_options:
        return
    try:
        jax.eval_shape(try_out, template)
    except (TypeError, ValueError, ZeroDivisionError) as error:
        raise PotfitError(
            f"The optimizer does not work with the optimizer_options {settings.optimizer_options}: "
            f"{error}"
        ) from error


def find_optimizer(name: str) -> Factory:
    """A function from `learning_rate` and options to an optimizer."""
    if name.startswith(CUSTOM):
        raise PotfitError(
            "These settings come from a fit with an optimizer of your own. Pass that to fit as "
            "optimizer=."
        )
    factories: dict[str, Factory] = {
        own: function
        for module in (optax.contrib, optax)
        for own, function in inspect.getmembers(module, inspect.isfunction)
        if "learning_rate" in inspect.signature(function).parameters and "scale" not in own
    }
    factories["soap"] = _soap
    if name not in factories:
        raise PotfitError(f"There is no optimizer {name!r}. {suggest(name, sorted(factories))}")
    return factories[name]


def _soap(learning_rate: Any, **options: Any) -> optax.GradientTransformation:
    soap = scale_by_soap(**options, branches=device_profile().branches)
    return optax.chain(soap, optax.scale(-learning_rate))
