"""H5MD trajectories, as ZnH5MD, MDAnalysis and others write them.

Each quantity has its own steps and unit, so values are matched by step and not by row.
"""

import re
from pathlib import Path
from typing import Any

import h5py
import numpy as np

from potfit.data.elements import numbers_of_types
from potfit.data.formats import hdf5
from potfit.data.formats.hdf5 import as_text, load, members, subgroup
from potfit.data.reading.frames import Frame, Reading
from potfit.data.reading.keys import unused_label_keys


class _Series:
    """An H5MD element: a value for each of some steps, or one for all."""

    def __init__(self, element: h5py.Group | h5py.Dataset) -> None:
        varies = isinstance(element, h5py.Group)
        parts = hdf5.datasets(element) if varies else {"value": element}
        if "value" not in parts:
            raise ValueError(f"{element.name}/value is not an array. Write the file again.")
        self.name, self.unit = element.name, _as_fraction(hdf5.unit_of(parts["value"]))
        self.values = np.asarray(load(parts["value"]))
        self.rows: dict[int, int] | None = None
        if varies:
            steps: Any = np.asarray(load(parts["step"]) if "step" in parts else 1)
            count = self.values.shape[:1]
            if count and steps.ndim == 0 and steps.dtype.kind in "iuf":
                offset = parts["step"].attrs.get("offset", 0) if "step" in parts else 0
                steps = offset + steps * np.arange(*count)
            if not count or steps.shape != count or len(set(steps.tolist())) != len(steps):
                raise ValueError(
                    f"the steps of {element.name} do not match its values. Write the file again."
                )
            self.rows = {step: row for row, step in enumerate(steps.tolist())}

    def at(self, step: int) -> Any:
        if self.rows is None:
            return self.values[()]
        return self.values[self.rows[step]] if step in self.rows else None

    def shaped(self, step: int, *shapes: tuple[int, ...], kinds: str = "fiub") -> np.ndarray:
        """The value at a step, which must exist and have one of `shapes`."""
        value = self.at(step)
        if value is None or np.shape(value) not in shapes or self.values.dtype.kind not in kinds:
            raise ValueError(
                f"{self.name} has no values of shape {' or '.join(map(str, shapes))} at step "
                f"{step}. Write it at every step of the positions."
            )
        return value


def read_h5md(path: Path, reading: Reading) -> None:
    """Add the frames of the file's one group of particles."""
    with hdf5.reading_hdf5(path, reading) as file:
        names = list(members(subgroup(file, "particles")))
        if len(names) != 1:
            raise reading.error(
                f"there are {len(names)} groups of particles ({', '.join(names)}), but labels "
                "belong to a whole system. Write the system as one group."
            )
        particles = subgroup(file["particles"], names[0])
        columns, box = _series(particles), _series(subgroup(particles, "box"))
        values = _series(subgroup(file, "observables")) if "observables" in file else {}
        if isinstance(file.get(f"observables/{names[0]}"), h5py.Group):
            values |= _series(file["observables"][names[0]])
        boundary = np.ravel(particles["box"].attrs.get("boundary", ()))
        if len(boundary) != 3:
            raise ValueError(f"{particles.name}/box needs a boundary for each of three axes.")
        for needed in {"position", "species"} - columns.keys():
            raise ValueError(f"{particles.name} has no {needed}. Write the file with it.")
        if "total_energy" in values:
            # H5MD's total energy includes the kinetic energy.
            values["unused_total_energy"] = values.pop("total_energy")
        creator = file["h5md/creator"].attrs.get("name", "") if "h5md/creator" in file else ""
        _take_units(columns, values, box, reading)
        pbc = np.array([as_text(side) == "periodic" for side in boundary])
        _add_frames(columns, values, box, pbc, as_text(creator), reading)


def _add_frames(
    columns: dict[str, _Series],
    values: dict[str, _Series],
    box: dict[str, _Series],
    pbc: np.ndarray,
    creator: str,
    reading: Reading,
) -> None:
    positions, species = columns.pop("position"), columns.pop("species")
    atoms = positions.values.shape[-2:][:1]
    for index, step in enumerate([0] if positions.rows is None else positions.rows):
        own = positions.shaped(step, (*atoms, 3))
        # ZnH5MD pads smaller frames with NaN.
        real = ~np.isnan(own).all(axis=1)
        numbers = _numbers(species.shaped(step, atoms, kinds="fiuSO")[real], creator, reading)
        frame = Frame(index, numbers, own[real], pbc=pbc)
        if "edges" in box and box["edges"].at(step) is not None:
            edges = box["edges"].shaped(step, (3,), (3, 3))
            frame.cell = np.diag(edges) if edges.ndim == 1 else edges
        if "pbc" in box:
            frame.pbc = box["pbc"].shaped(step, (3,)).astype(bool)
        for key, series in columns.items():
            if np.shape(column := series.at(step))[:1] == real.shape:
                frame.columns[key] = column[real]
            elif column is not None and unused_label_keys([key], per_atom=True):
                series.shaped(step, (*atoms, 3))
        for key, series in values.items():
            if (value := series.at(step)) is not None:
                value = value.item() if isinstance(value, np.generic) else value
                frame.values[key] = as_text(value) if isinstance(value, bytes) else value
        reading.frames.append(frame)


def _numbers(species: np.ndarray, creator: str, reading: Reading) -> np.ndarray:
    """ZnH5MD stores atomic numbers. H5MD itself leaves the meaning of a species open."""
    if creator.lower() == "znh5md" and reading.options.elements is None:
        return np.nan_to_num(species.astype(float)).astype(np.int64)
    labels = [
        as_text(kind) if isinstance(kind, bytes) else f"{kind:g}" for kind in species.tolist()
    ]
    first_type = 0 if "0" in labels else 1
    return numbers_of_types(labels, reading.options.type_map, reading.name, first_type)


def _series(group: h5py.Group) -> dict[str, _Series]:
    return {
        name: _Series(member)
        for name, member in members(group).items()
        if isinstance(member, h5py.Dataset) or "value" in member
    }


def _take_units(
    columns: dict[str, _Series],
    values: dict[str, _Series],
    box: dict[str, _Series],
    reading: Reading,
) -> None:
    if columns["position"].unit:
        reading.defaults["length_unit"] = columns["position"].unit
    if "edges" in box:
        reading.cell_unit = box["edges"].unit
    reading.key_units |= {key: own.unit for key, own in (columns | values).items() if own.unit}
    labels = unused_label_keys(columns, True) + unused_label_keys(values, False)
    if reading.key_units.keys().isdisjoint(labels):
        reading.no_units = "the labels have no unit attribute"


def _as_fraction(unit: str) -> str:
    """Turn H5MD's kJ mol-1 nm-1 into kJ/mol/nm."""
    return re.sub(r" +([A-Za-z]+)-(\d)", lambda m: f"/{m[1]}" + f"^{m[2]}" * (m[2] != "1"), unit)
