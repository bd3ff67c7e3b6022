"""Holes and weak walls: where atoms that are pushed together stop repelling each other."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np
from ase.data import covalent_radii

from potfit.dynamics.probe import Probe
from potfit.exceptions import PotfitError
from potfit.graph.edges import structure_edges
from potfit.properties.scans import SHORTEST_DISTANCE, DimerCurve, EquationOfState, finite
from potfit.stability.results import Finding, Squeeze
from potfit.stability.starts import Start
from potfit.uncertainty.distances import Pair

_SQUEEZE_POINTS = 32
# eV. No bond is this strong, so a dimer that gains as much has a hole whatever lies before it.
_STRONGEST_BOND = 12.0
# eV. A dip behind a wall is a hole once it is this far below all that lies outside.
_DEPTH = 0.1
# eV. Thermal motion climbs a lower wall within nanoseconds at 1,000 K.
_WALL = 1.0


class Contact(NamedTuple):
    """Two atoms of a frame, and the vector in Å from the first to the second."""

    frame: Start
    first: int
    second: int
    vector: np.ndarray

    @property
    def distance(self) -> float:
        return float(np.linalg.norm(self.vector))


class Hole(NamedTuple):
    """The index of its lowest point, and in the curve's unit its depth and the barrier to it."""

    bottom: int
    depth: float
    barrier: float


def closest_contacts(frames: Sequence[Start], cutoff: float) -> dict[Pair, Contact]:
    """For each pair of elements, the two atoms that are closest in any of the frames."""
    contacts: dict[Pair, Contact] = {}
    for frame in frames:
        atoms = frame.atoms
        edges = structure_edges(atoms, cutoff)
        centers, others, lengths = edges.centers, edges.others, edges.lengths
        ends = np.column_stack([atoms.numbers[centers], atoms.numbers[others]])
        order = np.argsort(lengths, kind="stable")
        order = order[((centers != others) & (ends[:, 0] <= ends[:, 1]))[order]]
        for edge in order[np.unique(ends[order] @ [256, 1], return_index=True)[1]].tolist():
            pair = int(ends[edge, 0]), int(ends[edge, 1])
            if pair not in contacts or lengths[edge] < contacts[pair].distance:
                contacts[pair] = Contact(frame, centers[edge], others[edge], edges.vectors[edge])
    return dict(sorted(contacts.items()))


def squeeze(probe: Probe, pair: Pair, contact: Contact) -> Squeeze:
    """Move the two atoms towards each other, each as far as a collision would."""
    atoms = contact.frame.atoms
    masses = atoms.get_masses()[[contact.first, contact.second]]
    shares = masses[::-1] / masses.sum() * [1, -1]
    nearest = min(SHORTEST_DISTANCE, contact.distance / 2)
    distances = np.linspace(nearest, contact.distance, _SQUEEZE_POINTS)
    energies = []
    for distance in distances:
        moved = atoms.copy()
        step = contact.vector * (1 - distance / contact.distance)
        moved.positions[[contact.first, contact.second]] += shares[:, None] * step
        try:
            energies.append(probe.per_atom(moved)["energy"].sum())
        except PotfitError:
            # The path leads exactly through a third atom.
            energies.append(energies[-1] if energies else np.nan)
    return Squeeze(pair, contact.frame.place, distances, finite(np.array(energies)) - energies[-1])


def find_hole(energies: np.ndarray, outside: np.ndarray) -> Hole | None:
    """The lowest point inside, if it is below all that is `outside`. Both run outwards."""
    inside = np.flatnonzero(~outside & np.isfinite(energies))
    known = np.flatnonzero(outside & np.isfinite(energies))
    if not len(inside) or not len(known):
        return None
    bottom, rest = inside[energies[inside].argmin()], known[energies[known].argmin()]
    # The way in may pass further wells, and each barrier counts from the lowest point before it.
    way = np.nan_to_num(energies[bottom : rest + 1][::-1], nan=energies[rest])
    barrier = float((way - np.minimum.accumulate(way)).max())
    depth = float(energies[rest] - energies[bottom])
    return Hole(int(bottom), depth, barrier) if depth > 0 else None


