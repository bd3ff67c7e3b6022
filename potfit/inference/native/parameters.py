"""Which terms the engine can run, and their parameters as source/engine.cpp reads them."""

import dataclasses
import itertools
from collections.abc import Callable, Iterator
from typing import Any

import jax
import numpy as np

from potfit.inference.estimator import Estimator
from potfit.inference.native.network import harmonics_arrays, network_arrays
from potfit.inference.pairs import pair_function
from potfit.models import ACE, EAM, ZBL, Equivariant, PairSpline, Sum, eam
from potfit.models.ensemble import Ensemble
from potfit.models.protocol import abilities_of
from potfit.models.sum import plain_terms
from potfit.models.zbl import SCREENING_TERMS, zbl_constants
from potfit.neighbors.lattice import COINCIDENCE
from potfit.potential import Potential

# A table is so fine because a pair's switch has a kink in its force. It takes 1 MB.
_TABLE_POINTS, _MOST_TABULATED_ELEMENTS = 2**16, 16


def split(potential: Potential) -> tuple[Potential | None, Potential | None]:
    """The potential's first terms, which only jax can run, and the rest, which the engine can.

    Either may be None. Bonded priors are such first terms.
    """
    model: Any = potential.model
    members = potential.abilities.members
    member = model.member if members > 1 else model
    if can_run(member):
        return None, potential
    if (form := abilities_of(member).form) not in ("sum", "beads"):
        return potential, None
    # With bonds, the terms that are only pairs skip the excluded ones.
    stays = [
        not can_run(term) or (form == "beads" and abilities_of(term).only_pairs)
        for term in member.terms
    ]
    if (first := len(stays) - stays[::-1].index(True)) == len(stays):
        return potential, None

    def part(own: Any, terms: slice, shift: float) -> Potential:
        params = potential.params
        if members == 1:
            return Potential(own, params[terms], {}, potential.dtype)
        params = {"model": params["model"][terms], "shifts": shift * params["shifts"]}
        return Potential(Ensemble(own, members), params, {}, potential.dtype)

    front = dataclasses.replace(member, terms=member.terms[:first])
    return part(front, slice(first), 0), part(Sum(member.terms[first:]), slice(first, None), 1)


def is_costly(potential: Potential) -> bool:
    """Whether it has a term that jax takes about as long to compile as the whole engine takes."""
    return any(
        type(term) in (Equivariant, ACE) for term, _ in plain_terms(potential.members[0].model)
    )


def feature_count(potential: Potential) -> int:
    """That of one member."""
    member = potential.members[0]
    counts: dict[type, Callable[[Any, Any], int]] = {
        Equivariant: lambda model, _: 2 * model.channels * model.layers,
        PairSpline: lambda _, params: params["weights"].shape[1],
        EAM: lambda _, params: params["pair"].shape[1] + params["embedding"].shape[1],
        ACE: lambda _, params: params["weights"].shape[1],
    }
    terms = plain_terms(member.model, member.params)
    return sum(counts[type(term)](term, own) for term, own in terms if type(term) in counts)


def parameters_of(
    potential: Potential, estimator: Estimator | None, references: bool = False
) -> np.ndarray:
    """One flat array in float64, for a potential that the engine can run whole.

    Args:
        references: Whether the energies include the reference energies.
    """
    arrays = [potential.cutoff, potential.abilities.reach]
    arrays += _uncertainty_arrays(estimator, len(potential.elements))
    arrays.append(potential.abilities.members)
    zero = np.array(list(potential.reference_energies.values())) * (not references)
    for member in potential.members:
        terms = plain_terms(
            member.model, jax.tree.map(lambda own: own.astype(float), member.params)
        )
        arrays += [np.array(list(member.reference_energies.values())) - zero, len(terms)]
        for term, params in terms:
            kind, write = _TERMS.get(type(term), _TABLE)
            arrays += [kind, *write(term, params)]
    return packed(arrays)


def packed(arrays: list[Any]) -> np.ndarray:
    """Numbers and arrays of up to three axes, as source/reader.hpp reads them."""
    shaped = [np.array(array, float, ndmin=3) for array in arrays]
    return np.concatenate([part for array in shaped for part in (array.shape, array.ravel())])


