"""From a reader's frames to a checked Dataset."""

import dataclasses

import numpy as np

from potfit.data import fields, labels, units, weights
from potfit.data.cells import find_cells, take_cells
from potfit.data.conventions import resolve_conventions
from potfit.data.dataset import Dataset, Source
from potfit.data.frames import Reading
from potfit.data.geometry import check_geometry
from potfit.data.hints import counted, spell_option
from potfit.data.isolated import take_marked_atoms
from potfit.data.keys import TARGETS, choose_keys
from potfit.data.options import parse_energy_shift, parse_frame_ranges
from potfit.data.stated_units import take_stated_units
from potfit.exceptions import PotfitError
from potfit.limits import LARGEST_LABEL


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
    if options.energy_shift is not None:
        shifts = parse_energy_shift(options.energy_shift)[list(dataset.elements)]
        dataset = dataclasses.replace(dataset, energies=energies + dataset.compositions() @ shifts)
    return take_marked_atoms(dataset, options.isolated_atoms)


def check_dataset(dataset: Dataset) -> None:
    """Raise on impossible geometry, infinite labels and weights that are no weights."""
    check_geometry(dataset)
    frames, owners = np.arange(len(dataset)), dataset.frame_of_atom
    for name, values, owner in (
        ("the energy", dataset.energies, frames),
        ("a force", dataset.forces, owners),
        ("the stress", dataset.stresses, frames),
    ):
        for row in np.nonzero(np.abs(values) > LARGEST_LABEL)[0][:1]:
            skip = spell_option("skip_frames", int(dataset.origins[owner[row], 1]))
            raise PotfitError(
                f"{dataset.place(owner[row])}: {name} is infinite or absurdly large. Write nan for "
                f"a missing label, or set {skip}."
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
