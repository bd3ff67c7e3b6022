"""Refusing frames whose geometry no calculation can have had."""

from collections.abc import Callable

import numpy as np

from potfit.data import lattice
from potfit.data.dataset import Dataset
from potfit.data.elements import HEAVIEST
from potfit.data.hints import spell_option
from potfit.exceptions import PotfitError
from potfit.limits import FARTHEST

_LARGE_FRAME = 2000


def check_geometry(dataset: Dataset) -> None:
    """Raise on unknown elements, wild positions, degenerate cells and coinciding atoms."""

    def refuse(frames: np.ndarray, fault: Callable[[int], str]) -> None:
        if len(frames):
            frame = int(frames[0])
            skip = spell_option("skip_frames", int(dataset.origins[frame, 1]))
            raise PotfitError(f"{dataset.place(frame)}: {fault(frame)}, or set {skip}.")

    owners = dataset.frame_of_atom
    refuse(np.flatnonzero(dataset.atom_counts < 1), lambda _: "there are no atoms. Remove it")
    refuse(
        owners[(dataset.numbers < 1) | (dataset.numbers > HEAVIEST)],
        lambda _: f"an atomic number is not from 1 to {HEAVIEST}. Name the atom's element",
    )
    wild = np.flatnonzero(~(np.abs(dataset.positions) < FARTHEST).all(axis=1))
    refuse(
        owners[wild],
        lambda frame: (
            f"the position of atom {wild[0] - dataset.offsets[frame]} is not finite, "
            f"or beyond {FARTHEST:g} Å. Mend it"
        ),
    )
    refuse(
        np.flatnonzero(~(np.abs(dataset.cells) < FARTHEST).all(axis=(1, 2))),
        lambda _: f"the cell is not finite, or beyond {FARTHEST:g} Å. Mend it",
    )
    metrics = lattice.periodic_metrics(dataset.cells, dataset.pbc)
    refuse(
        np.flatnonzero(lattice.is_degenerate(metrics)),
        lambda _: (
            "the cell's periodic vectors are zero or not independent. Give the cell, say "
            f"which axes are periodic, as in {spell_option('pbc', 'TTF')}"
        ),
    )
    pair = _coinciding_pair(dataset, metrics)
    if pair is not None:
        first, second = sorted(atom - dataset.offsets[owners[atom]] for atom in pair)
        distance = np.linalg.norm(dataset.positions[pair[0]] - dataset.positions[pair[1]])
        how = " through the periodic boundary" if distance > lattice.COINCIDENCE else ""
        refuse(
            owners[[pair[0]]],
            lambda _: f"atoms {first} and {second} coincide{how} (counting from 0). Remove one",
        )


def _coinciding_pair(dataset: Dataset, metrics: np.ndarray) -> tuple[int, int] | None:
    """Two atoms that coincide, if any.

    A neighbor list for each small frame would cost more than parsing it. Atoms that coincide have
    nearly the same phase in a plane wave that fits the lattice, so all frames are sorted by that
    phase at once and only atoms that are next to each other in this order are compared.
    """
    large = dataset.atom_counts > _LARGE_FRAME
    for frame in np.flatnonzero(large).tolist():
        if pair := _coinciding_pair_in_frame(dataset, frame):
            return pair
    duals = lattice.dual_vectors(dataset.cells, dataset.pbc, metrics)
    open_wave = np.array([0.0731, 0.1137, 0.1709])
    waves = open_wave + np.einsum("fa,fax->fx", [3, 7, 13] - dataset.cells @ open_wave, duals)
    windows = np.minimum(lattice.COINCIDENCE * np.linalg.norm(waves, axis=1), 1) + 1e-7

    owners = dataset.frame_of_atom
    atoms = np.flatnonzero(~large[owners])
    phases = np.einsum("ax,ax->a", dataset.positions[atoms], waves[owners[atoms]]) % 1
    again = phases < windows[owners[atoms]]
    atoms = np.concatenate([atoms, atoms[again]])
    keys = 4.0 * owners[atoms] + np.concatenate([phases, phases[again] + 1])
    order = np.argsort(keys)
    atoms, keys = atoms[order], np.append(keys[order], np.inf)

    active, step = np.arange(len(atoms)), 1
    while len(
        active := active[keys[active + step] - keys[active] < windows[owners[atoms[active]]]]
    ):
        first, second = atoms[active], atoms[active + step]
        frames = owners[first]
        vectors = dataset.positions[second] - dataset.positions[first]
        shifts = np.rint(np.einsum("pax,px->pa", duals[frames], vectors))
        vectors -= np.einsum("pa,pax->px", shifts, dataset.cells[frames])
        hits = np.flatnonzero(
            ((vectors**2).sum(axis=1) < lattice.COINCIDENCE**2) & (first != second)
        )
        if len(hits):
            return int(first[hits[0]]), int(second[hits[0]])
        step += 1
    return None


def _coinciding_pair_in_frame(dataset: Dataset, frame: int) -> tuple[int, int] | None:
    from potfit.data.neighbors import neighbor_pairs

    start, stop = dataset.offsets[frame : frame + 2]
    try:
        centers, others, _ = neighbor_pairs(
            dataset.positions[start:stop],
            dataset.cells[frame],
            dataset.pbc[frame],
            lattice.COINCIDENCE,
        )
    except PotfitError as error:
        raise PotfitError(f"{dataset.place(frame)}: {error}") from None
    return (int(start + centers[0]), int(start + others[0])) if len(centers) else None
