"""Taking the weights of frames, of atoms and of single labels out of a file's frames."""

import re

import numpy as np

from potfit.data.labels import WEIGHT_FIELDS
from potfit.data.reading.frames import Frame, Reading
from potfit.data.reading.keys import Keys
from potfit.data.reading.labels import as_numbers
from potfit.support.wording import counted

_ENERGY, _FORCES, _STRESS, _VIRIAL = WEIGHT_FIELDS
_LABEL_WEIGHT_KEY = re.compile(r"(?:config_)?(energy|force|stress|virial)s?_weights?")
_FIELD_OF_WORD = {"energy": _ENERGY, "force": _FORCES, "stress": _STRESS, "virial": _VIRIAL}
_FRAME_WEIGHT_KEYS = ("weight", "config_weight")
_ATOM_WEIGHT_KEY = re.compile(r"(?:atom|forces?)_weights?")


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
