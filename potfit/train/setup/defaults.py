"""Choosing from the data whatever the user has not set."""

import math
from functools import cached_property
from typing import Any

import numpy as np

from potfit.data import Dataset
from potfit.graph.batch import Loader
from potfit.graph.edges import Edges, dataset_edges
from potfit.graph.shapes import frame_work
from potfit.models import Equivariant
from potfit.models.basis.lengths import are_metals
from potfit.support.machine import DeviceProfile, device_profile
from potfit.train.settings.groups import LengthSettings, ModelSettings, Settings
from potfit.train.settings.hooks import Hooks
from potfit.train.settings.schema import FAST_MODELS, parts_of_name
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
# Between molecules, a network that sees far fits the Coulomb energy in the place of the charges,
# and cannot follow it outwards. One that fades steeply leaves it to them. Energies tell the most.
_FOR_CLUSTERS, _CLUSTER_CUTOFF, CLUSTER_ENERGY_FACTOR = {"fade_power": 11}, 4.5, 3.0
_FOR_OTHERS = {"radial_damping": 0.02}
# Metals stand in for each other, so their differences are learned only where the data ask.
_FOR_ALLOYS = {"element_scale": 0.2}
# A network that is wider than this needs more than the default time.
_CHANNELS, _ACCURATE_CHANNELS = 32, 64
_MANY_EPOCHS, _WEIGHT_DECAY = 40, 0.01
# The last is for all but a network from scratch with SOAP.
_NETWORK_RATE, _MOLECULE_RATE, _FINE_TUNING_RATE, _OTHER_RATE = 0.03, 0.05, 0.01, 0.02


# The rates are for steps of so many atoms, and rise with this power of a larger batch.
_BASE_BATCH, _RATE_EXPONENT, _MOST_GROWTH = DeviceProfile.batch_atoms, 1 / 3, 8
# From this growth on, the gradient is exact enough to repay a better preconditioner.
_LARGE_BATCH, _FOR_LARGE_BATCHES = 4, {"block_size": 128, "variance_decay": 0.95}
_FEWEST_STEPS = 16


