"""Choosing which of a file's keys are the labels.

A key is a label word with a tag before or after it: `REF_forces`, `energy_xtb`, or plain `virial`.
Keys with the same tag form a set, and labels are taken from one set.
"""

import functools
import re
from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np

from potfit.data import units
from potfit.data.reading.frames import Reading
from potfit.support.wording import spell_option, suggest

PLAIN = "plain"
# potfit writes this key beside its labels where other fields could be taken for them.
MARKER = "potfit_labels"
TARGETS = ("energy", "forces", "stress", "virial")

_WORDS = {
    "free_energy": "free_?energy",
    "energy": "(?:tot(?:al)?_?|potential_?)?energy|energies|toten",
    "forces": "(?:total_|atomic_)?forces?",
    "gradient": "(?:total_)?gradients?",
    "stress": "stress(?:es)?",
    "virial": "virials?",
}
# Tags of quantities that are no total energy or no force, whatever their name ends in.
_OTHER_QUANTITIES = re.compile(
    r"(^|_)(atom|atomic|local|homo|lumo|fermi|kinetic|binding|formation|cohesive|atomization|"
    r"interaction|relative|nl|hull|weights?|sigma|std|var|variance|error|uncertainty|mask|max|"
    r"norm|rms|units?|cut_?off|calculate|has|unused|sigma0)(_|$)"
)
# Keys of parts of an energy and of values derived from it. They are labels only when alone.
_NO_RIVALS = re.compile(
    r"(^|_)(corrected|correction|predicted|pred|delta|diff|change|drift|tol|tolerance|threshold|"
    r"conv|convergence|shift|offset|xc|exchange|correlation|disp|dispersion|d3|d4|vdw|zpe|point|"
    r"nuclear|repulsion|coulomb|electrostatic|ewald|band|orbital|gibbs|internal|thermal|entropy|"
    r"solvation|adsorption|surface|defect|strain|excitation|ionization|activation|reaction|bias|"
    r"conserved|min|mean|deviation|without|wo)(_|$)|hartree_energy"
)
_GAP = re.compile(r"[\s_.:/(\[{-]+")
_LONGEST_UNIT = 40


class Keys(NamedTuple):
    """For each target, the keys that hold it. A frame's label is under the first that it has."""

    energy: list[str]
    forces: list[str]
    stress: list[str]
    virial: list[str]


def plain_spelling(key: str) -> str:
    """A key in lower case, with underscores between its words."""
    return re.sub(r"[\s.:-]+", "_", key.lower())


def split_unit(key: str, quantity: str) -> tuple[str, str | None]:
    """A key without the unit that ends it, as in `energy_kcal_mol` or `forces[a.u.]`, and the unit.

    For a force that can be a unit of energy, if the key leaves out the length.
    """
    for gap in _GAP.finditer(key, max(1, len(key) - _LONGEST_UNIT)):
        text = key[gap.end() :]
        unit = units.spelled(text, quantity)
        if quantity == "force" and not unit:
            unit = "eV/Ang" if text.lower() == "ev" else units.spelled(text, "energy")
        # Gold is no unit.
        if unit and text != "Au":
            return key[: gap.start()].removesuffix("_in"), unit
    return key, None


@functools.lru_cache(maxsize=4096)
def classify(key: str, per_atom: bool) -> tuple[str, str] | None:
    """The tag and the label word of a key, or None if it has no label word.

    A unit at the end of the key is part of the tag.
    """
    if not (found := _parse(key, per_atom)):
        return None
    tag, word, unit = found
    if unit:
        name = re.sub(r"\W+", "_", unit.lower())
        tag = name if tag == PLAIN else f"{tag}_{name}"
    return tag, word


@functools.lru_cache(maxsize=4096)
def _parse(key: str, per_atom: bool) -> tuple[str, str, str | None] | None:
    """The tag, the label word and the unit."""
    words = [word for word in _WORDS if (word in ("forces", "gradient")) == per_atom]
    for form in ("(?:{})()", "(.+?)_(?:{})", "(?:{})_(.+)"):
        for word in words:
            name, unit = split_unit(key, units.QUANTITY_OF_WORD[word])
            if match := re.fullmatch(form.format(_WORDS[word]), plain_spelling(name)):
                return match[1] or PLAIN, word, unit
    return None


