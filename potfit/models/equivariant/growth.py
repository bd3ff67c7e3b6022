"""Giving a fitted network further elements."""

import dataclasses
from typing import Any

import numpy as np
from ase.data import covalent_radii

from potfit.data.elements import cohesive_energies
from potfit.models.basis.lengths import as_lengths

BY_ELEMENT = ("pair_gains", "neighbor_gains", "embedding", "element_biases")


def adapted_network(
    model: Any, params: Any, elements: tuple[int, ...], nearest: np.ndarray, least: np.ndarray
) -> tuple[Any, Any]:
    """As `add_elements`. A new element starts as a copy of the old one that is closest in size."""
    count, changes = len(model.elements), dict[str, Any]()
    if model.closest:
        nearest[:count, :count] = np.minimum(nearest[:count, :count], model.closest)
        changes["closest"] = as_lengths(nearest)
    if model.least_coordination:
        changes["least_coordination"] = tuple(least.tolist())
    if len(elements) == count:
        return dataclasses.replace(model, **changes), params
    radii = covalent_radii[list(elements)]
    donors = np.abs(radii[:, None] - radii[:count]).argmin(axis=1)
    donors[:count] = np.arange(count)
    rows = dict.fromkeys(BY_ELEMENT, donors) | {"pair_gains": np.append(donors, donors + count)}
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
    changes |= {"elements": elements, "binding_energies": tuple(binding.tolist())}
    return dataclasses.replace(model, **changes), params
