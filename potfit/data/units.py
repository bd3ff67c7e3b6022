"""Units that files use, and their size in eV and Å."""

import functools
import re

from ase import units

from potfit.exceptions import PotfitError
from potfit.support.wording import suggest

ENERGY_UNITS = {
    "eV": 1.0,
    "meV": 1e-3,
    "Hartree": units.Hartree,
    "Rydberg": units.Rydberg,
    "kcal/mol": units.kcal / units.mol,
    "kJ/mol": units.kJ / units.mol,
}
LENGTH_UNITS = {"Ang": 1.0, "Bohr": units.Bohr, "nm": 10.0, "pm": 0.01}
PRESSURE_UNITS = {
    "GPa": units.GPa,
    "kbar": 0.1 * units.GPa,
    "MPa": 1e-3 * units.GPa,
    "bar": units.bar,
    "atm": 101325 * units.Pascal,
    "Pa": units.Pascal,
}
_OTHER_SPELLINGS = {
    "eV": ("electronvolt",),
    "Hartree": ("ha", "eh", "hartrees"),
    "Rydberg": ("ry", "ryd", "rydbergs"),
    "kcal/mol": ("kcal/mole", "kilocalorie/mole", "kilocalorie_per_mole"),
    "kJ/mol": ("kj/mole", "kilojoule/mole", "kilojoule_per_mole"),
    "Ang": ("a", "å", "angs", "angstrom", "angstroms", "ångström"),
    "Bohr": ("a0", "bohrs"),
    "nm": ("nanometer", "nanometers"),
    "kbar": ("kb", "kilobar"),
}
_NAMES = {name.lower(): name for name in (*ENERGY_UNITS, *LENGTH_UNITS, *PRESSURE_UNITS)} | {
    spelling: name for name, spellings in _OTHER_SPELLINGS.items() for spelling in spellings
}
_ATOMIC = {
    "energy": "Hartree",
    "length": "Bohr",
    "force": "Hartree/Bohr",
    "stress": "Hartree/Bohr^3",
}
QUANTITIES = tuple(_ATOMIC)
# The label words of `keys.classify` -> what their units measure.
QUANTITY_OF_WORD = dict.fromkeys(("energy", "free_energy", "virial"), "energy") | {
    "forces": "force",
    "gradient": "force",
    "stress": "stress",
}


def spelled(text: str, quantity: str) -> str | None:
    """The unit of one of `QUANTITIES` that text such as "kcal_mol_A" or "(a.u.)" means, if any."""
    return _spellings(quantity).get(_squeeze(text))


def _squeeze(text: str) -> str:
    return re.sub(r"-1|per|[\W_]", "", text.lower().replace("³", "3"))


@functools.cache
def _spellings(quantity: str) -> dict[str, str]:
    def of(table: dict[str, float]) -> dict[str, str]:
        return {_squeeze(text): name for text, name in _NAMES.items() if name in table}

    energies, lengths = of(ENERGY_UNITS), of(LENGTH_UNITS)
    ratios = {
        upper + lower: f"{energy}/{length}"
        for upper, energy in energies.items()
        for lower, length in lengths.items()
    }
    stresses = of(PRESSURE_UNITS) | {f"{text}3": f"{unit}^3" for text, unit in ratios.items()}
    found = {"energy": energies, "length": lengths, "force": ratios, "stress": stresses}[quantity]
    return found | dict.fromkeys(("au", "atomic", "atomicunit", "atomicunits"), _ATOMIC[quantity])


def factor(unit: str, quantity: str) -> float:
    """The size of a unit of one of `QUANTITIES`, in eV and Å."""
    sizes = (energy_factor, length_factor, force_factor, stress_factor)
    return sizes[QUANTITIES.index(quantity)](unit)


def energy_factor(unit: str) -> float:
    """The size of an energy unit, in eV."""
    return _look_up(unit, ENERGY_UNITS, "energy")


def length_factor(unit: str) -> float:
    """The size of a length unit, in Å."""
    return _look_up(unit, LENGTH_UNITS, "length")


def force_factor(unit: str) -> float:
    """The size of a unit such as "kcal/mol/Ang", in eV/Å."""
    energy, _, length = unit.rpartition("/")
    if not energy:
        raise PotfitError(
            f"{unit!r} is not a unit of force. Write energy/length, as in Hartree/Bohr."
        )
    return energy_factor(energy) / length_factor(length)


def stress_factor(unit: str) -> float:
    """The size of a unit such as "GPa" or "eV/Ang^3", in eV/Å³."""
    energy, _, volume = unit.rpartition("/")
    if not energy:
        return _look_up(unit, PRESSURE_UNITS, "stress")
    for cube in ("**3", "^3", "³", "3"):
        if volume.strip().endswith(cube):
            return energy_factor(energy) / length_factor(volume.strip().removesuffix(cube)) ** 3
    raise PotfitError(f"{unit!r} is not a unit of stress. Write GPa, say, or eV/Ang^3.")


def _look_up(unit: str, table: dict[str, float], quantity: str) -> float:
    name = _NAMES.get("".join(unit.split()).strip("()").lower())
    if name not in table:
        raise PotfitError(f"{unit!r} is not a unit of {quantity}. {suggest(unit, table)}")
    return table[name]
