"""Signs, units and the order of stress: for a whole set, and for each of its files."""

import dataclasses
import math
from typing import NamedTuple

import numpy as np

from potfit.audit import linear_fit, remedies, sampling, verdicts, work
from potfit.audit.linear_fit import ForceFit
from potfit.audit.problem import Problem, name_files, spell_options
from potfit.audit.sampling import MOST_PARTS, frames_by_part
from potfit.audit.verdicts import Verdict
from potfit.data.dataset import Dataset

_ENOUGH_FRAMES, _FEWEST_FRAMES = 100, 7
# The atoms that the test by work may compare, for each pair of the budget.
_ATOMS_PER_PAIR = 0.06
_LEAST_BUDGET = 15_000
# The RMS force component of most training sets is within a factor of five of this. In eV/Å.
_USUAL_FORCE = 0.7


class _Judged(NamedTuple):
    frames: np.ndarray
    verdicts: dict[str, Verdict | None]
    blame_energy: bool


def fit_frames(
    dataset: Dataset,
    frames: np.ndarray,
    budget: float,
    cutoff: float,
    parts: np.ndarray | None = None,
    most_frames: float = np.inf,
) -> ForceFit | None:
    """Fit the forces of as many of some frames as the budget, in pairs, pays for.

    Parts that have only energies are sampled too, so that their energy zero can be tested.
    """
    useful = verdicts.has_forces(dataset)
    if not useful[frames].any():
        return None
    if parts is not None:
        useful |= (np.bincount(parts, useful) == 0)[parts] & np.isfinite(dataset.energies)
    frames = sampling.of_common_elements(dataset, frames[useful[frames]])
    return linear_fit.fit_forces(sampling.draw(dataset, frames, budget, cutoff, parts, most_frames))


def judge_forces_alone(dataset: Dataset, budget: float, cutoff: float) -> Verdict | None:
    """The forces of a set against its energies."""
    frames = np.arange(len(dataset))
    fit = fit_frames(dataset, frames, budget, cutoff, None, _ENOUGH_FRAMES)
    return verdicts.judge_forces(fit, work.find_steps(dataset, frames, budget * _ATOMS_PER_PAIR))


def check_consistency(
    dataset: Dataset,
    fit: ForceFit | None,
    parts: np.ndarray,
    first_held_out: int,
    budget: float,
    cutoff: float,
) -> tuple[list[Problem], dict[str, str]]:
    """Test the labels against each other; `fit` is that of the whole set.

    Returns the problems, and for each target that could be tested in the sources before
    `first_held_out` the evidence.
    """
    pieces = sorted(frames_by_part(parts), key=len, reverse=True)[:MOST_PARTS]
    steps = [
        work.find_steps(dataset, frames, budget * _ATOMS_PER_PAIR / len(pieces))
        for frames in pieces
    ]
    all_steps = work.Steps(*map(np.concatenate, zip(*steps, strict=True)))
    whole = _judge(dataset, np.arange(len(dataset)), fit, all_steps)
    judged = [
        _judge_part(dataset, frames, fit, own, budget / len(pieces), cutoff)
        for frames, own in zip(pieces, steps, strict=True)
        if len(pieces) > 1
    ]
    problems = []
    for target in ("forces", "stress"):
        for part in _culprits(whole, judged, target):
            verdict = part.verdicts[target]
            assert verdict is not None
            if target == "forces":
                problems += remedies.force_problems(
                    dataset, part.frames, verdict, part.blame_energy
                )
            else:
                frames = part.frames[np.isfinite(dataset.stresses[part.frames]).any(axis=1)]
                problems += remedies.stress_problems(dataset, frames, verdict)
    problems = _settle_guessed_signs(dataset, problems, judged or [whole])
    if not {(p.target, p.kind) for p in problems} & {("forces", "unit"), ("energy", "unit")}:
        problems += _huge_forces(dataset, pieces)
    trained = [
        part for part in (*judged, whole) if dataset.origins[part.frames, 0].max() < first_held_out
    ]
    tested = {target: v.evidence for part in trained for target, v in part.verdicts.items() if v}
    return problems, tested


def _judge_part(
    dataset: Dataset,
    frames: np.ndarray,
    fit: ForceFit | None,
    steps: work.Steps,
    budget: float,
    cutoff: float,
) -> _Judged:
    """By its frames in the fit of the whole set, and by a sample of its own if doubt remains."""
    kept = np.isin(fit.sample.frames if fit else [], frames)
    judged = _judge(dataset, frames, fit and linear_fit.refit(fit, kept), steps)
    has_stress = np.isfinite(dataset.stresses[frames]).any()
    found = [v for target, v in judged.verdicts.items() if target == "forces" or has_stress]
    if any(v and v.faulty and not v.certain for v in found):
        budget *= 4
    elif all(found) or len(frames) < _FEWEST_FRAMES:
        return judged
    if kept.sum() >= min(len(frames), _ENOUGH_FRAMES):
        return judged
    own = fit_frames(dataset, frames, max(budget, _LEAST_BUDGET), cutoff, None, _ENOUGH_FRAMES)
    return _judge(dataset, frames, own, steps)


