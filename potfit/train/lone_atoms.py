"""Estimating the energies of lone atoms where the labels do not give them."""

import numpy as np

from potfit.data import Dataset
from potfit.data.atom_energies import cohesive_energies
from potfit.data.references import References, counted_energies, fit_per_element
from potfit.train.extent import Extent

ESTIMATED = "estimate"
KNOWN = ("given", "isolated atom")


def estimate_lone_atoms(data: Dataset, extent: Extent, references: References) -> References:
    """The references, with those of bonded atoms raised to the energies of lone ones.

    The frame of lowest energy is taken to be bound as its elements are in their usual states.
    """
    cohesion = dict(zip(data.elements, cohesive_energies(data.elements).tolist(), strict=True))
    energies, origins = dict(references.energies), dict(references.origins)
    known = {z: energies[z] - cohesion[z] for z in cohesion if origins[z] in KNOWN}
    bonded = fit_per_element(data, data.energies, known)
    above = (data.energies - data.compositions() @ list(bonded.values())) / data.atom_counts
    lowest = np.min(above, initial=0, where=counted_energies(data))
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
