"""Giving a fitted network further elements."""

import dataclasses
from collections.abc import Mapping
from typing import Any

import numpy as np
from ase.data import covalent_radii

from potfit.data.atom_energies import cohesive_energies
from potfit.data.elements import chemical_symbols
from potfit.exceptions import PotfitError
from potfit.models.ace import ACE
from potfit.models.basis.bonding import CLOSEST_SHARE
from potfit.models.basis.lengths import Lengths, as_lengths
from potfit.models.eam import EAM
from potfit.models.ensemble import Ensemble
from potfit.models.equivariant.network import Equivariant
from potfit.models.pair_spline import PairSpline
from potfit.models.protocol import Model
from potfit.models.sum import Sum
from potfit.models.zbl import ZBL, core_for

_BY_ELEMENT = ("neighbor_gains", "embedding", "element_biases")


def network_of(model: Model) -> Equivariant | None:
    """The first network in a sum or an ensemble, or the model itself if it is one."""
    if isinstance(model, Sum | Ensemble):
        parts = model.terms if isinstance(model, Sum) else [model.member]
        return next(filter(None, map(network_of, parts)), None)
    return model if isinstance(model, Equivariant) else None


def known_distances(model: Model, count: int) -> np.ndarray:
    """(count, count) Å: the shortest distances that a fit built the model for, or infinity."""
    known = np.full((count, count), np.inf)
    if isinstance(model, Sum):
        return np.min([known_distances(term, count) for term in model.terms], axis=0)
    starts: Any = model.starts if isinstance(model, ACE | EAM | PairSpline) else ()
    if isinstance(model, Equivariant):
        starts = np.divide(model.closest, CLOSEST_SHARE)
    if len(starts):
        known[: len(starts), : len(starts)] = starts
    return known


def add_elements(
    model: Model, params: Any, elements: tuple[int, ...], nearest: Lengths, least: np.ndarray
) -> tuple[Model, Any]:
    """A model that gives the same results for the old elements, and its parameters.

    A new element starts as a copy of the old one that is closest in covalent radius.

    Args:
        params: NumPy arrays, which may have a leading axis of ensemble members.
        elements: The model's atomic numbers, followed by the new ones.
        nearest: (elements, elements) Å, where the core should begin for the old and the new data. A
            network comes to see down to these, so that it can learn closer pairs than it knew.
        least: (elements,) the least coordination in those data, which it likewise comes to see.
    """
    count = len(model.elements)
    if type(model) is Sum or (isinstance(model, Sum) and len(elements) > count):
        pairs = zip(model.terms, params, strict=True)
        grown = [add_elements(term, own, elements, nearest, least) for term, own in pairs]
        return Sum(tuple(term for term, _ in grown)), [own for _, own in grown]
    closest = np.minimum(nearest, model.cutoff)
    if isinstance(model, ZBL):
        old = closest[:count, :count]
        old[:] = np.minimum(old, model.ranges) if model.exact else model.ranges
        if as_lengths(closest) == model.ranges:
            return model, params
        if model.exact:
            return core_for(elements, model.cutoff, as_lengths(closest)), params
        return ZBL(elements, model.cutoff, as_lengths(closest)), params
    changes: dict[str, Any] = {}
    if isinstance(model, Equivariant | EAM | PairSpline) and model.closest:
        closest[:count, :count] = np.minimum(closest[:count, :count], model.closest)
        changes["closest"] = as_lengths(closest)
    if isinstance(model, Equivariant) and model.least_coordination:
        changes["least_coordination"] = tuple(least.tolist())
    if len(elements) == count:
        return (dataclasses.replace(model, **changes) if changes else model), params  # type: ignore[type-var]
    if not isinstance(model, Equivariant):
        symbols = ", ".join(chemical_symbols[number] for number in elements[count:])
        raise PotfitError(
            f"The data have {symbols}, which the {type(model).__name__} model that the fit starts "
            "from cannot be given. Leave those frames out, or fit from scratch."
        )
    radii = covalent_radii[list(elements)]
    donors = np.abs(radii[:, None] - radii[:count]).argmin(axis=1)
    donors[:count] = np.arange(count)
    rows = dict.fromkeys(_BY_ELEMENT, donors) | {"pair_gains": np.append(donors, donors + count)}
    params = {
        group: {
            name: values.take(rows[name], axis=-2) if name in rows else values
            for name, values in weights.items()
        }
        for group, weights in params.items()
    }
    binding = np.array(model.binding_energies or (0.0,) * count)[donors]
    if model.least_coordination:
        binding[count:] = -cohesive_energies(elements[count:])
    return dataclasses.replace(
        model, elements=elements, binding_energies=tuple(binding.tolist()), **changes
    ), params


def add_binding(model: Model, changes: Mapping[int, float]) -> Model:
    """The model with more energy, in eV by atomic number, for the atoms that have neighbors.

    A model without a network is returned as it is.
    """
    if isinstance(model, Sum):
        return Sum((add_binding(model.terms[0], changes), *model.terms[1:]))
    if not isinstance(model, Equivariant) or not changes:
        return model
    before = model.binding_energies or (0.0,) * len(model.elements)
    pairs = zip(model.elements, before, strict=True)
    binding = tuple(energy + round(changes.get(number, 0.0), 3) for number, energy in pairs)
    return dataclasses.replace(model, binding_energies=binding)
