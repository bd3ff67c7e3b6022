"""DeePMD-kit systems, in eV and Å.

A system is a folder of .raw files, or of set.* folders with .npy files, or an HDF5 group laid out
like such a folder.
"""

from pathlib import Path

import numpy as np

from potfit.data.elements import numbers_of_types
from potfit.data.formats.declared import read_npy
from potfit.data.formats.numbers import looks_cut, parse_floats
from potfit.data.reading.frames import Frame, Reading
from potfit.support.files import find_plain_or_compressed, open_text, uncompressed

_PER_ATOM = ("force", "aparam", "atom_ener", "atom_pref", "spin", "force_mag", "real_atom_types")


def read_deepmd(folder: Path, reading: Reading) -> None:
    """Add a system's frames. Where it has both forms, the sets are read, as DeePMD-kit does."""
    raw = _files(folder, ".raw")
    if "type" not in raw:
        raise reading.error("this is not a DeePMD system. Name a folder that holds type.raw.")
    periodic = find_plain_or_compressed(folder / "nopbc") is None
    sets = sorted(path for path in folder.glob("set.*") if path.is_dir())
    try:
        types = _types(_words(raw.pop("type")), "type.raw")
        names = _words(raw.pop("type_map")) if "type_map" in raw else []
        for part in sets or [folder]:
            if sets:
                arrays = {name: _read_npy(path) for name, path in _files(part, ".npy").items()}
            else:
                arrays = {name: _read_raw(path) for name, path in raw.items()}
            arrays = _shaped(arrays, len(types), periodic, part.name, ".npy" if sets else ".raw")
            _add_frames(arrays, types, names, periodic, reading)
    except ValueError as error:
        raise reading.error(str(error)) from None


def read_deepmd_hdf5(path: Path, reading: Reading) -> None:
    """Add the frames of every system in the file."""
    from potfit.data.formats import hdf5

    with hdf5.reading_hdf5(path, reading) as file:
        for system in hdf5.groups_with(file, ("type.raw", "set.000")):
            words = {
                name: [hdf5.as_text(word) for word in np.ravel(hdf5.load(dataset))]
                for name, dataset in hdf5.datasets(system).items()
                if name in ("type.raw", "type_map.raw")
            }
            types = _types(words.get("type.raw", []), f"type.raw in {system.name}")
            periodic = "nopbc" not in system
            sets = [name for name in hdf5.members(system) if name.startswith("set.")]
            if not sets:
                raise ValueError(f"{system.name} has no group set.000. Write the file again.")
            for part in (hdf5.subgroup(system, name) for name in sets):
                arrays = {
                    name.removesuffix(".npy"): np.asarray(hdf5.load(dataset))
                    for name, dataset in hdf5.datasets(part).items()
                }
                arrays = _shaped(arrays, len(types), periodic, part.name, ".npy")
                _add_frames(arrays, types, words.get("type_map.raw", []), periodic, reading)


def _files(folder: Path, suffix: str) -> dict[str, Path]:
    """The files with a suffix, compressed or not, by the name before it."""
    stems = sorted({path.name.rpartition(suffix)[0] for path in folder.glob(f"[!.]*{suffix}*")})
    found = {stem: find_plain_or_compressed(folder / (stem + suffix)) for stem in stems}
    return {stem: path for stem, path in found.items() if path}


def _read_npy(path: Path) -> np.ndarray:
    with uncompressed(path) as plain, plain.open("rb") as file:
        name = f"{path.parent.name}/{path.name}"
        return read_npy(file, name, plain.stat().st_size, path.stat().st_size)


def _words(path: Path) -> list[str]:
    with open_text(path) as file:
        return file.read().split()


def _types(words: list[str], place: str) -> np.ndarray:
    try:
        types = parse_floats(words)
    except ValueError as error:
        raise ValueError(f"in {place}, {error}") from None
    if not (len(types) and ((types == np.round(types)) & (np.abs(types) < 1e9)).all()):
        raise ValueError(f"{place} must hold a whole number for each atom. Fix it.")
    return types.astype(int)


