"""Tables that LAMMPS reads without Python: pair terms, embedded atoms and reference energies."""

import itertools
from collections.abc import Mapping, Sequence
from typing import Any

import jax.numpy as jnp
import numpy as np
from ase.data import atomic_masses, atomic_numbers, chemical_symbols

from potfit.exceptions import PotfitError
from potfit.inference.pairs import CLOSEST, PairFunction, pair_function
from potfit.models.eam import EAM, HIGHEST_DENSITY
from potfit.models.pairwise import summed_pair_energies
from potfit.runtime import precision

# LAMMPS converts a file with this tag to real units, and refuses it in all others.
UNITS_TAG = "UNITS: metal"

# Tables are sampled this finely, and thinned as far as their forces allow.
_INTERVALS = 2**16
_STRIDES = (32, 16, 8, 4, 2)
_FORCE_ERROR, _RELATIVE_ERROR = 1e-5, 1e-6
# Accuracy is not asked of the depths of the core. In Å and eV.
_CORE_RADIUS, _CORE_ENERGY = 0.5, 100.0
_POINTS = 10_000
_DENSITY_POINTS = 20_000
_PER_LINE = 5


def table_text(terms: Sequence[tuple[Any, Any]], elements: Sequence[int]) -> tuple[str, int]:
    """A file for `pair_style table spline`, and the number of points in each of its tables.

    Args:
        terms: `Pairwise` models with their parameters, which are added.
        elements: The atomic numbers that need tables.
    """
    function = pair_function(terms)
    known, cutoff = list(terms[0][0].elements), max(model.cutoff for model, _ in terms)
    tables = {
        table_name(first, second): _sample(
            function, known.index(first), known.index(second), cutoff
        )
        for first, second in itertools.combinations_with_replacement(sorted(set(elements)), 2)
    }
    stride = min(_widest_stride(name, table) for name, table in tables.items())
    points = _INTERVALS // stride + 1
    lines = [f"# {UNITS_TAG} Pair energies in eV and forces in eV/A, from potfit"]
    for name, table in tables.items():
        lines += ["", name, f"N {points} RSQ {CLOSEST} {float(table[-1, 0])!r}", ""]
        lines += [
            f"{index} {distance:.12g} {energy:.14g} {force:.14g}"
            for index, (distance, energy, force) in enumerate(table[::stride].tolist(), 1)
        ]
    return "\n".join(lines) + "\n", points


def table_name(first: int, second: int) -> str:
    """The keyword of the table for two atomic numbers."""
    return "-".join(chemical_symbols[number] for number in sorted((first, second)))


def _sample(function: PairFunction, own: int, other: int, cutoff: float) -> np.ndarray:
    """(points, 3) distance, energy and force, evenly in r² as LAMMPS keeps them.

    The table ends where the function does, which for a core is far inside the cutoff.
    """

    def up_to(end: float) -> np.ndarray:
        distances = np.sqrt(np.linspace(CLOSEST**2, end**2, _INTERVALS + 1))
        distances[-1] = end
        return np.column_stack([distances, *function(own, other, distances)])

    table = up_to(cutoff)
    last = np.flatnonzero(table[:, 1]).max(initial=_INTERVALS // 100)
    return table if last + 1 >= _INTERVALS else up_to(table[last + 1, 0])


def _widest_stride(name: str, table: np.ndarray) -> int:
    from scipy.interpolate import CubicSpline

    distances, energies, forces = table.T
    matters = (distances > _CORE_RADIUS) & (np.abs(energies) < _CORE_ENERGY)
    for stride in _STRIDES:
        spline = CubicSpline(distances[::stride] ** 2, (forces / distances)[::stride])
        errors = matters * np.abs(spline(distances**2) * distances - forces)
        excess = errors / (_FORCE_ERROR + _RELATIVE_ERROR * np.abs(forces))
        if excess.max() < (10 if stride == _STRIDES[-1] else 1):
            return stride
    raise PotfitError(
        f"No table can follow the {name} pair force at {distances[excess.argmax()]:.3f} Å, where "
        "it jumps. Make the pair energy smooth there."
    )


def constants_text(reference_energies: Mapping[int, float]) -> str:
    """A file for `pair_style eam/fs` that adds only a constant, in eV, for each atomic number."""
    points, count = 8, len(reference_energies)
    zeros = " ".join(["0"] * points)
    symbols = " ".join(chemical_symbols[number] for number in reference_energies)
    lines = [
        f"{UNITS_TAG} Reference energies, from potfit",
        "The embedding energies are constant.",
        "The densities and the pair energies are zero.",
        f"{count} {symbols}",
        f"{points} 1.0 {points} 0.1 0.5",
    ]
    for number, energy in reference_energies.items():
        lines += [f"{number} {atomic_masses[number]} 0.0 none", " ".join([repr(energy)] * points)]
        lines += [zeros] * count
    return "\n".join(lines + [zeros] * (count * (count + 1) // 2)) + "\n"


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
