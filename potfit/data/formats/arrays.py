"""Named arrays whose first axis is the frame: a dict, an npz file or an HDF5 group."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from potfit.data.elements import numbers_of_types
from potfit.data.reading.cells import is_cell_like
from potfit.data.reading.frames import Frame, Reading
from potfit.data.reading.keys import classify, unused_label_keys

POSITION_KEYS = ("positions", "pos", "r", "coords", "coord", "coordinates", "conformations")
_NUMBER_KEYS = ("numbers", "atomic_numbers", "z", "nuclear_charges")
_SYMBOL_KEYS = ("symbols", "species", "elements", "types")
_CELL_KEYS = ("cells", "cell", "lattice", "box")
_COUNT_KEYS = ("n", "natoms", "n_atoms", "num_atoms")
_RENAMED = {"E": "energy", "F": "forces", "Q": "charge"} | dict.fromkeys(
    ("frame_weights", "weights"), "weight"
)
_PER_FRAME = ("weight", "config_type", "dipole", "dipoles")
_PER_ATOM = ("atom_weight", "atom_weights")
_SHAPES = (
    "Give positions (frames, atoms, 3), elements (atoms,) or (frames, atoms), and cells (3, 3) or "
    "(frames, 3, 3)."
)


def add_arrays(
    given: Mapping[str, Any],
    reading: Reading,
    common: Mapping[str, Any] | None = None,
    place: str = "",
) -> None:
    """Add frames from positions (frames, atoms, 3), elements, and arrays of labels and fields.

    Frames of different sizes come as lists of arrays, or padded. Elements, the cell, pbc and any
    field may be given once for all frames.

    Args:
        common: Values for every frame that has none of that name.
        place: What errors start with, such as "in /water, ".
    """
    arrays = {_renamed(name, given): _as_array(value) for name, value in given.items()}
    positions = _pop(arrays, POSITION_KEYS)
    numbers, symbols = _pop(arrays, _NUMBER_KEYS), None
    if numbers is None:
        numbers = symbols = _pop(arrays, _SYMBOL_KEYS)
    if positions is None or numbers is None:
        raise reading.error(
            f"{place}there are no positions or no elements among {', '.join(map(str, given))}. "
            "Name them positions, and numbers or symbols; or name a file with 'path'."
        )
    if positions.ndim == 2 and positions.dtype != object:
        return add_arrays({name: [value] for name, value in given.items()}, reading, common, place)
    if not positions.ndim or {positions.dtype.kind, numbers.dtype.kind} & set("cV"):
        raise reading.error(
            f"{place}positions or elements are not arrays of real numbers. {_SHAPES}"
        )
    count, first = len(positions), len(reading.frames)
    cells, pbc = _pop(arrays, _CELL_KEYS), _pop(arrays, ("pbc", "pbcs"))
    padded = _is_padding(numbers, symbols is not None) if numbers.ndim == 2 else np.zeros(0, bool)
    sizes = _pop(arrays, _COUNT_KEYS) if padded.any() else None
    frames = []
    known: dict[bytes, np.ndarray] = {}
    for row in range(count):
        try:
            kinds = np.asarray(_of_frame(numbers, row, count, 1))
            own = np.array(positions[row], dtype=float)
            if own.shape != (*kinds.shape, 3) or kinds.ndim != 1 or not len(own):
                raise ValueError(f"{kinds.size} elements, positions of shape {own.shape}")
            if len(padded) and padded[row].any():
                stated = None if sizes is None else _of_frame(sizes, row, count, 0)
                size = _unpadded_size(padded[row], own, stated)
                kinds, own = kinds[:size], own[:size]
            if kinds.tobytes() not in known or kinds.dtype == object:
                known[kinds.tobytes()] = _numbers(kinds, symbols is not None, reading)
            frame = Frame(first + row, known[kinds.tobytes()], own, values=dict(common or {}))
            if cells is not None:
                frame.cell = _as_cell(_of_frame(cells, row, count, 2))
            if pbc is not None:
                frame.pbc = np.full(3, _of_frame(pbc, row, count, 1), dtype=bool)
        except (ValueError, TypeError) as error:
            raise reading.error(
                f"{place}the geometry's shapes do not fit ({error}). {_SHAPES}", first + row
            ) from None
        frames.append(frame)
    width = numbers.shape[1] if padded.any() else None
    for name, array in arrays.items():
        try:
            _add_field(name, array, frames, width, reading)
        except ValueError:
            raise reading.error(
                f"{place}{name!r} has shape {array.shape}, but there are {len(frames)} frames. "
                "Give one entry for each frame, with NaN where a label is missing, or leave it out."
            ) from None
    reading.frames += frames
    return None


def _renamed(name: str, given: Mapping[str, Any]) -> str:
    if name not in _RENAMED:
        return str(name)
    # Beside its long name, a label makes a second set for the user to choose from.
    return f"{name}_{_RENAMED[name]}" if _RENAMED[name] in given else _RENAMED[name]


def _as_array(value: Any) -> np.ndarray:
    try:
        array = np.array(value)
    except ValueError:
        array = np.full(len(value), None)
        array[:] = [None if item is None else np.array(item) for item in value]
    if array.dtype == object and array.size and all(isinstance(x, bytes) for x in array.flat):
        array = array.astype(bytes)
    return np.char.decode(array, "utf-8", "replace") if array.dtype.kind == "S" else array


def _pop(arrays: dict[str, np.ndarray], wanted: tuple[str, ...]) -> np.ndarray | None:
    names = {name.lower(): name for name in arrays}
    return next((arrays.pop(names[name]) for name in wanted if name in names), None)


def _of_frame(array: np.ndarray, row: int, count: int, dimensions: int) -> Any:
    """A frame's part of an array that has `dimensions` axes where it is given once."""
    ragged = array.dtype == object and array.size and np.ndim(array.flat[0])
    if not ragged and array.ndim <= dimensions and (array.ndim < 2 or array.shape == (3, 3)):
        return array
    if len(array) != count:
        raise ValueError(f"{len(array)} entries for {count} frames")
    return array[row]


