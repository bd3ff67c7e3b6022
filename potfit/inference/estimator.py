"""`Estimator`: from features or an ensemble's spread to eV/Å, and its arrays in a potential."""

import dataclasses
import hashlib
import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from potfit.data.elements import chemical_symbols
from potfit.exceptions import PotfitError
from potfit.graph import Graph
from potfit.graph.edges import Edges
from potfit.inference.predictions import Readings
from potfit.inference.scale import Scale
from potfit.models.basis.lengths import bond_orders, coordinations
from potfit.potential import Potential
from potfit.support.wording import counted

GROUP = "uncertainty"
# What the arrays mean. Those of another version count as absent, and can be made again.
_VERSION = 1
# Where no limit is stored, it is that of this score: a distance from training, or a spread in eV/Å.
_FAR_DISTANCE, _LARGE_SPREAD = 12.5, 0.3
# Where a network gives way to plain bonds, its features and its members all agree, although none of
# them knows. An atom reaches the limit once it lacks this share of the least coordination.
_LONELY_SHARE = 0.25
# More features than this are projected at random, which keeps squared lengths to about 12%.
MOST_DIRECTIONS = 128
# The prior, in atoms' worth of each standardised feature's variance.
_RIDGE = 0.1
# A feature that hardly varies is measured against its own size, and against the others' spread.
_SMALLEST_OWN_SPREAD, _SMALLEST_SPREAD = 1e-3, 1e-4


class Whitening(NamedTuple):
    """Attributes:
    mean: (features,).
    matrix: (features, directions).
    """

    mean: np.ndarray
    matrix: np.ndarray

    def __call__(self, features: np.ndarray) -> np.ndarray:
        """(atoms, directions). The squared length is about 1 for atoms like those of training."""
        return (features - self.mean) @ self.matrix


@dataclasses.dataclass(frozen=True)
class Estimator:
    """Attributes:
    whitenings: For each element, or None if training had no atom of it.
    scale: From scores to eV/Å.
    frames: How many frames the scale was fitted to.
    held_out: Whether those were validation frames, and not training frames.
    limit: eV/Å. An atom with more has left the conditions of training.
    network: The potential's, if it has one.
    by_distance: For an ensemble, a scale and a limit that need only its first member's features.
    """

    whitenings: Sequence[Whitening | None]
    scale: Scale
    frames: int = 0
    held_out: bool = True
    limit: float = math.inf
    network: Any = None
    by_distance: tuple[Scale, float] | None = None

    def __call__(self, readings: Readings, coordinates: np.ndarray | None = None) -> np.ndarray:
        """(atoms,) eV/Å. Infinite for an element that the training frames lacked."""
        uncertainty = self.scale(self.scores(readings, coordinates), readings.species)
        if not self.per_loneliness:
            return uncertainty
        lonely = _loneliness(self.network, readings) * self.per_loneliness
        return np.maximum(uncertainty, lonely.astype(uncertainty.dtype))

    @property
    def per_loneliness(self) -> float:
        """eV/Å, the least uncertainty of an atom that lacks all of the least coordination."""
        if self.network is None or not self.network.least_coordination or math.isinf(self.limit):
            return 0.0
        return self.limit / _LONELY_SHARE

    def coordinates(self, readings: Readings) -> np.ndarray:
        """(atoms, directions) the whitened features."""
        width = next(own.matrix.shape[1] for own in self.whitenings if own is not None)
        coordinates = np.zeros((len(readings.species), width), np.float32)
        for species in np.unique(readings.species).tolist():
            if (whitening := self.whitenings[species]) is not None:
                atoms = readings.species == species
                coordinates[atoms] = whitening(readings.features[atoms])
        return coordinates

    def scores(self, readings: Readings, coordinates: np.ndarray | None = None) -> np.ndarray:
        """(atoms,) the spread of the members' forces, or else the distance from training."""
        if readings.members > 1:
            scores = np.sqrt(readings.forces.var(axis=0, ddof=1).mean(axis=1))
        elif (scores := readings.distances) is None:
            if coordinates is None:
                coordinates = self.coordinates(readings)
            variances = np.einsum("ad,ad->a", coordinates, coordinates, dtype=np.float64)
            scores = np.sqrt(_share_with_neighbors(variances, readings.edges, readings.owned))
        unknown = np.array([whitening is None for whitening in self.whitenings])
        return np.where(unknown[readings.species] | np.isnan(scores), np.inf, scores)

    def arrays(self, dtype: str) -> dict[str, np.ndarray]:
        """What `scores_on_graph` needs, with a leading axis of elements."""
        some = next(own for own in self.whitenings if own is not None)
        means, matrices = zip(*(own or some for own in self.whitenings), strict=True)
        found: dict[str, Any] = {"means": means, "matrices": matrices}
        if self.per_loneliness:
            found["least"] = self.network.least_coordination
            found["shortest"] = self.network.abilities.shortest
        return {name: np.array(own, dtype) for name, own in found.items()}

    def attach_to(self, potential: Potential) -> Potential:
        """A copy of the potential that carries this estimator."""
        arrays = {
            "version": np.array(_VERSION),
            "parameters": _digest(potential),
            "factors": self.scale.factors,
            "exponent": np.array(self.scale.exponent),
            "frames": np.array(self.frames),
            "held_out": np.array(int(self.held_out)),
            "limit": np.array(self.limit),
        }
        if self.by_distance is not None:
            (factors, exponent), limit = self.by_distance
            arrays["by_distance"] = np.array([*factors, exponent, limit])
        for number, whitening in zip(potential.elements, self.whitenings, strict=True):
            if whitening is not None:
                arrays |= {f"mean_{number}": whitening.mean, f"matrix_{number}": whitening.matrix}
        return potential.attach(GROUP, arrays)


