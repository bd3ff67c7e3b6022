"""A potential as an ASE calculator."""

import math
import os
import warnings
from collections.abc import Sequence
from typing import Any

import ase.calculators.calculator as ase_calculator
import jax
import numpy as np
from ase import Atoms
from ase.outputs import Properties, all_outputs

from potfit.data.elements import NAME_FIELD
from potfit.data.formulas import doubt_about
from potfit.exceptions import PotfitError
from potfit.graph.edges import Edges, frame_edges, species_of, unknown_element
from potfit.graph.shapes import best_width, shape_work
from potfit.graph.table import Placement, Shape, extra_rows, tabulate
from potfit.inference.estimator import Readings, describe_uncertainty, stored_estimator
from potfit.inference.program import program_for
from potfit.models.beads.model import require_beads
from potfit.models.ensemble import Ensemble
from potfit.neighbors.lattice import COINCIDENCE
from potfit.potential import Potential, as_potential
from potfit.runtime import precision, prepare_runtime, require_own_jax
from potfit.support.wording import as_listed

# Small structures run in about a millisecond, so padding them is cheaper than compiling for each.
_FEWEST_ATOMS = 16
_SMALL_WORK = 2000
_SETTINGS = ("dtype", "max_uncertainty")


class UncertaintyError(PotfitError):
    """An atom's force uncertainty is above the calculator's `max_uncertainty`.

    Attributes:
        atoms: A copy of the structure, with the uncertainties as `arrays["force_uncertainty"]`.
    """

    atoms: Atoms


class UncertaintyWarning(UserWarning):
    """An atom's force uncertainty is above the limit that is stored with the potential, or the
    training data do not determine the energy of a formula."""