def choose_keys(reading: Reading, given: dict[str, str | None], wanted_set: str | None) -> Keys:
    """The keys of the labels, from the `given` key of each target and then from one set."""
    values, columns = reading.keys(per_atom=False), reading.keys(per_atom=True)
    sets = _label_sets(values, columns)
    chosen = {
        target: _named_keys(reading, target, name, columns if target == "forces" else values)
        for target, name in given.items()
        if name is not None
    }
    if "stress" in chosen or "virial" in chosen:
        chosen = {"stress": [], "virial": []} | chosen
    if len(chosen) == len(TARGETS):
        return Keys(**chosen)

    tag_of = {key: tag for tag, words in sets.items() for keys in words.values() for key in keys}
    named = [tag_of[key] for keys in chosen.values() for key in keys if key in tag_of]
    candidates = {tag: words for tag, words in sets.items() if not _OTHER_QUANTITIES.search(tag)}
    if wanted_set is not None:
        tags = [_named_set(reading, tag, sets) for tag in wanted_set.split(",")]
    elif named:
        tags = named[:1]
    elif MARKER in values and all(MARKER in frame.values for frame in reading.frames):
        tags, candidates = [PLAIN], {}
    elif "energy" in chosen and "forces" in chosen:
        tags = [PLAIN]
    else:
        tags = _only_set(reading, candidates)
        if tags == [PLAIN] and not chosen:
            _refuse_rivals(reading, candidates)

    for target in TARGETS:
        if target not in chosen:
            chosen[target] = [key for tag in tags for key in _keys_of(sets.get(tag, {}), target)]
    if wanted_set is None:
        _complete_from_partial_sets(reading, chosen, given, candidates, tags)
    return Keys(**chosen)


def unused_label_keys(keys: Iterable[str], per_atom: bool) -> list[str]:
    """Those of `keys` that could have been labels."""
    tags = {key: classify(key, per_atom) for key in keys}
    return [key for key, found in tags.items() if found and not _OTHER_QUANTITIES.search(found[0])]


def _label_sets(values: list[str], columns: list[str]) -> dict[str, dict[str, list[str]]]:
    parsed = {
        (key, per_atom): found
        for keys, per_atom in ((values, False), (columns, True))
        for key in keys
        if key != MARKER and (found := _parse(key, per_atom))
    }
    sets: dict[str, dict[str, list[str]]] = {}
    unit_of: dict[tuple[str, str], str | None] = {}
    for key, per_atom in sorted(parsed, key=lambda item: parsed[item][2] is not None):
        tag, word, unit = parsed[key, per_atom]
        # `energy_eV` and `forces_au` belong together, but `energy` and `energy_eV` are rivals.
        if unit_of.setdefault((tag, word.removeprefix("free_")), unit) != unit:
            tag = (classify(key, per_atom) or (tag,))[0]
        sets.setdefault(tag, {}).setdefault(word, []).append(key)
    return sets


def _keys_of(words: dict[str, list[str]], target: str) -> list[str]:
    if target == "energy":
        # With smeared occupations, forces are derivatives of the free energy.
        return words.get("free_energy", []) + words.get("energy", [])
    if target == "forces":
        return words.get("forces") or words.get("gradient", [])
    return words.get(target, [])


def _named_keys(reading: Reading, target: str, name: str, present: list[str]) -> list[str]:
    if name.lower() == "none":
        return []
    keys = [name] if name in present else [key for key in present if key.lower() == name.lower()]
    # Isolated atoms are often listed with an energy only, and read along with the other files.
    only_atoms = all(len(frame.numbers) == 1 for frame in reading.frames)
    if not keys and not (only_atoms and target != "energy"):
        raise reading.error(f"no frame has the {target}_key {name!r}. {suggest(name, present)}")
    return keys


def _named_set(reading: Reading, name: str, sets: dict[str, dict[str, list[str]]]) -> str:
    tag = name.strip(" *_").lower()
    if tag not in sets:
        raise reading.error(f"there is no set of labels {name!r}. {suggest(tag, sets)}")
    return tag


def _only_set(reading: Reading, sets: dict[str, dict[str, list[str]]]) -> list[str]:
    for targets in (("forces",), ("energy",), ("stress", "virial")):
        tags = [tag for tag in sets if any(_keys_of(sets[tag], target) for target in targets)]
        if tags:
            tags.sort(key=lambda tag: -len(sets[tag]))
            if not all(_is_copy(reading, sets[tag], sets[tags[0]]) for tag in tags[1:]):
                raise _ambiguous(reading, {tag: sets[tag] for tag in tags})
            return tags[:1]
    return []


