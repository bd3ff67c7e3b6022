"""A linear fit to the forces alone, and how its predictions of other labels compare with them."""

import dataclasses
from typing import NamedTuple

import numpy as np

from potfit.audit.features import AuditDesign, design
from potfit.audit.sampling import Sample
from potfit.data.dataset import Dataset

# The model's errors are systematic, so the forces tell far less than their number suggests.
_INDEPENDENT_FORCES = 300
# No model is better than this, however well it fits forces that are nearly zero. In eV/Å.
_LEAST_ERROR = 0.003
# The prior spread of a coefficient, over the size of the forces or 1 eV/Å. In Å.
_PRIOR_LENGTH = 10.0
# The model's error in the energy per atom, over its error in the forces. In Å.
ERROR_LENGTH = 0.1


@dataclasses.dataclass(frozen=True)
class ForceFit:
    """A fit in the unit of the force labels, whatever that is.

    Attributes:
        coefficients: (terms,).
        spread: (terms, terms); `spread @ spread.T` is the covariance of the coefficients.
        residuals: (frames,) RMS error of a force component; NaN without force labels.
        sizes: (frames,) RMS of a predicted force component.
        spikes: (frames,) whether one atom's force is far from the prediction and from the rest.
        trusted: (frames,) whether a frame was near enough to the others to be fitted.
        explained: the fraction of the squared forces of those frames that the fit explains.
    """

    sample: Sample
    design: AuditDesign
    coefficients: np.ndarray
    spread: np.ndarray
    residuals: np.ndarray
    sizes: np.ndarray
    spikes: np.ndarray
    trusted: np.ndarray
    explained: float

    @property
    def errors(self) -> np.ndarray:
        """(frames,) the force error to expect in each frame."""
        return np.fmax(self.residuals, over_atoms(self.residuals, self.sample.data.atom_counts))


def refit(fit: ForceFit, kept: np.ndarray) -> ForceFit | None:
    """A fit to those of its frames at which a mask (frames,) is true, with the terms at hand."""
    whole, atoms = fit.design, np.repeat(kept, fit.sample.data.atom_counts)
    matrices = dataclasses.replace(
        whole,
        energies=whole.energies[kept],
        forces=whole.forces[atoms],
        stresses=whole.stresses[kept],
    )
    return fit_forces(fit.sample.only(kept), matrices)


def fit_forces(sample: Sample, matrices: AuditDesign | None = None) -> ForceFit | None:
    """Fit a sample's forces, or give None if they are too few or all zero."""
    data = sample.data
    known = np.isfinite(data.forces)
    labels = np.where(known, data.forces, 0)
    counts = np.add.reduceat(known.sum(axis=1), data.offsets[:-1]) if len(data) else np.zeros(0)
    if not len(sample.centers) or np.count_nonzero(labels) < 30:
        return None

    def frame_rms(values: np.ndarray) -> np.ndarray:
        sums = np.add.reduceat((values**2 * known).sum(axis=1), data.offsets[:-1])
        return np.sqrt(sums / np.where(counts, counts, np.nan))

    matrices = matrices or design(sample)
    rows = matrices.forces.reshape(labels.size, -1)
    magnitudes = frame_rms(labels)
    typical = over_atoms(np.where(magnitudes > 0, magnitudes, np.nan), data.atom_counts, 0.75)
    # Frames with huge forces count like ordinary ones, so that no single frame steers the fit.
    scales = np.nan_to_num(typical / np.maximum(magnitudes, typical))
    trusted = counts > 0
    for _ in range(2):
        weights = (np.repeat(scales * trusted, data.atom_counts)[:, None] * known).ravel()
        normal, right = _normal_equations(rows, labels.ravel(), weights)
        total = float(((weights * labels.ravel()) ** 2).sum())
        count = np.count_nonzero(weights)
        eigenvalues, vectors = np.linalg.eigh(normal)
        eigenvalues = np.maximum(eigenvalues, 0)
        coefficients = vectors @ (
            vectors.T @ right / (eigenvalues + 1e-6 * count / _PRIOR_LENGTH**2)
        )
        predictions = (rows @ coefficients.astype(np.float32)).reshape(labels.shape)
        residuals, sizes = frame_rms(labels - predictions), frame_rms(predictions)
        spikes = _spikes(data, (labels - predictions) * known, predictions, sizes)
        fitted = trusted
        trusted = (counts > 0) & ~misfits(residuals, sizes, data.atom_counts) & ~spikes
        if (trusted == fitted).all():
            break
    error = float(((weights * (labels - predictions).ravel()) ** 2).sum())
    freedom = count - np.count_nonzero(eigenvalues > 1e-6 * count / _PRIOR_LENGTH**2)
    if freedom < count / 2 or not total:
        return None
    variance = max(error / freedom, 1e-4 * total / count, _LEAST_ERROR**2)
    precisions = eigenvalues / variance * min(1, _INDEPENDENT_FORCES / count)
    spread = vectors / np.sqrt(precisions + 1 / (_PRIOR_LENGTH * max(typical, 1.0)) ** 2)
    residuals = np.maximum(residuals, max(0.01 * np.sqrt(total / count), _LEAST_ERROR))
    explained = 1 - variance * count / total
    return ForceFit(
        sample, matrices, coefficients, spread, residuals, sizes, spikes, fitted, explained
    )


