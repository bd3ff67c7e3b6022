"""Made-up frames with a vacancy, for a network whose data have none.

Labels of whole crystals and of surfaces leave a network's vacancy energy open by a factor of two.
A smooth linear model that is fitted to the same labels is far less free, so it teaches the network.
"""

import dataclasses
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import numpy as np
from ase import Atoms

from potfit.data import Dataset, read
from potfit.data.dataset import Source, join
from potfit.data.elements import chemical_symbols
from potfit.data.labels import ENERGY, FORCES
from potfit.data.references import reference_energies
from potfit.graph.batch import Loader
from potfit.models import ACE
from potfit.models.basis.lengths import as_lengths
from potfit.neighbors.lattice import volumes
from potfit.support.machine import core_count
from potfit.train.linear.design import design_for
from potfit.train.linear.solving import Data, solve
from potfit.train.settings.groups import Settings
from potfit.train.settings.schema import Term
from potfit.train.settings.terms import active_terms
from potfit.train.setup.anchors import anchors_for
from potfit.train.setup.energy_zero import binding_energies, estimate_lone_atoms
from potfit.train.setup.extent import MOST_REPEATS, extent_of, repeats_of

# The teacher's size, its labels in atoms, and its regularisation, which is far stronger than that
# of the lowest force error.
_FUNCTIONS, _FEWEST_ATOMS, _MOST_ATOMS, _REGULARISATION = 200, 1000, 4000, 3e-9
_MOST_SEARCHED = 200_000  # Atoms, among which rare frames are looked for.
_WEIGHTS = {"energy": 200.0, "forces": 1.0, "stress": 30.0}
# Smaller cells are repeated, and larger ones would dilute the vacancy's energy.
_FEWEST_SITES, _MOST_SITES = 30, 260
# A vacancy is a small part of its frame's energy, so that weighs more. The network's own forces are
# likely the better ones, so the teacher's only keep them in bounds.
_ENERGY_WEIGHT, _FORCE_WEIGHT = 3.0, 0.2
# How often an epoch draws each frame.
VACANCY_REPEATS = 4


def vacancy_frames(train: Dataset, cutoff: float, count: int) -> list[Dataset]:
    """Up to `count` frames for each element that has crystals of its own, but no vacancies."""
    labelled = ENERGY.counts_in(train) & train.pbc.all(axis=1)
    pure = labelled[:, None] & (train.compositions() == train.atom_counts[:, None])
    with ThreadPoolExecutor(core_count()) as pool:
        found = pool.map(partial(_for_element, cutoff, count), (train[own] for own in pure.T))
        return [frames for frames in found if frames is not None]


