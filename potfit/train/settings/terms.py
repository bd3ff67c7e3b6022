"""The named terms of the loss: their defaults, and their weights during a run."""

import dataclasses
import math
from collections.abc import Mapping, Sequence

import numpy as np

from potfit.data import Dataset
from potfit.data.electric import BORN, CHARGES, DIPOLE, POLARIZATION
from potfit.data.labels import ENERGY, LABELS, Label, field_names, loss_targets
from potfit.exceptions import PotfitError
from potfit.support.wording import as_listed, suggest
from potfit.train.settings.groups import DataSettings, Settings
from potfit.train.settings.hooks import Hooks
from potfit.train.settings.schema import Curve, Term

_KINDS = {"energy": "mae", "total_energy": "mae", "forces": "length", "stress": "mae"}
# That of the energy depends on the size of the frames.
_DEFAULT_WEIGHTS = {"energy": None, "forces": 1.0, "stress": 5.0}
# The kind and the weight of each label of charges. The moments are per atom.
_ELECTRIC = {
    DIPOLE: ("length", 3.0),
    POLARIZATION: ("length", 3.0),
    CHARGES: ("mae", 1.0),
    BORN: ("mae", 0.1),
}
_SQUARES_WEIGHTS = {"energy": 2000.0, "forces": 1.0, "stress": 30.0}


def resolve_terms(
    given: Mapping[str, Term], hooks: Hooks, squares: bool = False
) -> dict[str, Term]:
    """Every term, named or not. Only a user's own terms and penalties have no target.

    With `squares` the defaults are those for least squares.
    """
    electric = {label.name: own for label, own in _ELECTRIC.items() if label in hooks.labels}
    kinds = _KINDS | {name: kind for name, (kind, _) in electric.items()}
    weights = _SQUARES_WEIGHTS if squares else _DEFAULT_WEIGHTS
    weights = weights | {name: weight for name, (_, weight) in electric.items()}
    own = [*hooks.terms, *hooks.penalties]
    targets = [*loss_targets(hooks.labels), *hooks.targets]
    names = [*targets, *own]
    if taken := [name for name in names if names.count(name) > 1]:
        raise PotfitError(f"The name {taken[0]!r} is taken. Give each term and target its own.")
    given, terms = _as_named(given, names), {}
    for name in dict.fromkeys(
        [*(label.name for label in hooks.labels), *hooks.targets, *own, *given]
    ):
        term = given.get(name, Term())
        weight = weights.get(name, 1.0) if term.weight is None else term.weight
        if name in own:
            if term.target or term.kind:
                raise PotfitError(f"The term {name!r} is your own function. Give it only a weight.")
            terms[name] = Term(weight=weight)
            continue
        target = as_listed(term.target or name, names)
        if target not in targets:
            raise PotfitError(
                f"loss.{name}: {target!r} is not a target, and not a term that was passed to fit. "
                + suggest(target, names)
            )
        # Mapped forces scatter widely, and only squares fit their mean.
        noisy = target == "forces" and hooks.topology is not None
        kind = term.kind or ("mse" if squares or noisy else kinds.get(target, "mse"))
        terms[name] = term.model_copy(update={"target": target, "kind": kind, "weight": weight})
    return terms


def _as_named(given: Mapping[str, Term], names: list[str]) -> dict[str, Term]:
    """Terms under the usual spelling of their names. One with a target may have any name."""
    terms: dict[str, Term] = {}
    for name, term in given.items():
        name = name if term.target else as_listed(name, names)
        stated = {key: getattr(term, key) for key in term.model_fields_set}
        terms[name] = terms.get(name, Term()).model_copy(update=stated)
    return terms


def with_energy_weight(settings: Settings, atom_counts: np.ndarray, factor: float) -> Settings:
    """Errors of the energy per atom fall with the root of a frame's size, so their weight rises."""
    term = settings.loss["energy"]
    if term.weight is None:
        weight = 0.8 * factor * math.sqrt(atom_counts.mean())
        term = term.model_copy(update={"weight": round(weight, 1)})
    return settings.model_copy(update={"loss": settings.loss | {"energy": term}})


def active_terms(
    terms: Mapping[str, Term], label_counts: Mapping[str, int], labels: Sequence[Label] = LABELS
) -> dict[str, Term]:
    """Those with a weight, and with labels in the training set."""
    absent = {
        name: own.label
        for name, own in loss_targets(labels).items()
        if not label_counts[own.label.name]
    }
    weighted = {name: term for name, term in terms.items() if term.weight != 0}
    for name, term in weighted.items():
        if (label := absent.get(str(term.target), ENERGY)) not in LABELS:
            raise PotfitError(
                f"The model predicts {label.name!r}, but no training frame has a field "
                f"{' or '.join(field_names([label]))} for each {label.per}. Add its name in the "
                f"files to the label's spellings, or set loss.{name} to 0."
            )
    return {name: term for name, term in weighted.items() if term.target not in absent}


def term_weights(terms: Mapping[str, Term], position: dict[str, float] | None) -> list[float]:
    """The weights at a position in the run, or without one those that each term ends with."""
    weights = []
    for term in terms.values():
        weight = term.weight
        if isinstance(weight, Curve):
            weight = weight.points[-1][1] if position is None else weight.at(position)
        weights.append(weight or 0.0)
    return weights


def group_names(data: Dataset, field: str) -> list[str | None]:
    """The group of each frame."""
    column = data.frame_fields.get(field, [None] * len(data))
    return [None if value is None else str(value) for value in column]


def weigh_groups(data: Dataset, settings: DataSettings) -> Dataset:
    """The frames, with the weight of their group in their own."""
    if not settings.group_weights:
        return data
    groups = group_names(data, settings.group_field)
    factors = [1.0 if name is None else settings.group_weights.get(name, 1.0) for name in groups]
    return dataclasses.replace(data, frame_weights=data.frame_weights * factors)


def has_weighted_label(
    data: Dataset, terms: Mapping[str, Term], labels: Sequence[Label]
) -> np.ndarray:
    """(frames,) whether a frame can add anything to the loss."""
    targets, useful = loss_targets(labels), np.zeros(len(data), bool)
    for term in terms.values():
        useful |= targets[term.target].label.counts_in(data) if term.target in targets else True
    return useful & (data.frame_weights > 0)
