"""The terms of a small linear potential, with the energy, forces and stress of each.

There are cubic splines of the distance for each pair of elements, and for each central element sums
over pairs of its bonds, weighted by powers of the cosine between them.
"""

import dataclasses
import itertools
from collections.abc import Iterator

import numpy as np
from ase.data import covalent_radii

from potfit.audit.sampling import Sample
from potfit.neighbors import lattice

_SPLINES = 12
# Reach, in typical bond lengths, and exponent of each weight of a bond.
_BOND_WEIGHTS = ((1.6, 2), (1.6, 4), (1.35, 2))
_POWERS = 5
_ANGULAR = len(_BOND_WEIGHTS) * _POWERS
_MOST_BONDS = 32
_PAIRS_AT_ONCE = 20_000
_VOIGT = ((0, 0), (1, 1), (2, 2), (1, 2), (0, 2), (0, 1))


@dataclasses.dataclass(frozen=True)
class AuditDesign:
    """What each term predicts with a coefficient of 1 eV.

    Attributes:
        energies: (frames, terms).
        forces: (atoms, 3, terms), float32.
        stresses: (frames, 6, terms); zero for a frame that can have none.
        bond_ratio: the median distance to the nearest neighbor, over the sum of covalent radii.
    """

    energies: np.ndarray
    forces: np.ndarray
    stresses: np.ndarray
    bond_ratio: float


@dataclasses.dataclass(frozen=True)
class _Terms:
    """For some pairs: the terms that each feeds (n, pairs), its share of their energy (n, pairs),
    and their gradients by its vector (3, n, pairs)."""

    pairs: np.ndarray
    columns: np.ndarray
    values: np.ndarray
    gradients: np.ndarray


def count_terms(elements: int) -> int:
    """The most terms that a set with this many elements has."""
    return elements * (elements + 1) // 2 * _SPLINES + elements * _ANGULAR


def design(sample: Sample) -> AuditDesign:
    """The design matrices of a sample that has at least one pair."""
    data = sample.data
    kinds = np.searchsorted(data.elements, data.numbers)
    lengths = np.linalg.norm(sample.vectors, axis=1)
    radii = covalent_radii[data.numbers]
    ratios = lengths / (radii[sample.centers] + radii[sample.others])
    firsts = np.flatnonzero(np.diff(sample.centers, prepend=-1))
    bond_ratio = float(np.median(np.minimum.reduceat(ratios, firsts)))

    low, high = np.sort([kinds[sample.centers], kinds[sample.others]], axis=0)
    codes = high * (high + 1) // 2 + low
    pair_kinds = (np.cumsum(np.bincount(codes) > 0) - 1)[codes]
    shortest = np.full(pair_kinds.max() + 1, 0.9 * sample.cutoff)
    np.minimum.at(shortest, pair_kinds, lengths)
    splines = len(shortest) * _SPLINES
    width = splines + len(data.elements) * _ANGULAR

    result = AuditDesign(
        np.zeros((len(data), width)),
        np.zeros((len(kinds), 3, width), dtype=np.float32),
        np.zeros((len(data), 6, width)),
        bond_ratio,
    )
    owners = data.frame_of_atom
    for pairs in _chunks(sample):
        radial = _spline_terms(sample, pairs, lengths[pairs], pair_kinds[pairs], shortest)
        _accumulate(result, radial, sample, owners, mirrored=True)
        bonds = pairs[ratios[pairs] < 1.6 * bond_ratio]
        if len(bonds):
            first_columns = splines + kinds[sample.centers[bonds]] * _ANGULAR
            angular = _angular_terms(sample, bonds, ratios[bonds] / bond_ratio, first_columns)
            _accumulate(result, angular, sample, owners, mirrored=False)
    possible = lattice.can_have_stress(data.cells, data.pbc)
    result.stresses[...] /= np.where(possible, lattice.volumes(data.cells), np.inf)[:, None, None]
    return result


