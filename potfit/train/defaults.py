"""Choosing from the data whatever the user has not set."""

import dataclasses
import math

import numpy as np
from ase.data import covalent_radii

from potfit.data import Dataset
from potfit.data.references import reference_energies
from potfit.graph.batch import Loader
from potfit.graph.edges import Edges, dataset_edges
from potfit.graph.packing import shuffled
from potfit.models import ZBL, Equivariant, Sum
from potfit.models.lengths import as_lengths, bond_lengths
from potfit.train.settings import Settings

# Work is counted in edges. Two cores train the default network on about this many a second.
_WORK_PER_SECOND = 250_000
_DEFAULT_SECONDS = 300
_SECONDS_PER_SHAPE = 60
_LIGHT_BOND = 1.6  # Å


def validation_fraction(given: float | None, frames: int) -> float:
    """A twentieth, but at most 1,000 frames, and none of a handful."""
    if given is not None:
        return given
    return 0.0 if frames < 10 else min(0.05, 1000 / frames)


def hold_out(data: Dataset, fraction: float, seed: int) -> tuple[Dataset, Dataset]:
    """Training frames and validation frames. Every element stays in training."""
    held = np.zeros(len(data), bool)
    if fraction and len(data) > 1:
        count = min(max(round(fraction * len(data)), 1), len(data) - 1)
        held[shuffled(len(data), np.random.PCG64(seed))[:count]] = True
    present = data.compositions() > 0
    held &= ~present[:, ~present[~held].any(axis=0)].any(axis=1)
    return data[~held], data[held]


