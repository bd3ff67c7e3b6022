"""What a potential rests on besides its labels. It is printed, stored and shown in the report."""

from typing import Any

import numpy as np

from potfit.data.elements import chemical_symbols
from potfit.data.labels import ENERGY
from potfit.data.references import KNOWN_FORMULAS, span_of
from potfit.potential import Potential
from potfit.train.settings.schema import parts_of_name
from potfit.train.setup.energy_zero import ESTIMATED, KNOWN
from potfit.train.setup.fine_tuning import SAME_ZERO, zero_shift
from potfit.train.setup.plan import Plan

# The entries of the metadata that list elements, each with its sentence.
_SENTENCES = {
    "estimated_atoms": "The data have no isolated atoms of {}, so their energies are estimates "
    "from tabulated cohesive energies. Add isolated atoms if cohesion or evaporation matters.",
    "guessed_vacancies": "The data have no vacancies in {}, so those were learned from a small "
    "linear model of the same data. Add frames with a vacancy if its energy matters.",
}
_UNBOUND = (
    "This model's cohesive energy follows from its forces alone, and is far off unless the atoms "
    "really interact as it assumes. The default fits of eam and ace give realistic cohesive "
    "energies."
)
_DISPERSION = (
    "The potential adds D3(BJ) dispersion, which its labels lack. The errors of the fit are those "
    "without it, but potfit eval includes it."
)
_NO_ENERGIES = (
    "The data have no energies, so compare the potential's energies only between frames with the "
    "same formula."
)
_FORMULAS = (
    "The formulas in the data do not fix each element's energy. Compare only energies of the "
    "formulas that the data have, or of sums of those."
)


def caveats_of(plan: Plan) -> dict[str, Any]:
    """Entries for the potential's metadata. "caveats" holds whole sentences."""
    if plan.hooks.topology:
        return {}
    origins, start = plan.references.origins, plan.hooks.start_from
    before = {} if start is None else start.metadata
    estimated = {z for z, origin in origins.items() if origin == ESTIMATED}
    if start is not None and "estimated_atoms" in before:
        estimated = {*before["estimated_atoms"], *origins.keys() - set(start.elements)}
    made_up = plan.train.data[len(plan.given["train"]) :] if not plan.stream else None
    entries: dict[str, Any] = {
        "estimated_atoms": sorted(z for z in estimated if origins[z] not in KNOWN),
        "guessed_vacancies": list(
            made_up.elements if made_up else before.get("guessed_vacancies", ())
        ),
    }
    entries = {name: numbers for name, numbers in entries.items() if numbers}
    caveats = [
        _SENTENCES[name].format(", ".join(chemical_symbols[number] for number in numbers))
        for name, numbers in entries.items()
    ]
    fast, network = parts_of_name(plan.settings.model)
    if fast and not network and not estimated and "least squares" in origins.values():
        caveats.append(_UNBOUND)
    if len(known := _known_formulas(plan)) < len(origins):
        entries[KNOWN_FORMULAS] = known.tolist()
        caveats.append(_FORMULAS if len(known) else _NO_ENERGIES)
    if plan.settings.dispersion or (start and start.dispersion):
        caveats.append(_DISPERSION)
    return entries | {"caveats": caveats}


def _known_formulas(plan: Plan) -> np.ndarray:
    """(rank, elements): from labelled frames, known atoms, and the potential to start from."""
    data, origins = plan.given["train"], plan.references.origins
    elements, atoms = list(origins), np.eye(len(origins))
    labelled = data.compositions()[ENERGY.counts_in(data)]
    rows = [
        labelled @ atoms[[elements.index(number) for number in data.elements]],
        atoms[[origin in KNOWN for origin in origins.values()]],
    ]
    start = plan.hooks.start_from
    if start is not None and _keeps_zero(plan, start):
        old = atoms[: len(start.elements)]
        before = start.metadata.get(KNOWN_FORMULAS, np.eye(len(old)))
        rows.append(np.reshape(before, (-1, len(old))) @ old)
    return span_of(np.concatenate(rows))


def _keeps_zero(plan: Plan, start: Potential) -> bool:
    """Whether the elements without a known lone atom have stayed on the potential's zero."""
    origins, energies = plan.references.origins, plan.references.energies
    old = {z: energy for z, energy in start.reference_energies.items() if origins[z] not in KNOWN}
    return zero_shift(plan.given["train"], old, energies, {}) <= SAME_ZERO
