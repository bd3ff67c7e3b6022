"""Comparing an export, run in the code that it is for, with the ASE calculator."""

import dataclasses
import warnings
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from ase import Atoms

from potfit.data.elements import atomic_number
from potfit.exceptions import PotfitError
from potfit.export.folder import Results, read_record
from potfit.export.frames import trial_frames
from potfit.export.lammps.running import lammps_results
from potfit.export.openmm import openmm_frame, openmm_results
from potfit.export.stablehlo import stablehlo_results
from potfit.inference.calculator import Calculator, UncertaintyWarning
from potfit.inference.variants import in_state, state_of
from potfit.potential import Potential, PotentialLike, as_potential
from potfit.support.destinations import PathLike
from potfit.support.validation import Count, validated
from potfit.support.wording import counted

_LIMITS = {"energy": 1e-5, "forces": 1e-4, "stress": 1e-5}
_UNITS = {"energy": "eV/atom", "forces": "eV/Å", "stress": "eV/Å³"}
# The limits grow by rounding at this share of the largest force and stress.
_ROUNDING = 1e-5


@dataclasses.dataclass(frozen=True)
class Verification:
    """The largest differences between an export and the ASE calculator.

    Attributes:
        subject: What was compared.
        differences: For "energy" in eV per atom, "forces" in eV/Å and, unless the code has none,
            "stress" in eV/Å³.
        limits: What each of those may be.
    """

    subject: str
    differences: dict[str, float]
    limits: dict[str, float]

    def __str__(self) -> str:
        lines = [f"{self.subject}:", f"{'':16}{'largest difference':>20}{'limit':>10}"]
        lines += [
            f"{name:8}{_UNITS[name]:8}{difference:20.1e}{self.limits[name]:10.1e}"
            for name, difference in self.differences.items()
        ]
        return "\n".join(lines)


@validated
def verify(
    potential: PotentialLike,
    folder: PathLike,
    *,
    ranks: Count = 1,
    lmp: PathLike | None = None,
) -> Verification:
    """Run an export on made-up structures. A mismatch is a `PotfitError`.

    >>> found = potfit.export.verify("run", potfit.export.to_stablehlo("run", "program"))

    Args:
        potential: The potential that was exported, or the path of its file.
        folder: What an export wrote. A KIM model is run in LAMMPS.
        ranks: For LAMMPS, the number of MPI ranks.
        lmp: For LAMMPS, the program. By default, `lmp` on PATH.
    """
    potential, folder = as_potential(potential), Path(folder).expanduser()
    record = read_record(folder)
    in_lammps = record["code"] in ("lammps", "kim")
    if not in_lammps and (ranks != 1 or lmp):
        raise PotfitError(f"ranks and lmp are for LAMMPS, but {folder} is for {record['code']}.")
    elements = [atomic_number(symbol) for symbol in record["elements"]]
    if not set(elements) <= set(potential.elements):
        raise PotfitError(f"{folder} has other elements. Give the potential that was exported.")
    if "state" in record:
        state = state_of(potential, np.array(record["state"], float), str(folder), "")
        potential = in_state(potential, state)
    frames = trial_frames(potential, elements)
    if in_lammps:
        name = f"LAMMPS on {counted(ranks, 'rank')}"
        results = lammps_results(folder, frames, ranks, lmp, potential.topology)
    elif record["code"] == "openmm":
        if record["tabulated"]:
            frames = [openmm_frame(frame, potential.cutoff) for frame in frames]
        # Made-up frames are uncertain, which does not matter for a comparison.
        with warnings.catch_warnings(action="ignore", category=UncertaintyWarning):
            name, results = "OpenMM", openmm_results(folder, frames)
    else:
        name, results = "StableHLO", stablehlo_results(folder, frames)

    results = [own._replace(energy=own.energy + record.get("missing_energy", 0)) for own in results]
    subject = f"{name} against the ASE calculator, on {counted(len(frames), 'frame')}"
    verification = Verification(subject, *_compare(potential, frames, results))
    limits = verification.limits
    if not all(value <= limits[target] for target, value in verification.differences.items()):
        raise PotfitError(
            f"{folder} does not match the potential. Do not use it; if a fresh export fails too, "
            f"try another version of the code.\n{verification}"
        )
    return verification


def _compare(
    potential: Potential, frames: Sequence[Atoms], results: Sequence[Results]
) -> tuple[dict[str, float], dict[str, float]]:
    """The largest differences and their limits."""
    calculator = Calculator(
        dataclasses.replace(potential, attachments={}, metadata={}), dtype="float64", engine="jax"
    )
    differences: dict[str, float] = {}
    limits = dict(_LIMITS)
    for frame, found in zip(frames, results, strict=True):
        pairs = {
            "energy": (found.energy, calculator.get_potential_energy(frame)),
            "forces": (found.forces, calculator.get_forces(frame)),
            "stress": (found.stress, calculator.get_stress(frame)),
        }
        for target, (value, expected) in pairs.items():
            if value is None:
                continue
            difference = np.abs(value - expected).max() / (len(frame) if target == "energy" else 1)
            # Unlike Python's max, this keeps a NaN.
            differences[target] = float(np.maximum(difference, differences.get(target, 0)))
            if target != "energy":
                limits[target] = max(limits[target], _ROUNDING * float(np.abs(expected).max()))
    return differences, {target: limits[target] for target in differences}
