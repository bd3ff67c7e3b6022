"""Starting from a potential: its model, adapted to the elements and the energy zero of new data."""

import dataclasses
from collections.abc import Mapping
from typing import Any

import numpy as np

from potfit.data import Dataset
from potfit.data.elements import chemical_symbols
from potfit.data.references import References, checked_references, reference_energies
from potfit.exceptions import PotfitError
from potfit.graph.batch import Loader
from potfit.models import Model
from potfit.models.basis.lengths import CLOSEST_SHARE, coordinations
from potfit.models.ensemble import Ensemble
from potfit.models.protocol import abilities_of, add_elements
from potfit.potential import Potential
from potfit.train.settings.groups import REFERENCES, Settings
from potfit.train.setup.energy_zero import missed_energies, share_out
from potfit.train.setup.extent import Extent

KEPT = "starting potential"
# eV per atom. A potential may miss new frames by this much without a change of the method.
SAME_ZERO = 0.15


def member_model(start: Potential) -> Model:
    """The model of the potential, or of each of its members."""
    return start.members[0].model


def starting_references(start: Potential, train: Dataset, settings: Settings) -> References:
    """For the old elements and then the new. Given energies and isolated atoms replace old ones."""
    found, old = reference_energies(train, settings.reference_energies), start.reference_energies
    energies, origins = dict(old), dict.fromkeys(old, KEPT)
    for number, origin in found.origins.items():
        if number not in old or origin in ("given", "isolated atom"):
            energies[number], origins[number] = found.energies[number], origin
        elif origin == "least squares" and REFERENCES not in settings.frozen:
            origins[number] = origin
    for number, energy in checked_references(settings.reference_energies or {}).items():
        if number in old:
            energies[number], origins[number] = energy, "given"
    return References(energies, origins)


def adapt(
    start: Potential, loader: Loader, extent: Extent, references: References, shift_unit: float
) -> tuple[Model, dict[str, Any], References]:
    """The model, its parameters as `Objective` has them, and references that suit the new data.

    What the potential misses of the new energies is fitted per element. It goes into the reference
    energy where that is free, and where that was replaced, into the energy of bonded atoms.
    """
    elements, ensemble = loader.elements, start.abilities.members > 1
    own = start.params["model"] if ensemble else start.params
    model, own = add_elements(
        member_model(start), own, elements, extent.closest, _least(start, loader, extent)
    )
    dtype = loader.edges.vectors.dtype
    shifts = np.zeros((len(start.members), len(elements)) if ensemble else len(elements), dtype)
    free = np.array([origin == "least squares" for origin in references.origins.values()])
    if ensemble:
        shifts[:, : len(start.elements)] = start.params["shifts"]
        shifts *= free | [origin == KEPT for origin in references.origins.values()]
        grown = Potential(
            Ensemble(model, len(shifts)), {"model": own, "shifts": shifts}, dtype=dtype.name
        )
    else:
        grown = Potential(model, own, dtype=dtype.name)
    params = {
        "model": grown.params["model"] if ensemble else grown.params,
        "shifts": shifts / dtype.type(shift_unit),
    }

    old, energies = start.reference_energies, references.energies
    moved = [z for z in elements if abs(energies[z] - old.get(z, np.inf)) > 1e-3]
    loose = {*moved, *np.array(elements)[free].tolist()}
    if not loose or not np.isfinite(loader.data.energies).any():
        return model, params, references
    fixed = {number: 0.0 for number in elements if number not in loose}
    data, missed = loader.data, missed_energies(grown, loader)
    # Where the formulas leave a choice, the new elements take it and the old ones stay.
    firsts = share_out(data, missed, fixed | dict.fromkeys(old, 0.0))
    missed = missed - data.compositions() @ list(firsts.values())
    misses = {z: firsts[z] + rest for z, rest in share_out(data, missed, fixed).items()}
    energies = {
        number: energy + (misses.get(number, 0.0) if is_free else 0.0)
        for (number, energy), is_free in zip(energies.items(), free, strict=True)
    }
    pinned = {z: misses.get(z, 0.0) for z in moved if references.origins[z] != "least squares"}
    references = References(energies, references.origins)
    _require_one_zero(data, old, references, pinned)
    return _add_binding(model, pinned), params, references


def known_distances(model: Model, count: int) -> np.ndarray:
    """(count, count) Å: the shortest distances that a fit built the model for, or infinity."""
    known, own = np.full((count, count), np.inf), abilities_of(model).shortest
    known[: len(own), : len(own)] = own
    return known


def _add_binding(model: Any, changes: Mapping[int, float]) -> Model:
    """More energy for bonded atoms, in eV by atomic number, if the first term is a network."""
    abilities = abilities_of(model)
    if abilities.form == "sum":
        return dataclasses.replace(
            model, terms=(_add_binding(model.terms[0], changes), *model.terms[1:])
        )
    if abilities.network is not model or not changes:
        return model
    pairs = zip(model.elements, model.binding_energies or (0.0,) * len(model.elements), strict=True)
    binding = tuple(energy + round(changes.get(number, 0.0), 3) for number, energy in pairs)
    return dataclasses.replace(model, binding_energies=binding)


def zero_shift(
    data: Dataset, old: Mapping[int, float], new: Mapping[int, float], binding: Mapping[int, float]
) -> float:
    """eV per atom by which new reference energies and changes of the binding move the frames."""
    changes = [new[z] + binding.get(z, 0) - old[z] if z in old else 0 for z in data.elements]
    return float(np.abs(data.compositions() @ changes).sum() / len(data.numbers))


def _least(start: Potential, loader: Loader, extent: Extent) -> np.ndarray:
    """(elements,) the least coordination of the old and the new data."""
    least, network = extent.least.copy(), start.abilities.network
    if network is not None and network.least_coordination:
        count, before = len(network.elements), extent.shortest.copy()
        before[:count, :count] = np.divide(network.closest, CLOSEST_SHARE)
        # Closer pairs in the new data make every bond count for less.
        change = (
            extent.coordination.sum() / coordinations(loader.edges, loader.species, before).sum()
        )
        old = (min(change, 1) * np.array(network.least_coordination)).round(1)
        least[:count] = np.minimum(least[:count], old)
    return least


def _require_one_zero(
    data: Dataset, old: Mapping[int, float], new: References, binding: Mapping[int, float]
) -> None:
    """Raise if bonded atoms have moved to another zero, which absent elements cannot follow."""
    absent = [z for z in old if z not in data.elements and new.origins[z] == KEPT]
    shift = zero_shift(data, old, new.energies, binding)
    if absent and shift > SAME_ZERO:
        symbols = ", ".join(chemical_symbols[number] for number in absent)
        raise PotfitError(
            f"The new energies are {shift:.2f} eV per atom from those of the potential, so they "
            f"count from another zero. The new data have no {symbols}, which would stay on the old "
            f"one. Add frames with {symbols}, or give each one's lone atom on the new zero in "
            "reference_energies. If the zero is the same, add reference_energies to frozen."
        )
