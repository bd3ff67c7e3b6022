"""The equations of a data set, a few frames at a time."""

import math
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from potfit.data.labels import ENERGY, FORCES, LABELS, STRESS, Label, loss_targets
from potfit.graph.batch import Loader
from potfit.inference.evaluator import Evaluator
from potfit.models import Model, Sum
from potfit.models.protocol import abilities_of
from potfit.models.sum import plain_terms
from potfit.potential import Potential
from potfit.train.linear.design import design_for

_ATOMS_AT_ONCE = 48


class Rows(NamedTuple):
    """One equation for each label that exists.

    Attributes:
        matrix: (unknowns, labels), what a change of each unknown adds to each label.
        misses: (labels,) the label less the prediction before any change.
        weights: (labels,) those of the frames and atoms.
    """

    matrix: np.ndarray
    misses: np.ndarray
    weights: np.ndarray


class Anchors(NamedTuple):
    """Made-up frames, which count so little that they decide only what the labels leave open.

    Attributes:
        dilute: Frames on the way to lone atoms, with energies for the linear terms alone.
        mixed: Alloys, whose labels are to be those of a strongly regularised solution.
    """

    dilute: Loader | None = None
    mixed: Loader | None = None


def linear_terms(model: Model, params: Any = None) -> list[tuple[Any, Any]]:
    """Those of its `plain_terms` that are `Linear`."""
    return [(term, own) for term, own in plain_terms(model, params) if abilities_of(term).linear]


class Equations:
    """The unknowns are the changes of each linear term's weights, and then of each element's
    reference energy. The other terms of the model stay as they are."""

    def __init__(self, model: Model, params: Any) -> None:
        terms, linear = plain_terms(model, params), linear_terms(model, params)
        self._designs = [design_for(term) for term, _ in linear]
        self._start = np.concatenate([np.ravel(own["weights"]) for _, own in linear])
        self._others = None
        if others := [(term, own) for term, own in terms if not abilities_of(term).linear]:
            models, own_params = zip(*others, strict=True)
            self._others = Evaluator(Potential(Sum(models), list(own_params), {}, "float64"))

    def __call__(self, loader: Loader) -> Iterator[tuple[int, dict[str, Rows]]]:
        """The number of frames, and their rows by the name of the target in the loss."""
        data, elements = loader.data, np.arange(len(loader.elements))
        labels = loader.by_label
        if self._others is not None:
            known = self._others(data).by_label
            labels = {own.name: labels[own.name] - known[own.name] for own in LABELS}
        firsts = np.flatnonzero(np.diff(data.offsets[:-1] // _ATOMS_AT_ONCE, prepend=-1)).tolist()
        for first, stop in zip(firsts, [*firsts[1:], len(data)], strict=True):
            frames, atoms = slice(first, stop), slice(data.offsets[first], data.offsets[stop])
            parts = [design(loader, first, stop) for design in self._designs]
            matrix = np.concatenate([*parts, np.zeros((len(elements), parts[0].shape[1]))])
            energies, forces, stresses = np.split(matrix, [stop - first, 6 * (first - stop)], 1)
            present = loader.species[atoms] == elements[:, None]
            starts = data.offsets[frames] - atoms.start
            energies[-len(elements) :] = np.add.reduceat(present, starts, axis=1, dtype=float)
            stresses /= np.repeat(loader.volumes[frames], 6)
            matrices: dict[Label, Any] = {ENERGY: energies, FORCES: forces, STRESS: stresses}
            rows = {}
            for target, quantity in loss_targets(LABELS).items():
                label, sizes = quantity.label, data.atom_counts[frames]
                own = atoms if label.per_atom else frames
                rows[target] = self._rows(
                    matrices[label] / sizes if quantity.over_atoms else matrices[label],
                    quantity.of(labels[label.name][own], sizes),
                    np.repeat(loader.weights[label.name][own], math.prod(label.shape)),
                )
            yield stop - first, rows

    def _rows(self, matrix: np.ndarray, labels: np.ndarray, weights: np.ndarray) -> Rows:
        known = np.isfinite(labels.ravel())
        if not known.all():
            matrix = matrix[:, known]
        misses = labels.ravel()[known] - self._start @ matrix[: len(self._start)]
        return Rows(matrix, misses, weights[known])
