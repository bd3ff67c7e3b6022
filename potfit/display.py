"""How a potential shows in a notebook and in a report."""

from typing import TYPE_CHECKING, Any

import jax

from potfit.data.display import listed
from potfit.models.beads.topology import name_of
from potfit.models.description import describe
from potfit.support.wording import counted

if TYPE_CHECKING:
    from potfit.potential import Potential


def potential_facts(potential: "Potential") -> dict[str, str]:
    """What a potential is, and what is known of its fit."""
    count = sum(leaf.size for leaf in jax.tree.leaves(potential.params))
    data, step = potential.metadata.get("data"), potential.metadata.get("step")
    frames = data.get("frames") if isinstance(data, dict) else None
    origin = [counted(frames, "frame")] if isinstance(frames, int) else []
    origin += [f"the weights of step {step:,}"] if isinstance(step, int) and step else []
    names = {number: name_of(number, potential.topology) for number in potential.elements}
    return {
        "Model": _model_name(describe(potential.model)),
        "Beads" if potential.topology else "Elements": " ".join(names.values()),
        "Cutoff": f"{potential.cutoff:g} Å",
        "Parameters": f"{count:,} in {potential.dtype}",
        "Reference energies": listed(
            f"{names[number]} {energy:.4f} eV"
            for number, energy in potential.reference_energies.items()
        ),
        "Fit": ", ".join(origin),
    }


def _model_name(description: dict[str, Any]) -> str:
    name, fields = description["name"], description["fields"]
    if name in ("sum", "beads"):
        return " + ".join(map(_model_name, fields["terms"]))
    if name == "ensemble":
        return f"ensemble of {fields['size']}: {_model_name(fields['member'])}"
    sizes = [f"{key} {value}" for key, value in fields.items() if type(value) is int]
    return name + (f" ({', '.join(sizes).replace('_', ' ')})" if sizes else "")