def choose_cutoff(data: Dataset, passes_messages: bool) -> float:
    """5 Å; longer where bonds are long, and shorter where that would hold over 60 neighbors.

    Single molecules get 4 Å if the model sees further along their bonds, since it then learns
    them better.
    """
    count = min(len(data), 40, max(int(5000 // data.atom_counts.mean()), 1))
    sample = data[np.linspace(0, len(data) - 1, count).astype(int)]
    edges = dataset_edges(sample, 6.0, np.float64)
    nearest = np.full(len(edges.neighbor_counts), 6.0)
    np.minimum.at(nearest, _centers(edges), _lengths(edges))
    bond = float(np.median(nearest[nearest < 6.0])) if (nearest < 6.0).any() else 4.0
    if passes_messages and bond < _LIGHT_BOND and _are_single_molecules(sample, edges):
        return 4.0
    cutoff = max(5.0, 1.85 * bond)
    lengths, allowed = np.sort(_lengths(edges)), 60 * len(nearest)
    if len(lengths) > allowed:
        cutoff = min(cutoff, max(lengths[allowed], 4.0, 1.6 * bond))
    return round(float(cutoff), 1)


def _are_single_molecules(data: Dataset, edges: Edges) -> bool:
    from scipy.sparse import coo_array
    from scipy.sparse.csgraph import connected_components

    centers, radii = _centers(edges), covalent_radii[data.numbers]
    others = edges.neighbors + edges.first_atoms[data.frame_of_atom][centers]
    bonded = _lengths(edges) < 1.35 * (radii[centers] + radii[others])
    bonds = coo_array((np.ones(bonded.sum()), (centers[bonded], others[bonded])), (len(radii),) * 2)
    return not data.pbc.any() and connected_components(bonds, directed=False)[0] == len(data)


def energy_scale(loader: Loader) -> float:
    """eV: the usual force times 1 Å, or without forces the spread of the energy per atom."""
    data = loader.data
    forces = np.abs(data.forces[np.isfinite(data.forces)])
    if forces.any():
        # A few frames with atoms on top of each other must not set the scale for the rest.
        usual = np.minimum(forces, np.quantile(forces[forces > 0], 0.99))
        return max(math.sqrt(np.mean(usual**2)), 1e-3)
    energies = ((data.energies - loader.baselines) / data.atom_counts)[np.isfinite(data.energies)]
    return max(3 * float(energies.std()), 0.01) if len(energies) else 1.0


def shift_unit(loader: Loader) -> float:
    """eV, see `Problem`."""
    return float(f"{0.3 * energy_scale(loader):.1g}")


def fit_per_element(
    data: Dataset, energies: np.ndarray, fixed: dict[int, float]
) -> dict[int, float]:
    """Least-squares energies per element, in eV, for other frame energies than the data's own."""
    relabelled = dataclasses.replace(data, energies=energies, isolated_energies={})
    return reference_energies(relabelled, fixed).energies


def build_network(settings: Settings, loader: Loader) -> Sum:
    """The network of the resolved settings, scaled to the data, plus core repulsion."""
    assert settings.layers and settings.channels and settings.max_degree
    data, edges = loader.data, loader.edges
    binding = fit_per_element(data, data.energies - loader.baselines, {})
    ranges = as_lengths(core_ranges(loader))
    network = Equivariant(
        data.elements,
        edges.cutoff,
        settings.layers,
        settings.channels,
        settings.max_degree,
        message_degree=min(settings.max_degree, 2),
        typical_neighbors=rounded(max(edges.neighbor_counts.mean(), 1.0)),
        energy_scale=rounded(energy_scale(loader)),
        binding_energies=tuple(round(binding[number], 2) + 0.0 for number in data.elements),
        closest=ranges,
    )
    return Sum((network, ZBL(data.elements, edges.cutoff, ranges)))


def planned_seconds(settings: Settings, epoch_work: float, epoch_steps: float) -> float:
    """A rough length of the fit that depends on no clock, so that choices made from it repeat."""
    if settings.steps or settings.epochs:
        epochs = settings.steps / epoch_steps if settings.steps else settings.epochs or 0
        return epochs * epoch_work / _WORK_PER_SECOND
    return settings.time or choose_epochs(epoch_work) * epoch_work / _WORK_PER_SECOND


def choose_epochs(epoch_work: float) -> int:
    """About five minutes on two cores, but from 5 to 500 passes."""
    return int(np.clip(_DEFAULT_SECONDS * _WORK_PER_SECOND // epoch_work, 5, 500))


def choose_warmup(settings: Settings, epoch_work: float, epoch_steps: float) -> int:
    """50 steps, or a fifth of a short run."""
    epochs = planned_seconds(settings, epoch_work, epoch_steps) * _WORK_PER_SECOND / epoch_work
    return min(50, round(epochs * epoch_steps) // 5)


def choose_max_shapes(seconds: float) -> int:
    """Up to three, as far as the fit is long enough to repay their compilation."""
    return int(np.clip(seconds // _SECONDS_PER_SHAPE, 1, 3))


def choose_validation_interval(settings: Settings, epoch_steps: int, valid_batches: int) -> float:
    """In epochs. Validation takes at most a few percent of a fit whose length is not in epochs."""
    steps = max(10 * valid_batches, 100)
    if epoch_steps > 2 * max(steps, 1000):
        return 1 / (epoch_steps // max(steps, 1000))
    return 1.0 if settings.epochs else float(math.ceil(steps / epoch_steps))


def core_ranges(loader: Loader) -> np.ndarray:
    """(elements, elements) Å. The core begins well inside the closest pair in the data, so that
    the fit never fights it."""
    ranges = np.minimum(0.8 * shortest_distances(loader), bond_lengths(loader.elements))
    return np.clip(ranges.round(2), 0.01, loader.edges.cutoff)


def shortest_distances(loader: Loader) -> np.ndarray:
    """(elements, elements) Å, or infinity for a pair that never comes within the cutoff."""
    own, other, lengths = edge_pairs(loader)
    count = len(loader.elements)
    shortest = np.full(count * count, np.inf, lengths.dtype)
    np.minimum.at(shortest, own * count + other, lengths)
    table = shortest.reshape(count, count).astype(float)
    return np.minimum(table, table.T)


def edge_pairs(loader: Loader) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """For each edge the species of its center and of its neighbor, and its length in Å."""
    centers, others = edge_ends(loader)
    return loader.species[centers], loader.species[others], _lengths(loader.edges)


def edge_ends(loader: Loader) -> tuple[np.ndarray, np.ndarray]:
    """For each edge its center and its neighbor, counted over all frames."""
    edges, centers = loader.edges, _centers(loader.edges)
    return centers, edges.neighbors + edges.first_atoms[loader.data.frame_of_atom][centers]


def _centers(edges: Edges) -> np.ndarray:
    return np.repeat(np.arange(len(edges.neighbor_counts), dtype=np.int32), edges.neighbor_counts)


def _lengths(edges: Edges) -> np.ndarray:
    return np.sqrt(np.einsum("ek,ek->e", edges.vectors, edges.vectors))


def rounded(value: float) -> float:
    """Two digits are enough for a scale, and let similar data share a cached compilation."""
    return float(f"{value:.2g}")
