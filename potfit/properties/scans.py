"""A potential along one coordinate: the distance of two atoms, or the volume of a cell."""

import dataclasses

import numpy as np
from ase import Atoms, units

from potfit.data.elements import chemical_symbols
from potfit.dynamics.probe import Probe
from potfit.exceptions import PotfitError
from potfit.potential import PotentialLike, as_potential
from potfit.uncertainty.distances import element_pairs

SHORTEST_DISTANCE = 0.3  # Å
VOLUME_RATIOS = np.linspace(0.6, 1.4, 33)
_DIMER_POINTS = 120
_DIMERS_AT_ONCE = 60


@dataclasses.dataclass(frozen=True, eq=False)
class DimerCurve:
    """Two atoms alone. A value is NaN where the potential gave none that is finite.

    Attributes:
        elements: Their atomic numbers.
        distances: (points,) Å, rising to just beyond the cutoff.
        energies: (points,) eV, above that of the two atoms far apart.
        forces: (points,) eV/Å, positive where they repel each other.
    """

    elements: tuple[int, int]
    distances: np.ndarray
    energies: np.ndarray
    forces: np.ndarray

    @property
    def label(self) -> str:
        """Such as "C-H"."""
        return pair_label(self.elements)


@dataclasses.dataclass(frozen=True, eq=False)
class EquationOfState:
    """A periodic structure, scaled evenly and not relaxed. Values may be NaN, as for a dimer.

    Attributes:
        label: Its chemical formula.
        volumes: (points,) Å³/atom, rising.
        energies: (points,) eV/atom, with the reference energies.
        pressures: (points,) GPa, compression positive.
    """

    label: str
    volumes: np.ndarray
    energies: np.ndarray
    pressures: np.ndarray


def pair_label(elements: tuple[int, int]) -> str:
    return "-".join(chemical_symbols[number] for number in elements)


def dimer_curves(potential: PotentialLike) -> list[DimerCurve]:
    """A curve for each pair of the potential's elements, from 0.3 Å to the cutoff."""
    probe = Probe(as_potential(potential))
    return [scan_dimer(probe, pair) for pair in element_pairs(probe.potential.elements)]


def equation_of_state(potential: PotentialLike, atoms: Atoms) -> EquationOfState:
    """The energy and pressure of a periodic structure from 60% to 140% of its volume."""
    if not isinstance(atoms, Atoms) or not len(atoms) or not atoms.pbc.all():
        raise PotfitError(
            "An equation of state needs one ase.Atoms that is periodic along all three axes. "
            "A data set gives its frames with to_atoms()."
        )
    return scan_volume(Probe(as_potential(potential)), atoms)


def scan_dimer(probe: Probe, pair: tuple[int, int]) -> DimerCurve:
    distances = np.linspace(SHORTEST_DISTANCE, 1.03 * probe.potential.cutoff, _DIMER_POINTS)
    energies, forces = dimer_values(probe, pair, distances)
    return DimerCurve(pair, distances, energies - energies[-1], forces)


def dimer_values(
    probe: Probe, pair: tuple[int, int], distances: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Energies without the reference energies, and forces, each (points,)."""
    at_once = (probe.capacity or 2 * _DIMERS_AT_ONCE) // 2
    energies, forces = [], []
    for start in range(0, len(distances), at_once):
        part = distances[start : start + at_once]
        # The dimers lie side by side, out of each other's reach.
        positions = np.zeros((len(part), 2, 3))
        positions[:, :, 1] = 1.1 * probe.potential.cutoff * np.arange(len(part))[:, None]
        positions[:, 1, 0] = part
        atoms = Atoms(list(pair) * len(part), positions.reshape(-1, 3))
        by_atom = probe.per_atom(atoms)
        energies.append(by_atom["energy"][::2] + by_atom["energy"][1::2])
        forces.append(by_atom["forces"][1::2, 0])
    return finite(np.concatenate(energies)), finite(np.concatenate(forces))


def scan_volume(probe: Probe, atoms: Atoms) -> EquationOfState:
    energies, pressures = [], []
    # The densest comes first, so that its shape serves for all.
    for ratio in VOLUME_RATIOS:
        scaled = with_volume(atoms, ratio)
        by_atom = probe.per_atom(scaled)
        energies.append(by_atom["energy"].mean())
        pressures.append(-by_atom["stress"][:, :3].sum() / 3 / scaled.cell.volume / units.GPa)
    reference = np.mean([probe.potential.reference_energies[z] for z in atoms.numbers.tolist()])
    return EquationOfState(
        atoms.get_chemical_formula(),
        VOLUME_RATIOS * atoms.cell.volume / len(atoms),
        finite(np.array(energies)) + reference,
        finite(np.array(pressures)),
    )


def with_volume(atoms: Atoms, ratio: float) -> Atoms:
    """A bare copy, scaled evenly to this share of its volume."""
    scale = ratio ** (1 / 3)
    return Atoms(
        atoms.numbers, scale * atoms.positions, cell=scale * atoms.cell.array, pbc=atoms.pbc
    )


def finite(values: np.ndarray) -> np.ndarray:
    """The values, with NaN for the infinite ones."""
    return np.where(np.isfinite(values), values, np.nan)
