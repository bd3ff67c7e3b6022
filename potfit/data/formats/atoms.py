"""To and from `ase.Atoms`."""

import copy
from typing import Any

import numpy as np
from ase import Atoms

from potfit.data.dataset import Dataset
from potfit.data.labels import LABELS
from potfit.data.reading.frames import Frame, Reading
from potfit.data.reading.keys import MARKER, PLAIN, unused_label_keys

_PER_ATOM_RESULTS = ("forces", "energies", "stresses", "charges", "magmoms")


def frame_from_atoms(atoms: Atoms, index: int) -> Frame:
    """A copy of the atoms, their fields and their calculator's stored results.

    The results are read directly: `get_forces` would zero the forces of constrained atoms, and
    could start a calculation.
    """
    values = {str(key): _plain(value) for key, value in atoms.info.items()}
    columns = {key: np.array(column) for key, column in atoms.arrays.items()}
    numbers, positions = columns.pop("numbers"), columns.pop("positions")
    for key, value in (getattr(atoms.calc, "results", None) or {}).items():
        held = columns if key in _PER_ATOM_RESULTS else values
        if value is None:
            continue
        if key in held and not np.array_equal(held[key], value):
            # Two values under one name are two sets of labels, for the user to choose from.
            key = f"calculator_{key}"
        held[key] = np.array(value) if held is columns else _plain(value)
    for constraint in atoms.constraints:
        if type(constraint).__name__ == "FixAtoms":
            columns.setdefault("move_mask", np.ones(len(atoms), dtype=bool))
            columns["move_mask"][constraint.get_indices()] = False
    return Frame(index, numbers, positions, np.array(atoms.cell), atoms.pbc.copy(), values, columns)


def refuse_stale_results(atoms: Atoms, reading: Reading, index: int) -> None:
    """Raise if the calculator's results were computed for another geometry."""
    computed = getattr(atoms.calc, "atoms", None)
    if computed is None or not getattr(atoms.calc, "results", None):
        return
    if not (
        np.array_equal(computed.numbers, atoms.numbers)
        and not (np.abs(computed.positions - atoms.positions) > 1e-10).any()
        and not (np.abs(computed.cell.array - atoms.cell.array)[atoms.pbc] > 1e-10).any()
    ):
        raise reading.error(
            "the calculator's results belong to another geometry: the atoms were changed after the "
            "calculation, or several Atoms share one calculator. Give each its own "
            "SinglePointCalculator, or set atoms.calc = None.",
            index,
        )


def to_atoms(dataset: Dataset) -> list[Atoms]:
    """The frames of a data set, with weights and fields in `info` and `arrays`."""
    from ase.calculators.singlepoint import SinglePointCalculator

    images = []
    marked = needs_marker(dataset)
    for index in range(len(dataset)):
        span = slice(*dataset.offsets[index : index + 2])
        values, columns = fields_of_frame(dataset, index, marked)
        atoms = Atoms(
            numbers=dataset.numbers[span],
            positions=dataset.positions[span],
            cell=dataset.cells[index],
            pbc=dataset.pbc[index],
            info=copy.deepcopy(values),
        )
        atoms.arrays.update({name: column.copy() for name, column in columns.items()})
        atoms.calc = SinglePointCalculator(atoms, **labels_of_frame(dataset, index))
        images.append(atoms)
    return images


def labels_of_frame(dataset: Dataset, index: int) -> dict[str, Any]:
    """The labels that a frame has, under ASE's names."""
    atoms = slice(*dataset.offsets[index : index + 2])
    labels = {own.name: own.values(dataset)[atoms if own.per_atom else index] for own in LABELS}
    return {name: _plain(value) for name, value in labels.items() if not np.isnan(value).all()}


def fields_of_frame(
    dataset: Dataset, index: int, marked: bool
) -> tuple[dict[str, Any], dict[str, np.ndarray]]:
    """A frame's per-frame and per-atom fields, with its weights where they are not 1."""
    values, columns = (
        {name: column[index] for name, column in fields.items() if column[index] is not None}
        for fields in (dataset.frame_fields, dataset.atom_fields)
    )
    if dataset.frame_weights[index] != 1:
        values["weight"] = float(dataset.frame_weights[index])
    atom_weights = dataset.atom_weights[slice(*dataset.offsets[index : index + 2])]
    if (atom_weights != 1).any():
        columns["atom_weight"] = atom_weights
    if marked:
        values[MARKER] = PLAIN
    return values, columns


def needs_marker(dataset: Dataset) -> bool:
    """Whether a reader could take one of the fields for a label."""
    return bool(
        unused_label_keys(dataset.frame_fields, False)
        + unused_label_keys(dataset.atom_fields, True)
    )


def _plain(value: Any) -> Any:
    if isinstance(value, np.generic | np.ndarray) and value.ndim == 0:
        return value.item()
    return value if isinstance(value, str | int | float) else copy.deepcopy(value)
