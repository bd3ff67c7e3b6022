"""The uncertainty of a pool of frames, and `select`, which finds those most worth labelling."""

import dataclasses
import math
import operator
from typing import Any, NamedTuple

import numpy as np

from potfit.data import Dataset, read
from potfit.data.reading.keys import unused_label_keys
from potfit.exceptions import PotfitError
from potfit.inference.estimator import require_estimator
from potfit.inference.evaluator import Evaluator
from potfit.potential import PotentialLike, as_potential
from potfit.support.validation import Count, validated
from potfit.support.wording import spell_option

# An atom takes half a kilobyte. Of a larger pool, the most uncertain frames are the candidates.
_MOST_ATOMS = 400_000
# A frame with less than this share of its uncertainty left repeats those already chosen.
_REPEAT = 1e-4
# eV/Å, for an element that training lacked.
_LARGEST_UNCERTAINTY = 1e3


class Candidate(NamedTuple):
    """A frame's index, and its atoms' species, uncertainties and whitened features."""

    frame: int
    species: np.ndarray
    uncertainties: np.ndarray
    coordinates: np.ndarray

    @property
    def variances(self) -> np.ndarray:
        """(atoms,) each atom's share of the frame's mean squared uncertainty."""
        return np.minimum(self.uncertainties, _LARGEST_UNCERTAINTY) ** 2 / len(self.species)


def force_uncertainty(potential: PotentialLike, data: Any) -> np.ndarray:
    """(atoms,) eV/Å for all atoms of a data set in order: what the calculator gives for each.

    >>> potfit.uncertainty.force_uncertainty("run", atoms).shape
    (4,)

    Args:
        potential: A calibrated potential, or the path of its file.
        data: A data set, or anything that `potfit.read` takes. It needs no labels.
    """
    evaluator = Evaluator(as_potential(potential))
    estimator = require_estimator(evaluator.potential)
    parts = [estimator(evaluator.frames(loader)[0]) for _, loader in evaluator.parts(read(data))]
    return np.concatenate([np.zeros(0), *parts])


@validated
def select(
    potential: PotentialLike,
    pool: Any,
    count: Count,
    *,
    min_uncertainty: float | None = None,
    max_uncertainty: float | None = None,
    keep_labels: bool = False,
) -> Dataset:
    """The frames whose forces are most uncertain and that differ from each other, best first.

    They keep their fields, and gain the per-atom field "force_uncertainty". There are fewer than
    `count` if the rest are out of range or repeat a chosen frame.

    >>> len(potfit.select("run", "test.xyz", 2))
    2

    Args:
        potential: A calibrated potential, or the path of its file.
        pool: A data set, or anything that `potfit.read` takes. It needs no labels.
        count: How many frames to choose.
        min_uncertainty: eV/Å. Frames in which no atom has this much are known well enough.
        max_uncertainty: eV/Å. Frames in which an atom has more are too wild to be worth a label.
        keep_labels: Keep the pool's energies, forces and stresses. By default they are left out,
            since those of a trajectory are predictions, which must not be trained on.
    """
    low, high = min_uncertainty or 0.0, math.inf if max_uncertainty is None else max_uncertainty
    if not 0 <= low < high:
        raise PotfitError(
            f"Nothing lies between {spell_option('min_uncertainty', low)} and "
            f"{spell_option('max_uncertainty', high)}. Give forces in eV/Å, the lower as the first."
        )
    potential = as_potential(potential)
    estimator = require_estimator(potential)
    pool = read(pool)

    candidates: list[Candidate] = []
    evaluator = Evaluator(potential)
    for frames, loader in evaluator.parts(pool):
        readings, _ = evaluator.frames(loader)
        coordinates = estimator.coordinates(readings)
        uncertainties = estimator(readings, coordinates)
        # A frame for which the model gives no number cannot be compared with others.
        uncertainties[~np.isfinite(coordinates).all(axis=1)] = np.nan
        arrays = (readings.species, uncertainties, coordinates)
        by_frame = (np.split(array, readings.edges.first_atoms[1:]) for array in arrays)
        candidates += [
            Candidate(frame, *(array.copy() for array in own))
            for frame, *own in zip(frames.tolist(), *by_frame, strict=True)
            if low <= own[1].max() <= high
        ]
        candidates = _shortlist(candidates, count, 2 * _MOST_ATOMS)
    chosen = choose_different(_shortlist(candidates, count, _MOST_ATOMS), count)

    selected = pool[[candidate.frame for candidate in chosen]]
    if not keep_labels:
        selected = _without_labels(selected)
    column = np.fromiter(map(operator.attrgetter("uncertainties"), chosen), object, len(chosen))
    fields = selected.atom_fields | ({"force_uncertainty": column} if chosen else {})
    # Atoms that still had their calculator bring its older result as a field of the frame.
    others = {n: own for n, own in selected.frame_fields.items() if n != "force_uncertainty"}
    return dataclasses.replace(selected, atom_fields=fields, frame_fields=others)


