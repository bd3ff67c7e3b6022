"""Frames of different total charge or spin, which lie on different energy surfaces."""

import collections
import dataclasses

import numpy as np

from potfit.audit.problem import Problem, frames_to_skip
from potfit.data.dataset import Dataset
from potfit.data.states import states


def check_states(dataset: Dataset) -> list[Problem]:
    """The frames whose charge, or else whose spin, is not the commonest."""
    charges, spins = states(dataset).T
    # A lone atom has the spin of its ground state, whatever that of the other frames.
    several = dataset.atom_counts > 1
    stated = several & np.isfinite(spins)
    # Files count spin as 2S or as 2S + 1. Above this it is not the lowest in either count.
    lowest = 1 + (np.add.reduceat(dataset.numbers, dataset.offsets[:-1]) - charges.round()) % 2
    everywhere = np.ones(len(dataset), dtype=bool)
    for name, values, among in (
        ("charge", charges, everywhere),
        # An odd number of electrons has another lowest spin than an even one.
        ("spin", spins, stated & (lowest == 1)),
        ("spin", spins, stated & (lowest == 2)),
        ("spin", np.where(spins > lowest, spins, -np.inf), several),
    ):
        counts = collections.Counter(values[among].tolist())
        if len(counts) > 1:
            usual = counts.most_common(1)[0][0]
            frames = np.flatnonzero(among & (values != usual))
            finding = (
                f"another total {name} ({_spell(values[frames[0]])} in the first) than the others "
                f"({_spell(usual)})"
            )
            advice = (
                "A potential sees only elements and positions, so it cannot tell these states "
                "apart. Fit one potential to each state. "
            )
            (problem,) = frames_to_skip(dataset, frames, "energy", name, finding, advice)
            return [dataclasses.replace(problem, certain=True)]
    return []


def _spell(value: float) -> str:
    return f"{value:g}" if np.isfinite(value) else "the lowest, or none stated"
