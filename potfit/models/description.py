"""Models as JSON and back. A stored name only ever picks from the models that potfit ships."""

import dataclasses
import json
from typing import Any

import jax
import numpy as np

from potfit.exceptions import PotfitError
from potfit.models.ace import ACE
from potfit.models.beads.bonded import Bonded
from potfit.models.beads.model import BeadModel
from potfit.models.beads.repulsion import Repulsion
from potfit.models.beads.topology import Topology
from potfit.models.eam import EAM
from potfit.models.ensemble import Ensemble
from potfit.models.equivariant.network import Equivariant
from potfit.models.lennard_jones import LennardJones
from potfit.models.long_range import Polar
from potfit.models.morse import Morse
from potfit.models.pair_spline import PairSpline
from potfit.models.protocol import Model
from potfit.models.sum import Sum
from potfit.models.zbl import ZBL

_BUILT_IN: dict[str, Any] = {
    "ace": ACE,
    "beads": BeadModel,
    "bonded": Bonded,
    "eam": EAM,
    "ensemble": Ensemble,
    "equivariant": Equivariant,
    "lennard_jones": LennardJones,
    "morse": Morse,
    "pair_spline": PairSpline,
    "polar": Polar,
    "repulsion": Repulsion,
    "sum": Sum,
    "zbl": ZBL,
}
_SUMS = ("sum", "beads")
# The fields that each version of a model added to the one before. At their defaults, they give the
# results of that earlier version. So a stored model is migrated by filling them in. One that needs
# none of them is stored as before, which keeps the fingerprints in older checkpoints valid.
_ADDED_FIELDS: dict[type, list[tuple[str, ...]]] = {
    Equivariant: [
        (
            "least_coordination",
            "products",
            "radial_damping",
            "angular_damping",
            "fade_power",
            "element_scale",
            "states",
        )
    ],
    ZBL: [("exact",)],
    EAM: [("closest",)],
    PairSpline: [("closest",)],
}
_NAMES = {kind: name for name, kind in _BUILT_IN.items()}


def describe(model: Model) -> dict[str, Any]:
    """The model's name, the version of its architecture and its fields, as JSON values."""
    fields: dict[str, Any] = {"elements": model.elements, "cutoff": model.cutoff}
    if dataclasses.is_dataclass(model):
        fields = {field.name: getattr(model, field.name) for field in dataclasses.fields(model)}
    if type(model) in (Sum, BeadModel):
        fields["terms"] = list(map(describe, fields["terms"]))
    elif type(model) is Ensemble:
        fields = {"member": describe(model.member), "size": model.size}
    elif type(model) not in _NAMES:
        fields |= {"elements": model.elements, "cutoff": model.cutoff}
    name, version = (
        _NAMES.get(type(model), f"custom {type(model).__name__}"),
        getattr(model, "version", 1),
    )
    kind = next((kind for kind in _ADDED_FIELDS if isinstance(model, kind)), object)
    for added in reversed(_ADDED_FIELDS.get(kind, [])[: version - 1]):
        if not all(np.array_equal(fields[field], getattr(kind, field)) for field in added):
            break
        fields, version = {key: fields[key] for key in fields if key not in added}, version - 1
    return {
        "name": name,
        "version": version,
        "fields": json.loads(json.dumps(fields, default=_plain)),
    }


def rebuild(description: dict[str, Any]) -> Model:
    """The built-in model that `describe` gave this for."""
    name, version = description["name"], description["version"]
    if name.startswith("custom "):
        raise PotfitError(
            f"it holds parameters for the {name} model, whose code is not in the file. "
            "Load it in Python with potfit.load(path, model=...), passing the same model."
        )
    if name not in _BUILT_IN or not 1 <= version <= _BUILT_IN[name].version:
        raise PotfitError(
            f"it holds version {version} of the model {name!r}, which this potfit does not have. "
            "Upgrade potfit."
        )
    if name == "ensemble":
        return Ensemble(rebuild(description["fields"]["member"]), description["fields"]["size"])
    fields = {key: _frozen(value) for key, value in description["fields"].items()}
    if name in _SUMS:
        fields["terms"] = tuple(map(rebuild, fields["terms"]))
    if "topology" in fields:
        fields["topology"] = Topology(**fields["topology"])
    return _BUILT_IN[name](**fields)


def with_defaults(description: dict[str, Any]) -> dict[str, Any]:
    """A stored description as `describe` gives it, with the fields that it leaves at a default."""
    fields = description["fields"]
    if description["name"] in _SUMS:
        terms = list(map(with_defaults, fields["terms"]))
        return description | {"fields": fields | {"terms": terms}}
    if description["name"] == "ensemble":
        return description | {"fields": fields | {"member": with_defaults(fields["member"])}}
    return description if has_custom_part(description) else describe(rebuild(description))


def has_custom_part(description: dict[str, Any]) -> bool:
    """Whether a user's code is needed to rebuild the model."""
    name, fields = description["name"], description["fields"]
    parts = [fields["member"]] if name == "ensemble" else fields["terms"] if name in _SUMS else []
    return name.startswith("custom ") or any(map(has_custom_part, parts))


def _plain(value: Any) -> Any:
    if isinstance(value, np.ndarray | np.generic | jax.Array):
        return value.tolist()
    if isinstance(value, Topology):
        return dataclasses.asdict(value)
    # Functions and other objects leave their name, which is the same in every process.
    return getattr(value, "__name__", type(value).__name__)


def _frozen(value: Any) -> Any:
    return tuple(map(_frozen, value)) if isinstance(value, list) else value


def model_title(description: dict[str, Any]) -> str:
    """Such as "equivariant (layers 2, channels 32) + zbl", from what `describe` gave."""
    name, fields = description["name"], description["fields"]
    if name in ("sum", "beads"):
        return " + ".join(map(model_title, fields["terms"]))
    if name == "ensemble":
        return f"ensemble of {fields['size']}: {model_title(fields['member'])}"
    sizes = [f"{key} {value}" for key, value in fields.items() if type(value) is int]
    return name + (f" ({', '.join(sizes).replace('_', ' ')})" if sizes else "")
