"""The energy zero of a model that has energies of its own before it is trained."""

import jax
import numpy as np

from potfit.data import Dataset
from potfit.data.references import References, fit_per_element
from potfit.graph.batch import Loader
from potfit.graph.packing import plan_batches
from potfit.graph.shapes import group_frames
from potfit.models import Model
from potfit.models.ensemble import Shifted
from potfit.potential import Potential

_SAMPLE_ATOMS = 10_000
# eV per atom. More than this, or repulsion, comes from a poor start that training will undo.
_MOST_COHESION = 10.0


def references_beside(
    model: Model, seed: int, loader: Loader, references: References
) -> References:
    """The free reference energies, raised by the cohesive energy that the model starts with.

    Otherwise the first steps would cancel that energy by wrecking the model's parameters.
    """
    fixed = {z: 0.0 for z, origin in references.origins.items() if origin != "least squares"}
    if len(fixed) == len(references.origins):
        return references
    checked = Shifted(model)
    params = checked.init(jax.random.key(seed))
    start = Potential(checked, params, dtype=loader.edges.vectors.dtype.name)
    misses = share_out(loader.data, missed_energies(start, loader), fixed)
    energies = {
        number: energy + min(max(misses.get(number, 0.0), 0.0), _MOST_COHESION)
        for number, energy in references.energies.items()
    }
    return References(energies, references.origins)


def share_out(data: Dataset, misses: np.ndarray, fixed: dict[int, float]) -> dict[int, float]:
    """The smallest energies per element that best explain `misses` (frames,), all in eV."""
    return fit_per_element(data, misses, fixed, np.zeros((1, len(data.elements))))


def missed_energies(potential: Potential, loader: Loader) -> np.ndarray:
    """(frames,) eV, label less prediction for a sample with every element, and NaN for the rest."""
    data = loader.data
    labelled = np.flatnonzero(np.isfinite(data.energies))
    stride = max(int(data.atom_counts[labelled].sum()) // _SAMPLE_ATOMS, 1)
    sample = [
        labelled[::stride],
        *(labelled[has > 0][:8] for has in data.compositions()[labelled].T),
    ]
    frames = np.unique(np.concatenate(sample))
    zeros = np.zeros(len(loader.elements))
    part = Loader(data[frames], loader.elements, potential.cutoff, zeros, potential.dtype)
    missed = np.full(len(data), np.nan)
    for batch in part.batches(plan_batches(part.edges, group_frames(part.edges, 128, 1), 1)):
        predicted = np.asarray(potential._predict_batch(potential.params, batch).energies)
        own = frames[batch.frames[batch.frames >= 0]]
        missed[own] = data.energies[own] - loader.baselines[own] - predicted[batch.frames >= 0]
    return missed
