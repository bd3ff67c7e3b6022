"""Whether energies, forces and stress describe one potential, by the work done and by a fit."""

import dataclasses
import itertools
import math

import numpy as np

from potfit.audit import linear_fit, work
from potfit.audit.linear_fit import Agreement, ForceFit
from potfit.data.dataset import Dataset
from potfit.neighbors import lattice

_MOST_ENERGIES = 200
_MOST_STRESSES = 100
_NORMAL, _SHEAR = slice(0, 3), slice(3, 6)
# Each lists where the true xx yy zz yz xz xy lie among the six as read: the shear components in
# any order, and the upper and the lower triangle by rows.
_ORDERS = [
    *((0, 1, 2, *shear) for shear in itertools.permutations((3, 4, 5))),
    (0, 3, 5, 4, 2, 1),
    (0, 2, 5, 4, 3, 1),
]


@dataclasses.dataclass(frozen=True)
class Verdict:
    """Labels are `ratio` times what they should be, to a relative `tolerance`.

    Attributes:
        correlation: that of the fit's predictions with the labels; 1 for the test by work.
        certain: whether the evidence suffices to stop a fit.
        order: for stress in a wrong order, where each true component lies among those read.
        rescaled: for stress, the verdicts if the labels are divided (-1) or multiplied (1) by the
            volume, as when a virial is taken for a stress or the reverse.
    """

    ratio: float
    tolerance: float
    correlation: float
    certain: bool
    evidence: str
    order: tuple[int, ...] | None = None
    rescaled: dict[int, "Verdict"] = dataclasses.field(default_factory=dict)

    @property
    def wrong_unit(self) -> bool:
        """Whether the size of the ratio is too far from 1 to be the test's own error."""
        return abs(math.log(abs(self.ratio))) > math.log(1.6)

    @property
    def faulty(self) -> bool:
        """Whether anything is wrong."""
        return self.ratio < 0 or self.wrong_unit or self.order is not None

    def scaled(self, factor: float) -> "Verdict":
        """The verdict against a yardstick that is `factor` times too large."""
        rescaled = {power: verdict.scaled(factor) for power, verdict in self.rescaled.items()}
        return dataclasses.replace(self, ratio=self.ratio * factor, rescaled=rescaled)


def judge_forces(fit: ForceFit | None, steps: work.Steps) -> Verdict | None:
    """The forces against the energies; None if the data cannot tell."""
    rigid = steps.strained == 0
    if verdict := _by_work(steps.by_forces[rigid], steps.energy[rigid], "forces"):
        return verdict
    if fit is None or (agreement := compare_energies(fit)) is None:
        return None
    verdict = _by_fit(agreement, fit, 1, "energies")
    return verdict and dataclasses.replace(verdict, ratio=1 / verdict.ratio)


def compare_energies(fit: ForceFit) -> Agreement | None:
    """How the energies follow a fit to the forces; None if they are too few."""
    energies = fit.sample.data.energies
    frames = np.flatnonzero(np.isfinite(energies) & fit.trusted)[:_MOST_ENERGIES]
    if len(frames) < 8:
        return None
    whitening = linear_fit.whiten_energies(fit, frames)
    # Outliers, and frames that the model describes badly, must not hide what the rest agree on.
    for _ in range(2):
        labels = whitening(energies[frames])
        usual = _ordinary(labels)
        predictions = whitening.predictions * usual
        slope = labels @ predictions / max(predictions @ predictions, 1e-300)
        misses = np.abs(labels - slope * whitening.predictions)
        usual &= misses <= np.quantile(misses, 0.93, method="higher")
        if usual.all():
            break
        frames = frames[usual]
        whitening = linear_fit.whiten_energies(fit, frames)
    return whitening.compare(energies[frames])


def judge_stress(fit: ForceFit | None, steps: work.Steps, force_ratio: float) -> Verdict | None:
    """The stress against the energies, given that the forces are `force_ratio` times too large."""
    fitted = fit and _stress_by_fit(fit)
    fitted = fitted and fitted.scaled(force_ratio)
    if fitted and fitted.order:
        return fitted
    strained = steps.strained == 1
    change = (steps.energy - steps.by_forces / force_ratio)[strained]
    # Where the forces do most of the work, their error would swamp the stress's share.
    change[np.abs(steps.energy[strained] - change) > np.abs(change)] = np.nan
    worked = {
        power: _by_work(
            steps.by_stress[strained] * steps.volumes[strained] ** power, change, "stress"
        )
        for power in (0, -1, 1)
    }
    rescaled = {power: verdict for power, verdict in worked.items() if power and verdict}
    if fitted and not (worked[0] and (fitted.faulty or not worked[0].faulty)):
        return fitted
    if worked[0] is None:
        return _only_rescaled(rescaled)
    return dataclasses.replace(worked[0], rescaled=(fitted.rescaled if fitted else {}) | rescaled)


