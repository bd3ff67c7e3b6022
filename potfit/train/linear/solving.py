"""From a linear model and data to its weights, with the regularisation that validates best."""

import collections
import dataclasses
import math
from collections.abc import Callable, Iterable, Mapping
from functools import partial
from typing import Any

import jax
import numpy as np
from scipy import linalg

from potfit.data import Dataset
from potfit.data.labels import ENERGY, LABELS, loss_targets
from potfit.exceptions import PotfitError
from potfit.graph.batch import Loader
from potfit.models import Model, Sum
from potfit.models.basis.linear import element_likeness
from potfit.runs.history import score_of, term_columns
from potfit.runtime import precision
from potfit.support.machine import host_memory
from potfit.support.wording import size
from potfit.train.linear.rows import Anchors, Equations, Rows, linear_terms
from potfit.train.settings.groups import POOLED_LOSS, BatchSettings, Settings
from potfit.train.settings.schema import Term
from potfit.train.settings.terms import term_weights

_TARGETS = loss_targets(LABELS)
# Shares of the weight of the labels. Dilute frames need only be right to some 0.1 eV for each atom.
_DILUTE_WEIGHT, _MIXED_WEIGHT = 5e-6, 0.02
# Weaker regularisation fits alloys at rest so closely that it wrecks them once they are hot.
_CAUTIOUS_STRENGTH = 1e-9
# Relative to the best determined direction. Below these, rounding in the equations would count.
STRENGTHS = tuple(float(f"{10 ** (-step / 2):.0e}") for step in range(8, 30))


# The solution holds this many float64 matrices of unknowns × unknowns at its peak, and the sum of
# the equations two such matrices and this many of unknowns × the labels of a frame.
_SQUARES_HELD, _ROWS_HELD = 7, 5


class NormalEquations:
    """Sums of products over weighted equations, in float64."""

    def __init__(self, unknowns: int) -> None:
        # Only the upper triangle is filled. The last column is that of the labels.
        self._products = np.zeros((unknowns + 1, unknowns + 1), order="F")
        self._count = 0

    def add(self, matrix: np.ndarray, labels: np.ndarray, weights: np.ndarray) -> None:
        """Add the equations `unknowns @ matrix = labels`; the matrix is (unknowns, labels)."""
        if len(labels):
            rows = np.concatenate([matrix, labels[None]]) * np.sqrt(weights)
            linalg.blas.dsyrk(1.0, rows.T, 1.0, self._products, trans=True, overwrite_c=True)
            self._count += int(np.count_nonzero(weights))

    def solve(
        self, spreads: list[np.ndarray], free: np.ndarray, strengths: tuple[float, ...]
    ) -> tuple[np.ndarray, np.ndarray]:
        """Solutions (strengths, unknowns), and their scores in generalised cross-validation.

        Args:
            spreads: Square matrices along a diagonal. The first unknowns are its product with a
                vector that is kept short.
            free: For each of the other unknowns, whether it is fitted. It is not regularised.
            strengths: The factors of that penalty, relative to the largest eigenvalue.
        """
        count = sum(map(len, spreads))
        products = self._products + np.triu(self._products, 1).T
        kept, unpenalised = np.r_[:count, -1], count + np.flatnonzero(free)
        across = products[np.ix_(unpenalised, kept)]
        # Compositions may leave the reference energies open; they then change the least.
        inverse = np.linalg.pinv(products[np.ix_(unpenalised, unpenalised)], 1e-12, hermitian=True)
        following = inverse @ across
        products = products[np.ix_(kept, kept)] - across.T @ following

        bounds = np.cumsum([0, *map(len, spreads)])
        blocks = list(zip(map(slice, bounds, bounds[1:]), spreads, strict=True))
        for part, smoothing in blocks:
            products[part] = smoothing.T @ products[part]
            products[:, part] = products[:, part] @ smoothing
        values, vectors = linalg.eigh(products[:count, :count], driver="evd")
        values, projected = np.maximum(values, 0), products[:count, -1] @ vectors
        damped = values + np.array(strengths)[:, None] * (values[-1] or 1.0)
        amounts = projected / damped

        solutions = np.zeros((len(strengths), count + len(free)))
        for part, smoothing in blocks:
            solutions[:, part] = amounts @ vectors[part].T @ smoothing.T
        solutions[:, unpenalised] = following[:, -1] - solutions[:, :count] @ following[:, :-1].T
        squares = products[-1, -1] - (amounts * (2 * projected - amounts * values)).sum(axis=1)
        spare = self._count - np.linalg.matrix_rank(inverse) - (values / damped).sum(axis=1)
        return solutions, np.maximum(squares, 0) / np.maximum(spare, 1e-3) ** 2


