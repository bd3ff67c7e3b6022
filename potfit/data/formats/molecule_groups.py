"""HDF5 files with a group for each molecule, or for each number of atoms.

ANI's have `coordinates` in Å, and energies in Hartree. SPICE's have `conformations` in Bohr,
energies in Hartree, and gradients in place of forces. AIMNet's have `coord`, in eV and Å.
"""

from pathlib import Path
from typing import Any

import h5py
import numpy as np

from potfit.data.formats import hdf5
from potfit.data.formats.arrays import add_arrays
from potfit.data.reading.frames import Reading

# The name of the positions -> the units of energy and length.
_UNITS = {
    "conformations": ("Hartree", "Bohr"),
    "coordinates": ("Hartree", "Ang"),
    "coord": ("eV", "Ang"),
}


def read_molecule_groups(path: Path, reading: Reading) -> None:
    """Add every conformation, with its group's name as the field `molecule`."""
    with hdf5.reading_hdf5(path, reading) as file:
        groups = list(hdf5.groups_with(file, tuple(_UNITS)))
        numbered = reading.options.elements is None and all(map(_has_no_type_zero, groups))
        common = {
            key: value for key, value in hdf5.attributes(file).items() if "unit" in key.lower()
        }
        for group in groups:
            datasets = hdf5.datasets(group)
            _take_units(group, datasets, reading)
            arrays: dict[str, Any] = {name: hdf5.load(own) for name, own in datasets.items()}
            if np.ndim(arrays.get("smiles", "")) == 1 and arrays["smiles"].size > 1:
                letters = list(map(hdf5.as_text, arrays["smiles"]))
                # ANI-1 stores the text one letter at a time.
                arrays["smiles"] = "".join(letters) if len(letters[0]) == 1 else letters
            if numbered and _holds_integers(datasets.get("species")):
                arrays.setdefault("atomic_numbers", arrays.pop("species"))
            fields = common | hdf5.attributes(group) | {"molecule": group.name.lstrip("/")}
            add_arrays(arrays, reading, fields, f"in {group.name}, ")


def _holds_integers(member: object) -> bool:
    return isinstance(member, h5py.Dataset) and member.dtype.kind in "iu"


def _has_no_type_zero(group: h5py.Group) -> bool:
    """ANI-2x has atomic numbers as `species`, but TorchANI can also count its elements from 0."""
    return not _holds_integers(group.get("species")) or bool(np.all(hdf5.load(group["species"])))


def _take_units(group: h5py.Group, datasets: dict[str, h5py.Dataset], reading: Reading) -> None:
    positions = next(name for name in _UNITS if name in group)
    energy, length = _UNITS[positions]
    if reading.defaults.setdefault("energy_unit", energy) != energy:
        raise reading.error(
            f"{group.name} has another layout than the groups before. Split the file."
        )
    reading.defaults.setdefault("length_unit", length)
    for name, dataset in datasets.items():
        unit = hdf5.unit_of(dataset)
        if unit and reading.key_units.setdefault(name, unit).lower() != unit.lower():
            raise reading.error(
                f"{name} is in {unit} in {group.name}, but in {reading.key_units[name]} "
                "before. Put the groups of each unit in a file of their own."
            )
        if unit and name == positions:
            reading.defaults["length_unit"] = unit
        elif unit and name in ("cell", "cells", "lattice", "box"):
            reading.cell_unit = unit