def _by_work(done: np.ndarray, change: np.ndarray, target: str) -> Verdict | None:
    ratio = work.steady_ratio(done, change)
    if ratio is None:
        return None
    evidence = f"between near frames, the work of the {target} against the change of energy"
    return Verdict(ratio, 0.2, 1.0, np.isfinite(done + change).sum() >= 12, evidence)


def _by_fit(agreement: Agreement, fit: ForceFit, per_frame: int, target: str) -> Verdict | None:
    correlation, frames = abs(agreement.correlation), agreement.labels / per_frame
    # Chance and the model's own faults give high correlations among few frames.
    least = 0.7 if frames >= 40 else 0.8 if frames >= 16 else 0.9
    if fit.explained < 0.7 or frames < 7 or agreement.strength < 5 or correlation < least:
        return None
    ratio = agreement.ratio * correlation
    # The regression's slope is too small if the predictions are noisy, and the ratio of the norms
    # is too large if the labels hold what the model lacks. A fault must show in both.
    nearest = min(max(abs(ratio), 1), abs(agreement.ratio))
    gap = abs(math.log(nearest))
    if gap < math.log(1.6):
        ratio = math.copysign(nearest, ratio)
    elif gap < math.log(4) and frames < 16:
        return None
    clear = (
        gap > math.log(4) or ratio < 0 or (frames >= 40 and correlation > 0.85 and per_frame == 1)
    )
    evidence = (
        f"a linear fit to the forces predicts the {target} with a correlation of {correlation:.2f}"
    )
    return Verdict(ratio, 0.35, correlation, clear and frames >= 16, evidence)


def _ordinary(values: np.ndarray) -> np.ndarray:
    """Which values are not among a few that dwarf the rest."""
    return np.abs(values) <= 6 * np.quantile(np.abs(values), 0.8, method="higher")


def _stress_by_fit(fit: ForceFit) -> Verdict | None:
    data = fit.sample.data
    frames = np.flatnonzero(np.isfinite(data.stresses).all(axis=1) & fit.trusted)[:_MOST_STRESSES]
    if len(frames) < 7:
        return None
    channels = [linear_fit.whiten_stresses(fit, frames, part) for part in (_NORMAL, _SHEAR)]

    def agreements(labels: np.ndarray) -> list[Agreement]:
        parts = (labels[:, _NORMAL], labels[:, _SHEAR])
        return [
            channel.compare(part.ravel()) for channel, part in zip(channels, parts, strict=True)
        ]

    def judge(labels: np.ndarray) -> Verdict | None:
        verdicts = [v for a in agreements(labels) if (v := _by_fit(a, fit, 3, "stress"))]
        # One part that agrees with the forces clears the sign and the unit of the whole.
        return min(verdicts, key=lambda v: (v.faulty, -v.correlation), default=None)

    stresses = data.stresses[frames]
    volumes = lattice.volumes(data.cells[frames])[:, None]
    order = _better_order([agreements(stresses[:, order]) for order in _ORDERS], fit)
    stresses = stresses[:, order] if order else stresses
    rescaled = {power: v for power in (-1, 1) if (v := judge(stresses * volumes**power))}
    verdict = judge(stresses) or _only_rescaled(rescaled)
    if verdict and order and len(frames) >= 16 and abs(agreements(stresses)[1].correlation) > 0.9:
        verdict = dataclasses.replace(verdict, certain=True)
    return verdict and dataclasses.replace(verdict, order=order, rescaled=rescaled)


def _only_rescaled(rescaled: dict[int, Verdict]) -> Verdict | None:
    """A verdict on labels that follow the predictions only after scaling by the volume."""
    for verdict in rescaled.values():
        if not verdict.wrong_unit:
            return dataclasses.replace(verdict, ratio=math.inf, correlation=0.0, rescaled=rescaled)
    return None


def _better_order(candidates: list[list[Agreement]], fit: ForceFit) -> tuple[int, ...] | None:
    shears = [abs(shear.correlation) for _, shear in candidates]
    best = int(np.argmax(shears))
    normal, shear = candidates[best]
    if best == 0 or _by_fit(shear, fit, 3, "stress") is None or shear.labels < 3 * 12:
        return None
    # Right shear components follow the predictions in sign and size as the normal ones do.
    alike = normal.correlation**2 < 0.5 or 1 / 3 < shear.ratio / normal.ratio < 3
    return _ORDERS[best] if alike and 1 - shears[0] > max(0.25, 3 * (1 - shears[best])) else None


def has_forces(dataset: Dataset) -> np.ndarray:
    """(frames,) whether a frame has a force label."""
    return (
        np.bincount(dataset.frame_of_atom, np.isfinite(dataset.forces).any(axis=1), len(dataset))
        > 0
    )
