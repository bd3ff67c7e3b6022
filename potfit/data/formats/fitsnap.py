"""The JSON of FitSNAP. Its "Style" entries name the units; the stress is compression positive."""

import json
import re
from pathlib import Path
from typing import Any

import numpy as np

from potfit.data import units
from potfit.data.elements import numbers_of_types
from potfit.data.reading.frames import Frame, Reading
from potfit.support.files import open_text

# Entry -> the option that it sets, and FitSNAP's default.
_STYLES = {
    "EnergyStyle": ("energy_unit", "eV"),
    "PositionsStyle": ("length_unit", "Ang"),
    "ForcesStyle": ("force_unit", "eV/Ang"),
    "StressStyle": ("stress_unit", "bar"),
}


def read_fitsnap(path: Path, reading: Reading) -> None:
    """Add the entries of the file's "Data" to `reading`."""
    with open_text(path) as file:
        text = re.sub(r"(?m)^#.*", "", file.read())
    try:
        dataset = json.loads(text)["Dataset"]
    except json.JSONDecodeError as error:
        message = (
            f"the JSON is damaged at column {error.colno} ({error.msg}). Fix or copy it again."
        )
        raise reading.error(message, line=error.lineno) from None
    if not isinstance(dataset, dict) or not isinstance(dataset.get("Data"), list):
        raise reading.error('"Dataset" holds no list "Data". Is this from FitSNAP?')
    reading.defaults["stress_sign"] = "compression"
    for style, (option, default) in _STYLES.items():
        reading.defaults[option] = _unit(dataset.get(style, default))
    lengths = reading.defaults["length_unit"], _unit(dataset.get("LatticeStyle", "Ang"))
    for index, entry in enumerate(dataset["Data"]):
        try:
            frame = _parse_entry(entry, index, reading)
        except ValueError as error:
            raise reading.error(str(error), index) from None
        if frame.cell is not None and lengths[0] != lengths[1] and not reading.options.length_unit:
            frame.cell *= units.length_factor(lengths[1]) / units.length_factor(lengths[0])
        reading.frames.append(frame)


def _unit(style: object) -> str:
    return re.sub("(?i)per", "/", re.sub("(?i)electronvolt", "eV", str(style)))


def _parse_entry(entry: Any, index: int, reading: Reading) -> Frame:
    if not isinstance(entry, dict) or not isinstance(entry.get("AtomTypes"), list):
        raise ValueError('the entry has no list "AtomTypes". Add it.')
    symbols = entry.pop("AtomTypes")
    count = len(symbols)
    reading.check_atom_count(count, index)
    if entry.pop("NumAtoms", count) != count:
        raise ValueError(f'"NumAtoms" differs from the {count} "AtomTypes". Fix one of them.')
    numbers = numbers_of_types(symbols, reading.options.type_map, reading.place(index))
    positions, cell = _take(entry, "Positions", count), _take(entry, "Lattice", 3)
    columns = {"Forces": _take(entry, "Forces", count)} if "Forces" in entry else {}
    if "Stress" in entry:
        entry["Stress"] = _take(entry, "Stress", 3)
    return Frame(index, numbers, positions, cell, None, entry, columns)


def _take(entry: dict[str, Any], key: str, rows: int) -> np.ndarray:
    try:
        return np.array(entry.pop(key), dtype=float).reshape(rows, 3)
    except (KeyError, TypeError, ValueError):
        raise ValueError(f'"{key}" must hold {rows} rows of three numbers. Fix it.') from None