def _for_element(cutoff: float, count: int, data: Dataset) -> Dataset | None:
    if data.label_counts()["forces"] < 3 * _FEWEST_ATOMS:
        return None
    data = data[:: -(-len(data.numbers) // _MOST_SEARCHED)]
    sizes, rooms = data.atom_counts, volumes(data.cells) / data.atom_counts
    by_energy = np.argsort(data.energies / sizes, kind="stable")
    bulk = by_energy[np.abs(np.log(rooms / rooms[by_energy[0]]))[by_energy] < 0.12]
    if _has_vacancies(sizes[bulk]) or not len(bulk := bulk[sizes[bulk] <= _MOST_SITES]):
        return None
    # The coldest frames, and warm ones that show how a vacancy's neighbors may move.
    cold, rest = np.split(bulk, [-(-count // 2)])
    warm = rest[sizes[rest] >= _FEWEST_SITES] if (sizes[rest] >= _FEWEST_SITES).any() else rest
    chosen = [*cold, *warm[:: max(len(warm) // count, 1)]][:count]
    # In one size of cell alone, the network could take the vacancy's images for a part of it.
    sites = [_FEWEST_SITES * (3 if index < len(cold) // 2 else 1) for index in range(len(chosen))]
    crystals = join([_repeated(data[frame], own) for frame, own in zip(chosen, sites, strict=True)])
    teacher = _teacher(data, cutoff)
    weight = _ENERGY_WEIGHT * ENERGY.weights(data).mean()
    crystals = dataclasses.replace(crystals, frame_weights=np.full(len(crystals), weight))
    return None if teacher is None else _with_vacancy(crystals, *teacher)


def _has_vacancies(sizes: np.ndarray) -> bool:
    """A supercell less an atom has one fewer than another, or an odd number that is no cube."""
    odd = (sizes % 2 == 1) & (np.rint(np.cbrt(sizes)) ** 3 != sizes)
    return bool(((sizes >= 15) & (odd | np.isin(sizes + 1, sizes))).any())


def _repeated(frame: Dataset, sites: int) -> Dataset:
    atoms = Atoms(frame.numbers, frame.positions, cell=frame.cells[0], pbc=True)
    repeats, counts = np.ones(3, int), FORCES.weights(frame) > 0
    while repeats.prod() * len(atoms) < sites or (
        np.ptp(lengths := repeats * atoms.cell.lengths()) > 0.3 * lengths.max()
        and repeats.prod() * len(atoms) < 2 * sites
    ):
        repeats[np.argmin(repeats * atoms.cell.lengths())] += 1
    return dataclasses.replace(
        read([atoms.repeat(repeats)]),
        energies=repeats.prod() * frame.energies,
        forces=np.tile(np.where(counts[:, None], frame.forces, np.nan), (repeats.prod(), 1)),
    )


def _teacher(data: Dataset, cutoff: float) -> tuple[ACE, np.ndarray, float] | None:
    """The model, its weights and its lone atom's energy, unless the frames are of a gas."""
    loader = Loader(data, data.elements, cutoff, [0.0], "float64")
    extent = extent_of(loader)
    if not extent.least.all():
        return None
    references = estimate_lone_atoms(data, extent, reference_energies(data))
    (lone,) = references.energies.values()
    anchors = anchors_for(data, extent, binding_energies(data, references))
    repeats = repeats_of(loader, extent.coordination, MOST_REPEATS)
    kept = np.zeros(len(data), bool)
    for frames in (np.arange(len(data)), np.flatnonzero(repeats > 1)):
        kept[frames[:: data.atom_counts[frames].sum() // _MOST_ATOMS + 1]] = True
    weights = data.frame_weights * np.sqrt(repeats)
    part = dataclasses.replace(data, frame_weights=weights)[kept]
    loader = Loader(part, data.elements, cutoff, [lone], "float64")

    neighbors = float(loader.edges.neighbor_counts.mean())
    model = ACE(data.elements, cutoff, _FUNCTIONS, 5, 5, as_lengths(extent.shortest), neighbors)
    terms = {name: Term(target=name, weight=weight) for name, weight in _WEIGHTS.items()}
    terms, settings = (
        active_terms(terms, part.label_counts()),
        Settings(regularisation=_REGULARISATION),
    )
    solution = solve(
        model, None, Data([loader], loader, None, anchors), terms, np.zeros(1, bool), settings
    )
    return model, solution.params["weights"][0], lone


def _with_vacancy(crystals: Dataset, model: ACE, weights: np.ndarray, lone: float) -> Dataset:
    """Each frame less its first atom. Only the change of its labels comes from the teacher."""
    kept = np.ones(len(crystals.numbers), bool)
    kept[crystals.offsets[:-1]] = False
    count, symbol = len(crystals), chemical_symbols[model.elements[0]]
    holed = dataclasses.replace(
        crystals,
        offsets=crystals.offsets - np.arange(count + 1),
        numbers=crystals.numbers[kept],
        positions=crystals.positions[kept],
        forces=crystals.forces[kept],
        atom_weights=np.full(kept.sum(), _FORCE_WEIGHT / _ENERGY_WEIGHT),
        sources=(Source(f"made-up vacancies in {symbol}", "made up"),),
        origins=np.column_stack([np.zeros(count, int), np.arange(count)]),
    )
    before, after = (
        weights
        @ design_for(model)(Loader(own, model.elements, model.cutoff, [0.0], "float64"), 0, count)
        for own in (crystals, holed)
    )
    forces = slice(count, -6 * count)
    return dataclasses.replace(
        holed,
        energies=holed.energies + after[:count] - before[:count] - lone,
        forces=holed.forces + after[forces].reshape(-1, 3) - before[forces].reshape(-1, 3)[kept],
    )