def _refuse_rivals(reading: Reading, sets: dict[str, dict[str, list[str]]]) -> None:
    """Raise if a tagged energy or stress differs from the plain one that would be taken.

    Forces without a tag do not show which of the two they belong to.
    """
    for tag, words in sets.items():
        for targets in (("energy",), ("stress", "virial")):
            own, plain = (
                [key for target in targets for key in _keys_of(held, target)]
                for held in (words, sets[PLAIN])
            )
            rivals = [
                key
                for key in own
                if not _NO_RIVALS.search(plain_spelling(key))
                and _holds_label(reading, key, targets)
            ]
            if tag == PLAIN or not (rivals and plain):
                continue
            if not _is_copy(reading, words, sets[PLAIN], targets):
                raise reading.error(
                    f"{plain[0]!r} and {rivals[0]!r} differ, and either could be the label. Take "
                    f"{rivals[0]!r} with {spell_option('labels', f'{tag},plain')}, or "
                    f"{plain[0]!r} with {spell_option('labels', PLAIN)}."
                )


def _holds_label(reading: Reading, key: str, targets: tuple[str, ...]) -> bool:
    """Whether a key has the values of a label, unlike `energy_method=PBE`."""
    value = np.asarray(next(frame.values[key] for frame in reading.frames if key in frame.values))
    if "energy" in targets:
        return value.dtype.kind == "f" and value.size == 1
    return value.dtype.kind in "fi" and value.size in (6, 9)


def _is_copy(
    reading: Reading,
    copy: dict[str, list[str]],
    original: dict[str, list[str]],
    targets: Iterable[str] = TARGETS,
) -> bool:
    for target in targets:
        per_atom = target == "forces"
        for key in _keys_of(copy, target)[:1]:
            twins = {twin: _size(twin, per_atom) for twin in _keys_of(original, target)}
            size = _size(key, per_atom)
            for frame in reading.frames:
                held = frame.columns if per_atom else frame.values
                if key in held and not any(
                    twin in held and _are_close(held[key], size / twins[twin], held[twin])
                    for twin in twins
                ):
                    return False
    return True


def _size(key: str, per_atom: bool) -> float:
    """The size of the unit in a key's name, or 1."""
    _, word, unit = _parse(key, per_atom) or ("", "", None)
    quantity = "energy" if unit in units.ENERGY_UNITS else units.QUANTITY_OF_WORD[word]
    return units.factor(unit, quantity) if unit else 1.0


def _are_close(first: Any, factor: float, second: Any) -> bool:
    """Equal but for the digits that writing them has lost."""
    if factor == 1 and np.array_equal(first, second):
        return True
    try:
        # Programs differ in their edition of the physical constants.
        share = 0 if factor == 1 else 1e-6
        return np.allclose(np.ravel(first) * factor, np.ravel(second), share, 1e-6, equal_nan=True)
    except (TypeError, ValueError):
        return False


def _complete_from_partial_sets(
    reading: Reading,
    chosen: dict[str, list[str]],
    given: dict[str, str | None],
    sets: dict[str, dict[str, list[str]]],
    tags: list[str],
) -> None:
    """Fill a target that the chosen set lacks from a set that is no rival, as in `dft_energy`
    beside plain `forces`."""
    taken = [target for target in ("energy", "forces") if chosen[target] and not given[target]]
    for targets in (("energy",), ("forces",), ("stress", "virial")):
        if any(chosen[target] or given[target] for target in targets):
            continue
        partial = {
            tag: words
            for tag, words in sets.items()
            if tag not in tags
            and any(_keys_of(words, target) for target in targets)
            and not any(_keys_of(words, target) for target in taken)
            and not (any(given.values()) and tag != PLAIN and len(sets) > 2)
        }
        if any(given.values()):
            # A set with its own energy and forces is another calculation than the named key's.
            partial = {
                tag: words
                for tag, words in partial.items()
                if not tags or not (_keys_of(words, "energy") and _keys_of(words, "forces"))
            }
        if len(partial) > 1:
            raise _ambiguous(reading, partial, f"{targets[0]}_key")
        for words in partial.values():
            chosen.update({target: _keys_of(words, target) for target in targets})


def _ambiguous(
    reading: Reading, sets: dict[str, dict[str, list[str]]], option: str = "labels"
) -> Exception:
    listed = []
    for tag, words in sets.items():
        keys = [key for keys in words.values() for key in keys]
        pattern = PLAIN if tag == PLAIN else f"{tag}_*"
        if tag != PLAIN and not keys[0].lower().startswith(tag):
            pattern = f"*_{tag}"
        listed.append(f"{pattern} ({', '.join(keys)})")
    tag, words = next(iter(sets.items()))
    example = tag if option == "labels" else next(iter(words.values()))[0]
    return reading.error(
        f"there are {len(sets)} sets of labels: {'; '.join(listed)}. "
        f"Choose one, as in {spell_option(option, example)}."
    )
