"""Choosing from the data whatever the user has not set."""

import math
from typing import Any

import numpy as np

from potfit.data import Dataset
from potfit.graph.batch import Loader
from potfit.graph.edges import Edges, dataset_edges
from potfit.graph.shapes import frame_work
from potfit.models import Equivariant
from potfit.support.machine import device_profile
from potfit.train.settings.groups import LengthSettings, ModelSettings, Settings
from potfit.train.settings.schema import parts_of_name
from potfit.train.setup.extent import Extent

_DEFAULT_SECONDS = 300
_LIGHT_BOND = 1.6  # Å
# Neighbors per atom from which a frame counts as a solid or a liquid, whose many angles need a
# finer resolution.
_DENSE = 20
# The second layer costs most of a step. It repays that from about this many seconds for each edge
# of work in a frame, where small frames count as the half of a batch that a core takes.
_SECONDS_PER_WORK = 0.05
# A molecule's energy lies mostly in its bonds and their angles. In a crystal, far neighbors and
# high degrees matter, and a second product has opened holes at the edge of the data.
_FOR_MOLECULES = {"products": 2, "radial_damping": 0.04, "angular_damping": 0.3, "fade_power": 5}
_NETWORK_RATE, _MOLECULE_RATE = 0.03, 0.05


def validation_fraction(given: float | None, frames: int) -> float:
    """A twentieth, but at most 1,000 frames, and none of a handful."""
    if given is not None:
        return given
    return 0.0 if frames < 10 else min(0.05, 1000 / frames)


def choose_cutoff(data: Dataset, passes_messages: bool) -> float:
    """5 Å; longer where bonds are long, and shorter where that would hold over 60 neighbors.

    Single molecules get 4 Å if the model sees further along their bonds, since it then learns
    them better.
    """
    sample, edges, bond = _sample(data)
    if passes_messages and _are_light_molecules(sample, edges, bond):
        return 4.0
    cutoff = max(5.0, 1.85 * bond)
    lengths, allowed = np.sort(edges.lengths), 60 * len(sample.numbers)
    if len(lengths) > allowed:
        cutoff = min(cutoff, max(lengths[allowed], 4.0, 1.6 * bond))
    return round(float(cutoff), 1)


def _sample(data: Dataset) -> tuple[Dataset, Edges, float]:
    """A few frames, their edges within 6 Å, and the usual distance in Å to the nearest atom."""
    count = min(len(data), 40, max(int(5000 // data.atom_counts.mean()), 1))
    sample = data[np.linspace(0, len(data) - 1, count).astype(int)]
    edges = dataset_edges(sample, 6.0, np.float64)
    nearest = np.full(len(edges.neighbor_counts), 6.0)
    np.minimum.at(nearest, edges.centers, edges.lengths)
    return sample, edges, float(np.median(nearest[nearest < 6.0])) if (nearest < 6.0).any() else 4.0


def _are_light_molecules(data: Dataset, edges: Edges, bond: float) -> bool:
    """Whether each frame is one molecule of light atoms."""
    if bond >= _LIGHT_BOND or data.pbc.any():
        return False
    return edges.molecules(data.numbers, 1.35).max() + 1 == len(data)


def choose_network_rate(data: Dataset) -> float:
    """The learning rate for a network from scratch with SOAP."""
    return _MOLECULE_RATE if _are_light_molecules(*_sample(data)) else _NETWORK_RATE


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


def build_network(settings: ModelSettings, loader: Loader, extent: Extent) -> Equivariant:
    """The network of the resolved settings, scaled to the data."""
    assert settings.layers and settings.channels and settings.max_degree
    data, edges = loader.data, loader.edges
    fields: dict[str, Any] = _FOR_MOLECULES if _are_light_molecules(*_sample(data)) else {}
    return Equivariant(
        data.elements,
        edges.cutoff,
        settings.layers,
        settings.channels,
        settings.max_degree,
        message_degree=min(settings.max_degree, 2),
        typical_neighbors=rounded(max(edges.neighbor_counts.mean(), 1.0)),
        energy_scale=rounded(energy_scale(loader)),
        closest=extent.closest,
        least_coordination=tuple(extent.least.tolist()),
        **fields,
    )


def planned_seconds(settings: LengthSettings, epoch_work: float, epoch_steps: float) -> float:
    """A rough length of the fit that depends on no clock, so that choices made from it repeat."""
    if settings.steps or settings.epochs:
        epochs = settings.steps / epoch_steps if settings.steps else settings.epochs or 0
        return epochs * epoch_work / device_profile().training_rate
    return settings.time or choose_epochs(epoch_work) * epoch_work / device_profile().training_rate


def choose_epochs(epoch_work: float) -> int:
    """About five minutes on two cores, but from 5 to 500 passes."""
    return int(np.clip(_DEFAULT_SECONDS * device_profile().training_rate // epoch_work, 5, 500))


def choose_warmup(settings: LengthSettings, epoch_work: float, epoch_steps: float) -> int:
    """50 steps, or a fifth of a short run."""
    epochs = (
        planned_seconds(settings, epoch_work, epoch_steps)
        * device_profile().training_rate
        / epoch_work
    )
    return min(50, round(epochs * epoch_steps) // 5)


def choose_max_shapes(seconds: float) -> int:
    """Up to three, as far as the fit is long enough to repay their compilation."""
    return int(np.clip(seconds // device_profile().seconds_per_shape, 1, 3))


def choose_validation_interval(
    settings: LengthSettings, epoch_steps: int, valid_batches: int
) -> float:
    """In epochs. Validation takes at most a few percent of a fit whose length is not in epochs."""
    steps = max(10 * valid_batches, 100)
    if epoch_steps > 2 * max(steps, 1000):
        return 1 / (epoch_steps // max(steps, 1000))
    return 1.0 if settings.epochs else float(math.ceil(steps / epoch_steps))


def rounded(value: float) -> float:
    """Two digits are enough for a scale, and let similar data share a cached compilation."""
    return float(f"{value:.2g}")


def choose_network(settings: Settings, edges: Edges, seconds: float) -> dict[str, Any]:
    """The settings of the network that are still open, for a fit of about this length."""
    assert settings.batch_atoms
    neighbors = np.add.reduceat(edges.neighbor_counts, edges.first_atoms) / edges.atom_counts
    name, accurate = parts_of_name(settings.model).network, settings.preset == "accurate"
    layers = settings.layers or {"local": 1, "equivariant": 2}.get(str(name))
    if layers is None:
        frames = max(settings.batch_atoms / 2 / edges.atom_counts.mean(), 1)
        needed = _SECONDS_PER_WORK * frames * frame_work(edges).mean()
        # In a given number of steps, two layers learn more.
        layers = 1 if settings.time and not (settings.steps or accurate) and seconds < needed else 2
    return {
        "model": settings.model or ("local" if layers == 1 else "equivariant"),
        "layers": layers,
        "channels": settings.channels or 32,
        "max_degree": settings.max_degree or (5 if np.median(neighbors) >= _DENSE else 3),
    }
