"""Writing extended XYZ that ASE reads, and that potfit reads back to the last bit."""

import re
from typing import IO, Any

import numpy as np

from potfit.data.dataset import Dataset
from potfit.data.elements import chemical_symbols
from potfit.data.formats.atoms import fields_of_frame, labels_of_frame, needs_marker
from potfit.data.formats.extxyz_comment import format_pair, format_words
from potfit.data.reading.keys import MARKER, PLAIN
from potfit.exceptions import PotfitError

_KINDS = {"f": "R", "i": "I", "u": "I", "b": "L", "U": "S", "O": "S"}
_SYMBOLS = np.array(chemical_symbols)


def write_extxyz(dataset: Dataset, file: IO[str]) -> None:
    """Write the frames, and then one frame for each isolated atom."""
    marked = needs_marker(dataset)
    for index in range(len(dataset)):
        span = slice(*dataset.offsets[index : index + 2])
        values, columns = fields_of_frame(dataset, index, marked)
        labels = labels_of_frame(dataset, index)
        own_columns = {"species": _SYMBOLS[dataset.numbers[span]], "pos": dataset.positions[span]}
        if "forces" in labels:
            own_columns["forces"] = labels.pop("forces")
        if "stress" in labels:
            labels["stress"] = labels["stress"][[0, 5, 4, 5, 1, 3, 4, 3, 2]]
        box = {"Lattice": dataset.cells[index].ravel()} if dataset.cells[index].any() else {}
        _refuse_reserved(values, ("lattice", "pbc", "properties"))
        _refuse_reserved(columns, ("species", "pos", "z", "numbers"))
        _write_frame(
            file, box | labels | values | {"pbc": dataset.pbc[index]}, own_columns | columns
        )
    for number, energy in sorted(dataset.isolated_energies.items()):
        values = {"config_type": "IsolatedAtom", "energy": energy, "pbc": np.zeros(3, bool)}
        values |= {MARKER: PLAIN} if marked else {}
        _write_frame(file, values, {"species": _SYMBOLS[[number]], "pos": np.zeros((1, 3))})


def _write_frame(file: IO[str], values: dict[str, Any], columns: dict[str, np.ndarray]) -> None:
    properties, words = [], []
    for name, column in columns.items():
        if (
            column.ndim > 2
            or column.dtype.kind not in _KINDS
            or not re.fullmatch(r"[^\s:\"]+", name)
        ):
            raise _unwritable(name)
        table = column.reshape(len(column), -1)
        kind = _KINDS[column.dtype.kind]
        properties.append(f"{name}:{kind}:{table.shape[1]}")
        for entries in table.T:
            texts = format_words(entries)
            words.append([_quote(text, name) for text in texts] if kind == "S" else texts)
    pairs = [format_pair(key, value, key == "config_type") for key, value in values.items()]
    pairs.insert("Lattice" in values, format_pair("Properties", ":".join(properties), True))
    lines = [str(len(words[0])), " ".join(pairs), *map(" ".join, zip(*words, strict=True)), ""]
    file.write("\n".join(lines))


def _quote(text: str, name: str) -> str:
    if text.isalnum():
        return text
    if not text.isprintable():
        raise _unwritable(name)
    if text and " " not in text and '"' not in text:
        return text
    return '"' + text.replace("\\", "\\\\").replace('"', '\\"') + '"'


def _refuse_reserved(fields: dict[str, Any], reserved: tuple[str, ...]) -> None:
    for name in fields:
        if name.lower() in reserved or not name or not name.isprintable():
            raise _unwritable(name)


def _unwritable(name: str) -> PotfitError:
    return PotfitError(
        f"Extended XYZ cannot hold the field {name!r} under that name or in that shape. "
        "Write the store (.h5), which can."
    )
