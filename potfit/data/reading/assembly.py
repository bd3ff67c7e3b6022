"""From a reader's frames to a checked Dataset."""

import dataclasses
from collections.abc import Callable

import numpy as np

from potfit.data import units
from potfit.data.dataset import Dataset, Source
from potfit.data.electric import DIPOLE, POLARIZATION, convert_moments
from potfit.data.elements import HEAVIEST
from potfit.data.labels import LABELS
from potfit.data.options import parse_energy_shift, parse_frame_ranges
from potfit.data.reading import fields, labels
from potfit.data.reading import fields as weights
from potfit.data.reading.cells import find_cells, take_cells
from potfit.data.reading.conventions import resolve_conventions, take_stated_units
from potfit.data.reading.frames import Reading
from potfit.data.reading.isolated import take_marked_atoms
from potfit.data.reading.keys import TARGETS, choose_keys
from potfit.exceptions import PotfitError
from potfit.neighbors import lattice
from potfit.support.limits import FARTHEST, LARGEST_LABEL
from potfit.support.wording import counted, spell_option

_LARGE_FRAME = 2000


def assemble(reading: Reading, format_name: str) -> Dataset:
    """Choose the labels, convert them, check the frames and take the isolated atoms out."""
    if not reading.frames:
        notes = "".join(f"; {note}" for note in reading.notes)
        raise reading.error(f"there are no frames{notes}. Check that this is the right file.")
    _skip_frames(reading)
    frames, options = reading.frames, reading.options
    # A store is converted already. Its fields are no instructions, whatever their names.
    converted = format_name == "store"
    own_units = {}
    if not converted:
        fields.limit_fields(reading)
        fields.join_force_components(reading)
        own_units = take_stated_units(reading)
    given = {target: getattr(options, f"{target}_key") for target in TARGETS}
    keys = choose_keys(reading, given, options.labels or reading.defaults.get("labels"))
    used = resolve_conventions(reading, keys, own_units)
    if not converted:
        find_cells(reading, keys)
    weights.settle_label_weights(reading, keys)

    offsets = np.cumsum([0, *(len(frame.numbers) for frame in frames)])
    length = units.length_factor(used.length_unit or "Ang")
    numbers = np.concatenate([np.zeros(0, np.int64), *(frame.numbers for frame in frames)])
    # Overflows and NaN in a damaged file are reported by the checks below, with their place.
    with np.errstate(all="ignore"):
        positions = np.concatenate([np.zeros((0, 3)), *(f.positions for f in frames)]) * length
        cells, pbc = take_cells(reading, length)
        energies = labels.take_energies(reading, keys, used)
        forces = labels.take_forces(reading, keys, used, offsets)
        stresses = labels.take_stresses(reading, keys, used, cells, pbc)
    frame_weights, atom_weights = weights.take_weights(reading, offsets)
    frame_fields = fields.take_fields(reading, keys, per_atom=False)
    atom_fields = fields.take_fields(reading, keys, per_atom=True)

    dataset = Dataset(
        offsets=offsets,
        numbers=numbers,
        positions=positions,
        cells=cells,
        pbc=pbc,
        energies=energies,
        forces=forces,
        stresses=stresses,
        frame_weights=frame_weights * options.weight,
        atom_weights=atom_weights,
        isolated_energies={},
        frame_fields=frame_fields,
        atom_fields=atom_fields,
        sources=(Source(reading.name, format_name, used, tuple(reading.notes)),),
        origins=np.array([(0, frame.index) for frame in frames]).reshape(-1, 2),
    )
    check_dataset(dataset)
    if not converted:
        moments = {DIPOLE: options.dipole_unit, POLARIZATION: options.polarization_unit}
        dataset = convert_moments(dataset, moments, length)
    if options.energy_shift is not None:
        shifts = parse_energy_shift(options.energy_shift)[list(dataset.elements)]
        dataset = dataclasses.replace(dataset, energies=energies + dataset.compositions() @ shifts)
    return take_marked_atoms(dataset, options.isolated_atoms)


def check_dataset(dataset: Dataset) -> None:
    """Raise on impossible geometry, infinite labels and weights that are no weights."""
    check_geometry(dataset)
    frames, owners = np.arange(len(dataset)), dataset.frame_of_atom
    for label in LABELS:
        owner, name = (owners, "a ") if label.per_atom else (frames, "the ")
        for row in np.nonzero(np.abs(label.values(dataset)) > LARGEST_LABEL)[0][:1]:
            skip = spell_option("skip_frames", int(dataset.origins[owner[row], 1]))
            raise PotfitError(
                f"{dataset.place(owner[row])}: {name}{label.noun} is infinite or absurdly large. "
                f"Write nan for a missing label, or set {skip}."
            )
    for values, owner in ((dataset.frame_weights, frames), (dataset.atom_weights, owners)):
        for row in np.flatnonzero(~(np.isfinite(values) & (values >= 0)))[:1]:
            raise PotfitError(
                f"{dataset.place(owner[row])}: a weight is {values[row]}. Make it a finite number "
                "that is zero or more."
            )


def _skip_frames(reading: Reading) -> None:
    if reading.options.skip_frames is None:
        return
    last = reading.frames[-1].index
    skipped = np.zeros(last + 1, dtype=bool)
    for start, stop in parse_frame_ranges(reading.options.skip_frames):
        if stop > last:
            raise reading.error(f"skip_frames names frame {stop}, but the last frame is {last}.")
        skipped[start : stop + 1] = True
    kept = [frame for frame in reading.frames if not skipped[frame.index]]
    reading.notes.append(f"{counted(len(reading.frames) - len(kept), 'frame')} skipped as asked")
    reading.frames = kept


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
            f"or beyond {FARTHEST:g} Å. Fix it"
        ),
    )
    refuse(
        np.flatnonzero(~(np.abs(dataset.cells) < FARTHEST).all(axis=(1, 2))),
        lambda _: f"the cell is not finite, or beyond {FARTHEST:g} Å. Fix it",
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
    from potfit.neighbors.search import neighbor_pairs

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