class Calculator(ase_calculator.Calculator):
    """Energy, forces and stress for ASE, and each atom's energy and stress, in eV and Å.

    An ensemble gives the mean of its members. Their standard deviation is in `results` as
    "energy_spread" and "forces_spread" (atoms, 3).

    A calibrated potential adds "force_uncertainty" (atoms,) in eV/Å. On frames like those it was
    calibrated on, nine in ten force components are within 1.645 times that of the truth. Above the
    potential's own limit there is an `UncertaintyWarning`, and another whenever the uncertainty has
    doubled.

    Args:
        potential: A potential, or the path of its file.
        dtype: "float32" or "float64"; by default the potential's own.
        max_uncertainty: eV/Å. A structure in which an atom has more raises `UncertaintyError`.
            It takes the place of the warning.
    """

    def __init__(
        self,
        potential: Potential | str | os.PathLike[str],
        *,
        dtype: str | None = None,
        max_uncertainty: float | None = None,
    ) -> None:
        super().__init__()
        self._given = potential = as_potential(potential)
        self._references = np.array(list(potential.reference_energies.values()))
        self.implemented_properties = ["energy", "free_energy", "energies", "forces"]
        self.implemented_properties += ["stress", "stresses"]
        if isinstance(potential.model, Ensemble):
            self.implemented_properties += ["energy_spread", "forces_spread"]
        self._estimator = stored_estimator(potential)
        if self._estimator is not None:
            self.implemented_properties.append("force_uncertainty")
        self._warned_at, self._formulas = 0.0, set[bytes]()
        self._shapes: list[Shape] = []
        self.dtype, self.max_uncertainty = dtype, max_uncertainty

    @property
    def potential(self) -> Potential:
        """The potential, in the precision that it runs in."""
        return self._potential

    @property
    def dtype(self) -> str:
        """The precision. It may be changed between steps, and None is the potential's own."""
        return self._potential.dtype

    @dtype.setter
    def dtype(self, dtype: str | None) -> None:
        chosen = as_listed(dtype or self._given.dtype, ("float32", "float64"))
        self._potential = self._given.astype(chosen)
        # They go to the device with the first structure, in the process that computes it.
        self._params: Any = None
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
        """Change `dtype` or `max_uncertainty`. As in ASE, those that changed are returned."""
        for name in settings.keys() - set(_SETTINGS):
            raise PotfitError(
                f"The calculator has no setting {name!r}. It has {' and '.join(_SETTINGS)}."
            )
        changed = {name: new for name, new in settings.items() if new != getattr(self, name)}
        for name, value in changed.items():
            setattr(self, name, value)
        return changed

    def export_properties(self) -> Properties:
        """For `atoms.get_properties`, which takes only the names that ASE knows."""
        return Properties({name: own for name, own in self.results.items() if name in all_outputs})

    def __getstate__(self) -> dict[str, Any]:
        # jax would unpickle float64 arrays as float32.
        return vars(self) | {"_params": None}

    def get_property(
        self, name: str, atoms: Atoms | None = None, allow_calculation: bool = True
    ) -> Any:
        if name == "force_uncertainty" and self._estimator is None:
            raise ase_calculator.PropertyNotImplementedError(describe_uncertainty(self.potential))
        return super().get_property(name, atoms, allow_calculation)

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
        species, by_member, uncertainty = self._predict(atoms)
        energies, forces, strain_gradients = (array.mean(axis=0) for array in by_member)
        if not (np.isfinite(energies).all() and np.isfinite(forces).all()):
            bonds = ", and for bonds that are far too long" * bool(self.potential.topology)
            raise PotfitError(
                "The potential gave an energy or force that is not finite. Check the structure "
                f"for atoms that are far too close{bonds}."
            )
        if uncertainty is not None:
            self._heed(atoms, uncertainty)
        self._heed_formula(atoms, species)
        energies += self._references[species]
        energy = float(energies.sum())
        self.results = {
            "energy": energy,
            "free_energy": energy,
            "energies": energies,
            "forces": forces,
        }
        if isinstance(self.potential.model, Ensemble):
            self.results["energy_spread"] = float(by_member[0].sum(axis=1).std(ddof=1))
            self.results["forces_spread"] = by_member[1].std(axis=0, ddof=1)
        if uncertainty is not None:
            self.results["force_uncertainty"] = uncertainty
        if atoms.cell.volume > 0:
            self.results["stress"] = strain_gradients.sum(axis=0) / atoms.cell.volume
            # Only on request, or ASE would write six more columns with every frame.
            if "stresses" in properties:
                self.results["stresses"] = strain_gradients / atoms.cell.volume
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

    def _predict(self, atoms: Atoms) -> tuple[np.ndarray, list[np.ndarray], np.ndarray | None]:
        """The species, the results of `predict_atoms` by member, and perhaps the uncertainty."""
        require_own_jax()
        potential, estimator = self.potential, self._estimator
        if self._params is None:
            prepare_runtime()
            with precision(potential.dtype):
                self._params = jax.device_put(potential.params)
        names = atoms.arrays.get(NAME_FIELD)
        require_beads(potential.topology, atoms.numbers, names, "The structure")
        species = species_of(atoms.numbers, potential.elements)
        if (species < 0).any():
            atom = int(species.argmin())
            raise unknown_element(f"Atom {atom}", atoms.numbers[atom], potential.elements)
        edges = frame_edges(
            atoms.positions, atoms.cell.array, atoms.pbc, potential.cutoff, potential.dtype
        )
        _refuse_coinciding_atoms(edges)

        graphs = tabulate(edges, species, Placement(edges, [[0]], self._shape_for(edges)))
        graph = jax.tree.map(lambda array: array[0], graphs)
        with precision(potential.dtype):
            if estimator is None:
                padded = potential._predict_atoms(self._params, graph)
            else:
                padded, features = program_for(potential)(self._params, graph)
        single = not isinstance(potential.model, Ensemble)
        by_member = [
            np.array(array, np.float64, ndmin=array.ndim + single)[:, : len(atoms)]
            for array in padded
        ]
        if estimator is None:
            return species, by_member, None
        readings = Readings(edges, species, by_member[1], np.asarray(features)[: len(atoms)])
        return species, by_member, estimator(readings)

    def _shape_for(self, edges: Edges) -> Shape:
        """A shape that is compiled already if one fits well enough, or else one with headroom."""
        counts = edges.neighbor_counts
        fitting = [
            shape
            for shape in self._shapes
            if len(counts) <= shape.atoms
            and extra_rows(counts, shape.width).sum() <= shape.extra_rows
        ]
        needed = shape_work(Shape(1, len(counts), 0, math.ceil(counts.mean())))
        best = min(fitting, key=shape_work, default=None)
        if best is None or shape_work(best) > max(3 * needed, _SMALL_WORK):
            best = _roomy_shape(counts)
            if best not in self._shapes:
                self._shapes.append(best)
        return best


def _roomy_shape(neighbor_counts: np.ndarray) -> Shape:
    """A shape that still fits after thermal motion, rounded so that similar structures share it."""
    atoms = _round_up(max(len(neighbor_counts), _FEWEST_ATOMS))
    # Counts that are all equal, as in a perfect crystal, spread out when the atoms move.
    grown = np.concatenate([neighbor_counts, np.ceil(1.08 * neighbor_counts).astype(int) + 1])
    width = max(4 * math.ceil(best_width(grown) / 4), _FEWEST_ATOMS)
    spare = max(
        extra_rows(grown, width).sum() * 0.75, 1.25 * extra_rows(neighbor_counts, width).sum()
    )
    return Shape(1, atoms, _round_up(math.ceil(spare) + atoms // 16), width)


def _round_up(count: int) -> int:
    """To four significant bits, which adds at most an eighth."""
    step = 1 << max(count.bit_length() - 4, 0)
    return step * math.ceil(count / step)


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


def _refuse_coinciding_atoms(edges: Edges) -> None:
    close = np.flatnonzero(np.einsum("ek,ek->e", edges.vectors, edges.vectors) < COINCIDENCE**2)
    if len(close):
        center = np.searchsorted(edges.first_edges, close[0], side="right") - 1
        raise PotfitError(
            f"Atoms {center} and {edges.neighbors[close[0]]} coincide (counting from 0), perhaps "
            "through the periodic boundary. Remove one."
        )