def _as_cell(value: Any) -> np.ndarray:
    numbers = np.array(value, dtype=float)
    return np.diag(numbers) if numbers.shape == (3,) else numbers.reshape(3, 3)


def _is_padding(kinds: np.ndarray, may_be_types: bool) -> np.ndarray:
    if kinds.dtype.kind in "iuf":
        return kinds < 0 if may_be_types else kinds <= 0
    return np.asarray(kinds == "")


def _unpadded_size(padded: np.ndarray, positions: np.ndarray, stated: Any) -> int:
    """The number of real atoms. Types that count from 0 must not pass for padding."""
    size = int((~padded).sum())
    if padded[:size].any() or not size:
        raise ValueError(
            "an atom has no element, and it cannot be padding, since real atoms follow it"
        )
    if stated is not None and stated != size:
        raise ValueError(f"{size} atoms have an element, but their number is given as {stated}")
    if stated is None and np.nan_to_num(positions[size:]).any():
        raise ValueError(
            "an atom has no element, and it cannot be padding, since it has a position"
        )
    return size


def _numbers(kinds: np.ndarray, may_be_types: bool, reading: Reading) -> np.ndarray:
    if kinds.dtype.kind in "iuf" and not may_be_types:
        if not ((kinds == np.round(kinds)) & np.isfinite(kinds)).all():
            raise ValueError("atomic numbers that are not whole")
        return kinds.astype(np.int64)
    return numbers_of_types(kinds.tolist(), reading.options.type_map, reading.name, first_type=0)


def _may_lose_cell(frames: list[Frame], reading: Reading) -> bool:
    settled = reading.options.cell is not None or reading.options.pbc is not None
    return not settled and any(frame.cell is None and frame.pbc is None for frame in frames)


def _add_field(
    name: str, array: np.ndarray, frames: list[Frame], width: int | None, reading: Reading
) -> None:
    """`width` is the number of atoms that frames are padded to. ValueError if a label is amiss."""
    if array.dtype.kind == "U" and array.size == 1 and "unit" in name.lower():
        for frame in frames:
            frame.values[name] = array.item()
        return
    per_frame = name in _PER_FRAME or classify(name, per_atom=False) is not None
    per_atom = name in _PER_ATOM or bool(unused_label_keys([name], per_atom=True))
    once = array.shape in ((3,), (6,), (9,), (3, 3))
    if is_cell_like(name) and not (per_frame or per_atom):
        per_frame = once or array.shape[1:] in ((3,), (6,), (9,), (3, 3))
        if once and (array.ndim == 2 or len(array) != len(frames)):
            array = np.broadcast_to(array, (len(frames), *array.shape))
    if array.ndim and len(array) == len(frames):
        present = [(f, item) for f, item in zip(frames, array, strict=True) if item is not None]
        over_atoms = all(np.shape(item)[:1] == (width or len(f.numbers),) for f, item in present)
        for frame, item in present:
            if over_atoms and (per_atom or not per_frame):
                frame.columns[name] = np.asarray(item)[: len(frame.numbers)]
            elif per_atom:
                frame.columns[name] = np.atleast_1d(item)
            else:
                frame.values[name] = np.asarray(item).item() if np.size(item) == 1 else item
    elif not per_frame and all(array.shape == frame.numbers.shape for frame in frames):
        for frame in frames:
            frame.columns[name] = array
    elif array.size == 1 and not unused_label_keys([name], False) + unused_label_keys([name], True):
        for frame in frames:
            frame.values[name] = array.item()
    elif per_frame or per_atom or (is_cell_like(name) and _may_lose_cell(frames, reading)):
        raise ValueError(name)
    elif (note := f"{name!r} is not kept: it has no entry for each frame") not in reading.notes:
        reading.notes.append(note)


def read_with_dpdata(path: Path, reading: Reading, name: str) -> None:
    """Add the frames of a file or folder in the dpdata format `name`; dpdata gives eV and Å."""
    try:
        import dpdata
    except ImportError:
        raise reading.error("this format needs dpdata: pip install 'potfit[dpdata]'.") from None
    if name.lower().startswith("ase"):
        raise reading.error("potfit reads ASE's files itself. Leave the format out.")
    system = dpdata.LabeledSystem(str(path.resolve()), fmt=name).data
    arrays = {
        "positions": system["coords"],
        "symbols": [system["atom_names"][kind] for kind in system["atom_types"]],
    }
    if not system.get("nopbc"):
        arrays["cells"] = system["cells"]
    arrays |= {key: system[key] for key in ("energies", "forces", "virials") if key in system}
    add_arrays(arrays, reading)