def can_run(model: Any) -> bool:
    """A subclass may compute something else than its parent, so only the exact class counts."""

    def is_table(term: Any) -> bool:
        own = abilities_of(term)
        few = len(term.elements) <= _MOST_TABULATED_ELEMENTS
        return own.form == "pairs" and few and not (own.features or own.labels)

    known = all(type(term) in _TERMS or is_table(term) for term, _ in plain_terms(model))
    return known and not abilities_of(model).inputs


def _uncertainty_arrays(estimator: Estimator | None, count: int) -> list[Any]:
    if estimator is None:
        return [(), (), (), ()]
    shape = next(own.matrix.shape for own in estimator.whitenings if own is not None)
    means, matrices = np.zeros((count, shape[0])), np.zeros((count, *shape))
    for species, whitening in enumerate(estimator.whitenings):
        if whitening is not None:
            means[species], matrices[species] = whitening
    network = estimator.network
    if network is None or not network.least_coordination:
        return [means, matrices, (), np.zeros(count)]
    return [means, matrices, network.abilities.shortest, network.least_coordination]


def _core_arrays(model: ZBL, _: Any) -> list[Any]:
    ranges = np.array(model.ranges)
    widths = ranges - np.array(model.exact or ranges / 2)
    return [ranges, widths, *zbl_constants(model.elements), SCREENING_TERMS]


def _table_arrays(model: Any, params: Any) -> list[Any]:
    count, function = len(model.elements), pair_function([(model, params)])
    distances = np.geomspace(COINCIDENCE, model.cutoff, _TABLE_POINTS)
    step = np.log(model.cutoff / COINCIDENCE) / (_TABLE_POINTS - 1)
    pairs = itertools.product(range(count), repeat=2)
    tables = np.array([function(own, other, distances) for own, other in pairs])
    tables[:, 1] *= -step * distances
    return [np.full((count, count), model.cutoff), COINCIDENCE, step, tables.swapaxes(1, 2)]


def _spline_arrays(model: Any, weights: np.ndarray) -> list[Any]:
    count = len(model.elements)
    halves, closest = weights.reshape(count, count, -1), model.closest or np.zeros((count, count))
    return [model.cutoff, model.starts, closest, halves + halves.swapaxes(0, 1)]


def _pair_spline_arrays(model: PairSpline, params: Any) -> list[Any]:
    return [*_spline_arrays(model, params["weights"]), (), (), 0, 0]


def _eam_arrays(model: EAM, params: Any) -> Iterator[Any]:
    yield from _spline_arrays(model, eam.PAIR_UNIT * params["pair"])
    yield model.density_roots(params) / np.sqrt(model.typical_density)
    yield from (eam.STARTING_EMBEDDING + params["embedding"], eam.HIGHEST_DENSITY, eam.SATURATION)


def _ace_arrays(model: ACE, params: Any) -> Iterator[Any]:
    count, components = len(model.elements), len(model.basis.radial_counts) ** 2
    # Each element of the neighbors gets columns of its own.
    radial = np.einsum("abwn,bc->abwcn", model.radial_coefficients, np.eye(count))
    waves, width = radial.shape[2], radial.shape[4]
    functions, harmonics = model.used_functions()
    places = ((harmonics * count + np.arange(count)[:, None]) * width + functions).ravel()
    terms, one = model.polynomials.terms, components * count * width
    yield from (model.cutoff, *harmonics_arrays(np.arange(components)))
    yield from (radial.reshape(count * count, waves, -1), params["weights"])
    yield np.concatenate([own.functions for own in terms])
    yield np.concatenate([own.coefficients for own in terms])
    yield np.concatenate(
        [
            np.pad(
                places[own.factors], [(0, 0), (0, 4 - own.factors.shape[1])], constant_values=one
            )
            for own in terms
        ]
    )


# Each with its number in `read_term` of source/engine.cpp.
_TABLE = (2, _table_arrays)
_TERMS: dict[type, tuple[int, Callable[[Any, Any], Any]]] = {
    Equivariant: (0, network_arrays),
    ZBL: (1, _core_arrays),
    PairSpline: (3, _pair_spline_arrays),
    EAM: (3, _eam_arrays),
    ACE: (4, _ace_arrays),
}