def judge_dimer(curve: DimerCurve, seen: Mapping[Pair, float]) -> list[Finding]:
    """Few sets hold dimers, so a model may have any shape there that is not a pit."""
    name, distances, energies = f"The {curve.label} dimer", curve.distances, curve.energies
    if found := _not_finite(name, distances, energies):
        return found
    radii = covalent_radii[list(curve.elements)].sum()
    limit = min(seen.get(curve.elements, radii), distances[-2])
    hole = find_hole(energies, distances >= limit)
    if hole and (hole.depth > _STRONGEST_BOND or (hole.bottom == 0 and hole.depth > _DEPTH)):
        return [_hole_finding(name, distances, hole)]
    return []


def judge_squeeze(curve: Squeeze, seen: Mapping[Pair, float]) -> list[Finding]:
    name = f"{curve.label}, pushed together in {curve.place},"
    distances, energies = curve.distances, curve.energies
    if found := _not_finite(name, distances, energies):
        return found
    radii = covalent_radii[list(curve.elements)].sum()
    hole = find_hole(energies, distances >= min(seen.get(curve.elements, np.inf), distances[-1]))
    # With no wall before it, a well at the length of a bond may simply be that bond.
    if hole and hole.depth > _DEPTH:
        impossible = distances[hole.bottom] < 0.55 * radii or hole.depth > _STRONGEST_BOND
        if impossible or hole.barrier > _DEPTH:
            return [_hole_finding(name, distances, hole)]
    if (wall := np.nanmax(energies) - np.nanmin(energies)) < _WALL:
        message = (
            f"{name} meets a wall of only {wall:.2g} eV down to {distances[0]:.2f} Å, so hot atoms "
            "can pass through each other. Add core repulsion, such as ZBL."
        )
        return [Finding("doubt", "wall", message)]
    return []


def judge_compression(curve: EquationOfState, place: str) -> list[Finding]:
    """A hole lies behind a maximum. Energy that falls from the start only means a loose frame."""
    shares = curve.volumes / np.median(curve.volumes)
    name = f"{curve.label}, compressed from {place},"
    if not np.isfinite(curve.energies).all():
        share = shares[~np.isfinite(curve.energies)].max()
        return [
            Finding("fault", "hole", f"{name} has no finite energy at {share:.0%} of its volume.")
        ]
    hole = find_hole(curve.energies, shares > 0.999)
    if hole is None or hole.depth < 0.01 or (hole.barrier < 1e-3 and hole.depth < _STRONGEST_BOND):
        return []
    message = (
        f"{name} has a hole: at {shares[hole.bottom]:.0%} of its volume the energy is "
        f"{hole.depth:.3g} eV/atom lower, behind a barrier of {hole.barrier:.2g} eV/atom. "
        "Add compressed frames to the training set."
    )
    return [Finding("fault", "hole", message)]


def _hole_finding(name: str, distances: np.ndarray, hole: Hole) -> Finding:
    barrier = f"a barrier of {hole.barrier:,.3g} eV" if hole.barrier > 0.005 else "no barrier"
    message = (
        f"{name} has a hole at {distances[hole.bottom]:.2f} Å: the energy falls {hole.depth:,.3g} "
        f"eV below that at ordinary distances, behind {barrier}. Add frames with this pair "
        "closer together, or core repulsion such as ZBL."
    )
    return Finding("fault", "hole", message)


def _not_finite(name: str, distances: np.ndarray, energies: np.ndarray) -> list[Finding]:
    """A wall that has risen beyond all reach may overflow."""
    broken = np.flatnonzero(np.isnan(energies))
    if not len(broken) or np.nanmax(energies[broken[-1] :], initial=0) > 1e3:
        return []
    message = f"{name} has no finite energy at {distances[broken[-1]]:.2f} Å. Check the model."
    return [Finding("fault", "hole", message)]