def _read_raw(path: Path) -> np.ndarray:
    """(lines, numbers in a line)."""
    rows: list[np.ndarray] = []
    above: list[str] = []
    with open_text(path) as file:
        for line, text in enumerate(file, 1):
            if not (words := text.partition("#")[0].split()):
                continue
            above = (above + words[-20:])[-20:]
            if not text[-1].isspace() and looks_cut(words[-1], above[:-1]):
                raise ValueError(f"{path.name} is cut off inside its last number. Copy it again.")
            try:
                rows.append(parse_floats(words, len(rows[0]) if rows else None))
            except ValueError as error:
                raise ValueError(f"in {path.name}, line {line}: {error}") from None
    return np.array(rows)


def _shaped(
    arrays: dict[str, np.ndarray], atoms: int, periodic: bool, part: str, suffix: str
) -> dict[str, np.ndarray]:
    for name in ("coord", "box")[: 1 + periodic]:
        if name not in arrays:
            mend = "An empty file named nopbc marks molecules." if name == "box" else "Add it."
            raise ValueError(f"{part} has no {name} file. {mend}")
    frames = max(1, arrays["coord"].size // (3 * atoms))
    shapes = dict.fromkeys(_PER_ATOM, (frames, atoms, -1))
    known = {"coord": (atoms, 3), "force": (atoms, 3), "box": (3, 3), "energy": (), "virial": (9,)}
    shaped = {}
    for name, array in arrays.items():
        if array.dtype.kind not in "fiub":
            raise ValueError(f"{name}{suffix} in {part} holds no numbers. Write it again.")
        # The total alone could fit frames of another size.
        width = array[:1].size if name in ("coord", "force") and array.ndim > 1 else 3 * atoms
        if width != 3 * atoms:
            raise ValueError(
                f"type.raw has {atoms} atoms, but each {'line' if suffix == '.raw' else 'row'} of "
                f"{name}{suffix} in {part} has {width / 3:g} ({width} numbers). One of the files "
                "is from another system."
            )
        try:
            shape = (frames, *known[name]) if name in known else shapes.get(name, (frames, -1))
            shaped[name] = array.reshape(shape)
        except ValueError:
            raise ValueError(
                f"{name}{suffix} in {part} has {array.size} numbers, which does not fit {frames} "
                f"frames of {atoms} atoms. One of the files is cut off or from another system."
            ) from None
    return shaped


def _add_frames(
    arrays: dict[str, np.ndarray],
    types: np.ndarray,
    names: list[str],
    periodic: bool,
    reading: Reading,
) -> None:
    def numbers_of(kinds: np.ndarray) -> np.ndarray:
        labels = [names[kind] if 0 <= kind < len(names) else kind for kind in kinds.tolist()]
        elements = reading.options.type_map
        if elements and "#0" in elements and names:
            elements = {name: elements.get(f"#{kind}", name) for kind, name in enumerate(names)}
        return numbers_of_types(labels, elements, reading.name, first_type=0)

    positions, cells = arrays.pop("coord"), arrays.pop("box", None)
    mixed = arrays.pop("real_atom_types", None)
    real: slice | np.ndarray = slice(None)
    numbers = numbers_of(types) if mixed is None else types
    for row in range(len(positions)):
        if mixed is not None:
            # A negative type pads a frame to the system's size.
            real = mixed[row, :, 0] >= 0
            numbers = numbers_of(mixed[row, real, 0].astype(int))
        frame = Frame(len(reading.frames), numbers, positions[row][real], pbc=np.full(3, periodic))
        frame.cell = None if cells is None else cells[row]
        for name, array in arrays.items():
            if name in _PER_ATOM:
                column = array[row][real]
                frame.columns[name] = column[:, 0] if column.shape[1] == 1 else column
            else:
                frame.values[name] = array[row].item() if array[row].size == 1 else array[row]
        reading.frames.append(frame)
