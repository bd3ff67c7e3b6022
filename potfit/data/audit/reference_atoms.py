"""Reference energies that do not match the frames."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from potfit.data.audit.problem import Problem, name_files, spell_options
from potfit.data.dataset import Dataset
from potfit.data.references import reference_energies

# Binding energies per atom lie between these, in eV. Tungsten's is -8.9, and near -12 against an
# atom without spin; tight binding overbinds by a few eV more.
_STRONGEST_BINDING, _WEAKEST_BINDING = -16.0, 0.5


def check_references(dataset: Dataset, given: Mapping[Any, float] | None) -> list[Problem]:
    """Whether frames are bound by a plausible energy against the given or isolated atoms."""
    if not (given or dataset.isolated_energies):
        return []
    references = reference_energies(dataset, given)
    origins = np.array(list(references.origins.values()))
    compositions = dataset.compositions()
    covered = ~compositions[:, ~np.isin(origins, ("given", "isolated atom"))].any(axis=1)
    frames = np.flatnonzero(covered & np.isfinite(dataset.energies) & (dataset.atom_counts > 1))
    if not len(frames):
        return []
    bindings = dataset.energies - compositions @ list(references.energies.values())
    bindings = bindings[frames] / dataset.atom_counts[frames]
    typical = float(np.median(bindings))
    if typical > _STRONGEST_BINDING and bindings.min() < _WEAKEST_BINDING:
        return []
    options = {} if "given" in origins else {"isolated_atoms": "drop"}
    remove = f"read with {spell_options(options)}" if options else "give none"
    return [
        Problem(
            "energy",
            "reference",
            f"{name_files(dataset, frames)}: against the reference energies, a typical frame has "
            f"{typical:+.4g} eV per atom, where a binding energy lies between 0 and about -10. The "
            "references come from another calculation, or are in another unit.",
            tuple(frames.tolist()),
            f"Compute them as the frames were, or {remove} so that they are fitted.",
            certain=typical < -50 or bool(bindings.min() > 50),
            options=options,
        )
    ]
