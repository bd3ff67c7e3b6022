"""The units and signs of a read: the user's first, then the file's, then the format's."""

from collections.abc import Callable
from typing import Any

from potfit.data import units
from potfit.data.frames import Reading
from potfit.data.hints import spell_option
from potfit.data.keys import Keys, classify, split_unit
from potfit.data.options import ReadOptions, parse_stress_order
from potfit.exceptions import PotfitError

# What makes two spellings of a convention equal.
_MEANINGS: dict[str, Callable[[str], object]] = {
    "energy_unit": units.energy_factor,
    "length_unit": units.length_factor,
    "force_unit": units.force_factor,
    "stress_unit": units.stress_factor,
    "stress_sign": str,
    "stress_order": parse_stress_order,
}


def resolve_conventions(reading: Reading, keys: Keys, own_units: dict[str, str]) -> ReadOptions:
    """The options that apply to the chosen `keys`, with every unit filled in.

    `own_units` are those that frames state for single keys.
    """
    options = reading.options
    defaults = reading.defaults | _units_of_keys(reading, keys, own_units)
    given = {name: value for name, value in vars(options).items() if value is not None}
    energy = options.energy_unit or defaults.get("energy_unit", "eV")
    length = options.length_unit or defaults.get("length_unit", "Ang")
    resolved: dict[str, Any] = {
        "energy_unit": energy,
        "length_unit": length,
        "force_unit": f"{energy}/{length}",
        "stress_unit": f"{energy}/{length}^3",
    }
    if keys.forces and (classify(keys.forces[0], True) or ("", ""))[1] == "gradient":
        resolved["force_sign"] = "gradient"
    resolved |= defaults | given
    resolved |= {f"{name}_key": ", ".join(found) or None for name, found in keys._asdict().items()}
    # An option meant for one file of a command also reaches the others.
    for name in _MEANINGS:
        if name in given and name in defaults and not _are_equal(name, given[name], defaults[name]):
            reading.notes.append(
                f"{name}={given[name]} is used in place of the file's own, {defaults[name]}"
            )
    try:
        return ReadOptions(**resolved)
    except PotfitError as error:
        raise reading.error(f"the file names a unit that potfit does not know. {error}") from None


def _units_of_keys(reading: Reading, keys: Keys, own_units: dict[str, str]) -> dict[str, str]:
    """The options that follow from the units which the file names for the chosen keys."""
    found: dict[str, str] = {}
    foreign: list[str] = []
    unnamed: dict[str, str] = {}
    for quantity, chosen in (
        ("energy", keys.energy + keys.virial),
        ("force", keys.forces),
        ("stress", keys.stress),
    ):
        option, named = f"{quantity}_unit", {}
        for key in chosen:
            own = own_units.get(key) or split_unit(key, quantity)[1]
            if own and quantity != "stress" and own not in ("eV", "eV/Ang"):
                foreign.append(f"{key!r} is in {own}")
            if unit := reading.key_units.get(key) or own:
                named[key] = units.spelled(unit, quantity) or unit
        if getattr(reading.options, option):
            found |= {option: next(iter(named.values()))} if named else {}
            continue
        for key, unit in named.items():
            if quantity == "force" and unit in units.ENERGY_UNITS:
                raise reading.error(
                    f"{key!r} is in {unit} per a length that the file does not name. Set "
                    f"{spell_option(option, f'{unit}/Bohr')}, or {unit}/Ang."
                )
            if not _are_equal(option, found.setdefault(option, unit), unit):
                raise reading.error(
                    f"{key!r} is in {unit}, but {next(iter(named))!r} is in {found[option]}. "
                    f"Leave one out, as with {spell_option('virial_key', 'none')}."
                )
        if chosen and not named and option not in reading.defaults:
            unnamed[option] = chosen[0]
    if not (reading.options.energy_unit or "energy_unit" in reading.defaults):
        _require_units(reading, unnamed, foreign, has_energy_unit="energy_unit" in found)
    return found


def _require_units(
    reading: Reading, unnamed: dict[str, str], foreign: list[str], has_energy_unit: bool
) -> None:
    """Raise where a label without a unit cannot be taken to be in eV.

    Args:
        unnamed: Option -> a chosen key for which nothing gives that unit.
        foreign: Statements of the labels whose own units are not eV and Å.
    """
    for option, key in unnamed.items():
        if foreign:
            raise reading.error(
                f"{foreign[0]}, but the file names no unit for {key!r}. "
                f"Set {spell_option(option, 'UNIT')}."
            )
        if has_energy_unit:
            continue
        if reading.no_units and classify(key, option == "force_unit"):
            reading.require_unit(reading.no_units)
        if reading.key_units and option != "stress_unit":
            reading.require_unit(f"the file names no unit for {key!r}")


def _are_equal(option: str, first: str, second: str) -> bool:
    try:
        return first == second or _MEANINGS[option](first) == _MEANINGS[option](second)
    except PotfitError:
        return False
