"""`Predictions`: a potential's results beside the labels of a data set."""

import dataclasses
from collections.abc import Iterable, Iterator

import numpy as np

from potfit.data import Dataset
from potfit.data.dataset import join
from potfit.evaluation.errors import UNITS, atoms_of
from potfit.exceptions import PotfitError
from potfit.support.wording import as_listed, suggest


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class Predictions:
    """Laid out like the labels in `data`. What a calculator does not give is None.

    Attributes:
        data: The frames with their labels.
        energies: (frames,) eV.
        forces: (atoms, 3) eV/Å.
        stresses: (frames, 6) eV/Å³, NaN where there is none, as for a frame without a cell.
        force_uncertainty: (atoms,) eV/Å, if the potential has one.
    """

    data: Dataset
    energies: np.ndarray | None
    forces: np.ndarray | None
    stresses: np.ndarray | None
    force_uncertainty: np.ndarray | None = None

    def __repr__(self) -> str:
        return f"<Predictions for {self.data!r}>"


def pairs(predictions: Predictions) -> Iterator[tuple[str, np.ndarray, np.ndarray]]:
    """Each target with its predictions and labels, as (frames or atoms, components)."""
    data = predictions.data
    if predictions.energies is not None:
        energies, labels = predictions.energies[:, None], data.energies[:, None]
        yield "energy", energies, labels
        sizes = data.atom_counts[:, None]
        yield "energy_per_atom", energies / sizes, labels / sizes
    if predictions.forces is not None:
        yield "forces", predictions.forces, data.forces
    if predictions.stresses is not None:
        yield "stress", predictions.stresses, data.stresses


def pair_of(predictions: Predictions, target: str) -> tuple[np.ndarray, np.ndarray]:
    """The predictions and labels of one target, which must have some."""
    found = {name: pair for name, *pair in pairs(predictions) if np.isfinite(pair[1]).any()}
    require_target(target, list(found))
    return found[target][0], found[target][1]


def require_target(target: str, present: list[str]) -> str:
    """The target as it is spelled here. Raise unless it is one of those that have errors."""
    target = as_listed(target, UNITS)
    if target not in UNITS:
        raise PotfitError(f"There is no target {target!r}. {suggest(str(target), UNITS)}")
    if target not in present:
        raise PotfitError(
            f"There are no errors of {target!r}: the frames have no such labels, or the calculator "
            f"does not give them. Choose from {', '.join(present)}."
        )
    return target


def select(predictions: Predictions, frames: np.ndarray) -> Predictions:
    """The predictions for the frames with these indices."""
    atoms = atoms_of(predictions.data, frames)

    def take(values: np.ndarray | None, rows: np.ndarray) -> np.ndarray | None:
        return None if values is None else values[rows]

    return Predictions(
        predictions.data[frames],
        take(predictions.energies, frames),
        take(predictions.forces, atoms),
        take(predictions.stresses, frames),
        take(predictions.force_uncertainty, atoms),
    )


def fit_by_composition(data: Dataset, energies: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """One energy for each element that explains the finite `energies` (frames,) per atom best.

    Returns:
        (elements,) eV, and (frames,) eV, their sum over each frame.
    """
    compositions, known = data.compositions(), np.isfinite(energies)
    sizes = data.atom_counts[known]
    shares = compositions[known] / sizes[:, None]
    shifts = np.linalg.lstsq(shares, energies[known] / sizes, rcond=None)[0]
    return shifts, compositions @ shifts


def side_by_side(sets: Iterable[Dataset]) -> Dataset:
    """The frames of several sets as one, whether or not their isolated atoms agree."""
    return join([dataclasses.replace(data, isolated_energies={}) for data in sets])
