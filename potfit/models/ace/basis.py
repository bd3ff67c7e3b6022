"""The basis of ACE: its radial functions, and the invariant products of their neighbor sums."""

import dataclasses
import functools
import itertools
from collections.abc import Iterator
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from potfit.models.ace import basis as radial
from potfit.models.basis import sphere
from potfit.models.basis.lengths import Lengths
from potfit.models.basis.linear import Polynomials, Products

# A function's level is the sum over its factors of these weights. The lowest levels are taken.
_RADIAL_LEVEL, _ANGULAR_LEVEL, _FACTOR_LEVEL = 3, 2, 6
_MANY_BODY_RADIAL = 10
WAVES = 40
COUNT = 16


class Factor(NamedTuple):
    """The 2l + 1 sums over the neighbors of a species of a radial function times harmonics."""

    degree: int
    radial: int
    species: int

    @property
    def level(self) -> int:
        return _RADIAL_LEVEL * self.radial + _ANGULAR_LEVEL * self.degree + _FACTOR_LEVEL


class Function(NamedTuple):
    """A product of factors, contracted with `coupling`, which has an axis of 2l + 1 for each."""

    factors: tuple[Factor, ...]
    coupling: np.ndarray


@dataclasses.dataclass(frozen=True)
class Basis:
    """Attributes:
    functions: Those of two bodies first.
    radial_counts: For each degree l, the radial functions that go with it.
    """

    functions: tuple[Function, ...]
    radial_counts: tuple[int, ...]

    @functools.cached_property
    def polynomials(self) -> Polynomials:
        """The functions of an edge are ordered by l, by radial function and by m."""
        widths = [2 * l + 1 for l, count in enumerate(self.radial_counts) for _ in range(count)]  # noqa: E741
        blocks = np.cumsum([0, *widths])
        firsts = np.cumsum([0, *self.radial_counts])
        by_order: dict[int, list[tuple[np.ndarray, ...]]] = {}
        for index, (factors, coupling) in enumerate(self.functions):
            starts = [f.species * blocks[-1] + blocks[firsts[f.degree] + f.radial] for f in factors]
            components, values = distinct_terms(factors, coupling)
            terms = np.full(len(values), index), values, components + starts
            by_order.setdefault(len(factors), []).append(terms)
        merged = (
            Products(*map(np.concatenate, zip(*own, strict=True))) for own in by_order.values()
        )
        return Polynomials(len(self.functions), tuple(merged), tuple(blocks.tolist()))

    def covariance(self, likeness: np.ndarray) -> np.ndarray:
        """(functions, functions) of weights that shrink with their level.

        Functions that differ only in the elements of their factors are correlated, by the
        `likeness` (elements, elements) of each factor's two elements.
        """
        families: dict[tuple[tuple[int, int], ...], list[int]] = {}
        for index, (factors, _) in enumerate(self.functions):
            families.setdefault(tuple(factor[:2] for factor in factors), []).append(index)
        covariance = np.zeros((len(self.functions),) * 2)
        for family, indices in families.items():
            factors, couplings = zip(*(self.functions[index] for index in indices), strict=True)
            species, stacked = np.array(factors)[..., 2], np.array(couplings)
            flat, swaps = stacked.reshape(len(indices), -1), _swaps(family)
            total = sum(
                flat
                @ stacked.transpose(0, *np.add(axes, 1)).reshape(flat.shape).T
                * likeness[species[:, None], species[:, axes]].prod(axis=2)
                for axes in swaps
            )
            # A function stands for each distinct order of its elements.
            scales = np.array([len(_swaps(own)) * sum(f.level for f in own) for own in factors])
            covariance[np.ix_(indices, indices)] = len(swaps) * total / np.outer(scales, scales)
        return covariance


@functools.cache
def build_basis(elements: int, size: int, body_order: int, max_degree: int) -> Basis:
    """All functions of two bodies, and as many whole levels of the others as fit into `size`."""
    grid = itertools.product(range(max_degree + 1), range(_MANY_BODY_RADIAL), range(elements))
    choices = sorted(itertools.starmap(Factor, grid), key=lambda factor: factor.level)
    many_body: list[Function] = []
    for level in range((body_order - 1) * choices[-1].level + 1):
        found = [
            Function(factors, coupling)
            for order in range(2, body_order)
            for factors in map(tuple, map(sorted, _products(choices, order, level)))
            for coupling in _couplings(_pattern(factors))
        ]
        if len(many_body) + len(found) > size:
            break
        many_body += found
    pairs = [
        Function((Factor(0, index, species),), np.ones(1))
        for species in range(elements)
        for index in range(radial.COUNT)
    ]
    functions = (*pairs, *sorted(many_body, key=lambda function: len(function.factors)))
    used = {factor for function in functions for factor in function.factors}
    degrees = range(max(used).degree + 1)
    counts = (max((f.radial + 1 for f in used if f.degree == own), default=0) for own in degrees)
    return Basis(functions, tuple(counts))


