"""The guard in an MD code: what an export says of it, and its work where Python runs the model.

kim/source/guard.hpp does that work in a compiled model.
"""

import itertools
import math
import os
import sys
from pathlib import Path
from typing import Annotated, Any

import numpy as np
import pydantic
from ase.data import chemical_symbols

from potfit.exceptions import PotfitError
from potfit.graph.edges import structure_edges
from potfit.inference.estimator import Estimator, has_uncertainty
from potfit.inference.predictions import Readings
from potfit.potential import Potential
from potfit.support.validation import validate

MaxUncertainty = Annotated[float, pydantic.Field(gt=0), "give a positive force in eV/Å"]
VARIABLE = "POTFIT_MAX_UNCERTAINTY"


def describe_guard(
    estimator: Estimator | None, potential: Potential, max_uncertainty: float | None
) -> str:
    """A sentence on what a run does when it leaves the training data."""
    if estimator is None:
        cause = (
            "this ensemble's uncertainty needs the whole force on an atom, and an MPI rank has "
            "only a part of it"
        )
        cause = cause if has_uncertainty(potential) else "the potential has no uncertainty"
        text = f"since {cause}. Run potfit calibrate on it, and export it again."
        if max_uncertainty is not None:
            raise PotfitError(f"A run cannot stop at max_uncertainty, {text}")
        return f"Nothing warns when a run leaves the training data, {text}"
    if max_uncertainty is not None:
        return f"A run stops at the first force that is uncertain by over {max_uncertainty:g} eV/Å."
    return f"A run reports the first force that is uncertain by over {estimator.limit:g} eV/Å."


class Guard:
    """Reports the first atom whose force is too uncertain, or raises there if a limit is set."""

    def __init__(
        self, estimator: Estimator | None, potential: Potential, max_uncertainty: float | None
    ) -> None:
        self._potential, self._estimator = potential, estimator
        if text := os.environ.get(VARIABLE):
            max_uncertainty = validate(MaxUncertainty, text, VARIABLE)
        self._stops = max_uncertainty is not None
        self._limit = max_uncertainty or (self._estimator.limit if self._estimator else math.inf)
        if self._limit < math.inf:
            describe_guard(estimator, potential, self._limit)

    def inspect(self, readings: Readings, owned: int, atoms: Any = None) -> None:
        """Readings without edges need their `atoms`."""
        if self._estimator is None or self._limit == math.inf:
            return
        uncertainty = self._estimator(readings)[:owned]
        if uncertainty[worst := int(uncertainty.argmax())] <= self._limit:
            return
        symbol = chemical_symbols[self._potential.elements[readings.species[worst]]]
        if readings.edges is None:
            readings = readings._replace(edges=structure_edges(atoms, self._potential.cutoff))
        message = (
            f"the force on one {symbol} atom is uncertain by {uncertainty[worst]:.3g} eV/A, above "
            f"the limit of {self._limit:.3g}. Do not trust the run from here on. "
            + _save(self._surroundings(readings, worst), uncertainty[worst])
        )
        if self._stops:
            raise PotfitError(message)
        print(f"WARNING: potfit: {message}", file=sys.stderr, flush=True)
        self._limit = math.inf

    def _surroundings(self, readings: Readings, center: int) -> list[str]:
        """A line for each atom that the center's energy sees, beginning with itself."""
        from scipy.spatial import KDTree

        edges, nodes, places = readings.edges, np.array([center]), np.zeros((1, 3))
        for _ in range(self._potential.abilities.reach or 1):
            counts = edges.neighbor_counts[nodes]
            own = np.concatenate(list(map(np.arange, counts))) + edges.first_edges[nodes].repeat(
                counts
            )
            nodes = np.append(nodes, edges.neighbors[own])
            places = np.concatenate([places, places.repeat(counts, axis=0) + edges.vectors[own]])
            repeats = KDTree(places).query_pairs(1e-3, output_type="ndarray")[:, 1]
            nodes, places = np.delete(nodes, repeats), np.delete(places, repeats, axis=0)
        numbers = np.take(self._potential.elements, readings.species[nodes])
        return [
            f"{chemical_symbols[number]} {x:.8f} {y:.8f} {z:.8f}"
            for number, (x, y, z) in zip(numbers, places, strict=True)
        ]


def _save(lines: list[str], uncertainty: float) -> str:
    """Into a new file. Returns a sentence that names it."""
    comment = f'Properties=species:S:1:pos:R:3 pbc="F F F" center_uncertainty={uncertainty:.6g}'
    for number in itertools.count(1):
        name = "uncertain.xyz" if number == 1 else f"uncertain_{number}.xyz"
        try:
            with Path(name).open("x") as file:
                print(len(lines), comment, *lines, sep="\n", file=file)
        except FileExistsError:
            continue
        except OSError:
            return f"Its surroundings could not be written to {name}."
        break
    return f"Its surroundings are in {name}."
