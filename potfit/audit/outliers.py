"""Single frames whose labels do not fit the rest."""

import numpy as np

from potfit.audit.linear_fit import ERROR_LENGTH, ForceFit, misfits
from potfit.audit.problem import Problem, frames_to_skip
from potfit.data.dataset import Dataset
from potfit.neighbors import lattice

_FEWEST_FRAMES = 12
# However alike the frames are, the usual error counts as this much of the model's expected one.
_LEAST_SCORE = 0.5
_ADVICE = "Check those calculations. "


def is_usable(fit: ForceFit) -> bool:
    """Whether a fit is good enough, and has enough frames, to tell outliers."""
    return fit.explained >= 0.7 and len(fit.sample.data) >= _FEWEST_FRAMES


def check_outliers(dataset: Dataset, fit: ForceFit) -> list[Problem]:
    """Frames whose forces, energy or stress lie far from a linear fit to all the others."""
    data, matrices = fit.sample.data, fit.design
    wrong = {"forces": misfits(fit.residuals, fit.sizes, data.atom_counts) | fit.spikes}
    # Frames without forces have no error to scale by, and are mostly scans into unsampled regions.
    usable = np.isfinite(fit.residuals) & ~wrong["forces"]
    # Forces that vanish by symmetry say nothing of how well a frame is described.
    scales = fit.errors * np.sqrt(data.atom_counts) * np.where(fit.sizes < 1e-4, 5, 1)

    frames = np.flatnonzero(usable & np.isfinite(data.energies))
    wrong["energy"] = np.zeros(len(data), dtype=bool)
    if len(frames) >= _FEWEST_FRAMES:
        files = data.origins[frames, :1] == np.unique(data.origins[frames, 0])[:32]
        free = np.hstack([data.compositions()[frames], files * data.atom_counts[frames, None]])
        rows, labels = matrices.energies[frames, None], data.energies[frames, None]
        wrong["energy"][frames] = _far_from_fit(
            fit, rows, labels, ERROR_LENGTH * scales[frames], free
        )

    frames = np.flatnonzero(usable & np.isfinite(data.stresses).all(axis=1))
    wrong["stress"] = np.zeros(len(data), dtype=bool)
    if len(frames) >= _FEWEST_FRAMES:
        noise = scales[frames] / lattice.volumes(data.cells[frames])
        rows, labels = matrices.stresses[frames], data.stresses[frames]
        wrong["stress"][frames] = _far_from_fit(
            fit, rows, labels, noise, np.zeros((len(frames), 0))
        )

    findings = {"forces": "forces", "energy": "an energy", "stress": "a stress"}
    return [
        problem
        for target, noun in findings.items()
        for problem in frames_to_skip(
            dataset,
            np.sort(fit.sample.frames[wrong[target]]),
            target,
            "outlier",
            f"{noun} far from what the other frames imply",
            _ADVICE,
        )
    ]


def _far_from_fit(
    fit: ForceFit, rows: np.ndarray, labels: np.ndarray, noise: np.ndarray, free: np.ndarray
) -> np.ndarray:
    """(frames,) which labels (frames, n) stay far off once the force fit is refined on the others.

    A frame is judged by its error over the uncertainty of a fit without it, so one that is merely
    unlike the others passes.
    """
    width = labels.shape[1]
    errors = labels - rows @ fit.coefficients
    # The labels may bend the model further than the forces alone would allow.
    columns = (5 * rows @ fit.spread / noise[:, None, None]).reshape(labels.size, -1)
    if free.size:
        errors = errors - free @ np.linalg.lstsq(free, errors)[0]
        columns = np.hstack([columns, 100 * free / noise[:, None]])
    errors = (errors / noise[:, None]).ravel()
    left, sizes, _ = np.linalg.svd(columns, full_matrices=False)
    prior = np.diag(1 / np.maximum(sizes, 1e-6) ** 2)

    def scores_without(suspects: np.ndarray) -> np.ndarray:
        kept = np.repeat(~suspects, width)
        gain = left @ np.linalg.inv(left[kept].T @ left[kept] + prior)
        residuals = errors - gain @ (left[kept].T @ errors[kept])
        leverages = (gain * left).sum(axis=1)
        variances = np.where(kept, np.maximum(1 - leverages, 1e-9), 1 + np.abs(leverages))
        return (np.abs(residuals) / np.sqrt(variances)).reshape(labels.shape).max(axis=1)

    # A gross error drags the fit, which hides it among the errors that it causes. So the worst
    # few percent are set aside in rounds, and only then is any frame judged.
    suspects = np.zeros(len(labels), dtype=bool)
    for _ in range(min(8, len(labels) // 8)):
        worst = np.argsort(np.where(suspects, 0, -scores_without(suspects)), kind="stable")
        suspects[worst[: 1 + len(labels) // 200]] = True
    for _ in range(2):
        scores = scores_without(suspects)
        usual, high = np.maximum(np.quantile(scores, [0.8, 0.95], method="lower"), _LEAST_SCORE)
        suspects = scores > np.clip(4 * high, 7 * usual, 20 * usual)
    return suspects


def check_net_forces(dataset: Dataset) -> list[Problem]:
    """Frames whose forces do not add up to zero, which no potential can reproduce."""
    starts, counts = dataset.offsets[:-1], dataset.atom_counts
    nets = np.linalg.norm(np.add.reduceat(dataset.forces, starts), axis=1)
    sizes = np.sqrt(np.add.reduceat((dataset.forces**2).sum(axis=1), starts))
    # An integration grid leaves an error of some meV/Å on each atom.
    frames = np.flatnonzero(
        nets > np.maximum(0.03 * np.sqrt(counts) + 0.01 * sizes, 0.005 * counts)
    )
    largest = nets[frames].max(initial=0)
    advice = (
        "Forces of fixed atoms may have been set to zero, or the calculation has a field, a coarse "
        "grid or too loose a convergence. "
    )
    finding = f"a net force, of up to {largest:.3g} eV/Å"
    return frames_to_skip(dataset, frames, "forces", "net_force", finding, advice)