def scores_on_graph(
    arrays: dict[str, Any], features: Any, graph: Graph, cutoff: float
) -> tuple[Any, Any]:
    """In jax, the `distances` and the `loneliness` of readings, each (atoms,)."""
    species, lengths = graph.species, graph.distances
    centered = features - arrays["means"][species]
    by_element = jax.lax.map(lambda own: ((centered @ own) ** 2).sum(axis=1), arrays["matrices"])
    variances = by_element[species, jnp.arange(len(species))]
    weights = graph.sum_edges(lengths**-4)
    around = graph.sum_edges(lengths**-4 * variances[graph.neighbors])
    distances = jnp.sqrt((variances + jnp.where(weights > 0, around / weights, variances)) / 2)
    if "least" not in arrays:
        return distances, None
    shortest = arrays["shortest"][species[graph.centers, None], species[graph.neighbors]]
    found = graph.sum_edges(bond_orders(lengths, shortest, cutoff))
    return distances, _lacking(found, arrays["least"][species])


def _lacking(coordination: Any, least: Any) -> Any:
    return (coordination > 0) * (least - coordination).clip(0) / least.clip(1e-6)


def _loneliness(network: Any, readings: Readings) -> np.ndarray:
    """(atoms,) the share of the least coordination that each lacks; 0 without any neighbor."""
    if readings.loneliness is not None:
        return readings.loneliness
    least = np.array(network.least_coordination)[readings.species]
    found = coordinations(readings.edges, readings.species, network.abilities.shortest)
    return _lacking(found, least)


def _share_with_neighbors(variances: np.ndarray, edges: Edges, owned: int | None) -> np.ndarray:
    """An atom's force is the gradient of its near neighbors' energies as much as of its own.

    Its own variance stands in for those of the atoms after the first `owned`.
    """
    if not len(edges.neighbors):
        return variances
    nearness = 1 / np.einsum("ek,ek->e", edges.vectors, edges.vectors)
    weights = nearness * nearness
    bonded = edges.neighbor_counts > 0
    starts = edges.first_edges[bonded]
    around, others = variances.copy(), edges.others
    if owned is not None:
        others = np.where(others < owned, others, edges.centers)
    around[bonded] = np.add.reduceat(weights * variances[others], starts)
    around[bonded] /= np.add.reduceat(weights, starts)
    return (variances + around) / 2


def stored_estimator(potential: Potential) -> Estimator | None:
    """The estimator that the potential carries, unless it was made for other parameters."""
    arrays = potential.attached(GROUP)
    if arrays.get("version") != _VERSION or (arrays["parameters"] != _digest(potential)).any():
        return None
    whitenings = [
        Whitening(arrays[f"mean_{z}"], arrays[f"matrix_{z}"]) if f"mean_{z}" in arrays else None
        for z in potential.elements
    ]
    scale = Scale(arrays["factors"], float(arrays["exponent"]))
    score = _LARGE_SPREAD if potential.abilities.members > 1 else _FAR_DISTANCE
    limit = float(arrays.get("limit", scale.factors.max() * score**scale.exponent))
    frames, held_out = int(arrays["frames"]), bool(arrays["held_out"])
    stored = arrays.get("by_distance")
    by_distance = None if stored is None else (Scale(stored[:-2], stored[-2]), float(stored[-1]))
    network = potential.abilities.network
    return Estimator(whitenings, scale, frames, held_out, limit, network, by_distance)


def domain_estimator(potential: Potential) -> Estimator | None:
    """The one for a domain of an MD code. It lacks whole forces, and so an ensemble's spread."""
    estimator = stored_estimator(potential)
    if estimator is None or potential.abilities.members == 1:
        return estimator
    if estimator.by_distance is None:
        return None
    scale, limit = estimator.by_distance
    return dataclasses.replace(estimator, scale=scale, limit=limit)


