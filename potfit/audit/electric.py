"""Faults in atomic charges, Born charges and dipoles, found from the sums that they must obey."""

import numpy as np
from ase import units

from potfit.audit.problem import Problem, name_files
from potfit.data.dataset import Dataset
from potfit.data.electric import BORN, CHARGES, DIPOLE, found_labels
from potfit.data.labels import Label
from potfit.data.states import states
from potfit.exceptions import PotfitError
from potfit.support.wording import counted, spell_option

# In e, for a frame and for each of its atoms. Born charges converge slowly.
_TOLERANCES = {CHARGES: (0.05, 0.002), BORN: (0.3, 0.05)}
# A dipole is seldom further than these factors from that of the atoms' charges.
_WRONG_UNITS = {"e*Bohr": (1.75, 2.9), "Debye": (3.3, 1.5 / units.Debye)}
_FEWEST_DIPOLES, _MOST_FRAMES = 5, 2000


def check_electric(dataset: Dataset) -> list[Problem]:
    """None is certain, since a fit uses these labels only if it is asked to."""
    if not (labels := found_labels(dataset)):
        return []
    frames = np.arange(0, len(dataset), len(dataset) // _MOST_FRAMES + 1)
    data, values, problems = dataset[frames], {}, []

    def report(label: Label, kind: str, wrong: np.ndarray, finding: str, mend: str) -> None:
        if wrong.any():
            own = frames[wrong]
            message = f"{name_files(dataset, own)}: in {counted(len(own), 'frame')}, {finding}."
            problems.append(Problem(label.name, kind, message, tuple(own.tolist()), mend))

    for label in labels:
        try:
            values[label] = label.values(data)
        except PotfitError:
            # It is a field of that name but of another meaning. Asking to fit it gives the error.
            continue
    for label in _TOLERANCES.keys() & values.keys():
        own = values[label] if label == CHARGES else np.trace(values[label], axis1=1, axis2=2) / 3
        misses = np.abs(np.add.reduceat(own, data.offsets[:-1]) - states(data)[:, 0])
        limit = _TOLERANCES[label][0] + _TOLERANCES[label][1] * data.atom_counts
        finding = f"the {label.name.replace('_', ' ')} do not add up to the total charge"
        mend = (
            "Give each frame its total charge in a field named charge, and check that the values "
            "are net charges in e."
        )
        report(label, "mismatch", misses > limit, finding, mend)
    if {CHARGES, DIPOLE} <= values.keys():
        expected = np.add.reduceat(values[CHARGES][:, None] * data.positions, data.offsets[:-1])
        usable = np.isfinite(expected + values[DIPOLE]).all(axis=1) & ~data.pbc.any(axis=1)
        usable &= (np.linalg.norm(expected, axis=1) > 0.1) & (states(data)[:, 0] == 0)
        if usable.sum() >= _FEWEST_DIPOLES:
            own = expected[usable]
            ratio = np.median((values[DIPOLE][usable] * own).sum(axis=1) / (own * own).sum(axis=1))
            finding = f"the dipoles are about {ratio:.2g} times those of the atoms' charges"
            report(DIPOLE, "sign", usable & (ratio < -0.3), finding, "Check the signs of both.")
            for unit, (low, high) in _WRONG_UNITS.items():
                mend = f"If they are in {unit}, read with {spell_option('dipole_unit', unit)}."
                report(DIPOLE, "unit", usable & (low < ratio < high), finding, mend)
    return problems