def over_atoms(values: np.ndarray, atom_counts: np.ndarray, quantile: float = 0.5) -> float:
    """A quantile of a per-frame value in which each atom counts once, and NaN does not."""
    known = np.isfinite(values)
    return float(
        np.quantile(values[known], quantile, weights=atom_counts[known], method="inverted_cdf")
    )


def misfits(residuals: np.ndarray, sizes: np.ndarray, atom_counts: np.ndarray) -> np.ndarray:
    """(frames,) whether a frame's error exceeds both what was predicted and the usual error."""
    usual = over_atoms(residuals, atom_counts)
    least = max(5 * usual, 0.5 * over_atoms(sizes, atom_counts))
    return (residuals > least) & (residuals > 1.2 * sizes + usual)


def _spikes(
    data: Dataset, errors: np.ndarray, predictions: np.ndarray, sizes: np.ndarray
) -> np.ndarray:
    lengths = np.linalg.norm(errors, axis=1)
    least = max(12 * np.quantile(lengths, 0.9), 4 * over_atoms(sizes, data.atom_counts))
    odd = (lengths > least) & (lengths > 1.5 * np.linalg.norm(predictions, axis=1))
    return np.logical_or.reduceat(odd, data.offsets[:-1])


def _normal_equations(
    rows: np.ndarray, labels: np.ndarray, weights: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    normal, right = np.zeros((rows.shape[1],) * 2), np.zeros(rows.shape[1])
    for start in range(0, len(rows), 4096):
        block = rows[start : start + 4096] * weights[start : start + 4096, None]
        normal += block.T @ block
        right += block.T @ (labels * weights)[start : start + 4096]
    return normal, right


class Agreement(NamedTuple):
    """How labels follow predictions: labels ≈ ratio × predictions.

    `strength` is the size of the predictions over their uncertainty, and `labels` is their number.
    """

    correlation: float
    ratio: float
    strength: float
    labels: int


class Decorrelation:
    """Scales labels so that what the fit cannot predict counts for little.

    Forces at one volume say nothing of the pressure, for instance. Without this step a wrong guess
    of it would look like a wrong unit.
    """

    def __init__(
        self, fit: ForceFit, rows: np.ndarray, noise: np.ndarray, free: np.ndarray | None = None
    ) -> None:
        """Take design rows (labels, terms), the error of each label, and columns (labels, n) of
        effects that are wholly unknown, such as reference energies."""
        self._noise = noise
        self._free = np.zeros((len(noise), 0))
        if free is not None:
            basis, sizes, _ = np.linalg.svd(free / noise[:, None], full_matrices=False)
            self._free = basis[:, sizes > 1e-9 * sizes.max()]
        doubt = rows @ fit.spread / noise[:, None]
        doubt -= self._free @ (self._free.T @ doubt)
        self._basis, sizes, _ = np.linalg.svd(doubt, full_matrices=False)
        self._shrink = 1 - 1 / np.sqrt(1 + sizes**2)
        self.predictions = self(rows @ fit.coefficients)
        self.count = len(noise) - self._free.shape[1]

    def __call__(self, labels: np.ndarray) -> np.ndarray:
        scaled = labels / self._noise
        scaled = scaled - self._free @ (self._free.T @ scaled)
        return scaled - self._basis @ (self._shrink * (self._basis.T @ scaled))

    def compare(self, labels: np.ndarray) -> Agreement:
        """The agreement of labels (labels,) with the fit's predictions."""
        whitened = self(labels)
        norms = float(np.linalg.norm(whitened)), float(np.linalg.norm(self.predictions))
        if not min(norms) > 0:
            return Agreement(0.0, 0.0, 0.0, self.count)
        correlation = float(whitened @ self.predictions) / (norms[0] * norms[1])
        ratio = float(np.copysign(norms[0] / norms[1], correlation))
        return Agreement(correlation, ratio, norms[1], self.count)


def whiten_energies(fit: ForceFit, frames: np.ndarray) -> Decorrelation:
    """The whitening of the total energies of some of the sample's frames.

    Each part of the set may have a zero of its own, which must not be taken for a wrong unit.
    """
    data, parts = fit.sample.data, fit.sample.parts[frames, None]
    zeros = (parts == np.unique(parts)[1:]) * data.atom_counts[frames, None]
    noise = ERROR_LENGTH * fit.errors[frames] * np.sqrt(data.atom_counts[frames])
    return Decorrelation(
        fit, fit.design.energies[frames], noise, np.hstack([data.compositions()[frames], zeros])
    )


def whiten_stresses(fit: ForceFit, frames: np.ndarray, components: slice) -> Decorrelation:
    """The whitening of three stress components, flattened from (frames, 3)."""
    data = fit.sample.data
    volumes = np.abs(np.linalg.det(data.cells[frames]))
    noise = fit.errors[frames] * np.sqrt(data.atom_counts[frames]) / volumes
    rows = fit.design.stresses[frames, components]
    return Decorrelation(fit, rows.reshape(3 * len(frames), -1), np.repeat(noise, 3))