def distinct_terms(
    factors: tuple[Factor, ...], coupling: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """The components (terms, order) and coefficients (terms,) of the products that count.

    Equal factors commute, so their components are put in rising order and their terms added up.
    """
    components = np.argwhere(np.abs(coupling) > 1e-12)
    values = coupling[tuple(components.T)]
    for factor in set(factors):
        same = [axis for axis, other in enumerate(factors) if other == factor]
        components[:, same] = np.sort(components[:, same], axis=1)
    summed = np.zeros_like(coupling)
    np.add.at(summed, tuple(components.T), values)
    components = np.argwhere(np.abs(summed) > 1e-12)
    return components, summed[tuple(components.T)]


def _products(choices: list[Factor], order: int, level: int) -> Iterator[tuple[Factor, ...]]:
    """Each multiset of `order` of the choices, which rise in level, that has just this level."""
    for index, factor in enumerate(choices):
        if order * factor.level > level:
            return
        if order > 1:
            for rest in _products(choices[index:], order - 1, level - factor.level):
                yield factor, *rest
        elif factor.level == level:
            yield (factor,)


def _pattern(factors: tuple[Factor, ...]) -> tuple[Factor, ...]:
    """All that the couplings depend on: the degrees, and which factors are equal."""
    return tuple(Factor(factor.degree, factors.index(factor), 0) for factor in factors)


@functools.cache
def _couplings(factors: tuple[Factor, ...]) -> list[np.ndarray]:
    """Independent invariants, each an average over the sphere of a product of harmonics.

    With four factors, the product of the first two is first projected onto one degree.
    """
    degrees = [factor.degree for factor in factors]
    if sum(degrees) % 2 or 2 * max(degrees) > sum(degrees):
        return []
    if len(degrees) < 4:
        candidates = [_gaunt(*degrees)]
    else:
        first, second = degrees[:2]
        candidates = [
            np.tensordot(_gaunt(first, second, middle), _gaunt(middle, *degrees[2:]), axes=1)
            for middle in range(abs(first - second), first + second + 1, 2)
        ]
    found: list[np.ndarray] = []
    for candidate in candidates:
        candidate = sum(map(candidate.transpose, _swaps(factors)), 0 * candidate)
        for earlier in found:
            candidate = candidate - np.vdot(earlier, candidate) * earlier
        if (length := np.linalg.norm(candidate)) > 1e-8:
            found.append(candidate / length)
    return found


@functools.cache
def _swaps(factors: tuple[tuple[int, ...], ...]) -> list[tuple[int, ...]]:
    """The permutations that exchange only equal factors."""
    return [
        axes
        for axes in itertools.permutations(range(len(factors)))
        if all(factors[axis] == factor for axis, factor in zip(axes, factors, strict=True))
    ]


@functools.cache
def _gaunt(*degrees: int) -> np.ndarray:
    """The average of each product of harmonics of these degrees."""
    values, product = sphere.grid(max(degrees), sum(degrees))
    for degree in degrees:
        own = values[:, degree**2 : (degree + 1) ** 2]
        product = product[..., None] * np.expand_dims(own, tuple(range(1, product.ndim)))
    return product.sum(axis=0)


def waves(distances: jax.Array, cutoff: float) -> jax.Array:
    """(...,) Å -> (..., WAVES): (1 − Tₖ(1 − 2 (1 − r/r꜀)²)) / 2 for k from 1, in closed form."""
    angles = jnp.arcsin(jnp.maximum(1 - distances / cutoff, 0))
    return jnp.sin(angles[..., None] * np.arange(1, WAVES + 1).astype(distances.dtype)) ** 2


@functools.cache
def coefficients(starts: Lengths, cutoff: float) -> np.ndarray:
    """(elements, elements, WAVES, COUNT), from the waves to each pair's radial functions.

    They follow cosines that spend their nodes between the pair's start and the cutoff, more of them
    at short distances, and that level off further in. So they stay bounded where there is no data,
    as polynomials would not.
    """
    angles = (np.arange(400) + 0.5) * np.pi / 800
    basis = np.sin(angles[:, None] * np.arange(1, WAVES + 1)) ** 2
    distances = cutoff * (1 - np.sin(angles))
    relative = distances / np.array(starts)[..., None]
    resolution = 1 / relative / (1 + (0.8 / relative) ** 8) * np.cos(angles)
    phases = np.cumsum(resolution[..., ::-1], axis=-1)[..., ::-1]
    phases *= np.pi / phases[..., :1]
    envelope = (1 - (distances / cutoff) ** 2) ** 2
    wanted = np.cos(phases[..., None] * np.arange(COUNT)) * envelope[:, None]
    return np.linalg.pinv(basis) @ wanted
