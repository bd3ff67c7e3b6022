"""Which formulas have an energy that the labels determine.

Frames of C₂H₆O alone fix the sum of their nine atoms' energies, and so that of C₄H₁₂O₂, but say
nothing of how it is shared. The energy of H₂O is then off by a constant that nobody knows.
"""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from ase.data import chemical_symbols

# The entry of a potential's metadata: orthonormal rows (formulas, elements) that span the known.
KNOWN_FORMULAS = "known_formulas"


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
