"""Writing predictions and their errors for other programs."""

import dataclasses
import lzma
import zlib
from collections.abc import Iterable
from itertools import islice
from pathlib import Path

import numpy as np

from potfit.data import Dataset
from potfit.data.labels import as_rows
from potfit.evaluation.columns import force_errors, frame_columns, frame_errors
from potfit.exceptions import PotfitError
from potfit.inference.predictions import Predictions
from potfit.support.destinations import PathLike, check_destination, marked_by
from potfit.support.files import COMPRESSIONS, open_text
from potfit.support.tables import write_csv

_XYZ = tuple(kind + packed for kind in (".xyz", ".extxyz") for packed in ("", *COMPRESSIONS))
# A file that was written here may be evaluated again, and must not keep another potential's values.
_OWN_FIELDS = {
    *("predicted_energy", "predicted_forces", "predicted_stress", "energy_error"),
    *("energy_error_per_atom", "force_rmse", "max_force_error", "stress_rmse", "force_error"),
    *("force_error_vector", "force_uncertainty", "rms_force_uncertainty"),
}
_is_own_table = marked_by(b'"file","frame","index","atoms"')


def check_predictions_path(path: PathLike, data: Dataset) -> Path:
    """The path, if predictions can be written to it and nothing is lost."""
    if not Path(path).name.lower().endswith((*_XYZ, ".csv")):
        raise PotfitError(
            f"{path}: the name does not say which format to write the predictions in. End it in "
            ".xyz or .extxyz for extended XYZ, or in .csv for a table of the frames."
        )
    is_table = Path(path).suffix.lower() == ".csv"
    return check_destination(path, data, is_own=_is_own_table if is_table else _is_own_xyz)


def _is_own_xyz(path: Path) -> bool:
    """Whether all frames have predictions, and no other program has written them since.

    ASE keeps the fields of frames that it has labelled anew, but pads the columns of their atoms.
    """
    try:
        with open_text(path) as lines:
            for count in lines:
                size, comment = int(count), next(lines, "")
                if "predicted_" not in comment or any("  " in own for own in islice(lines, size)):
                    return False
    except (ValueError, EOFError, zlib.error, lzma.LZMAError):
        return False
    return True


def write_predictions(predictions: Predictions, path: PathLike) -> None:
    """Extended XYZ or CSV, by the name."""
    target = check_predictions_path(path, predictions.data)
    fresh = dataclasses.replace(
        predictions.data,
        frame_fields=_others(predictions.data.frame_fields),
        atom_fields=_others(predictions.data.atom_fields),
        # Viewers want the same properties in every frame.
        isolated_energies={},
    )
    predictions = dataclasses.replace(predictions, data=fresh)
    if target.suffix.lower() == ".csv":
        columns = frame_columns(predictions)
        rows = zip(*(column.tolist() for column in columns.values()), strict=True)
        write_csv(target, list(columns), rows)
    else:
        _with_predictions(predictions).write(target, overwrite=True)


def _others(fields: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
    return {name: column for name, column in fields.items() if name not in _OWN_FIELDS}


def _with_predictions(predictions: Predictions) -> Dataset:
    data = predictions.data
    has_labels = any(data.label_counts().values())

    def objects(values: Iterable[object]) -> np.ndarray:
        return np.fromiter(values, object, len(data))

    # Without labels the errors would only be columns of NaN.
    errors = frame_errors(predictions).items()
    by_frame = {name: own for name, own in errors if has_labels or not np.isnan(own).all()}
    frame_fields, by_atom = {}, {}
    for label in (own for own in predictions.labels if own.name in predictions.by_label):
        name, values = f"predicted_{label.name}", predictions.by_label[label.name]
        if label.per_atom:
            by_atom[name] = as_rows(values) if values.ndim > 2 else values
        elif label.shape:
            frame_fields[name] = objects(None if np.isnan(own).all() else own for own in values)
        else:
            frame_fields[name] = objects(values.tolist())
    frame_fields |= {name: objects(values.tolist()) for name, values in by_frame.items()}
    if predictions.forces is not None and has_labels:
        by_atom["force_error_vector"] = predictions.forces - data.forces
        by_atom["force_error"] = force_errors(predictions)
    if predictions.force_uncertainty is not None:
        by_atom["force_uncertainty"] = predictions.force_uncertainty
    atom_fields = {name: objects(np.split(a, data.offsets[1:-1])) for name, a in by_atom.items()}
    return dataclasses.replace(
        data,
        frame_fields=data.frame_fields | frame_fields,
        atom_fields=data.atom_fields | atom_fields,
    )
