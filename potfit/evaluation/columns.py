"""The errors of single frames and atoms, as columns. NaN stands for a missing label."""

import numpy as np

from potfit.data import Dataset
from potfit.data.elements import type_names
from potfit.evaluation.breakdown import angles, has_direction
from potfit.evaluation.grouping import plain
from potfit.inference.predictions import Predictions


def squared_errors(predicted: np.ndarray, labels: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """For each row, the sum of the squared errors and the number of labels."""
    known = np.isfinite(labels)
    return np.where(known, (predicted - labels) ** 2, 0).sum(axis=1), known.sum(axis=1)


def force_errors(predictions: Predictions) -> np.ndarray:
    """(atoms,) eV/Å, the length of the error in the components that have a label."""
    assert predictions.forces is not None
    squares, counts = squared_errors(predictions.forces, predictions.data.forces)
    return np.where(counts > 0, np.sqrt(squares), np.nan)


def frame_errors(predictions: Predictions) -> dict[str, np.ndarray]:
    """Each (frames,). An energy's error is the prediction less the label."""
    data, columns = predictions.data, {}
    starts = data.offsets[:-1]
    if predictions.energies is not None:
        columns["energy_error"] = predictions.energies - data.energies
        columns["energy_error_per_atom"] = columns["energy_error"] / data.atom_counts
    with np.errstate(invalid="ignore"):
        if predictions.forces is not None:
            squares, counts = squared_errors(predictions.forces, data.forces)
            counts = np.add.reduceat(counts, starts)
            columns["force_rmse"] = np.sqrt(np.add.reduceat(squares, starts) / counts)
            largest = np.sqrt(np.maximum.reduceat(squares, starts))
            columns["max_force_error"] = np.where(counts > 0, largest, np.nan)
        if predictions.stresses is not None and np.isfinite(data.stresses).any():
            squares, counts = squared_errors(predictions.stresses, data.stresses)
            columns["stress_rmse"] = np.sqrt(squares / counts)
    if predictions.force_uncertainty is not None:
        squares = np.add.reduceat(predictions.force_uncertainty**2, starts)
        columns["rms_force_uncertainty"] = np.sqrt(squares / data.atom_counts)
    return columns


def places(data: Dataset, frames: np.ndarray) -> dict[str, np.ndarray]:
    """The "file" of some frames, their index there as "frame", and their "index" in the set."""
    names = np.array([source.name for source in data.sources], object)
    return {
        "file": names[data.origins[frames, 0]],
        "frame": data.origins[frames, 1],
        "index": frames,
    }


def frame_columns(predictions: Predictions) -> dict[str, np.ndarray]:
    """One row for each frame, with its place, energy, errors and fields."""
    data = predictions.data
    columns = places(data, np.arange(len(data))) | {"atoms": data.atom_counts}
    if predictions.energies is not None:
        columns |= {"energy": data.energies, "predicted_energy": predictions.energies}
    fields = {name: list(map(plain, values)) for name, values in data.frame_fields.items()}
    return _with_fields(columns | frame_errors(predictions), fields)


def atom_errors(predictions: Predictions, atoms: np.ndarray) -> dict[str, np.ndarray]:
    """One row for each of some atoms, with its place, the length of its force and its error."""
    data = predictions.data
    frames = np.searchsorted(data.offsets, atoms, side="right") - 1
    columns = places(data, frames)
    names = np.array(list(type_names(data).values()), object)
    columns["atom"] = atoms - data.offsets[frames]
    columns["element"] = names[np.searchsorted(data.elements, data.numbers[atoms])]
    if predictions.forces is not None:
        predicted, labels = predictions.forces[atoms], data.forces[atoms]
        squares, counts = squared_errors(predicted, labels)
        columns["force"] = np.linalg.norm(labels, axis=1)
        columns["force_error"] = np.where(counts > 0, np.sqrt(squares), np.nan)
        columns["angle"] = np.where(has_direction(labels), angles(predicted, labels), np.nan)
    if predictions.force_uncertainty is not None:
        columns["force_uncertainty"] = predictions.force_uncertainty[atoms]
    return columns


def atom_columns(predictions: Predictions) -> dict[str, np.ndarray]:
    """One row for each atom, with the components of its forces, and all fields."""
    data = predictions.data
    columns = atom_errors(predictions, np.arange(len(data.numbers)))
    if predictions.forces is not None:
        for name, forces in (("force", data.forces), ("predicted_force", predictions.forces)):
            columns |= {f"{name}_{axis}": forces[:, index] for index, axis in enumerate("xyz")}
    fields, sizes = {}, data.atom_counts.tolist()
    for name, column in data.frame_fields.items():
        fields[name] = np.repeat(np.array(list(map(plain, column)), object), sizes).tolist()
    for name, column in data.atom_fields.items():
        if all(own is None or own.ndim == 1 for own in column):
            lists = (
                [None] * n if c is None else c.tolist() for c, n in zip(column, sizes, strict=True)
            )
            fields[name] = [value for values in lists for value in values]
    return _with_fields(columns, fields)


def _with_fields(columns: dict[str, np.ndarray], fields: dict[str, list]) -> dict[str, np.ndarray]:
    for name, values in fields.items():
        columns[f"field:{name}" if name in columns else name] = np.array(values, object)
    return columns
