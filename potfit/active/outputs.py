"""The reference `files`: potfit writes structures, and finds their labels in the user's outputs."""

from pathlib import Path
from typing import Any

import numpy as np
from ase import Atoms

from potfit.active.store import ID, ROUND, Store, write_structures
from potfit.data import read
from potfit.data.states import stated_state
from potfit.exceptions import PotfitError
from potfit.graph.edges import structure_edges
from potfit.support.messages import warn
from potfit.support.wording import counted, listed

TO_LABEL, OUTPUTS = "to_label", "outputs"
_REACH = 5.0  # Å
# Positions with four decimals stay within this, and two rattled copies do not.
_SAME = 3e-3


def exchange(store: Store, options: dict[str, Any]) -> None:
    """Write what still needs a label, and take the labels that the outputs hold.

    All outputs are read again, so that a mended one replaces its label.
    """
    (store.folder / OUTPUTS).mkdir(exist_ok=True)
    asked = [(atoms, _fingerprint(atoms)) for own in store.rounds for atoms in own]
    faults, strangers = list[str](), list[str]()
    entries = sorted((store.name / OUTPUTS).glob("[!.]*"))
    for place, output in (own for entry in entries for own in _frames(entry, options, faults)):
        mark = _fingerprint(output)
        same = (a for a, own in asked if own.shape == mark.shape and abs(own - mark).max() < _SAME)
        atoms, labels = next(same, None), dict(output.calc.results)
        if atoms is None or not _has_state_of(atoms, output):
            strangers.append(place)
        elif not {"energy", "forces"} <= labels.keys() or np.isnan(labels["forces"]).any():
            faults.append(f"{place}: the output lacks the energy or the forces.")
        else:
            # The code may have turned, wrapped or sorted the atoms, or put a molecule in a box.
            cell = output.cell * atoms.pbc.any()
            own = Atoms(output.numbers, output.positions, cell=cell, pbc=atoms.pbc, info=atoms.info)
            store.add_label(
                own, {n: v for n, v in labels.items() if n != "stress" or own.pbc.all()}
            )
    for fault in faults[:5]:
        warn(f"An output is left out. {fault}")
    if len(faults) > 5:
        warn(f"Likewise, {counted(len(faults) - 5, 'more output')} cannot be used.")
    if strangers:
        warn(
            f"These outputs are left out, since their geometry, charge or spin is not one that was "
            f"asked for: {listed(strangers, 3)}. Run single points, without relaxing."
        )
    for atoms in store.waiting():
        path = store.folder / TO_LABEL / f"round-{atoms.info[ROUND]}/{atoms.info[ID]:06}.xyz"
        if not path.exists():
            write_structures(path, [atoms])


def _frames(path: Path, options: dict[str, Any], faults: list[str]) -> list[tuple[str, Atoms]]:
    """Each with its place. One bad file in a folder does not cost the others."""
    try:
        data = read(path, **options)
        return [(data.place(index), atoms) for index, atoms in enumerate(data.to_atoms())]
    except PotfitError as error:
        is_folder = path.is_dir() and not path.is_symlink()
        entries, inner = sorted(path.glob("[!.]*")) if is_folder else [], list[str]()
        found = [own for entry in entries for own in _frames(entry, options, inner)]
        faults += inner if found else [str(error)]
        return found


def _fingerprint(atoms: Atoms) -> np.ndarray:
    """Each atom's element and a weighted count of its neighbors, in an order of their own."""
    edges = structure_edges(atoms, _REACH)
    weights = (1 - edges.lengths / _REACH) ** 2 * (1 + np.sin(atoms.numbers[edges.others]) / 2)
    return np.sort(1000 * atoms.numbers + np.bincount(edges.centers, weights, len(atoms)))


def _has_state_of(asked: Atoms, output: Atoms) -> bool:
    wanted, stated = (stated_state(own.info, own.numbers) for own in (asked, output))
    return not (np.abs(stated - [np.nan_to_num(wanted[0]), wanted[1]]) > 0.01).any()