@dataclasses.dataclass(frozen=True)
class Solution:
    """Attributes:
    params: The model's.
    shifts: (elements,) eV, to be added to the reference energies.
    history: A row for each regularisation that was tried.
    best: The index of the one that was kept.
    """

    params: Any
    shifts: np.ndarray
    history: list[dict[str, float]]
    best: int


@dataclasses.dataclass(frozen=True)
class Data:
    """Attributes:
    parts: All training frames, in parts that fit into memory.
    sample: Some or all of them, for the ratios of the counts of labels.
    valid: The frames that choose the regularisation.
    anchors: Made-up frames.
    """

    parts: Iterable[Loader]
    sample: Loader
    valid: Loader | None
    anchors: Anchors | None = None


def solve(
    model: Model,
    start: Any,
    data: Data,
    terms: Mapping[str, Term],
    free: np.ndarray,
    settings: Settings,
    advance: Callable[[int], None] = lambda frames: None,
) -> Solution:
    """Minimise the mean squares in `terms`, plus a penalty on the change of the weights.

    Args:
        start: The parameters to change, or None for those of `init`.
        free: (elements,) whether each reference energy is fitted.
        advance: Called with the number of frames that have just been dealt with.
    """
    require_memory(model, [own.data for own in (data.sample, data.valid) if own], settings)
    with precision("float64"):
        start = model.init(jax.random.key(settings.seed)) if start is None else start
    params = jax.tree.map(lambda leaf: np.array(leaf, np.float64), start)
    linear = linear_terms(model, params)
    likeness, root = element_likeness(model.elements), np.linalg.cholesky
    if settings.priors:
        # Beads are nothing like the elements that stand in for them.
        likeness = np.eye(len(likeness))
    spreads = [np.kron(root(likeness), root(term.covariance(likeness))) for term, _ in linear]
    equations = Equations(model, params)
    factors = _label_factors(terms, data.sample)
    normal = NormalEquations(sum(map(len, spreads)) + len(free))
    for loader in data.parts:
        for frames, rows in equations(loader):
            normal.add(*_weighted(rows, factors))
            advance(frames)
    strengths = STRENGTHS if settings.regularisation is None else (settings.regularisation,)
    try:
        if data.anchors is not None:
            models, own_params = zip(*linear, strict=True)
            cautious = partial(normal.solve, spreads, free, (_CAUTIOUS_STRENGTH,))
            _anchor(normal, Equations(Sum(models), list(own_params)), data, terms, cautious)
        changes, scores = normal.solve(spreads, free, strengths)
    except ValueError as error:
        raise PotfitError(
            "The least-squares equations are not finite. Look for atoms on top of each other and "
            "for huge labels with potfit inspect."
        ) from error

    history = [{"regularisation": strength} for strength in strengths]
    if data.valid is not None:
        columns = _validate(equations, data.valid, changes, terms)
        history = [row | own for row, own in zip(history, columns, strict=True)]
        sign = 1 if settings.select_direction == "min" else -1
        scores = np.array([sign * score_of(row, settings.select_by) for row in columns])
    best = int(np.argmin(scores))
    bounds = np.cumsum([own["weights"].size for _, own in linear])
    *parts, shifts = np.split(changes[best], bounds)
    for (_, own), part in zip(linear, parts, strict=True):
        own["weights"] += part.reshape(own["weights"].shape)
    return Solution(params, shifts, history, best)


def _anchor(
    normal: NormalEquations,
    equations: Equations,
    data: Data,
    terms: Mapping[str, Term],
    cautious: Callable[[], tuple[np.ndarray, np.ndarray]],
) -> None:
    """Add the equations of the made-up frames. `cautious` solves those that are there so far."""
    anchors = data.anchors or Anchors()
    if anchors.dilute is not None:
        factor = (
            _DILUTE_WEIGHT
            * sum(term_weights(terms, None))
            * data.sample.weights[ENERGY.name].mean()
        )
        for _, rows in equations(anchors.dilute):
            matrix, misses, weights = rows["energy"]
            normal.add(matrix, misses, factor * weights / anchors.dilute.data.frame_weights.sum())
    if anchors.mixed is not None:
        (solution,), _ = cautious()
        factors = _label_factors(terms, anchors.mixed)
        for _, rows in equations(anchors.mixed):
            matrix, _, weights = _weighted(rows, factors)
            normal.add(matrix, solution @ matrix, _MIXED_WEIGHT * weights)


