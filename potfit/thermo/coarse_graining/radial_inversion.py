"""`invert_radial`: a pair potential to start from, for a radial distribution."""

import itertools
from collections.abc import Sequence
from typing import Annotated

import jax
import jax.numpy as jnp
import numpy as np
import pydantic
from ase import units

from potfit.exceptions import PotfitError
from potfit.models import PairSpline
from potfit.models.basis.lengths import as_lengths
from potfit.models.beads.model import BeadModel
from potfit.models.beads.repulsion import Repulsion
from potfit.models.beads.topology import Topology
from potfit.potential import Potential
from potfit.runtime import precision, prepare_runtime
from potfit.support.validation import Positive, validated
from potfit.thermo.observables.histograms import numbers_of
from potfit.thermo.observables.targets import RadialDistribution

# Below this, the logarithm of a measured distribution is noise.
_LEAST_VALUE = 0.02
_POINTS = 400


@validated
def invert_radial(
    topology: Topology,
    distributions: RadialDistribution | Sequence[RadialDistribution],
    temperature: Positive,
    cutoff: Positive,
    knots: Annotated[int, pydantic.Field(ge=4)] = 32,
) -> Potential:
    """Splines that follow −kT ln g(r), on a wall where g vanishes. `difftre` refines them.

    >>> distances = np.linspace(2, 8, 61)
    >>> measured = thermo.RadialDistribution(distances, np.exp(-((3.4 / distances) ** 12)))
    >>> start = thermo.invert_radial(thermo.Topology(["A"], [40]), measured, 90, cutoff=7)

    Args:
        topology: Beads without bonds.
        distributions: One for all pairs, or one for each pair of names.
        temperature: K.
        cutoff: Å.
        knots: Of each spline.
    """
    if topology.bonds:
        raise PotfitError(
            "invert_radial is for beads without bonds. Use make_priors and add_model."
        )
    listed = [distributions] if isinstance(distributions, RadialDistribution) else distributions
    count, thermal = len(topology.elements), units.kB * temperature
    pairs = {
        pair: _distribution_for(topology, listed, pair)
        for pair in itertools.combinations_with_replacement(range(count), 2)
    }
    starts = np.zeros((count, count))
    for (first, second), own in pairs.items():
        starts[first, second] = starts[second, first] = _onset(own, cutoff)
    wall = Repulsion(topology.elements, float(starts.max()), as_lengths(starts), 10 * thermal)
    spline = PairSpline(topology.elements, cutoff, knots, as_lengths(starts))

    weights = np.zeros((count, count, knots))
    prepare_runtime()
    for (first, second), own in pairs.items():
        distances = np.linspace(starts[first, second], cutoff, _POINTS)
        values = np.maximum(np.interp(distances, own.distances, own.values, right=1), _LEAST_VALUE)
        with precision("float64"):
            basis = jax.jit(spline._basis)(first, second, jnp.asarray(distances))
        whole = np.linalg.lstsq(np.asarray(basis), -thermal * np.log(values))[0]
        weights[first, second] = weights[second, first] = whole / 2
    params = [{}, {"weights": weights.reshape(count, -1)}]
    return Potential(BeadModel(topology, (wall, spline)), params)


def _distribution_for(
    topology: Topology, listed: Sequence[RadialDistribution], pair: tuple[int, ...]
) -> RadialDistribution:
    wanted = [topology.elements[species] for species in pair]
    for own in sorted(listed, key=lambda own: own.pair is None):
        if own.pair is None or sorted(numbers_of(own.pair, 2, topology.types)) == wanted:
            return own
    names = [list(topology.types)[species] for species in pair]
    raise PotfitError(f"There is no distribution for the pair {'-'.join(names)}. Give one.")


def _onset(distribution: RadialDistribution, cutoff: float) -> float:
    """Å, where it first rises above noise."""
    grid = np.linspace(0.2, 0.9 * cutoff, 10 * _POINTS)
    risen = np.interp(grid, distribution.distances, distribution.values, left=0) > _LEAST_VALUE
    if not risen.any():
        raise PotfitError(f"The distribution is zero up to the cutoff of {cutoff:g} Å. Raise that.")
    return round(float(grid[risen.argmax()]), 2)
