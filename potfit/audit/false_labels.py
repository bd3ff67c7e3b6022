"""Numbers that stand where labels should: zeros that fill a gap, and energies of other frames."""

import numpy as np

from potfit.audit import verdicts
from potfit.audit.linear_fit import ForceFit
from potfit.audit.problem import Problem, name_files, name_frames, spell_options
from potfit.data.dataset import Dataset
from potfit.support.wording import counted

# With a force above this, neither the stress nor the energy is zero by symmetry. In eV/Å.
_CLEAR_FORCE = 0.1
_FEWEST_FRAMES = 3
_FEWEST_FOR_CERTAINTY = 10


def check_placeholders(dataset: Dataset) -> list[Problem]:
    """Labels that are exactly zero where the frame's other labels rule that out."""
    largest = np.fmax.reduceat(np.abs(dataset.forces).ravel(), 3 * dataset.offsets[:-1])
    pushed = largest > _CLEAR_FORCE
    zeros = {
        "energy": dataset.energies == 0,
        "forces": largest == 0,
        "stress": (dataset.stresses == 0).all(axis=1),
    }
    labelled = {
        "energy": np.isfinite(dataset.energies),
        "forces": np.isfinite(largest),
        "stress": np.isfinite(dataset.stresses).any(axis=1),
    }
    sources, problems = dataset.origins[:, 0], []
    for target, zero in zeros.items():
        frames = (
            _moved_without_force(dataset, zero)
            if target == "forces"
            else np.flatnonzero(zero & pushed)
        )
        if len(frames) < _FEWEST_FRAMES:
            continue
        whole_files = zero[np.isin(sources, sources[frames]) & labelled[target]].all()
        options = {f"{target}_key": "none"} if whole_files else {}
        mend = f"Read with {spell_options(options)}." if options else "Write nan in their place."
        problems.append(
            Problem(
                target,
                "placeholder",
                f"{counted(len(frames), 'frame')} with zeros for the {target}, which the other "
                f"labels rule out: {name_frames(dataset, frames)}.",
                tuple(frames.tolist()),
                f"They may stand for missing labels. {mend}",
                # A few energies may be zero because the others count from them.
                bool(target != "energy" or (whole_files and len(frames) >= _FEWEST_FOR_CERTAINTY)),
                options,
            )
        )
    return problems


def _moved_without_force(dataset: Dataset, zero: np.ndarray) -> np.ndarray:
    """Frames without any force, where many of the same atoms in the same cell differ in energy.

    Perfect crystals have no forces either, but their energy changes only with the cell.
    """
    alike: dict[bytes, list[int]] = {}
    for frame in np.flatnonzero(zero & np.isfinite(dataset.energies)).tolist():
        numbers = dataset.numbers[dataset.offsets[frame] : dataset.offsets[frame + 1]]
        alike.setdefault(numbers.tobytes() + dataset.cells[frame].tobytes(), []).append(frame)
    suspects = [
        frame
        for frames in alike.values()
        if len(np.unique(dataset.energies[frames].round(3))) >= _FEWEST_FOR_CERTAINTY
        for frame in frames
    ]
    return np.sort(np.array(suspects, dtype=np.int64))


def check_mismatch(dataset: Dataset, fit: ForceFit | None) -> list[Problem]:
    """Energies that do not follow at all from forces which a fit describes well."""
    if fit is None or fit.explained < 0.85:
        return []
    agreement = verdicts.compare_energies(fit)
    if agreement is None or agreement.labels < 40 or abs(agreement.correlation) > 0.3:
        return []
    # Right energies do not follow predictions that are smaller than their own uncertainty.
    if agreement.strength**2 < max(100, agreement.labels):
        return []
    frames = np.flatnonzero(np.isfinite(dataset.energies))
    message = (
        f"{name_files(dataset, frames)}: the energies do not belong to the forces (evidence: a "
        f"linear fit to the forces predicts them with a correlation of {agreement.correlation:.2f})"
        ". They may be in another order, per atom, or from several kinds of calculation."
    )
    mend = (
        f"Name the right ones with {spell_options({'energy_key': 'KEY'})}, or use only the forces "
        f"with {spell_options({'energy_key': 'none'})}."
    )
    return [Problem("energy", "mismatch", message, tuple(frames.tolist()), mend)]
