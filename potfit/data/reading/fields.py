"""What frames hold besides their labels: fields, and the weights of frames, atoms and labels."""

import collections
import re

import numpy as np

from potfit.data.labels import WEIGHT_FIELDS
from potfit.data.reading.frames import Frame, Reading
from potfit.data.reading.keys import MARKER, PLAIN, Keys, classify, unused_label_keys
from potfit.data.reading.labels import as_numbers
from potfit.support.limits import MOST_FIELDS, require_within
from potfit.support.wording import counted, spell_option

GROUP_KEY = "config_type"
_RARE_KEY = "rare_fields"
_COMPONENT = re.compile(r"((?:.*[_.-])?)(f|forces?|grad|gradients?)([_.-]?)x", re.IGNORECASE)
_ENERGY, _FORCES, _STRESS, _VIRIAL = WEIGHT_FIELDS
_LABEL_WEIGHT_KEY = re.compile(r"(?:config_)?(energy|force|stress|virial)s?_weights?")
_FIELD_OF_WORD = {"energy": _ENERGY, "force": _FORCES, "stress": _STRESS, "virial": _VIRIAL}
_FRAME_WEIGHT_KEYS = ("weight", "config_weight")
_ATOM_WEIGHT_KEY = re.compile(r"(?:atom|forces?)_weights?")


def limit_fields(reading: Reading) -> None:
    """Keep the names few, since each costs an entry for every frame.

    Words such as `mol_17` in a comment line are names too. Where there are too many, those are
    gathered in one field.
    """
    counts = collections.Counter(key for frame in reading.frames for key in frame.values)
    rare = set()
    if len(counts) > MOST_FIELDS:
        few = len(reading.frames) / 100
        rare = {key for key, count in counts.items() if count <= few and re.search(r"\d", key)}
    columns = reading.keys(per_atom=True)
    for count, owners in ((len(counts) - len(rare), "frames"), (len(columns), "atoms")):
        what = f"{reading.name}: the number of different keys of the {owners}"
        require_within(count, MOST_FIELDS, what, "Give a quantity the same key in all frames.")
    if rare:
        for frame in reading.frames:
            if own := {key: frame.values.pop(key) for key in list(frame.values) if key in rare}:
                frame.values[_RARE_KEY] = own
        reading.notes.append(f"{counted(len(rare), 'rare key')} gathered in the field {_RARE_KEY}")


def join_force_components(reading: Reading) -> None:
    """Make one column `forces` of columns such as `fx`, `fy` and `fz`."""
    for key in reading.keys(per_atom=True):
        if not (match := _COMPONENT.fullmatch(key)):
            continue
        parts = [key[:-1] + axis for axis in ("XYZ" if key[-1] == "X" else "xyz")]
        name = match[1] + ("gradients" if match[2].lower().startswith("g") else "forces")
        for frame in reading.frames:
            held = [frame.columns[part] for part in parts if part in frame.columns]
            if not held or any(part.ndim != 1 or part.dtype.kind not in "fiu" for part in held):
                continue
            if len(held) < 3:
                raise reading.error(
                    f"there are only {len(held)} of the columns {', '.join(parts)}. Add the rest, "
                    "or rename them if they are not forces.",
                    frame.index,
                    frame.line,
                )
            # Two columns of forces are two sets of labels, for the user to choose from.
            free = f"components_{name}" if name in frame.columns else name
            frame.columns[free] = np.column_stack([frame.columns.pop(part) for part in parts])


def take_fields(reading: Reading, keys: Keys, per_atom: bool) -> dict[str, np.ndarray]:
    """For each key that is left, (frames,) objects: a frame's value, or None."""
    fields: dict[str, np.ndarray] = {}
    for slot, frame in enumerate(reading.frames):
        for key, value in (frame.columns if per_atom else frame.values).items():
            if value is None or key == MARKER:
                continue
            if not per_atom and key.lower() == GROUP_KEY:
                key, value = GROUP_KEY, str(value)
            if key not in fields:
                fields[key] = np.full(len(reading.frames), None)
            fields[key][slot] = value
    if unused := unused_label_keys(fields, per_atom):
        reading.notes.append(f"kept as fields, not used as labels: {', '.join(unused)}")
    target = "forces" if per_atom else "energy"
    if not (getattr(keys, target) or getattr(reading.options, f"{target}_key")):
        _note_possible_labels(reading, target, fields)
    _rename_plain_keys(fields, per_atom)
    return fields


