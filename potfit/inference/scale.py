"""From a raw score to eV/Å: a power law that is fitted to the errors on validation atoms."""

from typing import NamedTuple

import numpy as np

# Nine in ten values of a normal distribution lie within this many standard deviations.
INTERVAL_90 = 1.645

# An element's own factor counts for half when it has this many validation atoms.
_ATOMS_FOR_OWN_FACTOR = 20
# A few similar frames cannot fix the exponent, so it is drawn towards 1 and kept in bounds.
_EXPONENT_SPREAD = 0.25
_EXPONENTS = np.linspace(0.5, 1.5, 41)
_TINY = 1e-12
# A long run of many atoms reaches this many times further than a sample of frames does.
_HEADROOM = 4.0
# Rare events of an ordinary run, such as a proton's hop, stay below this share of the usual force.
_LEAST_SHARE = 0.5


class Scale(NamedTuple):
    """Attributes:
    factors: (elements,) eV/Å at a score of 1.
    exponent: Of the score.
    """

    factors: np.ndarray
    exponent: float

    def __call__(self, scores: np.ndarray, species: np.ndarray) -> np.ndarray:
        """(atoms,) eV/Å."""
        return self.factors[species] * np.maximum(scores, _TINY) ** self.exponent


def fit_scale(scores: np.ndarray, species: np.ndarray, errors: np.ndarray, elements: int) -> Scale:
    """The scale at which nine in ten force components lie within their interval.

    Args:
        scores: (atoms,) finite.
        species: (atoms,).
        errors: (atoms, 3) eV/Å, NaN where there is no label. Each atom has at least one.
        elements: The number of elements, which need not all occur.
    """
    sizes = np.maximum(np.nanmean(np.abs(errors), axis=1), _TINY)
    counts = np.bincount(species, minlength=elements)

    def with_exponent(exponent: float) -> Scale:
        ratios = sizes / Scale(np.ones(elements), exponent)(scores, species)
        # The few atoms with a wrong label must not set the factor of their element.
        ratios = np.minimum(ratios, 5 * np.quantile(ratios, 0.9))
        totals = np.bincount(species, ratios, elements) + _ATOMS_FOR_OWN_FACTOR * ratios.mean()
        return Scale(totals / (counts + _ATOMS_FOR_OWN_FACTOR), exponent)

    def surprise(scale: Scale) -> float:
        """The negative log posterior, for errors with the long tails of Student's t."""
        expected = scale(scores, species)
        misfit = (np.log(expected) + 3 * np.log1p((sizes / expected) ** 2 / 4)).sum()
        return float(misfit + ((scale.exponent - 1) / _EXPONENT_SPREAD) ** 2 / 2)

    scale = min(map(with_exponent, _EXPONENTS.tolist()), key=surprise)
    ratios = (np.abs(errors) / scale(scores, species)[:, None])[np.isfinite(errors)]
    # The rank of conformal prediction, which widens the intervals of a small sample.
    level = min(0.9 * (len(sizes) + 1) / len(sizes), 1)
    stretch = max(float(np.quantile(ratios, level)), _TINY) / INTERVAL_90
    return Scale(scale.factors * stretch, scale.exponent)


def choose_limit(uncertainties: np.ndarray, forces: np.ndarray) -> float:
    """eV/Å, which dynamics under the conditions of these training and validation atoms stays below.

    Args:
        uncertainties: (atoms,) eV/Å, of which some are finite.
        forces: (atoms, 3) eV/Å, their labels, of which some are finite.
    """
    largest = np.quantile(uncertainties[np.isfinite(uncertainties)], 0.999, method="higher")
    usual = np.nanmedian(np.abs(forces))
    return float(f"{max(_HEADROOM * largest, _LEAST_SHARE * usual):.2g}")
