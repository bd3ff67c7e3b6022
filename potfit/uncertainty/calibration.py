"""`calibrate`: giving a potential its uncertainty and the shortest distances of its training."""

import hashlib
import math
from typing import Any

import numpy as np

from potfit.data import Dataset, read
from potfit.data.dataset import join, runs_of_frames
from potfit.data.kinds import fine_kinds
from potfit.data.labels import FORCES
from potfit.exceptions import PotfitError
from potfit.graph.edges import dataset_edges, dataset_species
from potfit.graph.packing import shuffled
from potfit.graph.shapes import frame_work
from potfit.inference.estimator import (
    GROUP,
    Estimator,
    can_have_uncertainty,
    describe_uncertainty,
    fit_whitening,
)
from potfit.inference.evaluator import Evaluator, compile_seconds, work_per_second
from potfit.inference.predictions import Readings
from potfit.inference.scale import Scale, choose_limit, fit_scale
from potfit.models.beads.model import require_bead_frames
from potfit.potential import Potential, PotentialLike, as_potential
from potfit.support.validation import Seconds, validated
from potfit.uncertainty.distances import TrainingDistances, shortest_distances

_VALIDATION = "validation_frames"
_LEAST_SECONDS = 1.5
# Beyond these, more atoms no longer change a covariance or a quantile.
_MOST_TRAINING_ATOMS, _MOST_VALIDATION_ATOMS = 30_000, 10_000
# The neighbor search gets through this much work in a second, and may take this share of the time.
_SEARCHED_PER_SECOND, _SEARCH_SHARE = 5e6, 0.3


@validated
def calibrate(
    potential: PotentialLike,
    train: Any,
    valid: Any = None,
    seconds: Seconds | None = None,
) -> Potential:
    """A copy of the potential with a force uncertainty. Energies and forces stay as they are.

    It also learns the shortest training distance of each pair of elements, for `check`.

    >>> potential = potfit.calibrate("run", "train.xyz", valid="test.xyz")
    >>> potfit.uncertainty.has_uncertainty(potential)
    True

    Args:
        potential: A potential, or the path of its file.
        train: The frames that it was fitted to: a data set, or anything that `potfit.read` takes.
        valid: Frames with forces that it was not fitted to. By default, those of `train` that its
            fit held out. With none, training frames stand in, and the uncertainty is too small.
        seconds: About what it may take on two idle cores. The work follows from this number and
            no clock, so the result repeats. If it is given, a potential that cannot get an
            uncertainty, for lack of time or otherwise, is returned without one.
    """
    potential, named = as_potential(potential), valid is not None
    train, valid = split_for_calibration(potential, read(train), valid, seconds is None)
    if named and not potential.attached(_VALIDATION):
        potential = potential.attach(_VALIDATION, {"digests": _digests(valid[:10_000])})
    for data in (train, valid):
        require_bead_frames(potential.topology, data)
        dataset_species(data, potential.elements)

    allowed = math.inf if seconds is None else seconds
    order = _priority(train)
    work_per_atom = _work_per_atom(potential, train[train.first_frames(order, 500)])
    searched = max(_SEARCH_SHARE * allowed, 0.05) * _SEARCHED_PER_SECOND / work_per_atom
    potential = _measure_distances(potential, train, order, searched).attach_to(potential)
    potential = potential.attach(GROUP, {})

    spare = allowed - compile_seconds(potential)
    spare -= min(searched, len(train.numbers)) * work_per_atom / _SEARCHED_PER_SECOND
    # A third is left for the covariances, and for padding.
    atoms = 2 / 3 * spare * work_per_second(potential) / work_per_atom
    if not can_have_uncertainty(potential):
        obstacle = describe_uncertainty(potential)
    elif not (FORCES.counts_in(valid).any() or FORCES.counts_in(train).any()):
        obstacle = "No frame has forces, so there are no errors to calibrate on. Give some."
    elif allowed < _LEAST_SECONDS or atoms < min(len(train.numbers), 500):
        obstacle = "There is too little time to calibrate the uncertainty."
    else:
        return _fit_estimator(potential, train, valid, order, atoms).attach_to(potential)
    if seconds is None:
        raise PotfitError(obstacle)
    return potential


def split_for_calibration(
    potential: Potential, train: Dataset, valid: Any, look_for_copies: bool = True
) -> tuple[Dataset, Dataset]:
    """Training and validation frames, from the arguments of `calibrate`."""
    if valid is None:
        train, valid = split_as_fitted(potential, train)
    else:
        valid = read(valid)
        if look_for_copies:
            train = _set_aside(train, _digests(valid))[0]
    if not len(train):
        raise PotfitError("There are no training frames besides the validation frames. Give them.")
    return train, valid


def split_as_fitted(potential: Potential, data: Dataset) -> tuple[Dataset, Dataset]:
    """The frames that the potential's fit did not validate on, and those that it did."""
    return _set_aside(data, potential.attached(_VALIDATION).get("digests"))