def _note_possible_labels(reading: Reading, target: str, fields: dict[str, np.ndarray]) -> None:
    """Name the fields that have the shape of a label that was not found."""

    def fits(value: object) -> bool:
        if target == "energy":
            return isinstance(value, float)
        return isinstance(value, np.ndarray) and value.shape[1:] == (3,)

    fitting = [name for name, own in fields.items() if fits(next(v for v in own if v is not None))]
    if fitting:
        reading.notes.append(
            f"no {target} found; if it is one of {', '.join(fitting[:6])}, set "
            f"{spell_option(f'{target}_key', 'KEY')}"
        )


def _rename_plain_keys(fields: dict[str, np.ndarray], per_atom: bool) -> None:
    """Free the names that the chosen labels are written under."""
    for key in [key for key in fields if (classify(key, per_atom) or ("",))[0] == PLAIN]:
        name = f"unused_{key}"
        while name in fields:
            name = f"unused_{name}"
        fields[name] = fields.pop(key)


def take_weights(reading: Reading, offsets: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The weights (frames,) and (atoms,) that the file gives."""
    frame_weights, atom_weights = np.ones(len(reading.frames)), np.ones(offsets[-1])
    for slot, frame in enumerate(reading.frames):
        for key in [key for key in frame.values if key.lower() in _FRAME_WEIGHT_KEYS]:
            frame_weights[slot] *= as_numbers(reading, frame, key, frame.values.pop(key), (1,))[0]
        for key in [key for key in frame.columns if _ATOM_WEIGHT_KEY.fullmatch(key.lower())]:
            column = as_numbers(reading, frame, key, frame.columns.pop(key), (len(frame.numbers),))
            atom_weights[offsets[slot] : offsets[slot + 1]] *= column
    return frame_weights, atom_weights


def settle_label_weights(reading: Reading, keys: Keys) -> None:
    """Check the weights of single labels, give them MACE's names, and remove labels of weight 0.

    Files made for MACE fill a missing label with zeros and give it a weight of zero.
    """
    names = {
        key: _FIELD_OF_WORD[match[1]]
        for key in reading.keys(per_atom=False)
        if (match := _LABEL_WEIGHT_KEY.fullmatch(key.lower()))
    }
    labels = dict(zip(WEIGHT_FIELDS, keys, strict=True))
    removed = dict.fromkeys(WEIGHT_FIELDS, 0)
    for frame in reading.frames if names else ():
        weights = _take_label_weights(reading, frame, names)
        _pass_tensor_weight(frame, keys, weights)
        for name, weight in weights.items():
            held = frame.columns if name == _FORCES else frame.values
            if weight == 0:
                removed[name] += any([held.pop(key, None) is not None for key in labels[name]])  # noqa: C419
        frame.values |= weights
    reading.notes += [
        f"{counted(count, 'label')} with {name}=0 left out"
        for name, count in removed.items()
        if count
    ]


def _take_label_weights(reading: Reading, frame: Frame, names: dict[str, str]) -> dict[str, float]:
    weights: dict[str, float] = {}
    for key in names.keys() & frame.values.keys():
        weight = float(as_numbers(reading, frame, key, frame.values.pop(key), (1,))[0])
        if not 0 <= weight < np.inf:
            raise reading.error(
                f"{key} is {weight}. Make it a finite number that is zero or more.",
                frame.index,
                frame.line,
            )
        weights[names[key]] = weights.get(names[key], 1.0) * weight
    return weights


def _pass_tensor_weight(frame: Frame, keys: Keys, weights: dict[str, float]) -> None:
    """Leave the weight that belongs to a frame's one tensor, which is a stress once converted."""
    stress, virial = (
        [frame.values[key] for key in own if key in frame.values]
        for own in (keys.stress, keys.virial)
    )
    if virial and not stress:
        weights.pop(_STRESS, None)
    elif stress and not virial and weights.get(_VIRIAL) and np.any(np.asarray(stress[0]) != 0):
        weights[_STRESS] = weights.get(_STRESS) or weights[_VIRIAL]