class Sample:
    """A few training frames, from which the kind of the data is judged. It is taken on demand."""

    def __init__(self, data: Dataset, long_range: bool = False) -> None:
        self._long_range = long_range
        count = min(len(data), 40, max(int(5000 // data.atom_counts.mean()), 1))
        self.data = data[np.linspace(0, len(data) - 1, count).astype(int)]

    @cached_property
    def edges(self) -> Edges:
        return dataset_edges(self.data, 6.0, np.float64)

    @cached_property
    def bond(self) -> float:
        """Å, the usual distance to the nearest atom."""
        nearest = np.full(len(self.data.numbers), 6.0)
        np.minimum.at(nearest, self.edges.centers, self.edges.lengths)
        return float(np.median(nearest[nearest < 6.0])) if (nearest < 6.0).any() else 4.0

    @cached_property
    def is_of_light_molecules(self) -> bool:
        """Whether each frame is one molecule of light atoms, or with a long range a few of them."""
        if self._long_range and self.bond < _LIGHT_BOND:
            return float(np.mean(self.edges.neighbor_counts)) < _DENSE
        return not self.data.pbc.any() and self.bond < _LIGHT_BOND and self._are_single

    @property
    def is_of_clusters(self) -> bool:
        """Whether frames have a few light molecules, between which a long range acts."""
        return self._long_range and self.is_of_light_molecules and not self._are_single

    @cached_property
    def _are_single(self) -> bool:
        return self.edges.molecules(self.data.numbers, 1.35).max() + 1 == len(self.data)


def validation_fraction(given: float | None, frames: int) -> float:
    """A twentieth, but at most 1,000 frames, and none of a handful."""
    if given is not None:
        return given
    return 0.0 if frames < 10 else min(0.05, 1000 / frames)


def choose_cutoff(sample: Sample, passes_messages: bool) -> float:
    """5 Å; longer where bonds are long, and shorter where that would hold over 60 neighbors.

    Single molecules get 4 Å if the model sees further along their bonds, since it then learns
    them better.
    """
    if passes_messages and sample.is_of_light_molecules:
        return _CLUSTER_CUTOFF if sample.is_of_clusters else 4.0
    cutoff = max(5.0, 1.85 * sample.bond)
    lengths, allowed = np.sort(sample.edges.lengths), 60 * len(sample.data.numbers)
    if len(lengths) > allowed:
        cutoff = min(cutoff, max(lengths[allowed], 4.0, 1.6 * sample.bond))
    return round(float(cutoff), 1)


def choose_batch(atoms: int) -> int:
    """The device's, unless an epoch over so many atoms would then have only a few steps."""
    return int(np.clip(atoms // _FEWEST_STEPS, _BASE_BATCH, device_profile().batch_atoms))


def batch_growth(settings: Settings, edges: Edges) -> float:
    """How many times as large a step is as those that the learning rates were chosen for."""
    assert settings.batch_atoms
    return max(settings.batch_atoms / max(_BASE_BATCH, float(edges.atom_counts.mean())), 1)


def choose_rate(
    settings: Settings, hooks: Hooks, sample: Sample, growth: float, has_states: bool
) -> float | None:
    """The highest learning rate, or None if the user's optimizer or function decides it."""
    if settings.learning_rate or hooks.has_own_rate or hooks.learning_rate is not None:
        return settings.learning_rate
    # The forces in ions often change abruptly, which unsettles a fit at the usual rate.
    if hooks.start_from is not None or has_states:
        rate = _FINE_TUNING_RATE
    elif hooks.model is not None or settings.optimizer != "soap" or settings.model in FAST_MODELS:
        rate = _OTHER_RATE
    else:
        rate = _MOLECULE_RATE if sample.is_of_light_molecules else _NETWORK_RATE
    return rounded(rate * min(growth, _MOST_GROWTH) ** _RATE_EXPONENT)


def choose_optimizer_options(settings: Settings, growth: float) -> dict[str, Any]:
    """They go with the default rate. A resumed run has a rate, and so keeps its options."""
    is_default = settings.optimizer == "soap" and not settings.learning_rate
    chosen = _FOR_LARGE_BATCHES if is_default and growth >= _LARGE_BATCH else {}
    return chosen | settings.optimizer_options


def choose_weight_decay(settings: Settings, hooks: Hooks, sample: Sample, epochs: float) -> float:
    """For so many planned passes. A new network learns a small set of cells by heart in them."""
    new = not (hooks.model or hooks.start_from or hooks.topology or hooks.optimizer)
    plain = settings.optimizer == "soap" and not parts_of_name(settings.model).fast
    given = "weight_decay" in settings.model_fields_set
    if given or not (new and plain) or epochs < _MANY_EPOCHS or sample.is_of_light_molecules:
        return settings.weight_decay
    # The decay adds up over the steps, so a longer run needs less.
    return rounded(_WEIGHT_DECAY * min(1, _DEFAULT_SECONDS / (settings.time or _DEFAULT_SECONDS)))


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


def build_network(
    settings: ModelSettings, loader: Loader, extent: Extent, sample: Sample
) -> Equivariant:
    """The network of the resolved settings, scaled to the data."""
    assert settings.layers and settings.channels and settings.max_degree
    data, edges = loader.data, loader.edges
    fields: dict[str, Any] = _FOR_MOLECULES if sample.is_of_light_molecules else _FOR_OTHERS
    if sample.is_of_clusters:
        fields = fields | _FOR_CLUSTERS
    if len(data.elements) > 1 and are_metals(data.elements).all():
        fields = fields | _FOR_ALLOYS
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
    """About five minutes of them, but at least five passes."""
    profile = device_profile()
    passes = _DEFAULT_SECONDS * profile.training_rate // epoch_work
    return int(np.clip(passes, 5, profile.most_epochs))


def choose_warmup(
    settings: LengthSettings, epoch_work: float, epoch_steps: float, growth: float
) -> int:
    """50 steps, or fewer large ones, or a fifth of a short run."""
    epochs = (
        planned_seconds(settings, epoch_work, epoch_steps)
        * device_profile().training_rate
        / epoch_work
    )
    return min(round(50 / min(growth, _MOST_GROWTH) ** 0.5), round(epochs * epoch_steps) // 5)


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
        "channels": settings.channels or (_ACCURATE_CHANNELS if accurate else _CHANNELS),
        "max_degree": settings.max_degree or (5 if np.median(neighbors) >= _DENSE else 3),
    }
