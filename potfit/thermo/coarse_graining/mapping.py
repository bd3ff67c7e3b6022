"""`coarse_grain`: positions and forces of atoms, mapped onto beads."""

import dataclasses
from typing import Any

import numpy as np
from ase.data import atomic_masses
from scipy import sparse

from potfit.data import Dataset, read
from potfit.exceptions import PotfitError
from potfit.models.beads.topology import Topology
from potfit.thermo.observables.geometry import nearest_images, stacked_positions

_TOLERANCE = 1e-6


def coarse_grain(
    data: Any, topology: Topology, mapping: Any, *, masses: Any = None, force_matrix: Any = None
) -> Dataset:
    """Frames of beads. Energies and stresses do not map, and are left out.

    A bead is made whole around its weightiest atom, so it must be smaller than half the cell.

    >>> dimer = thermo.Topology(["A", "B"], [40, 40], bonds=[(0, 1)])
    >>> thermo.coarse_grain(atoms, dimer, [[0, 1], [2, 3]]).atom_counts.tolist()
    [2]

    Args:
        data: Frames of one system, as anything that `potfit.read` takes.
        topology: The beads. `mapping` covers one or more copies of it.
        mapping: A list with, for each bead, a list of atoms for their centre of mass, or one atom
            to sit on. Or an array of floats (beads, atoms) whose rows add up to 1.
        masses: (atoms,) for the centres of mass. By default the frames' own, or the elements'.
        force_matrix: (beads, atoms), which gives the forces. By default a bead has the sum over
            its atoms, or where beads share atoms, the smallest matrix that is right.
    """
    data = read(data)
    positions = stacked_positions(data)
    count = positions.shape[1]
    if sparse.issparse(mapping) or getattr(mapping, "dtype", np.dtype(int)).kind == "f":
        weights = _matrix(mapping, "mapping", count)
    else:
        weights = _from_groups(mapping, _masses(data, masses))
    if (wrong := ~(np.abs(weights.sum(axis=1) - 1) < _TOLERANCE)).any():
        raise PotfitError(
            f"Row {wrong.argmax()} of the mapping adds up to {weights.sum(axis=1)[wrong][0]:g}, so "
            "its bead would not move with its atoms. Divide each row by its sum."
        )
    beads = weights.shape[0]
    numbers = topology._repeated(beads)[2]

    anchors = np.asarray(abs(weights).argmax(axis=1))
    owners = np.repeat(anchors, np.diff(weights.indptr))
    offsets = nearest_images(positions[:, weights.indices] - positions[:, owners], data)
    moves = np.add.reduceat(offsets * weights.data[:, None], weights.indptr[:-1], axis=1)
    by_atom = data.forces.reshape(positions.shape).swapaxes(0, 1).reshape(count, -1)
    forces = (_force_weights(weights, force_matrix) @ by_atom).reshape(beads, -1, 3).swapaxes(0, 1)
    mapped = dataclasses.replace(
        data,
        offsets=beads * np.arange(len(data) + 1),
        numbers=np.tile(numbers, len(data)),
        positions=(positions[:, anchors] + moves).reshape(-1, 3),
        forces=forces.reshape(-1, 3),
        atom_weights=np.ones(beads * len(data)),
        energies=np.full(len(data), np.nan),
        stresses=np.full((len(data), 6), np.nan),
        isolated_energies={},
        atom_fields={},
    )
    return topology._named(mapped)


def _masses(data: Dataset, given: Any) -> np.ndarray:
    numbers = data.numbers[: data.atom_counts[0]]
    given = data.atom_fields.get("masses", [None])[0] if given is None else given
    masses = np.asarray(atomic_masses[numbers] if given is None else given, float)
    if masses.shape != numbers.shape or not (np.isfinite(masses) & (masses > 0)).all():
        raise PotfitError(f"masses must have a positive number for each of {len(numbers)} atoms.")
    return masses


def _from_groups(groups: Any, masses: np.ndarray) -> sparse.csr_array:
    rows = [np.atleast_1d(group) for group in groups]
    for bead, atoms in enumerate(rows):
        whole = atoms.dtype.kind in "iu" and atoms.ndim == 1 and len(set(atoms)) == len(atoms) > 0
        if not whole or atoms.min() < 0 or atoms.max() >= len(masses):
            raise PotfitError(
                f"The mapping gives bead {bead} the atoms {atoms.tolist()}. Give different atoms "
                f"from 0 to {len(masses) - 1}, or weights as a NumPy array of floats."
            )
    if not rows:
        raise PotfitError("The mapping is empty. Give the atoms of each bead.")
    shares = np.concatenate([masses[atoms] / masses[atoms].sum() for atoms in rows])
    starts = np.cumsum([0, *map(len, rows)])
    return sparse.csr_array((shares, np.concatenate(rows), starts), (len(rows), len(masses)))


def _matrix(given: Any, name: str, atoms: int) -> sparse.csr_array:
    if len(np.shape(given)) != 2 or np.shape(given)[1] != atoms:
        raise PotfitError(f"{name} has the shape {np.shape(given)}. Give (beads, {atoms}).")
    matrix = sparse.csr_array(given, dtype=float, copy=True)
    matrix.eliminate_zeros()
    return matrix


def _force_weights(weights: sparse.csr_array, given: Any) -> sparse.csr_array:
    """The mean of the mapped forces is the beads' mean force if this times weightsᵀ is 1."""
    if given is not None:
        matrix = _matrix(given, "force_matrix", weights.shape[1])
    elif np.bincount(weights.indices).max() == 1:
        return (weights != 0).astype(float)
    else:
        solved = np.linalg.pinv((weights @ weights.T).toarray(), hermitian=True) @ weights
        matrix = sparse.csr_array(np.where(np.abs(solved) > 1e-14, solved, 0))
    unit = sparse.eye_array(weights.shape[0])
    if matrix.shape != weights.shape or not abs(matrix @ weights.T - unit).max() < _TOLERANCE:
        raise PotfitError(
            "The beads are not independent: one follows from the others. Remove it."
            if given is None
            else "force_matrix times the transposed mapping must be the identity, or the mapped "
            "forces belong to other beads. Fix it, or leave it out."
        )
    return matrix
