"""Which parameters are trained, and where they are allowed to go."""

from collections.abc import Sequence
from fnmatch import fnmatchcase
from typing import Any

import jax
import jax.numpy as jnp
import optax

from potfit.exceptions import PotfitError
from potfit.learn.stepping import choose
from potfit.support.wording import suggest
from potfit.train.settings.groups import REFERENCES, OptimizerSettings
from potfit.train.settings.hooks import Hooks

_STATE = "state"


class Constraints:
    """Works on the parameters of one member, of which `template` gives the layout.

    Attributes:
        fixed: For each parameter, whether the optimizer must leave it alone.
        is_state: Likewise, whether it lies under the key "state".
    """

    def __init__(self, settings: OptimizerSettings, hooks: Hooks, template: Any) -> None:
        self._project, self._update_state = hooks.project, hooks.update_state
        self._names = {
            "model": jax.tree.map_with_path(
                lambda path, _: jax.tree_util.keystr(path, simple=True, separator="."),
                template["model"],
            ),
            "shifts": REFERENCES,
        }
        known = jax.tree.leaves(self._names)
        for setting in ("frozen", "bounds"):
            for pattern in getattr(settings, setting):
                if not any(matches(name, [pattern]) for name in known):
                    hint = suggest(pattern, map(without_indices, known))
                    raise PotfitError(f"{setting}: no parameter is named {pattern!r}. {hint}")
        self.is_state = self._mask([_STATE])
        self.fixed = self._mask([_STATE, *settings.frozen])
        self._boxes = [(self._mask([name]), box) for name, box in settings.bounds.items()]
        for mask, _ in self._boxes:
            mask["shifts"] = False
        if REFERENCES in settings.bounds:
            raise PotfitError("bounds do not apply to reference energies. Give or freeze those.")
        if all(jax.tree.leaves(self.fixed)):
            raise PotfitError("Every parameter is frozen, so there is nothing to fit.")
        if self._update_state is not None and not any(jax.tree.leaves(self.is_state)):
            raise PotfitError(
                'update_state needs parameters under the key "state". Add it in init.'
            )

    @property
    def has_state(self) -> bool:
        return self._update_state is not None

    def project(self, params: Any) -> Any:
        """Allowed parameters near these. Fixed ones stay as they are."""
        moved = params
        if self._project is not None:
            own = _alike("project", self._project(params["model"]), params["model"])
            moved = params | {"model": own}
        for mask, (lowest, highest) in self._boxes:
            box = (-jnp.inf if lowest is None else lowest, jnp.inf if highest is None else highest)
            walls = (optax.tree.full_like(moved, wall) for wall in box)
            moved = choose(mask, optax.projections.projection_box(moved, *walls), moved)
        return choose(self.fixed, params, moved)

    def advance_state(self, params: Any, batch: Any) -> Any:
        """The parameters with the state that follows this batch."""
        assert self._update_state is not None
        own = _alike("update_state", self._update_state(params["model"], batch), params["model"])
        return choose(self.is_state, params | {"model": own}, params)

    def _mask(self, patterns: Sequence[str]) -> Any:
        return jax.tree.map(lambda name: matches(name, patterns), self._names)


def matches(name: str, patterns: Sequence[str]) -> bool:
    """A pattern names a parameter or a group. The index into a sum of models may be left out."""
    return any(
        fnmatchcase(form, pattern) or fnmatchcase(form, f"{pattern}.*")
        for form in (name, without_indices(name))
        for pattern in patterns
    )


def without_indices(name: str) -> str:
    head, dot, rest = name.partition(".")
    return without_indices(rest) if dot and head.isdigit() else name


def _alike(source: str, result: Any, params: Any) -> Any:
    if jax.tree.map(jnp.shape, result) != jax.tree.map(jnp.shape, params):
        raise PotfitError(f"{source} must return all parameters, in the shapes that it was given.")
    return jax.tree.map(lambda new, old: jnp.asarray(new, old.dtype), result, params)
