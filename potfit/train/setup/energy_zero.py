"""A model's energy zero: lone atoms that the labels lack, and the energy that it starts with."""

import jax
import numpy as np

from potfit.data import Dataset
from potfit.data.elements import cohesive_energies
from potfit.data.labels import ENERGY
from potfit.data.references import References, fit_per_element
from potfit.graph.batch import Loader
from potfit.inference.evaluator import Evaluator
from potfit.models import Model
from potfit.models.ensemble import Shifted
from potfit.potential import Potential
from potfit.train.setup.extent import Extent

_SAMPLE_ATOMS = 10_000
# eV per atom. More than this, or repulsion, comes from a poor start that training will undo.
_MOST_COHESION = 10.0
ESTIMATED = "estimate"
KNOWN = ("given", "isolated atom")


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
    missed, predicted = np.full(len(data), np.nan), Evaluator(potential)(data[frames]).energies
    missed[frames] = loader.by_label[ENERGY.name][frames] - predicted
    return missed


def estimate_lone_atoms(data: Dataset, extent: Extent, references: References) -> References:
    """The references, with those of bonded atoms raised to the energies of lone ones.

    The frame of lowest energy is taken to be bound as its elements are in their usual states.
    """
    cohesion = dict(zip(data.elements, cohesive_energies(data.elements).tolist(), strict=True))
    energies, origins = dict(references.energies), dict(references.origins)
    known = {z: energies[z] - cohesion[z] for z in cohesion if origins[z] in KNOWN}
    bonded = fit_per_element(data, data.energies, known)
    above = (data.energies - data.compositions() @ list(bonded.values())) / data.atom_counts
    lowest = np.min(above, initial=0, where=ENERGY.counts_in(data))
    for number, least in zip(data.elements, extent.least, strict=True):
        if least and number not in known:
            energies[number] = bonded[number] + float(lowest) + cohesion[number]
            origins[number] = ESTIMATED
    return References(energies, origins)


def binding_energies(data: Dataset, references: References) -> np.ndarray:
    """(elements,) eV, the usual energy of an atom in the frames less its reference energy."""
    bound = np.array([references.origins[z] in (*KNOWN, ESTIMATED) for z in data.elements])
    guess = -cohesive_energies(data.elements) * bound
    zero = data.compositions() @ [references.energies[number] for number in data.elements]
    return np.array(list(fit_per_element(data, data.energies - zero, {}, guess[None]).values()))
