"""The HDF5 files that MACE's preprocessing writes, with a group for each frame. In eV and Å.

Labels lie in the subgroups `properties` and `property_weights`, or in older files beside the
positions. The text "None" stands for a missing value.
"""

from pathlib import Path
from typing import Any

import h5py
import numpy as np

from potfit.data.formats import hdf5
from potfit.data.formats.arrays import add_arrays
from potfit.data.reading.frames import Reading


def read_mace(path: Path, reading: Reading) -> None:
    """Add the frames, in the order of their numbers."""
    with hdf5.reading_hdf5(path, reading) as file:
        batches = [name for name in hdf5.members(file) if name.startswith("config_batch_")]
        groups: dict[object, h5py.Group] = {}
        for batch in (hdf5.subgroup(file, name) for name in batches):
            for group in (hdf5.subgroup(batch, name) for name in hdf5.members(batch)):
                groups.setdefault(group.id, group)
        for group in sorted(groups.values(), key=_order):
            arrays = _values(group)
            if "properties" in group:
                arrays |= _values(hdf5.subgroup(group, "properties"))
            if "property_weights" in group:
                weights = _values(hdf5.subgroup(group, "property_weights"))
                arrays |= {
                    f"config_{name}_weight": weights[name] for name in arrays.keys() & weights
                }
            # MACE takes a frame without pbc for a molecule.
            arrays = {"pbc": False} | arrays
            one_frame = {name: [value] for name, value in arrays.items()}
            add_arrays(one_frame, reading, place=f"in {group.name}, ")


def _order(group: h5py.Group) -> list[tuple[int, str]]:
    return [(len(name), name) for name in group.name.split("/")]


def _values(group: h5py.Group) -> dict[str, Any]:
    values = {name: hdf5.load(dataset) for name, dataset in hdf5.datasets(group).items()}
    return {k: v for k, v in values.items() if np.ndim(v) or hdf5.as_text(v) != "None"}
