"""A potential as an ASE calculator."""

import warnings
from collections.abc import Sequence
from typing import Any, Literal

import ase.calculators.calculator as ase_calculator
import numpy as np
from ase import Atoms
from ase.outputs import Properties, all_outputs

from potfit.data.elements import NAME_FIELD
from potfit.data.labels import ENERGY, FORCES, STRESS
from potfit.data.references import doubt_about
from potfit.exceptions import PotfitError, PotfitWarning
from potfit.inference.estimator import Estimator, describe_uncertainty
from potfit.inference.evaluator import Evaluator
from potfit.potential import Potential, PotentialLike, as_potential
from potfit.support.validation import require_known, validate
from potfit.support.wording import as_listed

_SETTINGS = ("dtype", "max_uncertainty", "engine")


class UncertaintyError(PotfitError):
    """An atom's force uncertainty is above the calculator's `max_uncertainty`.

    Attributes:
        atoms: A copy of the structure, with the uncertainties as `arrays["force_uncertainty"]`.
    """

    atoms: Atoms


class UncertaintyWarning(PotfitWarning):
    """An atom's force uncertainty is above the limit that is stored with the potential, or the
    training data do not determine the energy of a formula."""


class Calculator(ase_calculator.Calculator):
    """Energy, forces and stress for ASE, and each atom's energy and stress, in eV and Å.

    A model's own labels are in `results` under their names. An ensemble gives the mean of its
    members, and their standard deviation as "energy_spread" and "forces_spread" (atoms, 3).

    A calibrated potential adds "force_uncertainty" (atoms,) in eV/Å. On frames like those it was
    calibrated on, nine in ten force components are within 1.645 times that of the truth. Above the
    potential's own limit there is an `UncertaintyWarning`, and another whenever the uncertainty has
    doubled.

    Args:
        potential: A potential, or the path of its file.
        dtype: "float32" or "float64"; by default the potential's own.
        max_uncertainty: eV/Å. A structure in which an atom has more raises `UncertaintyError`.
            It takes the place of the warning.
        engine: "native" is potfit's compiled engine, which needs a C++ compiler. "auto" takes it
            for networks and `ace` on a CPU, and otherwise "jax".
    """

    def __init__(
        self,
        potential: PotentialLike,
        *,
        dtype: str | None = None,
        max_uncertainty: float | None = None,
        engine: str = "auto",
    ) -> None:
        super().__init__()
        self._given = potential = as_potential(potential)
        self._references = np.array(list(potential.reference_energies.values()))
        self._warned_at, self._formulas = 0.0, set[bytes]()
        self._use(dtype, engine)
        self.max_uncertainty = max_uncertainty
        names = ["free_energy", "energies", "stresses", *(own.name for own in potential.labels)]
        names += ["energy_spread", "forces_spread"] * (potential.abilities.members > 1)
        self.implemented_properties = names + ["force_uncertainty"] * (self._estimator is not None)

    @property
    def potential(self) -> Potential:
        """The potential, in the precision that it runs in."""
        return self._evaluator.potential

    @property
    def _estimator(self) -> Estimator | None:
        return self._evaluator.estimator

    @property
    def dtype(self) -> str:
        """The precision. It may be changed between steps, and None is the potential's own."""
        return self.potential.dtype

    @dtype.setter
    def dtype(self, dtype: str | None) -> None:
        self._use(dtype, self._engine)

    @property
    def engine(self) -> str:
        """The engine in use, "native" or "jax". It may be changed between steps."""
        return self._evaluator.engine

    @engine.setter
    def engine(self, engine: str) -> None:
        self._use(self.dtype, engine)

    def _use(self, dtype: str | None, engine: str) -> None:
        dtype = as_listed(dtype or self._given.dtype, ("float32", "float64"))
        self._engine: str = validate(Literal["auto", "native", "jax"], engine, "engine")
        self._evaluator = Evaluator(self._given.astype(dtype), engine=self._engine)
        self.reset()

    @property
    def max_uncertainty(self) -> float | None:
        """eV/Å, or None for no limit. It may be changed between steps."""
        return self._max_uncertainty

    @max_uncertainty.setter
    def max_uncertainty(self, limit: float | None) -> None:
        if limit is not None and not limit > 0:
            raise PotfitError(f"max_uncertainty must be a positive force in eV/Å, not {limit}.")
        if limit is not None and self._estimator is None:
            raise PotfitError(describe_uncertainty(self.potential))
        self._max_uncertainty = limit
        self.reset()

    def set(self, **settings: Any) -> dict[str, Any]:
        """Change any of the three settings. As in ASE, those that changed are returned."""
        require_known(settings, _SETTINGS, "setting of the calculator")
        changed = {name: new for name, new in settings.items() if new != getattr(self, name)}
        for name, value in changed.items():
            setattr(self, name, value)
        return changed

    def export_properties(self) -> Properties:
        """For `atoms.get_properties`, which takes only the names that ASE knows."""
        return Properties({name: own for name, own in self.results.items() if name in all_outputs})

    def get_property(
        self, name: str, atoms: Atoms | None = None, allow_calculation: bool = True
    ) -> Any:
        if name == "force_uncertainty" and self._estimator is None:
            raise ase_calculator.PropertyNotImplementedError(describe_uncertainty(self.potential))
        return super().get_property(name, atoms, allow_calculation)

    def check_state(self, atoms: Atoms, tol: float = 1e-15) -> list[str]:
        # ASE's own comparison takes a fifth of the time of a small molecule's forces.
        known = self.atoms
        same_size = known is not None and len(known) == len(atoms) > 0
        if same_size and np.abs(known.positions - atoms.positions).max() > tol:
            return list(ase_calculator.all_changes)
        return super().check_state(atoms, tol)

    def _get_name(self) -> str:
        return "potfit"

    def calculate(
        self,
        atoms: Atoms | None = None,
        properties: Sequence[str] = ("energy",),
        system_changes: Sequence[str] = tuple(ase_calculator.all_changes),
    ) -> None:
        super().calculate(atoms, properties, system_changes)
        self.results: dict[str, Any] = {}
        atoms = self.atoms
        if atoms is None or not len(atoms):
            raise PotfitError("The calculator was given no atoms.")
        readings = self._evaluator.structure(atoms)
        species, by_atom, volume = readings.species, readings.by_atom, atoms.cell.volume
        energies, forces = by_atom[ENERGY.name], by_atom[FORCES.name]
        if not (np.isfinite(energies).all() and np.isfinite(forces).all()):
            bonds = ", and for bonds that are far too long" * bool(self.potential.topology)
            raise PotfitError(
                "The potential gave an energy or force that is not finite. Check the structure "
                f"for atoms that are far too close{bonds}."
            )
        results: dict[str, Any] = {}
        if self._estimator is not None:
            results["force_uncertainty"] = self._estimator(readings)
            self._heed(atoms, results["force_uncertainty"])
        self._heed_formula(atoms, species)
        energies += self._references[species]
        for label in self.potential.labels:
            if label.per_atom:
                results[label.name] = by_atom[label.name]
            elif volume > 0 or label != STRESS:
                sums = by_atom[label.name].sum(axis=0)
                value = label.of_frames(sums, np.array(len(atoms)), np.array(volume))
                results[label.name] = value if label.shape else float(value)
        self.results = results | {"free_energy": results[ENERGY.name], "energies": energies}
        if self.potential.abilities.members > 1:
            totals = readings.by_member[ENERGY.name].sum(axis=1)
            self.results["energy_spread"] = float(totals.std(ddof=1))
            self.results["forces_spread"] = readings.forces.std(axis=0, ddof=1)
        if volume > 0:
            # Only on request, or ASE would write six more columns with every frame.
            if "stresses" in properties:
                self.results["stresses"] = by_atom[STRESS.name] / volume
        elif "stress" in properties or "stresses" in properties:
            raise ase_calculator.PropertyNotImplementedError(
                "Stress needs a cell with a volume. Give the atoms three cell vectors."
            )

    def _heed(self, atoms: Atoms, uncertainty: np.ndarray) -> None:
        """Stop above the user's limit. Without one, warn above the potential's."""
        assert self._estimator is not None
        largest, limit = float(uncertainty.max()), self._estimator.limit
        if self.max_uncertainty is not None:
            if largest > self.max_uncertainty:
                raise _too_uncertain(atoms, uncertainty, self.max_uncertainty)
        elif largest > max(limit, 2 * self._warned_at):
            warnings.warn(
                f"{_worst_atom(atoms, uncertainty)}, above the potential's limit of {limit:.3g}. "
                "The structure is unlike the training frames, so do not trust the results. To "
                "stop at such a structure, set max_uncertainty.",
                UncertaintyWarning,
                stacklevel=2,
            )
            # After the warning, so that one which is turned into an error comes every time.
            self._warned_at = largest

    def _heed_formula(self, atoms: Atoms, species: np.ndarray) -> None:
        """Warn once of each formula whose energy the training data leave open."""
        if (formula := np.bincount(species).tobytes()) not in self._formulas:
            known = self.potential.metadata, self.potential.elements
            if doubt := doubt_about(*known, atoms.numbers, np.array([0, len(atoms)])):
                warnings.warn(doubt, UncertaintyWarning, stacklevel=2)
            self._formulas.add(formula)


def _worst_atom(atoms: Atoms, uncertainty: np.ndarray) -> str:
    worst = int(uncertainty.argmax())
    name = atoms.arrays.get(NAME_FIELD, atoms.symbols)[worst]
    return f"The force on atom {worst} ({name}) is uncertain by {uncertainty[worst]:.3g} eV/Å"


def _too_uncertain(atoms: Atoms, uncertainty: np.ndarray, limit: float) -> UncertaintyError:
    error = UncertaintyError(
        f"{_worst_atom(atoms, uncertainty)}, above max_uncertainty = {limit:g}. This error has "
        "the structure as `.atoms`: label it and add it to the training frames."
    )
    error.atoms = atoms.copy()
    error.atoms.arrays["force_uncertainty"] = uncertainty
    return error
