"""An embedded-atom potential as a file for LAMMPS's pair_style eam/fs."""

from collections.abc import Mapping, Sequence
from typing import Any

import jax.numpy as jnp
import numpy as np
from ase.data import atomic_masses, atomic_numbers

from potfit.models.eam import EAM, HIGHEST_DENSITY
from potfit.models.pairwise import summed_pair_energies
from potfit.runtime import precision

_POINTS = 10_000
_DENSITY_POINTS = 20_000
_PER_LINE = 5


def setfl_text(
    model: EAM,
    params: Any,
    symbols: Sequence[str],
    reference_energies: Mapping[int, float],
    pairs: Sequence[tuple[Any, Any]] = (),
) -> str:
    """The file's content.

    Args:
        model, params: The potential.
        symbols: The elements to write. LAMMPS picks them by name, in any order.
        reference_energies: Atomic number -> eV, added to the embedding functions.
        pairs: Pairwise models with their parameters, added to the pair functions.
    """
    numbers = [atomic_numbers[symbol] for symbol in dict.fromkeys(symbols)]
    species = [list(model.elements).index(number) for number in numbers]
    cutoff = float(max([model.cutoff, *(term.cutoff for term, _ in pairs)]))
    step, density_step = cutoff / (_POINTS - 1), HIGHEST_DENSITY / (_DENSITY_POINTS - 1)
    lines = [
        "UNITS: metal",
        "An embedded-atom potential in the form of Finnis and Sinclair",
        "Written by potfit",
        " ".join([str(len(numbers)), *dict.fromkeys(symbols)]),
        f"{_DENSITY_POINTS} {density_step!r} {_POINTS} {step!r} {cutoff!r}",
    ]
    with precision("float64"):
        # The file holds r times the pair function, which has a limit at 0 even for a nucleus.
        distances = jnp.maximum(step * jnp.arange(_POINTS), 1e-3 * step)
        densities = density_step * jnp.arange(_DENSITY_POINTS)
        for number, source in zip(numbers, species, strict=True):
            lines.append(f"{number} {atomic_masses[number]:.6f} 0.0 none")
            embedding = model.embedding_energies(params, source, densities)
            lines += _block(embedding + reference_energies[number])
            # An element's section holds the densities that it gives to each of the elements.
            for target in species:
                lines += _block(model.densities(params, target, source, distances))
        terms = [(model, params), *pairs]
        for row, own in enumerate(species):
            for other in species[: row + 1]:
                lines += _block(distances * summed_pair_energies(terms, own, other, distances))
    return "\n".join(lines) + "\n"


def _block(values: Any) -> list[str]:
    return [" ".join(map(repr, row)) for row in np.reshape(values, (-1, _PER_LINE)).tolist()]
