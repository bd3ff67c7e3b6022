"""What frames hold besides their labels."""

import collections
import re

import numpy as np

from potfit.data.reading.frames import Reading
from potfit.data.reading.keys import MARKER, PLAIN, Keys, classify, unused_label_keys
from potfit.support.limits import MOST_FIELDS, require_within
from potfit.support.wording import counted, spell_option

GROUP_KEY = "config_type"
_RARE_KEY = "rare_fields"
_COMPONENT = re.compile(r"((?:.*[_.-])?)(f|forces?|grad|gradients?)([_.-]?)x", re.IGNORECASE)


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
                    "or rename them if they are no forces.",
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
