"""Vacancies, interstitials, surfaces and stacking faults, with relaxed atoms in a fixed cell."""

import itertools
from collections.abc import Iterator

import numpy as np
from ase import Atoms, units
from ase.build import bulk as pure_crystal
from ase.constraints import FixCartesian
from ase.data import chemical_symbols, reference_states
from ase.geometry import get_distances

from potfit.dynamics.relaxation import relax
from potfit.exceptions import PotfitError
from potfit.properties.crystals import Bulk, copy_moments
from potfit.properties.lattices import low_indices, parent_lattice, slabs, supercell
from potfit.properties.values import Found, Value

_RELAXED = 0.005  # eV/Å
# Å: the least edge of a supercell, and the thickness of a slab and of its vacuum.
_EDGE, _THICKNESS, _GAP = 10.0, 15.0, 16.0
_MOST_SITES = 8
_JOULES_PER_M2 = units.J / units.m**2
_DUMBBELLS = ((1, 0, 0), (1, 1, 0), (1, 1, 1), (0, 0, 1))
_SLIP_PLANES = {"fcc": (1, 1, 1), "bcc": (1, 1, 0), "hcp": (0, 0, 1)}
_SLIPS = np.linspace(0, 1, 13)


def vacancies(bulk: Bulk) -> Found:
    cell = supercell(bulk.conventional, _EDGE)
    holed = {site: [("", cell[np.arange(len(cell)) != site])] for site in _sites(bulk)}
    yield from _point_defects(bulk, "vacancy_energy", cell, holed, -1)


def interstitials(bulk: Bulk) -> Found:
    cell = supercell(bulk.conventional, _EDGE)
    filled = {site: list(interstitial_starts(cell, site)) for site in _sites(bulk)}
    yield from _point_defects(bulk, "interstitial_energy", cell, filled, +1)


def interstitial_starts(cell: Atoms, site: int) -> Iterator[tuple[str, Atoms]]:
    """With one more atom like `site`: in the largest hole near it, and as dumbbells on it."""
    own = cell[[site]]
    bond = np.sort(cell.get_distances(site, range(len(cell)), mic=True))[1]
    grid = np.array(list(itertools.product(np.linspace(-1, 1, 13), repeat=3)))
    places = own.positions + bond * grid
    room = get_distances(places, cell.positions, cell.cell, True)[1].min(axis=1)
    own.positions[0] = places[room.argmax()]
    yield "the largest hole", cell + own
    for indices in _DUMBBELLS[: 4 if np.ptp(cell.cell.lengths()) > 1e-3 else 3]:
        along, atoms = indices @ cell.cell.array, cell + cell[[site]]
        atoms.positions[[site, -1]] += np.outer([0.4, -0.4], bond * along / np.linalg.norm(along))
        yield f"a [{''.join(map(str, indices))}] dumbbell", atoms


def surfaces(bulk: Bulk) -> Found:
    for indices in low_indices(bulk.symmetry):
        cuts = slabs(bulk.conventional, indices, _THICKNESS, _GAP)
        slab = min(cuts, key=bulk.calculator.get_potential_energy)
        excess = relax(slab, bulk.calculator, _RELAXED) - len(slab) * bulk.energy
        energy = excess / (2 * slab.cell.area(2)) / _JOULES_PER_M2
        yield [Value(f"surface_energy_{''.join(map(str, indices))}", energy, "J/m²")]


def stacking_fault(bulk: Bulk) -> Found:
    lattice = parent_lattice(bulk.atoms) if len(set(bulk.atoms.numbers)) == 1 else None
    if lattice is None:
        return
    slab = slabs(bulk.conventional, _SLIP_PLANES[lattice], 1.5 * _THICKNESS, _GAP)[0]
    heights = slab.positions[:, 2]
    upper = heights > np.median(heights) + 1e-3
    top = np.flatnonzero(~upper)[heights[~upper].argmax()]
    # In a close packing, this step from one layer to the next leads on to the third position.
    # In bcc the slip is the step to a nearest neighbor within the plane.
    wide, others = slab.repeat((3, 3, 1)), np.tile(upper != (lattice == "bcc"), 9)
    others[top] = False
    others &= (lattice != "bcc") | (np.abs(wide.positions[:, 2] - heights[top]) < 0.01)
    steps = wide.get_distances(top, np.flatnonzero(others), mic=True, vector=True)
    slip = steps[np.linalg.norm(steps, axis=1).argmin()] * [1, 1, 0]
    energies = []
    for share in _SLIPS:
        moved = slab.copy()
        moved.positions[upper] += share * slip
        moved.set_constraint(FixCartesian(range(len(slab)), (True, True, False)))
        energies.append(relax(moved, bulk.calculator, _RELAXED))
    curve = (np.array(energies) - energies[0]) / slab.cell.area(2) / _JOULES_PER_M2
    plane = f"on ({''.join(map(str, _SLIP_PLANES[lattice]))})"
    path = "Slip / (½[111])" if lattice == "bcc" else "Slip / partial Burgers vector"
    yield [
        *[Value("stacking_fault_energy", curve[-1], "J/m²", plane)] * (lattice != "bcc"),
        Value("unstable_stacking_fault_energy", curve.max(), "J/m²", plane),
        Value("stacking_fault_curve", curve, "J/m²", plane, _SLIPS, path),
    ]


def _sites(bulk: Bulk) -> list[int]:
    """One atom of each kind of site in the conventional cell, and so in its supercells."""
    details = bulk.symmetry
    to_primitive = np.unique(details.mapping_to_primitive, return_index=True)[1]
    kinds = details.crystallographic_orbits[to_primitive][details.std_mapping_to_primitive]
    sites = np.unique(kinds, return_index=True)[1].tolist()
    if len(sites) > _MOST_SITES:
        raise PotfitError(f"It has {len(sites)} kinds of sites, and the limit is {_MOST_SITES}.")
    return sites


def _point_defects(
    bulk: Bulk, name: str, cell: Atoms, starts: dict[int, list[tuple[str, Atoms]]], added: int
) -> Found:
    """`starts` has named structures for each site, with `added` more atoms than `cell`."""
    lowest: dict[int, tuple[float, str]] = {}
    for site, structures in starts.items():
        number = int(cell.numbers[site])
        for remark, atoms in structures:
            energy = relax(atoms, bulk.calculator, _RELAXED) - len(cell) * bulk.energy
            lowest[number] = min((energy, remark), lowest.get(number, (np.inf, "")))
    # Defects in the proportions of the formula need no chemical potentials.
    mean = np.mean([lowest[number][0] for number in cell.numbers]) - added * bulk.energy
    if len(lowest) == 1:
        remark = lowest[number][1]
        yield [Value(name, mean, "eV", remark and f"from {remark}")]
        return
    found = [Value(name, mean, "eV", "the mean over the formula")]
    for number, (energy, _) in lowest.items():
        symbol, state = chemical_symbols[number], reference_states[number] or {}
        if (lattice := state.get("symmetry")) in ("fcc", "bcc", "hcp", "diamond"):
            pure = pure_crystal(symbol)
            copy_moments(cell, pure)
            energy -= added * Bulk(pure, bulk.calculator).energy
            found.append(Value(f"{name}_{symbol}", energy, "eV", f"against {lattice} {symbol}"))
    yield found
