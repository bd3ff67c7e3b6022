"""A potential as an ASE calculator."""

import dataclasses
import warnings
from collections.abc import Sequence
from typing import Any, Literal

import ase.calculators.calculator as ase_calculator
import numpy as np
from ase import Atoms
from ase.outputs import Properties, all_outputs

from potfit.data.electric import BORN, CHARGES, DIPOLE, ELECTRIC, POLARIZATION
from potfit.data.elements import NAME_FIELD
from potfit.data.labels import ENERGY, FORCES, STRESS
from potfit.data.references import doubt_about
from potfit.data.states import State, stated_state
from potfit.exceptions import PotfitError, PotfitWarning
from potfit.inference.estimator import GROUP, Estimator, describe_uncertainty
from potfit.inference.evaluator import Evaluator
from potfit.inference.variants import for_dynamics, has_charges, state_of, with_labels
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

    The total charge and the multiplicity are `atoms.info["charge"]` and `atoms.info["spin"]`. A
    network with charges gives "charges", "dipole" and "born_effective_charges" on request.

    A model's own labels are in `results` under their names. An ensemble gives the mean of its
    members, and their standard deviation as "energy_spread" and "forces_spread" (atoms, 3).

    A calibrated potential adds "force_uncertainty" (atoms,) in eV/Å. On frames like those it was
    calibrated on, nine in ten force components are within 1.645 times that of the truth. Above the
    potential's own limit there is an `UncertaintyWarning`, and another whenever the uncertainty has
    doubled.

    >>> atoms.calc = potfit.Calculator("run")
    >>> atoms.get_forces().shape
    (4, 3)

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
        self._state: State | None = None
        self._use(dtype, engine)
        self.max_uncertainty = max_uncertainty
        names = [
            "free_energy",
            "energies",
            "stresses",
            *(own.name for own in self._evaluator.potential.labels),
        ]
        names += _electric_names(potential)
        names += ["energy_spread", "forces_spread"] * (potential.abilities.members > 1)
        self.implemented_properties = names + ["force_uncertainty"] * (self._estimator is not None)

    @property
    def potential(self) -> Potential:
        """The potential, in the precision that it runs in."""
        return self._potential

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
        self._potential = self._given.astype(dtype)
        self._evaluator = Evaluator(for_dynamics(self._potential), engine=self._engine)
        self._further: dict[Any, Evaluator] = {}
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
        held = {name: getattr(self, "_engine" if name == "engine" else name) for name in settings}
        changed = {name: new for name, new in settings.items() if new != held[name]}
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
        changes = super().check_state(atoms, tol)
        return changes or ["initial_charges"] * (self._state_of(atoms) != self._state)

    def get_hessian(self, atoms: Atoms) -> np.ndarray:
        """(3 atoms, 3 atoms) the second derivatives of the energy in eV/Å², taken in float64.

        In a cell each atom moves together with its images, which gives the modes at Γ.
        """
        if not len(atoms):
            raise PotfitError("The calculator was given no atoms.")
        if "hessian" not in self._further:
            self._further["hessian"] = Evaluator(for_dynamics(self._given.astype("float64")))
        return self._further["hessian"].hessian(atoms, self._state_of(atoms))

    def _state_of(self, atoms: Atoms) -> State | None:
        if not self._given.states:
            return None
        stated = stated_state(atoms.info, atoms.numbers)
        if len(self._given.states) == 1 and np.isnan(stated).all():
            return next(iter(self._given.states))
        return state_of(self._given, stated, "The structure", "Set atoms.info[{!r}].")

    def _electric_results(self, atoms: Atoms, with_born: bool) -> dict[str, np.ndarray]:
        """They take further passes through the network, so MD does without them."""
        names = tuple(n for n in _electric_names(self._given) if with_born or n != BORN.name)
        if names not in self._further:
            own = dataclasses.replace(with_labels(self._potential, names), dispersion=None)
            self._further[names] = Evaluator(own.attach(GROUP, {}))
        found = self._further[names].structure(atoms, self._state).by_atom
        return {n: found[n] if ELECTRIC[n].per_atom else found[n].sum(axis=0) for n in names}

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
        self._state = self._state_of(atoms)
        readings = self._evaluator.structure(atoms, self._state)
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
        if self._state is not None:
            energies += self._given.states[self._state] / len(atoms)
        if not ELECTRIC.keys().isdisjoint(properties) and has_charges(self._given):
            results |= self._electric_results(atoms, BORN.name in properties)
        for label in self._evaluator.potential.labels:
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


def _electric_names(potential: Potential) -> list[str]:
    """What a network with charges has learned enough of."""
    if not has_charges(potential):
        return []
    fitted = set(potential.abilities.network.labels)
    moments = {DIPOLE.name, POLARIZATION.name} & fitted
    known = fitted | ({DIPOLE.name, BORN.name} if moments else set())
    if potential.abilities.network.long_range or DIPOLE.name in fitted:
        known.add(CHARGES.name)
    return [name for name in ELECTRIC if name in known]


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