def require_estimator(potential: Potential) -> Estimator:
    """As `stored_estimator`, but the lack of one is an error that says how to add it."""
    estimator = stored_estimator(potential)
    if estimator is None:
        raise PotfitError(describe_uncertainty(potential))
    return estimator


def has_uncertainty(potential: Potential) -> bool:
    """Whether the potential carries a calibrated uncertainty.

    >>> potfit.uncertainty.has_uncertainty(potfit.load("run"))
    True
    """
    return stored_estimator(potential) is not None


def uncertainty_limit(potential: Potential) -> float | None:
    """eV/Å, above which the calculator warns; None for a potential without uncertainty.

    >>> potfit.uncertainty.uncertainty_limit(potfit.load("run")) > 0
    True
    """
    estimator = stored_estimator(potential)
    return None if estimator is None else estimator.limit


def can_have_uncertainty(potential: Potential) -> bool:
    """Whether it is an ensemble, or its model shows its last layer."""
    return potential.abilities.members > 1 or bool(potential.abilities.features)


def describe_uncertainty(potential: Potential) -> str:
    """A sentence or two: where the potential's uncertainty comes from, or how to add one.

    >>> sentence = potfit.uncertainty.describe_uncertainty(potfit.load("run"))
    """
    if not can_have_uncertainty(potential):
        return (
            "The potential has no uncertainty, since its model has no method "
            "energies_and_features. Add one, or fit an ensemble."
        )
    estimator = stored_estimator(potential)
    if estimator is None:
        return (
            "The potential has no uncertainty yet. Add it with: potfit calibrate POTENTIAL "
            "TRAINING_FILE..., or in Python with potfit.calibrate(potential, train)."
        )
    source = "the ensemble's spread" if potential.abilities.members > 1 else "the last layer"
    frames = counted(
        estimator.frames, "validation frame" if estimator.held_out else "training frame"
    )
    text = f"The force uncertainty comes from {source}, calibrated on {frames}."
    text += f" Its limit is {estimator.limit:.3g} eV/Å."
    if not estimator.held_out:
        text += (
            " It underestimates the errors of new frames, so calibrate it on validation frames "
            "with forces."
        )
    pairs = zip(potential.elements, estimator.whitenings, strict=True)
    if unknown := [chemical_symbols[number] for number, own in pairs if own is None]:
        text += f" It is infinite for {', '.join(unknown)}, which the training frames lacked."
    return text


def _digest(potential: Potential) -> np.ndarray:
    """(32,) bytes that change with the parameters, but not with the precision they are run in."""
    digest = hashlib.sha256(repr((potential.elements, potential.cutoff)).encode())
    for leaf in jax.tree.leaves(potential.params):
        digest.update(leaf.astype("<f4").tobytes())
    return np.frombuffer(digest.digest(), np.uint8)


def fit_whitening(features: np.ndarray) -> Whitening:
    """From the features (atoms, features) of one or more atoms, in float64.

    A squared length is then the variance of a Bayesian linear model's prediction for that atom.
    """
    from scipy.linalg import cholesky, solve_triangular

    atoms, count = features.shape
    centered = features.astype(np.float64)
    mean = centered.mean(axis=0)
    centered -= mean
    spreads = np.maximum(centered.std(axis=0), _SMALLEST_OWN_SPREAD * np.abs(mean))
    varying = spreads > 0
    typical = float(np.median(spreads[varying])) if varying.any() else 1.0
    spreads = np.maximum(spreads, _SMALLEST_SPREAD * typical)

    scaled = centered[:, varying] / spreads[varying]
    covariance = (scaled.T @ scaled + _RIDGE * np.eye(varying.sum())) / atoms
    directions = _directions(count)
    # What was zero throughout training, such as a spline below the shortest bond, has the prior.
    matrix = directions * np.sqrt(atoms / _RIDGE) / typical
    if varying.any():
        solved = solve_triangular(cholesky(covariance), directions[varying])
        matrix[varying] = solved / spreads[varying, None]
    # The features are no more precise than float32, and it halves the cost of an MD step's share.
    return Whitening(mean.astype(np.float32), (matrix / np.sqrt(count)).astype(np.float32))


def _directions(count: int) -> np.ndarray:
    """(count, directions), which keeps the length of a row vector exactly or on average."""
    if count <= MOST_DIRECTIONS:
        return np.eye(count)
    bits = np.random.PCG64(0).random_raw((count, MOST_DIRECTIONS)) >> np.uint64(63)
    return (2.0 * bits - 1) / np.sqrt(MOST_DIRECTIONS)