def _weighted(rows: Mapping[str, Rows], factors: Mapping[str, float]) -> Rows:
    """The rows of all targets as one, each with its target's factor in its weight."""
    scaled = [rows[name]._replace(weights=f * rows[name].weights) for name, f in factors.items()]
    return Rows(*(np.concatenate(part, axis=-1) for part in zip(*scaled, strict=True)))


def _label_factors(terms: Mapping[str, Term], loader: Loader) -> dict[str, float]:
    """By target, the weight of one squared error."""

    factors: dict[str, float] = collections.defaultdict(float)
    for term, weight in zip(terms.values(), term_weights(terms, None), strict=True):
        count = np.isfinite(loader.by_label[_TARGETS[str(term.target)].label.name]).sum()
        factors[str(term.target)] += weight / max(count, 1)
    return factors


def _validate(
    equations: Equations, loader: Loader, changes: np.ndarray, terms: Mapping[str, Term]
) -> list[dict[str, float]]:
    """The columns of the history that begin with "valid_", for each row of `changes`."""
    # The count, and the sums of the absolute errors, their squares and their weighted squares.
    totals: dict[str, np.ndarray] = collections.defaultdict(lambda: np.zeros((4, len(changes))))
    for _, rows in equations(loader):
        for target, (matrix, misses, weights) in rows.items():
            errors = np.abs(changes @ matrix - misses)
            parts = (np.ones_like(errors), errors, errors**2, weights * errors**2)
            totals[target] += [part.sum(axis=1) for part in parts]
    columns = []
    for index in range(len(changes)):
        counts, _, _, sums = np.transpose([totals[str(t.target)][:, index] for t in terms.values()])
        row = {"valid_loss": float(term_weights(terms, None) @ (sums / np.maximum(counts, 1)))}
        row[POOLED_LOSS] = _pooled(sums, counts)
        row |= term_columns("valid", list(terms), sums, counts)
        for target, own in totals.items():
            name = _TARGETS[target].name
            count, total, squares, _ = own[:, index].tolist()
            if count:
                row[f"valid_{name}_mae"] = total / count
                row[f"valid_{name}_rmse"] = (squares / count) ** 0.5
        columns.append(row)
    return columns


def _pooled(sums: np.ndarray, counts: np.ndarray) -> float:
    """The geometric mean of the terms, each weighted by the root of its count of labels.

    A handful of energies would decide the loss itself, and with them their noise.
    """
    means = np.maximum(sums / np.maximum(counts, 1), np.finfo(float).tiny)
    return float(np.exp(np.average(np.log(means), weights=np.sqrt(counts))))


def require_memory(model: Model, sets: list[Dataset], settings: BatchSettings) -> None:
    """Raise if least squares on these sets would need more memory than it may take."""
    functions = sum(term.polynomials.size for term, _ in linear_terms(model))
    unknowns = len(model.elements) * (functions + 1)
    limit = settings.memory_limit or host_memory()
    remedy = "raise memory_limit" if settings.memory_limit else "use a machine with more memory"
    if (need := 8 * _SQUARES_HELD * unknowns**2) > limit:
        most = math.isqrt(int(limit / (8 * _SQUARES_HELD)))
        raise PotfitError(
            f"Least squares with {unknowns:,} unknowns needs {size(need)}, and the limit of "
            f"{size(limit)} allows {most:,}. Lower knots (pair) or basis_size (ace), {remedy}, "
            "or set optimizer to soap to train the model step by step."
        )
    for data in sets:
        frame = int(data.atom_counts.argmax())
        atoms = int(data.atom_counts[frame])
        if (need := 8 * unknowns * (2 * unknowns + _ROWS_HELD * (3 * atoms + 8))) > limit:
            raise PotfitError(
                f"{data.place(frame)}, with {atoms:,} atoms, needs {size(need)} in least squares, "
                f"and the limit is {size(limit)}. Leave the frame out with skip_frames, lower "
                f"knots (pair) or basis_size (ace), or {remedy}."
            )
