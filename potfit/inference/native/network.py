"""A network's weights as source/network.hpp reads them, with all constant factors folded in."""

import itertools
import math
from collections.abc import Iterator
from typing import Any

import numpy as np

from potfit.models import Equivariant
from potfit.models.basis import sphere
from potfit.models.basis.lengths import CLOSEST_SHARE
from potfit.models.equivariant.network import BINDING_STEEPNESS

# Channels are padded with zeros to whole vectors of the widest instructions.
_LANES = 16
_NONE = np.zeros((0, 0, 0))


def network_arrays(model: Equivariant, params: Any) -> Iterator[Any]:
    """`params` are in float64."""
    count, params = len(model.elements), model.scaled_by_element(params)
    yield from (model.cutoff, model.radial_functions, model.fade_power)
    yield from (model.closest or np.zeros((count, count)), CLOSEST_SHARE, BINDING_STEEPNESS)
    yield from (
        own or np.zeros(count) for own in (model.binding_energies, model.least_coordination)
    )
    yield from (2 * model.channels, model.layers)
    radial = _radial_weights(model, params["radial"])
    for layer in range(model.layers):
        yield from _layer_arrays(model, params[f"layer_{layer}"], radial)


def harmonics_arrays(order: np.ndarray) -> Iterator[Any]:
    """For harmonics that are stored in this order (components,)."""
    degree = math.isqrt(len(order)) - 1
    norms = np.zeros((degree + 1, degree + 1))
    for m, n in itertools.combinations_with_replacement(range(degree + 1), 2):
        norms[n, m] = math.sqrt((2 if m else 1) * (2 * n + 1) / math.perm(n + m, 2 * m))
    yield from (sphere.component_degrees(degree)[order], np.argsort(order), norms)


def _radial_weights(model: Equivariant, weights: Any) -> np.ndarray:
    """(pairs of elements, radial functions, channels)."""
    own, other = np.split(weights["pair_gains"], 2)
    gains = (1 + own[:, None] + other) * (1 + weights["neighbor_gains"])
    damping = np.exp(-model.radial_damping * np.arange(model.radial_functions) ** 2)
    basis = (
        _scaled(weights["basis"]) * damping[:, None] / (0.6 * math.sqrt(model.typical_neighbors))
    )
    return basis * gains.reshape(-1, 1, model.channels)


def _layer_arrays(model: Equivariant, weights: Any, radial: np.ndarray) -> Iterator[Any]:
    channels, hidden = model.channels, 2 * model.channels
    degree = len(weights["sums"]) - 1
    order, sent_order = _by_class(degree), _by_class(model.message_degree)
    places, damping = np.argsort(order), np.exp(-model.angular_damping * np.arange(degree + 1))

    sums, embedding = _scaled(weights["sums"]), weights.get("embedding", np.zeros((0, channels)))
    names = ("first_factor", "second_factor", "third_factor")
    factors = np.concatenate([_scaled(weights[name]) for name in names], axis=2)
    if "radial" in weights:
        filters = radial @ np.concatenate(_scaled(weights["radial"]), axis=1)
    else:
        filters, sums = radial, sums * damping[:, None, None]
    if "radial" not in weights and len(radial) == 1 and model.radial_functions < channels:
        # With one element, the factors are linear in the few sums of the plain basis.
        filters, sums = np.eye(model.radial_functions), radial @ sums
        factors, factor_embedding = sums @ factors, embedding @ factors[0]
    else:
        filters, sums = _pad(filters, None, channels), _pad(sums, channels, None)
        factors, factor_embedding = _pad(factors, channels, None), _NONE
    yield from harmonics_arrays(order)
    yield from (filters, channels + -channels % _LANES, 1 / (len(order) * channels))
    yield from (_pad(own, None, channels) for own in (sums, embedding, factors, factor_embedding))

    lengths = np.sqrt(np.repeat([1, *range(1, 2 * degree + 2, 2)], channels))
    yield _pad(_scaled(weights["invariants"]) / lengths[:, None], channels, hidden)
    yield _pad(weights["element_biases"], None, hidden)
    yield _pad(model.energy_scale * _scaled(weights["readout"]).T, None, hidden)
    yield _pad(_scaled(weights.get("gates", np.zeros((hidden, 0)))), hidden, channels)
    if "messages" in weights:
        yield from (_pad(_scaled(weights["messages"]), channels, channels), places[sent_order])
    else:
        yield from (_NONE, ())

    yield model.products
    for name in ["product", *(f"product_{number}" for number in range(2, model.products + 1))]:
        yield from grid_arrays(len(weights[name]) - 1, degree)
        yield _pad(_scaled(weights[name]) / model.products, channels, channels)

    table = sphere.couplings(*[degree] * 3) if "radial" in weights else np.zeros((0,) * 4)
    output, path, harmonic, sent = terms = np.nonzero(table)
    yield places[output] * table.shape[1] + path
    yield places[harmonic] * len(order) + places[sent]
    yield table[terms] * damping[sphere.component_degrees(degree)[harmonic]]


def _classes(degree: int) -> np.ndarray:
    """(components,) with the bits 1, 2 and 4 set for a harmonic that is odd in x, y and z."""
    degrees = sphere.component_degrees(degree)
    orders = np.arange(len(degrees)) - degrees * (degrees + 1)
    return (orders + (orders < 0)) % 2 + 2 * (orders < 0) + 4 * ((degrees + orders) % 2)


def _by_class(degree: int) -> np.ndarray:
    """(components,) the order in which the engine stores them."""
    return np.argsort(_classes(degree), kind="stable")


def grid_arrays(degree: int, stored_degree: int) -> Iterator[Any]:
    """For products up to `degree` of features that have more. source/grid.hpp explains them."""
    values, weights = sphere.grid(max(degree, 1), 3 * degree)
    points, classes = values[:, [3, 1, 2]], _classes(degree)
    in_octant = (points > -1e-9).all(axis=1)
    values, weights = values[in_octant, : len(classes)], weights[in_octant]
    # A harmonic that is odd along an axis is zero in the plane across it.
    axes = (points[in_octant] > 1e-9) @ [1, 2, 4]
    kinds, owners = np.nonzero(np.arange(8)[:, None] & ~axes == 0)
    counts = np.bincount(classes, minlength=8)
    table = np.zeros((len(kinds), counts.max()))
    for row, (kind, point) in enumerate(zip(kinds, owners, strict=True)):
        table[row, : counts[kind]] = values[point, classes == kind]
    yield from (np.searchsorted(np.sort(_classes(stored_degree)), range(8)), counts)
    yield from (np.searchsorted(kinds, range(9)), table)
    yield from (np.bincount(owners), np.argsort(owners, kind="stable"), weights / (degree + 1))


def _scaled(weights: np.ndarray) -> np.ndarray:
    return weights / math.sqrt(weights.shape[-2])


def _pad(array: np.ndarray, rows: int | None, columns: int | None) -> np.ndarray:
    """With zeros after each run of so many rows and of so many columns."""
    for axis, run in ((-2, rows), (-1, columns)):
        if run:
            ends = np.arange(run, array.shape[axis] + 1, run)
            array = np.insert(array, np.repeat(ends, -run % _LANES), 0, axis)
    return array
