"""The units and signs of a read: the user's first, then the file's, then the format's."""

import re
from collections.abc import Callable
from typing import Any

from potfit.data import units
from potfit.data.options import ReadOptions, parse_stress_order
from potfit.data.reading.frames import Reading
from potfit.data.reading.keys import Keys, classify, plain_spelling, split_unit
from potfit.exceptions import PotfitError
from potfit.support.wording import spell_option

# What makes two spellings of a convention equal.
_MEANINGS: dict[str, Callable[[str], object]] = {
    "energy_unit": units.energy_factor,
    "length_unit": units.length_factor,
    "force_unit": units.force_factor,
    "stress_unit": units.stress_factor,
    "stress_sign": str,
    "stress_order": parse_stress_order,
}
_UNIT_KEY = re.compile(r"(?:(.+?)_?)?units?|(?!unit_cell)units?_(?:of_)?(.+)")
# What a key says the unit of -> its quantity.
_SUBJECTS = {
    subject: quantity
    for quantity, subjects in {
        "energy": "energy energies e",
        "force": "force forces f gradient gradients",
        "stress": "stress stresses",
        "length": "length lengths distance position positions pos r coord coords coordinates",
        "cell": "cell cells lattice box",
    }.items()
    for subject in subjects.split()
}
# LAMMPS's names. They say nothing certain of a stress, which a script may have converted.
_SYSTEMS = {"metal": "eV Ang", "real": "kcal/mol Ang", "ase": "eV Ang"}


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
                    f"{key!r} is in {unit} per length, but the file does not name the unit of "
                    f"that length. Set {spell_option(option, f'{unit}/Bohr')}, or {unit}/Ang."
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


def take_stated_units(reading: Reading) -> dict[str, str]:
    """Apply the frame values that state a unit, and give the units stated for single labels.

    The values are removed, because they would be untrue of the converted labels.
    """
    _spread_mappings(reading)
    values, columns = reading.keys(per_atom=False), reading.keys(per_atom=True)
    labels = {
        key: found[1]
        for keys, per_atom in ((values, False), (columns, True))
        for key in keys
        if (found := classify(key, per_atom))
    }
    stated: dict[str, str] = {}
    own: dict[str, str] = {}
    for key in values:
        if not (match := _UNIT_KEY.fullmatch(plain_spelling(key))):
            continue
        subject = match[1] or match[2]
        if subject is None:
            found_units = _take_system(reading, key)
        elif subject in _SUBJECTS:
            found_units = {_SUBJECTS[subject]: _take_unit(reading, key, _SUBJECTS[subject])}
        else:
            meant = [
                label
                for label, word in labels.items()
                if subject == plain_spelling(label) or subject.rstrip("s") == word == "virial"
            ]
            if meant:
                quantity = units.QUANTITY_OF_WORD[labels[meant[0]]]
                own |= dict.fromkeys(meant, _take_unit(reading, key, quantity))
            continue
        for quantity, unit in found_units.items():
            if stated.setdefault(quantity, unit) != unit and not _is_given(reading, quantity):
                raise reading.error(
                    f"{key} says {unit}, but another key says {stated[quantity]}. Remove one, or "
                    f"set {spell_option(_option(quantity), 'UNIT')}."
                )
    reading.cell_unit = stated.pop("cell", reading.cell_unit)
    reading.defaults |= {_option(quantity): unit for quantity, unit in stated.items()}
    return own


def _option(quantity: str) -> str:
    return "length_unit" if quantity == "cell" else f"{quantity}_unit"


def _is_given(reading: Reading, quantity: str) -> bool:
    return getattr(reading.options, _option(quantity)) is not None


def _spread_mappings(reading: Reading) -> None:
    """Turn units={"energy": "Hartree"} into energy_unit=Hartree."""
    for frame in reading.frames:
        if isinstance(frame.values.get("units"), dict):
            pairs = frame.values.pop("units").items()
            frame.values |= {f"{subject}_unit": unit for subject, unit in pairs}


def _take_unit(reading: Reading, key: str, quantity: str) -> str:
    """The unit that `key` has in all frames."""
    texts = [str(frame.values.pop(key, "not given")) for frame in reading.frames]
    kind = "length" if quantity == "cell" else quantity
    meanings = {text: units.spelled(text, kind) or text for text in set(texts)}
    for frame, text in zip(reading.frames, texts, strict=True):
        if meanings[text] != meanings[texts[0]] and not _is_given(reading, quantity):
            raise reading.error(
                f"{key} is {text} here, but {texts[0]} in the first frame. Split the file, or "
                f"set {spell_option(_option(quantity), 'UNIT')} if all frames are in one unit.",
                frame.index,
                frame.line,
            )
    return meanings[texts[0]]


def _take_system(reading: Reading, key: str) -> dict[str, str]:
    """The units of a value such as `units=real` or `units="Hartree, Bohr"`, by quantity."""
    first = next(frame for frame in reading.frames if key in frame.values)
    if not isinstance(first.values[key], str):
        return {}
    text = first.values[key]
    same = {str(frame.values.pop(key, "")) for frame in reading.frames} == {text}
    found: dict[str, str] = {}
    for word in re.split(r"[,;\s]+", _SYSTEMS.get(text.lower(), text).strip()):
        meanings = {q: unit for q in units.QUANTITIES if (unit := units.spelled(word, q))}
        if len(meanings) != 1 or not same:
            if _is_given(reading, "energy") or _is_given(reading, "length"):
                return {}
            raise reading.error(
                f"{key}={text[:60]} does not give the unit of every number in every frame. Set "
                f"{spell_option('energy_unit', 'UNIT')}, and {spell_option('length_unit', 'UNIT')} "
                "unless the positions are in Å.",
                first.index,
                first.line,
            )
        found |= meanings
    return found