def _fit_estimator(
    potential: Potential, train: Dataset, valid: Dataset, order: np.ndarray, atoms: float
) -> Estimator:
    """From about this many atoms. `order` is that in which training frames are taken."""
    held_out = bool(FORCES.counts_in(valid).any())
    if held_out:
        valid = valid[FORCES.counts_in(valid)]
        candidates = shuffled(len(valid), np.random.PCG64(0))
        valid = valid[valid.first_frames(candidates, min(atoms / 2, _MOST_VALIDATION_ATOMS))]
    else:
        # The frames that stand in are kept out of the covariances, as validation frames are.
        candidates = order[FORCES.counts_in(train)[order]][::-1][: max(len(train) // 10, 1)]
        chosen = train.first_frames(candidates, min(atoms / 2, _MOST_VALIDATION_ATOMS))
        valid = train[chosen]
        if len(train) > 1:
            order = order[~np.isin(order, chosen)]
    room = min(max(atoms - len(valid.numbers), atoms / 2), _MOST_TRAINING_ATOMS)
    sample = train[order[: max(len(train.first_frames(order, room)), _covering(train, order))]]

    both = join([sample, valid])
    readings, _ = Evaluator(potential.without_dispersion(), features=True).frames(
        potential.loader_for(both, ()), roomy=True
    )
    species = readings.species
    trained = np.arange(len(species)) < len(sample.numbers)
    finite = np.isfinite(readings.features).all(axis=1) & np.isfinite(readings.forces).all((0, 2))
    by_element = [trained & finite & (species == own) for own in range(len(potential.elements))]
    whitenings = [
        fit_whitening(readings.features[own]) if own.any() else None for own in by_element
    ]

    errors = readings.forces.mean(axis=0) - both.forces
    usable = ~trained & np.isfinite(errors).any(axis=1) & (both.atom_weights > 0)
    if not usable.any() or not any(own.any() for own in by_element):
        raise PotfitError("The potential's forces are not finite, so it cannot be calibrated.")
    unscaled = Estimator(whitenings, Scale(np.ones(len(whitenings)), 1.0))

    def scaled(own: Readings) -> tuple[Scale, float]:
        scores = unscaled.scores(own)
        if not (known := usable & np.isfinite(scores)).any():
            raise PotfitError("The validation frames have only elements that training lacks.")
        scale = fit_scale(scores[known], species[known], errors[known], len(whitenings))
        return scale, choose_limit(scale(scores, species), both.forces)

    (scale, limit), by_distance = scaled(readings), None
    if readings.members > 1 and potential.members[0].abilities.features:
        first = {name: values[:1] for name, values in readings.by_member.items()}
        by_distance = scaled(readings._replace(by_member=first))
    return Estimator(whitenings, scale, len(valid), held_out, limit, by_distance=by_distance)


def _measure_distances(
    potential: Potential, train: Dataset, order: np.ndarray, atoms: float
) -> TrainingDistances:
    """From about this many atoms. Half are in the frames with the largest forces, which tell of
    the closest pairs."""
    frames = np.arange(len(train))
    if atoms < len(train.numbers):
        sizes = np.fmax.reduceat(np.abs(train.forces).max(axis=1), train.offsets[:-1])
        strongest = np.argsort(-np.nan_to_num(sizes), kind="stable")
        frames = np.union1d(*(train.first_frames(own, atoms / 2) for own in (order, strongest)))
    shortest: dict[tuple[int, int], float] = {}
    for part in (train[frames[run]] for run in runs_of_frames(train.atom_counts[frames])):
        edges = dataset_edges(part, potential.cutoff, np.float32)
        for pair, length in shortest_distances(edges, part.numbers).items():
            shortest[pair] = min(length, shortest.get(pair, math.inf))
    return TrainingDistances(shortest, len(frames) == len(train))


def _priority(data: Dataset) -> np.ndarray:
    """All frames in a seeded order, which begins with each element and then each kind."""
    order = shuffled(len(data), np.random.PCG64(0))
    present = (data.compositions() > 0)[order]
    ranks = np.full(len(data), 2)
    ranks[np.unique(fine_kinds(data).codes[order], return_index=True)[1]] = 1
    ranks[present.argmax(axis=0)] = 0
    return order[np.argsort(ranks, kind="stable")]


def _covering(data: Dataset, order: np.ndarray) -> int:
    """How many frames, taken in this order, it takes to meet every element that they hold."""
    return int((data.compositions()[order] > 0).argmax(axis=0).max()) + 1


def _work_per_atom(potential: Potential, sample: Dataset) -> float:
    edges = dataset_edges(sample, potential.cutoff, np.float32)
    return float(frame_work(edges).sum()) / len(sample.numbers)


def _set_aside(data: Dataset, digests: np.ndarray | None) -> tuple[Dataset, Dataset]:
    """The frames that have none of these digests, and those that have."""
    if digests is None or not len(digests):
        return data, data[:0]
    held = np.isin(_digests(data), digests)
    return data[~held], data[held]


def _digests(data: Dataset) -> np.ndarray:
    """(frames,) numbers by which a geometry is known again, in whatever file."""
    rounded = np.round(data.positions, 4).astype("<f4") + 0.0
    cells = np.round(data.cells, 4).astype("<f4") + 0.0
    numbers = data.numbers.astype(np.uint8)
    spans = map(slice, data.offsets[:-1].tolist(), data.offsets[1:].tolist())
    digests = (
        hashlib.sha256(rounded[span].tobytes() + numbers[span].tobytes() + cell.tobytes()).digest()
        for span, cell in zip(spans, cells, strict=True)
    )
    return np.frombuffer(b"".join(digest[:8] for digest in digests), "<i8")
