"""The errors of single frames and atoms, as columns. NaN stands for a missing label."""

import numpy as np

from potfit.data import Dataset
from potfit.data.elements import type_names
from potfit.data.labels import Quantity
from potfit.evaluation.breakdown import angles, has_direction
from potfit.evaluation.grouping import plain
from potfit.inference.predictions import Predictions


def squared_errors(predicted: np.ndarray, labels: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """For each row, the sum of the squared errors and the number of labels."""
    known = np.isfinite(labels)
    return np.where(known, (predicted - labels) ** 2, 0).sum(axis=1), known.sum(axis=1)


def force_errors(predictions: Predictions) -> np.ndarray:
    """(atoms,) eV/Å, the length of the error in the components that have a label."""

    squares, counts = squared_errors(predictions.forces, predictions.data.forces)
    return np.where(counts > 0, np.sqrt(squares), np.nan)


def error_column(quantity: Quantity) -> str:
    """Its name among the `frame_errors`, such as "energy_error" or "force_rmse"."""
    label = quantity.label
    measure = "rmse" if label.per_atom or label.shape else "error"
    return f"{label.noun}_{measure}{'_per_atom' * quantity.over_atoms}"


@np.errstate(invalid="ignore")
def frame_errors(predictions: Predictions) -> dict[str, np.ndarray]:
    """Each (frames,). The error of a single number is the prediction less the label."""
    data, columns = predictions.data, {}
    starts = data.offsets[:-1]
    for quantity, (predicted, labels) in predictions.pairs.items():
        name, (squares, counts) = error_column(quantity), squared_errors(predicted, labels)
        if quantity.label.per_atom:
            counts, largest = np.add.reduceat(counts, starts), np.maximum.reduceat(squares, starts)
            columns[name] = np.sqrt(np.add.reduceat(squares, starts) / counts)
            columns[f"max_{quantity.label.noun}_error"] = np.where(counts, np.sqrt(largest), np.nan)
        elif not quantity.label.shape:
            columns[name] = (predicted - labels)[:, 0]
        elif counts.any():
            columns[name] = np.sqrt(squares / counts)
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
    columns |= _values(predictions, per_atom=False)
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
    columns |= _values(predictions, per_atom=True)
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


def _values(predictions: Predictions, per_atom: bool) -> dict[str, np.ndarray]:
    """The labels that are numbers or vectors, and their predictions."""
    columns: dict[str, np.ndarray] = {}
    endings = {(): [""], (3,): ["_x", "_y", "_z"]}
    for (label, over_atoms), (predicted, labels) in predictions.pairs.items():
        if label.per_atom == per_atom and not over_atoms:
            for name, values in ((label.noun, labels), (f"predicted_{label.noun}", predicted)):
                columns |= {
                    name + end: values[:, i] for i, end in enumerate(endings.get(label.shape, ()))
                }
    return columns


def _with_fields(columns: dict[str, np.ndarray], fields: dict[str, list]) -> dict[str, np.ndarray]:
    for name, values in fields.items():
        columns[f"field:{name}" if name in columns else name] = np.array(values, object)
    return columns
