"""Per-element reference energies, and the formulas whose energy the labels determine."""

import dataclasses
import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from potfit.data.dataset import Dataset
from potfit.data.elements import atomic_number, chemical_symbols, plausible_energies
from potfit.data.labels import ENERGY
from potfit.exceptions import PotfitError

# The entry of a potential's metadata: orthonormal rows (formulas, elements) that span the known.
KNOWN_FORMULAS = "known_formulas"


@dataclasses.dataclass(frozen=True)
class References:
    """Attributes:
    energies: atomic number -> eV.
    origins: atomic number -> "given", "isolated atom", "least squares" or "none".
    """

    energies: dict[int, float]
    origins: dict[int, str]


def reference_energies(dataset: Dataset, given: Mapping[Any, float] | None = None) -> References:
    """A reference energy for each of `dataset.elements`.

    `given` (symbol or atomic number -> eV) comes first, then isolated atoms. The rest minimise the
    weighted squared error of the energy per atom; where compositions leave a choice, it is the
    most plausible solution. An element in no frame with an energy gets 0 and the origin "none".
    """
    known = {number: (e, "isolated atom") for number, e in dataset.isolated_energies.items()}
    known |= {
        number: (energy, "given") for number, energy in checked_references(given or {}).items()
    }
    energies = fit_per_element(dataset, dataset.energies, {z: e for z, (e, _) in known.items()})
    labelled = ENERGY.counts_in(dataset)
    origins = {
        number: known[number][1] if number in known else "least squares" if seen else "none"
        for number, seen in zip(energies, dataset.compositions()[labelled].any(axis=0), strict=True)
    }
    return References(energies, origins)


def fit_per_element(
    dataset: Dataset,
    frame_energies: np.ndarray,
    fixed: Mapping[int, float],
    guesses: np.ndarray | None = None,
) -> dict[int, float]:
    """Atomic number -> eV, by least squares on the energies (frames,) per atom.

    What the compositions leave open follows the best of `guesses` (guesses, elements) in eV. By
    default those are total energies on the usual zeros, and an element without labels gets 0.
    """
    elements = dataset.elements
    energies = np.zeros(len(elements)) if guesses is None else np.array(guesses[0], float)
    energies = np.array([fixed.get(z, e) for z, e in zip(elements, energies, strict=True)], float)
    weights = ENERGY.weights(dataset)
    labelled = np.isfinite(frame_energies) & (weights > 0)
    compositions = dataset.compositions()[labelled]
    free = np.array([number not in fixed for number in elements], bool) & compositions.any(axis=0)
    if free.any():
        scales = np.sqrt(weights[labelled]) / dataset.atom_counts[labelled]
        remainders = frame_energies[labelled] - compositions @ np.where(free, 0, energies)
        guesses = plausible_energies(elements) if guesses is None else guesses
        energies[free] = _most_plausible(
            compositions[:, free] * scales[:, None], remainders * scales, guesses[:, free]
        )
    return dict(zip(elements, energies.tolist(), strict=True))


def _most_plausible(matrix: np.ndarray, energies: np.ndarray, guesses: np.ndarray) -> np.ndarray:
    """Of the least-squares solutions, that which is the smallest relative change of a guess."""
    solutions = []
    for guess in guesses:
        sizes = np.sqrt(np.abs(guess) + 0.01)
        change = np.linalg.lstsq(matrix * sizes, energies - matrix @ guess, rcond=1e-10)[0]
        solutions.append(guess + sizes * change)
    mismatches = np.abs(np.arcsinh(solutions) - np.arcsinh(guesses)).sum(axis=1)
    return solutions[mismatches.argmin()]


def checked_references(given: Mapping[Any, float]) -> dict[int, float]:
    """Symbols or atomic numbers -> eV, as atomic numbers -> eV."""
    energies: dict[int, float] = {}
    for element, value in given.items():
        number = atomic_number(element)
        try:
            energy = float(value)
        except (TypeError, ValueError):
            energy = math.nan
        if not math.isfinite(energy) or energies.setdefault(number, energy) != energy:
            raise PotfitError(
                f"The reference energy of {chemical_symbols[number]} must be one finite number in "
                f"eV, not {value!r}."
            )
    return energies


def fit_by_composition(data: Dataset, energies: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """One energy for each element that explains the finite `energies` (frames,) per atom best.

    Returns:
        (elements,) eV, and (frames,) eV, their sum over each frame.
    """
    compositions, known = data.compositions(), np.isfinite(energies)
    sizes = data.atom_counts[known]
    shares = compositions[known] / sizes[:, None]
    shifts = np.linalg.lstsq(shares, energies[known] / sizes, rcond=None)[0]
    return shifts, compositions @ shifts


def span_of(compositions: np.ndarray) -> np.ndarray:
    """Orthonormal rows (rank, elements) that span the rows of (formulas, elements)."""
    _, sizes, rows = np.linalg.svd(np.unique(compositions, axis=0), full_matrices=False)
    return rows[sizes > 1e-9 * sizes.max(initial=0)]


def doubt_about(
    metadata: Mapping[str, Any], elements: Sequence[int], numbers: np.ndarray, offsets: np.ndarray
) -> str | None:
    """A sentence on the first frame whose energy a potential cannot know, if there is one.

    Args:
        metadata, elements: The potential's.
        numbers: (atoms,) atomic numbers, of which frame i owns offsets[i]:offsets[i + 1].
    """
    if KNOWN_FORMULAS not in metadata or not len(numbers):
        return None
    known = np.reshape(metadata[KNOWN_FORMULAS], (-1, len(elements)))
    counts = np.transpose(
        [np.add.reduceat(numbers == z, offsets[:-1], dtype=int) for z in elements]
    )
    is_open = np.abs(counts - counts @ known.T @ known).max(axis=1) > 1e-9 * counts.sum(axis=1)
    if not is_open.any():
        return None
    pairs = zip(elements, counts[is_open.argmax()].tolist(), strict=True)
    formula = "".join(chemical_symbols[z] + str(n) * (n > 1) for z, n in pairs if n)
    return (
        f"The formulas in the training data do not determine the energy of {formula}. It may be "
        "off by a large constant, which cancels in forces and between frames of that formula. Fit "
        "with isolated atoms, reference_energies or frames of other formulas to fix it."
    )
