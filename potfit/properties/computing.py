"""`compute_properties`: the groups of properties, for a potential and for its reference."""

import dataclasses
import math
import os
import re
import warnings
from collections.abc import Callable, Mapping, Sequence
from typing import Annotated, Any

import numpy as np
from ase import Atoms

from potfit.data import read
from potfit.data.states import states
from potfit.dynamics.methods import calculator_for, name_of
from potfit.dynamics.molecules import is_molecular
from potfit.exceptions import PotfitError
from potfit.inference.calculator import Calculator, UncertaintyWarning
from potfit.properties import crystals, defects, molecules, phonons
from potfit.properties.lattices import MOST_PRIMITIVE_ATOMS, is_bulk
from potfit.properties.values import Found, Properties, Value
from potfit.support.limits import MOST_PROPERTY_ATOMS, require_within
from potfit.support.messages import logger
from potfit.support.validation import Finite, validate
from potfit.support.wording import suggest
from potfit.support.yaml_text import read_yaml

# Each group's function, and the names of its values.
Groups = dict[str, tuple[Callable[[Any], Found], str]]
_OF_CRYSTALS: Groups = {
    "lattice": (crystals.lattice, "lattice_.*|volume"),
    "equation_of_state": (crystals.equation_of_state, "eos|bulk_modulus_derivative"),
    "elastic": (crystals.elastic, "c[1-6][1-6]|bulk_modulus|elastic_constants"),
    "bain": (crystals.bain, "bain_path"),
    "vacancy": (defects.vacancies, "vacanc.*"),
    "interstitial": (defects.interstitials, "interstitial.*"),
    "surfaces": (defects.surfaces, "surface.*"),
    "stacking_fault": (defects.stacking_fault, ".*stacking_fault.*"),
    "phonons": (phonons.bands, ".*phonon.*"),
    "thermal_expansion": (phonons.thermal_expansion, "thermal_expansion_curve"),
}
_OF_MOLECULES: Groups = {
    "geometry": (molecules.geometry, "bond_.*|positions"),
    "frequencies": (molecules.frequencies, "vibrations"),
    "torsions": (molecules.torsions, "torsion.*"),
}
# These need no supercell, and do not cut through the molecules of a molecular crystal.
_OF_ANY_CELL = ("lattice", "equation_of_state", "elastic")
_OF_MOLECULAR_CRYSTALS = (*_OF_ANY_CELL, "phonons", "thermal_expansion")
_Given = Annotated[Finite | list[Finite], "it must be a number, or a list of numbers"]


def compute_properties(
    potential: Any,
    structure: Any,
    *,
    reference: Any = None,
    values: Mapping[str, Any] | str | os.PathLike[str] | None = None,
    only: str | Sequence[str] = (),
    verbose: bool = False,
) -> Properties:
    """The physical properties of a crystal or a molecule, each after relaxing it.

    >>> from ase.build import bulk
    >>> found = potfit.compute_properties("emt", bulk("Cu"), only="lattice")
    >>> round(found["lattice_a"].value, 2)
    3.59

    Args:
        potential: A potential or its path. It may also be anything that `reference` takes.
        structure: One `ase.Atoms`, or a file with one structure.
        reference: The method to compare with: "emt", "xtb", "package.module:function", a
            potential, an ASE calculator, or a function that returns one.
        values: Known values to compare with, by name and in the units of the results, or a YAML
            or JSON file of them. They take the place of the reference's.
        only: The names of some groups or values. By default all groups are computed.
        verbose: Whether to print each group as it starts.
    """
    atoms = _one_structure(structure)
    groups, known = _chosen(atoms, only), _known_values(values)
    moments = set(zip(atoms.numbers, map(str, atoms.get_initial_magnetic_moments()), strict=True))
    if reference is not None and atoms.pbc.any() and len(moments) > len(set(atoms.numbers)):
        raise PotfitError(
            "Atoms of one element have different magnetic moments, and the primitive cell would "
            "lose that order. Compute the reference's values yourself, and give them as values."
        )
    methods = [potential] + [reference] * (reference is not None)
    calculators = [calculator_for(method, atoms) for method in methods]
    names, notes = tuple(map(name_of, methods)), list[str]()
    (subject, found), *others = (
        _compute(atoms.copy(), calculator, groups, title, notes, verbose, bool(only))
        for calculator, title in zip(calculators, ("potential", "reference"), strict=False)
    )
    for theirs, by_name in others:
        if theirs != subject:
            notes.append(f"The potential relaxed to {subject}, but the reference to {theirs}.")
        known = {name: own.value for name, own in by_name.items() if name != "positions"} | known
    for name, value in known.items():
        if name in found and np.shape(value) == np.shape(found[name].value):
            found[name] = dataclasses.replace(found[name], reference=np.array(value, float)[()])
        elif name in found:
            notes.append(f"The reference's {name} has another number of entries, and is left out.")
        elif values is not None and not only:
            notes.append(f"{name} was not computed. {suggest(name, found)}")
    return Properties(subject, names, found, notes)


