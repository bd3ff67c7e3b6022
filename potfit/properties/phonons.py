"""Phonon bands and quasi-harmonic thermal expansion, from phonopy."""

from typing import Any

import numpy as np
from ase import Atoms, units

from potfit.exceptions import PotfitError
from potfit.properties.crystals import Bulk, copy_moments
from potfit.properties.values import Found, Value

_EDGE = 12.0  # Å, the least of the supercell.
_DISPLACEMENT = 0.01  # Å
# THz. Rounding gives less than this at Γ.
_IMAGINARY = -0.1
_VOLUME_RATIOS, _FEWEST_VOLUMES = np.linspace(0.97, 1.09, 7), 5
_TEMPERATURES = np.arange(0.0, 1051.0, 25.0)
# Å. The mesh of wave vectors is as fine as that of a crystal of this size.
_MESH_LENGTH = 40.0


def bands(bulk: Bulk) -> Found:
    # Rounding must not lower the symmetry that the path is chosen by.
    path = bulk.atoms.cell.bandpath(npoints=200, eps=1e-3)
    phonons = _phonons(bulk, bulk.atoms)
    phonons.run_qpoints(path.kpts)
    frequencies = phonons.qpoints.frequencies
    places, ticks, labels = path.get_linear_kpoint_axis()
    names = tuple(
        "|".join(dict.fromkeys(np.array(labels)[np.isclose(ticks, own)])).replace("G", "Γ")
        for own in places
    )
    remark = "some are imaginary" * bool(frequencies.min() < _IMAGINARY)
    yield [
        Value("highest_phonon_frequency", frequencies.max(), "THz"),
        Value("phonon_bands", frequencies, "THz", remark, places, "Wave vector", names),
    ]


def thermal_expansion(bulk: Bulk) -> Found:
    """The cell keeps its shape, so a crystal that is not cubic gets the mean over its axes."""
    free_energies: list[np.ndarray] = []
    for ratio in _VOLUME_RATIOS:
        energy, atoms = bulk.deformed(ratio ** (1 / 3) * np.eye(3))
        phonons = _phonons(bulk, atoms)
        phonons.run_mesh(_MESH_LENGTH)
        if phonons.mesh.frequencies.min() < _IMAGINARY:
            # Many crystals soften as they expand, and the volumes before that are enough.
            if len(free_energies) >= _FEWEST_VOLUMES:
                break
            raise PotfitError(f"At {ratio:.0%} of its volume, the crystal has imaginary phonons.")
        phonons.run_thermal_properties(temperatures=_TEMPERATURES, cutoff_frequency=-_IMAGINARY)
        thermal = phonons.thermal_properties.free_energy * units.kJ / units.mol
        free_energies.append(energy + thermal / len(atoms))
    # Birch and Murnaghan's cubic has its minimum here.
    ratios = _VOLUME_RATIOS[: len(free_energies)]
    cubic, square, linear = np.polyfit(ratios ** (-2 / 3) - 1, free_energies, 3)[:3]
    with np.errstate(invalid="ignore"):
        lengths = (1 - linear / (square + np.sqrt(square**2 - 3 * cubic * linear))) ** -0.5
    coefficients = 1e6 * np.gradient(np.log(lengths), _TEMPERATURES)
    coefficients[0] = 0
    # Beyond the volumes that were computed, the fit is only a guess.
    coefficients[~(lengths**3 < ratios[-1])] = np.nan
    temperatures, coefficients = _TEMPERATURES[:-2], coefficients[:-2]
    yield [
        Value("thermal_expansion", coefficients[temperatures == 300][0], "10⁻⁶/K", "at 300 K"),
        Value(
            "thermal_expansion_curve", coefficients, "10⁻⁶/K", "", temperatures, "Temperature (K)"
        ),
    ]


def _phonons(bulk: Bulk, atoms: Atoms) -> Any:
    """A `Phonopy` with the force constants of this primitive cell."""
    from phonopy import Phonopy
    from phonopy.structure.atoms import PhonopyAtoms

    cell = bulk.conventional.cell
    edges = np.ceil(_EDGE / cell.lengths())[:, None] * cell.array
    matrix = (edges @ np.linalg.inv(bulk.atoms.cell.array)).round().astype(int)
    primitive = PhonopyAtoms(
        atoms.get_chemical_symbols(), cell=atoms.cell.array, positions=atoms.positions
    )
    phonons = Phonopy(primitive, matrix.T, primitive_matrix=np.eye(3), symprec=1e-3)
    phonons.generate_displacements(distance=_DISPLACEMENT, is_plusminus=True)
    forces = []
    for own in phonons.supercells_with_displacements or ():
        moved = Atoms(own.numbers, own.positions, cell=own.cell, pbc=True)
        copy_moments(atoms, moved)
        forces.append(bulk.calculator.get_forces(moved))
    phonons.forces = forces
    phonons.produce_force_constants(calculate_full_force_constants=False)
    phonons.symmetrize_force_constants(show_drift=False)
    return phonons
