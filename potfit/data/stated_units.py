"""The units that a file states beside its labels, as in `energy_unit=Hartree`."""

import re

from potfit.data import units
from potfit.data.frames import Reading
from potfit.data.hints import spell_option
from potfit.data.keys import classify, plain_spelling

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