def _compute(
    atoms: Atoms,
    calculator: Any,
    groups: Groups,
    title: str,
    notes: list[str],
    verbose: bool,
    were_named: bool,
) -> tuple[str, dict[str, Value]]:
    """The subject and the values of one method. What is left out goes into `notes`."""
    watched = _Watched.of(calculator)
    calculator = watched or calculator
    try:
        relaxed: Any = (crystals.Bulk if atoms.pbc.any() else molecules.Molecule)(atoms, calculator)
    except (PotfitError, RuntimeError) as error:
        raise PotfitError(f"With the {title}, nothing can be computed. {error}") from error
    # Every value rests on the relaxed structure.
    at_rest, found = watched is not None and watched.doubts(relaxed.atoms), dict[str, Value]()
    for group, (function, _) in groups.items():
        if verbose:
            logger().info("Computing %s with the %s...", group.replace("_", " "), title)
        try:
            _require_applicable(group, relaxed.atoms)
            count = len(found)
            for values in function(relaxed):
                uncertain = watched.doubted() or at_rest if watched else None
                found |= {own.name: dataclasses.replace(own, uncertain=uncertain) for own in values}
            if were_named and len(found) == count:
                raise PotfitError("It does not apply to this structure.")
        except (PotfitError, RuntimeError) as error:
            notes.append(f"The {title} has no values for {group}. {error}")
            if watched:
                watched.doubted()
    if isinstance(calculator, Calculator) and not watched and title == "potential":
        notes.append("The potential has no uncertainty, so no value is marked. Calibrate it.")
    return relaxed.subject, found


class _Watched(Calculator):
    """Remembers that it was uncertain, where a plain calculator would warn."""

    _doubted = False

    @classmethod
    def of(cls, calculator: Any) -> "_Watched | None":
        is_ours = isinstance(calculator, Calculator)
        if not (is_ours and "force_uncertainty" in calculator.implemented_properties):
            return None
        return cls(calculator._given, dtype="float64")

    def doubted(self) -> bool:
        """Whether it was uncertain since this was last asked."""
        doubted, self._doubted = self._doubted, False
        return doubted

    def doubts(self, atoms: Atoms) -> bool:
        """Whether it is uncertain of this structure, whatever led to it."""
        self.doubted()
        self.calculate(atoms)
        return self.doubted()

    def calculate(self, *arguments: Any, **options: Any) -> None:
        self._warned_at, self._formulas = 0.0, set()
        with warnings.catch_warnings(record=True, action="always") as caught:
            super().calculate(*arguments, **options)
        self._doubted |= any(own.category is UncertaintyWarning for own in caught)


def _require_applicable(group: str, atoms: Atoms) -> None:
    if not atoms.pbc.any() or group in _OF_ANY_CELL:
        return
    if len(atoms) > MOST_PRIMITIVE_ATOMS:
        raise PotfitError(f"Its primitive cell has more than {MOST_PRIMITIVE_ATOMS} atoms.")
    if group not in _OF_MOLECULAR_CRYSTALS and is_molecular(atoms):
        raise PotfitError("It would cut through molecules.")


def _one_structure(source: Any) -> Atoms:
    data = read(source.copy() if isinstance(source, Atoms) else source)
    if len(data) != 1:
        raise PotfitError(f"{len(data):,} structures were given. Give a file with just one.")
    atoms = data.to_atoms()[0].copy()
    remedy = "Give the unit cell of the crystal, or a smaller molecule."
    require_within(len(atoms), MOST_PROPERTY_ATOMS, f"{data.place(0)}: the number of atoms", remedy)
    if not (is_bulk(atoms) if atoms.pbc.any() else len(atoms) > 1):
        raise PotfitError(
            f"{data.place(0)}: the structure is neither a crystal nor a molecule. Give a "
            "crystal's cell without vacuum, or a molecule that is not periodic. For one in a "
            "box, read it with --pbc FFF."
        )
    if atoms.pbc.any() and states(data).any():
        raise PotfitError(
            f"{data.place(0)}: the structure states a total charge or spin, which would not hold "
            "for its supercells and slabs. Remove those keys."
        )
    return atoms


def _chosen(atoms: Atoms, only: str | Sequence[str]) -> Groups:
    groups = _OF_CRYSTALS if atoms.pbc.any() else _OF_MOLECULES
    words = (only if isinstance(only, str) else " ".join(only)).replace(",", " ").lower().split()
    chosen: set[str] = set() if words else set(groups)
    for word in (own.replace("-", "_") for own in words):
        meant = {own for own, (_, names) in groups.items() if re.fullmatch(f"{own}|{names}", word)}
        if not meant:
            kind = "crystal" if atoms.pbc.any() else "molecule"
            raise PotfitError(f"{word!r} is not a property of a {kind}. {suggest(word, groups)}")
        chosen |= meant
    return {name: group for name, group in groups.items() if name in chosen}


def _known_values(values: Any) -> dict[str, Any]:
    """A file that `--json` wrote serves too."""
    is_file = isinstance(values, str | os.PathLike)
    place, given = (f"{values}: ", read_yaml(values)) if is_file else ("values: ", values or {})
    if not isinstance(given, Mapping):
        raise PotfitError(f"{place}must give a value for each name, as in 'lattice_a: 3.61'.")
    known = {}
    for name, value in given.items():
        if isinstance(value, Mapping) and "value" in value:
            known[name] = np.array(math.nan if value["value"] is None else value["value"], float)
        else:
            known[str(name).strip()] = validate(_Given, value, str(name), place)
    return known