def _without_labels(data: Dataset) -> Dataset:
    """Nor the fields that potfit or ASE would read as labels, such as "free_energy"."""

    def others(fields: dict[str, np.ndarray], per_atom: bool) -> dict[str, np.ndarray]:
        labels = {*unused_label_keys(fields, per_atom), "energies", "stresses"}
        return {name: column for name, column in fields.items() if name not in labels}

    return dataclasses.replace(
        data.with_labels({}),
        isolated_energies={},
        frame_fields=others(data.frame_fields, False),
        atom_fields=others(data.atom_fields, True),
    )


def _shortlist(candidates: list[Candidate], count: int, limit: int) -> list[Candidate]:
    """All if they have at most `limit` atoms, or else the most uncertain, twice `count` or more."""
    if sum(len(candidate.species) for candidate in candidates) <= limit:
        return candidates
    ranked = sorted(candidates, key=lambda candidate: -candidate.variances.sum())
    atoms = np.cumsum([len(candidate.species) for candidate in ranked])
    return ranked[: max(int(np.searchsorted(atoms, _MOST_ATOMS, side="right")), 2 * count)]


def choose_different(candidates: list[Candidate], count: int) -> list[Candidate]:
    """Take in turn the frame with the most uncertainty that no chosen atom accounts for.

    An atom keeps a share of its variance: its squared distance from the nearest chosen atom of its
    element, over that from the middle of the training atoms. So a copy keeps none, however it is
    turned or ordered.
    """
    if not candidates:
        return []
    sizes = [len(candidate.species) for candidate in candidates]
    owners = np.repeat(np.arange(len(candidates)), sizes)
    species = np.concatenate([candidate.species for candidate in candidates])
    variances = np.concatenate([candidate.variances for candidate in candidates])
    coordinates = np.concatenate([candidate.coordinates for candidate in candidates])
    members = {own: np.flatnonzero(species == own) for own in np.unique(species).tolist()}
    points = {own: coordinates[atoms] for own, atoms in members.items()}
    squares = np.einsum("ad,ad->a", coordinates, coordinates, dtype=np.float64)
    del coordinates

    kept, whole = np.ones(len(species)), np.bincount(owners, variances)
    chosen: list[int] = []
    while len(chosen) < count:
        gains = np.bincount(owners, variances * kept)
        gains[gains <= _REPEAT * whole] = -1
        gains[chosen] = -1
        if gains.max() < 0:
            break
        chosen.append(int(gains.argmax()))
        best = candidates[chosen[-1]]
        for own in np.unique(best.species).tolist():
            atoms, new = members[own], best.coordinates[best.species == own]
            distances = squares[atoms] + _nearest_less_square(points[own], new)
            # An element that training lacked has no coordinates, so no atom stands for another.
            shares = np.divide(
                distances, squares[atoms], out=np.ones(len(atoms)), where=squares[atoms] > 0
            )
            kept[atoms] = np.clip(shares, 0, kept[atoms])
    return [candidates[index] for index in chosen]


def _nearest_less_square(points: np.ndarray, others: np.ndarray) -> np.ndarray:
    """(points,) the least |point − other|² − |point|², in bounded memory."""
    least = np.full(len(points), np.inf)
    for part in np.array_split(others, math.ceil(len(others) / 64)):
        values = np.einsum("od,od->o", part, part)[:, None] - (2 * part) @ points.T
        least = np.minimum(least, values.min(axis=0))
    return least
