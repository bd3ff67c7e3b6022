"""From a verdict to a Problem, with the reading options that would have read the file rightly."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from potfit.audit.problem import Problem, name_files, spell_options
from potfit.audit.verdicts import Verdict
from potfit.data import units
from potfit.data.dataset import Dataset
from potfit.data.options import VOIGT_ORDER, ReadOptions, parse_stress_order

# The commonest first, since a ratio that fits two is blamed on the first.
_ENERGY_UNITS = ("eV", "Hartree", "kcal/mol", "kJ/mol", "Rydberg", "meV")
FORCE_UNITS = (
    *("eV/Ang", "Hartree/Bohr", "kcal/mol/Ang", "Hartree/Ang", "Rydberg/Bohr", "kJ/mol/Ang"),
    *("kJ/mol/nm", "eV/Bohr", "Rydberg/Ang", "meV/Ang"),
)
STRESS_UNITS = (
    *("eV/Ang^3", "GPa", "kbar", "bar", "MPa", "Pa", "Hartree/Bohr^3", "Rydberg/Bohr^3"),
    *("kcal/mol/Ang^3",),
)


def conventions_of(dataset: Dataset, frames: np.ndarray) -> ReadOptions:
    """How the file with the most of some frames was read."""
    return dataset.sources[np.bincount(dataset.origins[frames, 0]).argmax()].conventions


def _units_near(
    used: str, ratio: float, tolerance: float, names: Sequence[str], size: Callable[[str], float]
) -> list[str]:
    """The units that numbers read as `used` may be in, if they came out `ratio` times too large."""
    gaps = {name: abs(math.log(size(name) * abs(ratio) / size(used))) for name in names}
    near = [name for name in names if gaps[name] < tolerance]
    return sorted(near, key=lambda name: gaps[name] + 0.02 * names.index(name))


def energy_units_near(used: ReadOptions, verdict: Verdict) -> list[str]:
    """The units of energy that would explain a verdict on the forces."""
    unit, ratio = used.energy_unit or "eV", 1 / verdict.ratio
    return _units_near(unit, ratio, verdict.tolerance, _ENERGY_UNITS, units.energy_factor)


def length_options(used: ReadOptions, unit: str) -> dict[str, Any]:
    """The options that change the unit of positions and cells alone."""
    # The units of forces and stress would otherwise follow that of length.
    options = {"length_unit": unit, "force_unit": used.force_unit or "eV/Ang"}
    return options | ({"stress_unit": used.stress_unit} if used.stress_key else {})


def force_problems(
    dataset: Dataset, frames: np.ndarray, verdict: Verdict, blame_energy: bool
) -> list[Problem]:
    """The problems of forces that do not match the energies."""
    used = conventions_of(dataset, frames)
    force_unit = used.force_unit or "eV/Ang"
    options: dict[str, Any] = {}
    findings, others = {}, ""
    if verdict.ratio < 0:
        options["force_sign"] = "force" if used.force_sign == "gradient" else "gradient"
        findings["forces", "sign"] = (
            "the forces have the wrong sign for these energies, so they seem to be gradients"
        )
    if verdict.wrong_unit:
        size = abs(verdict.ratio)
        of_energy = energy_units_near(used, verdict)
        of_forces = _units_near(
            force_unit, size, verdict.tolerance, FORCE_UNITS, units.force_factor
        )
        of_length = _units_near(
            used.length_unit or "Ang", size, 0.2, ("Ang", "Bohr"), units.length_factor
        )
        if of_length and not (of_energy or of_forces):
            findings["geometry", "unit"] = (
                f"the lengths are in {of_length[0]}: the forces are {size:.3g} times what the "
                "energies imply"
            )
            options |= length_options(used, of_length[0])
            return _problems(dataset, frames, verdict, findings, options, others)
        choices = {"energy_unit": of_energy, "force_unit": of_forces}
        blamed = "energy_unit" if blame_energy else "force_unit"
        options[blamed] = (choices[blamed] or ["UNIT"])[0]
        if blame_energy:
            # These two would otherwise follow the unit of energy.
            options["force_unit"] = force_unit
            options |= {"stress_unit": used.stress_unit} if used.stress_key else {}
        rest = [
            f"{o} {u}" for o in choices for u in choices[o] if (o, u) != (blamed, options[blamed])
        ]
        others = f" These would fit too: {', '.join(rest)}." if rest else ""
        findings["energy" if blame_energy else "forces", "unit"] = (
            f"energies and forces are in different units: the forces are {size:.3g} times what the "
            "energies imply"
        )
    return _problems(dataset, frames, verdict, findings, options, others)


def stress_problems(dataset: Dataset, frames: np.ndarray, verdict: Verdict) -> list[Problem]:
    """The problems of stress that does not match the energies and forces."""
    used = conventions_of(dataset, frames)
    as_virial = bool(used.virial_key and not used.stress_key)
    key = ((used.virial_key if as_virial else used.stress_key) or "stress").split(", ")[0]
    unit = used.stress_unit or "eV/Ang^3"
    options: dict[str, Any] = {}
    findings, others = {}, ""
    if verdict.order:
        # Where the file's six components were put, and so where the true ones lie in the file.
        places = parse_stress_order(used.stress_order) if used.stress_order else list(range(6))
        true_places = [places[position] for position in verdict.order]
        options["stress_order"] = ",".join(VOIGT_ORDER[true_places.index(i)] for i in range(6))
        findings["stress", "order"] = "the components of the stress are in another order"

    ratio, near = verdict.ratio, []
    if verdict.wrong_unit and not as_virial and math.isfinite(ratio):
        near = _units_near(unit, ratio, 2 * verdict.tolerance, STRESS_UNITS, units.stress_factor)
    swapped = verdict.rescaled.get(1 if as_virial else -1)
    if verdict.wrong_unit and swapped and _is_likelier(swapped, verdict, near, unit):
        verdict, ratio = swapped, swapped.ratio
        others = f" A stress in {near[0]} would fit nearly as well." if near else ""
        options["stress_key" if as_virial else "virial_key"] = key
        findings["stress", "virial"] = (
            f"{key!r} holds a stress, not a virial"
            if as_virial
            else f"{key!r} holds a virial in eV: it is the stress times the volume"
        )
    elif verdict.wrong_unit:
        options["stress_unit"] = (near or ["UNIT"])[0]
        others = f" These would fit too: {', '.join(near[1:])}." if near[1:] else ""
        findings["stress", "unit"] = f"the stress is {abs(ratio):.3g} times too large for {unit}"
        if swapped and not swapped.wrong_unit and not as_virial:
            others += f" So would a virial in eV: {spell_options({'virial_key': key})}."
        if as_virial:
            options["stress_key"] = key
            others += " That holds if it is a stress; a virial must be in the unit of the energies."

    was_tension = (used.stress_sign or ("compression" if as_virial else "tension")) == "tension"
    sign = "tension" if was_tension == (ratio > 0) else "compression"
    if ratio < 0 or ("stress", "virial") in findings:
        options["stress_sign"] = sign
    if ratio < 0 and ("stress", "virial") not in findings:
        findings["stress", "sign"] = f"the stress has the opposite sign: {sign} is positive in it"
    return _problems(dataset, frames, verdict, findings, options, others)


def _is_likelier(swapped: Verdict, verdict: Verdict, near: list[str], unit: str) -> bool:
    """Whether a factor of the volume explains the stress better than a unit does."""
    if swapped.wrong_unit or not near:
        return not swapped.wrong_unit
    unit_gap = math.log(
        abs(verdict.ratio) * units.stress_factor(near[0]) / units.stress_factor(unit)
    )

    def misfit(gap: float, test: Verdict) -> float:
        return (gap / test.tolerance) ** 2 + 2 * math.log(1.001 - test.correlation**2)

    return misfit(math.log(abs(swapped.ratio)), swapped) < misfit(unit_gap, verdict)


def _problems(
    dataset: Dataset,
    frames: np.ndarray,
    verdict: Verdict,
    findings: dict[tuple[str, str], str],
    options: dict[str, Any],
    others: str,
) -> list[Problem]:
    files = name_files(dataset, frames)
    return [
        Problem(
            target,
            kind,
            f"{files}: {finding} (evidence: {verdict.evidence}).",
            tuple(frames.tolist()),
            f"Read with {spell_options(options)}.{others}",
            bool(verdict.certain),
            {} if "UNIT" in options.values() else options,
        )
        for (target, kind), finding in findings.items()
    ]