def _chunks(sample: Sample) -> Iterator[np.ndarray]:
    """The pairs of a few whole frames at a time, so that temporary arrays stay in the cache."""
    starts = np.searchsorted(sample.centers, sample.data.offsets)
    cuts = starts[np.flatnonzero(np.diff(starts // _PAIRS_AT_ONCE, prepend=-1))]
    for start, stop in itertools.pairwise([*cuts, starts[-1]]):
        if stop > start:
            yield np.arange(start, stop)


def _spline_terms(
    sample: Sample, pairs: np.ndarray, lengths: np.ndarray, kinds: np.ndarray, shortest: np.ndarray
) -> _Terms:
    # Knots are even in the logarithm of the distance, and count from the cutoff inwards.
    density = (_SPLINES - 1e-6) / np.log(sample.cutoff / shortest)[kinds]
    place = np.maximum(np.log(sample.cutoff / lengths), 0) * density
    interval = place.astype(np.int64)
    t = place - interval
    s = 1 - t
    values = np.stack([s * s * s, 4 - 3 * t * t * (1 + s), 4 - 3 * s * s * (1 + t), t * t * t]) / 6
    slopes = np.stack([-s * s, t * (3 * t - 4), s * (4 - 3 * s), t * t]) / 2
    # The three splines that do not vanish at the cutoff are left out.
    splines = interval + np.arange(-3, 1)[:, None]
    inside = splines >= 0
    slopes *= inside * (-density / lengths**2)
    columns = kinds * _SPLINES + np.maximum(splines, 0)
    return _Terms(pairs, columns, values * inside, sample.vectors[pairs].T[:, None] * slopes)


def _angular_terms(
    sample: Sample, bonds: np.ndarray, stretches: np.ndarray, first_columns: np.ndarray
) -> _Terms:
    centers = sample.centers[bonds]
    order = np.lexsort([stretches, centers])
    slots = np.arange(len(bonds)) - np.searchsorted(centers, centers)
    keep = order[slots < _MOST_BONDS]
    bonds, stretches, slots = bonds[keep], stretches[keep], slots[slots < _MOST_BONDS]
    rows = np.cumsum(slots == 0) - 1
    lengths = np.linalg.norm(sample.vectors[bonds], axis=1)
    directions = sample.vectors[bonds] / lengths[:, None]

    reach, exponent = np.array(_BOND_WEIGHTS).T
    gaps = np.maximum(reach - stretches[:, None], 0) / (reach - 1)
    weights = gaps**exponent
    slopes = -exponent * gaps ** (exponent - 1) / (reach - 1) * (stretches / lengths)[:, None]

    def table(values: np.ndarray) -> np.ndarray:
        padded = np.zeros((rows[-1] + 1, slots.max() + 1, values.shape[1]))
        padded[rows, slots] = values
        return padded

    cosines = table(directions) @ table(directions).transpose(0, 2, 1)
    # Each weight alone, and along the three axes.
    pointed = table(np.hstack([weights, *(axis[:, None] * weights for axis in directions.T)]))
    places = rows * cosines.shape[1] + slots
    # Each bond pairs with the other bonds of its center, not with itself.
    power = np.tile(1 - np.eye(cosines.shape[1]), (len(cosines), 1, 1))
    # Bonds lie along the last axis, where NumPy's loops are long.
    weights, slopes, directions = (np.ascontiguousarray(x.T) for x in (weights, slopes, directions))
    values = np.empty((_POWERS, *weights.shape))
    gradients = np.zeros((3, *values.shape))
    for degree in range(_POWERS):
        products = (power @ pointed).reshape(-1, pointed.shape[2]).take(places, axis=0)
        sums, *pulled = np.ascontiguousarray(products.T).reshape(4, *weights.shape)
        values[degree] = weights * sums
        along = 2 * (slopes * sums - degree * values[degree] / lengths)
        gradients[:, degree] += directions[:, None] * along
        if degree + 1 < _POWERS:
            gradients[:, degree + 1] = pulled * (2 * (degree + 1) * weights / lengths)
            power *= cosines
    columns = first_columns[keep] + np.arange(_ANGULAR)[:, None]
    return _Terms(bonds, columns, values.reshape(_ANGULAR, -1), gradients.reshape(3, _ANGULAR, -1))


def _accumulate(
    result: AuditDesign, terms: _Terms, sample: Sample, owners: np.ndarray, mirrored: bool
) -> None:
    """Add terms to the matrices. If `mirrored`, a pair's reverse has the opposite gradient."""
    width = result.energies.shape[1]

    def add(target: np.ndarray, rows: np.ndarray, parts: list[np.ndarray], sign: float = 1) -> None:
        first, count = rows.min(), rows.max() - rows.min() + 1
        slots = ((rows - first) * width + terms.columns).ravel()
        for component, part in enumerate(parts):
            sums = np.bincount(slots, part.ravel(), count * width).reshape(count, width)
            target[first : first + count, component] += sign * sums

    centers, vectors = sample.centers[terms.pairs], sample.vectors[terms.pairs]
    add(result.energies[:, None], owners[centers], [terms.values])
    add(result.forces, centers, list(terms.gradients), 2 if mirrored else 1)
    if not mirrored:
        add(result.forces, sample.others[terms.pairs], list(terms.gradients), -1)
    if np.isfinite(sample.data.stresses).any():
        parts = [terms.gradients[a] * vectors[:, b] for a, b in _VOIGT]
        add(result.stresses, owners[centers], parts)