def _judge(
    dataset: Dataset, frames: np.ndarray, fit: ForceFit | None, steps: work.Steps
) -> _Judged:
    forces = verdicts.judge_forces(fit, steps)
    force_ratio = 1.0
    if forces is not None and forces.faulty:
        force_ratio = forces.ratio if forces.wrong_unit else math.copysign(1, forces.ratio)
    stress = verdicts.judge_stress(fit, steps, force_ratio)
    blame_energy = False
    if forces is not None and forces.wrong_unit:
        blame_energy = _is_energy_at_fault(dataset, frames, forces, stress)
    if blame_energy and stress is not None:
        stress = stress.scaled(1 / abs(force_ratio))
    return _Judged(frames, {"forces": forces, "stress": stress}, blame_energy)


def _settle_guessed_signs(
    dataset: Dataset, problems: list[Problem], judged: list[_Judged]
) -> list[Problem]:
    """MLIP's older `Stress:` is written with either sign, so the data must confirm the guess."""
    guessed = np.array(
        [
            source.format == "mtp" and source.conventions.stress_sign is None
            for source in dataset.sources
        ]
    )[dataset.origins[:, 0]] & np.nan_to_num(dataset.stresses).any(axis=1)
    settled = []
    for problem in problems:
        if problem.target == "stress" and guessed[list(problem.frames)].any():
            guessed[list(problem.frames)] = False
            problem = dataclasses.replace(problem, certain=True)
        settled.append(problem)
    for part in judged:
        if (verdict := part.verdicts["stress"]) and verdict.ratio > 0:
            guessed[part.frames] = False
    if len(frames := np.flatnonzero(guessed)):
        message = (
            f"{name_files(dataset, frames)}: some programs write MLIP's `Stress:` with one sign "
            "and some with the other, and these frames do not show which sign this file has."
        )
        mend = (
            f"Read with {spell_options({'stress_sign': 'compression'})} if it is positive in a "
            f"squeezed cell, as MLIP's own PlusStress is, or else with "
            f"{spell_options({'stress_sign': 'tension'})}."
        )
        settled.append(Problem("stress", "sign", message, tuple(frames.tolist()), mend, True))
    return settled


def _is_energy_at_fault(
    dataset: Dataset, frames: np.ndarray, forces: Verdict, stress: Verdict | None
) -> bool:
    """Of energies and forces that disagree, the stress or the size of the forces picks one."""
    if not remedies.energy_units_near(remedies.conventions_of(dataset, frames), forces):
        return False
    if stress is not None and not (
        stress.wrong_unit and stress.scaled(1 / forces.ratio).wrong_unit
    ):
        return stress.wrong_unit
    size = _typical_force(dataset, frames) / _USUAL_FORCE
    return size > 0 and abs(math.log(size)) < abs(math.log(size / abs(forces.ratio)))


def _culprits(whole: _Judged, parts: list[_Judged], target: str) -> list[_Judged]:
    """The whole set if its files share one fault, or else the files that have one."""
    overall = whole.verdicts[target]
    known = [(part, verdict) for part in parts if (verdict := part.verdicts[target])]
    if overall and overall.faulty and all(_alike(overall, verdict) for _, verdict in known):
        return [whole]
    faulty = [(part, verdict) for part, verdict in known if verdict.faulty]
    if not (overall and overall.faulty):
        # Among many small files, one weak verdict is more likely chance than a fault.
        faulty = [
            (part, v)
            for part, v in faulty
            if v.certain or len(parts) <= 3 or len(faulty) == len(known) > 1
        ]
    merged: list[_Judged] = []
    for part, verdict in sorted(faulty, key=lambda pair: (not pair[1].certain, pair[1].tolerance)):
        for slot, other in enumerate(merged):
            if _alike(other.verdicts[target] or verdict, verdict):
                merged[slot] = other._replace(frames=np.union1d(other.frames, part.frames))
                break
        else:
            merged.append(part)
    if not merged and overall and overall.faulty:
        return [whole._replace(verdicts={target: dataclasses.replace(overall, certain=False)})]
    return merged


def _alike(first: Verdict, second: Verdict) -> bool:
    """Whether two verdicts name the same fault."""
    if not (first.faulty and second.faulty):
        return False
    pairs = [(first, second)]
    pairs += [
        (v, second.rescaled[power])
        for power, v in first.rescaled.items()
        if power in second.rescaled and not v.wrong_unit
    ]
    return any(0.5 < a.ratio / b.ratio < 2 for a, b in pairs)


def _typical_force(dataset: Dataset, frames: np.ndarray) -> float:
    sizes = np.abs(dataset.forces[np.isin(dataset.frame_of_atom, frames)])
    sizes = sizes[sizes > 0]
    # The 68th percentile of a normal distribution's size is its RMS, and ignores outliers.
    return float(np.quantile(sizes, 0.68)) if len(sizes) else 0.0


def _huge_forces(dataset: Dataset, parts: list[np.ndarray]) -> list[Problem]:
    """Energies and forces that share a wrong unit agree, and show only by their size."""
    suspects = [
        frames for frames in parts if len(frames) >= 10 and _typical_force(dataset, frames) > 12
    ]
    if not suspects:
        return []
    frames = np.sort(np.concatenate(suspects))
    message = (
        f"{name_files(dataset, frames)}: a typical force component is "
        f"{_typical_force(dataset, frames):.3g} eV/Å, which suggests a smaller unit of energy."
    )
    mend = f"If so, read with {spell_options({'energy_unit': 'kcal/mol'})} or whichever it is."
    return [Problem("forces", "unit", message, tuple(frames.tolist()), mend)]
