"""Files that ASE reads: its databases and trajectories, and the formats of other programs."""

import contextlib
import json
import math
import re
import sqlite3
import subprocess
import sys
import zlib
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import lmdb
import numpy as np
from ase.db.row import AtomsRow
from ase.io import jsonio

from potfit.data.formats.atoms import frame_from_atoms
from potfit.data.formats.damage import CountedLines, unreadable
from potfit.data.reading.frames import Reading
from potfit.data.reading.jobs import FailedJob
from potfit.data.reading.keys import classify, unused_label_keys
from potfit.support import limits
from potfit.support.files import open_text, read_head, uncompressed
from potfit.support.wording import spell_option, suggest

# These unpickle, reach a server, or make up labels and elements.
_REFUSED = (
    "traj",
    "bundletrajectory",
    "gpw",
    "db",
    "aselmdb",
    "postgresql",
    "mysql",
    "lammps-dump-binary",
    "lammps-dump-text",
)
# Where a header declares its atoms, for the formats whose readers allocate by that count.
# What programs print when their electronic loop fails. ASE takes such energies all the same.
_UNCONVERGED = {
    "abinit-out": "was not enough SCF cycles to converge",
    "aims-output": "SELF-CONSISTENCY CYCLE DID NOT CONVERGE",
    "castep-castep": "system has not reached the groundstate",
    "espresso-out": "convergence NOT achieved",
    "gamess-us-out": "SCF IS UNCONVERGED",
    "nwchem-out": "Calculation failed to converge",
    "orca-output": "SCF NOT CONVERGED",
}
_JSON_SHAPE = re.compile(r'"__ndarray__": *\[ *\[([\d, ]{1,200})\]')
_POSCAR_COUNTS = r"\A(?:.*\n){5,6}?((?:[ \t]*\d++)++)"
_ATOM_COUNTS = {
    "vasp": _POSCAR_COUNTS,
    "vasp-xdatcar": _POSCAR_COUNTS,
    "extxyz": r"^[ \t]*(\d+)[ \t]*$",
    "cfg": r"^Number of particles *= *(\d+)",
    "cube": r"\A.*\n.*\n *-?(\d+)",
    "jsv": r"^\[natom\] *(\d+)",
    "lammps-data": r"^[ \t]*(\d+)[ \t]+atoms\b",
}
_WALK = """
import sys, lmdb
database = lmdb.open(sys.argv[1], subdir=False, readonly=True, lock=False)
for row in database.begin().cursor():
    pass
"""


def read_trajectory(path: Path, reading: Reading) -> None:
    """Add the frames of an ASE .traj file."""
    from ase.io.trajectory import TrajectoryReader

    with TrajectoryReader(str(path)) as trajectory:
        for index in range(len(trajectory)):
            try:
                atoms = trajectory[index]
            except (ValueError, IndexError, EOFError):
                # Only the end of the file can be missing; anything else is other damage.
                with contextlib.suppress(ValueError, IndexError, EOFError):
                    trajectory[-1]
                    raise reading.error(
                        "the frame is damaged. Copy the file again.", index
                    ) from None
                reading.cut_short(index)
                return
            reading.frames.append(frame_from_atoms(atoms, index))


def read_database(path: Path, reading: Reading) -> None:
    """Add the rows of an ASE SQLite database, with labels from the calculator or `row.data`."""
    from ase.db import connect

    # ASE would add its tables to any other SQLite file.
    with contextlib.closing(sqlite3.connect(f"{path.resolve().as_uri()}?mode=ro", uri=True)) as raw:
        if not raw.execute("SELECT 1 FROM sqlite_master WHERE name = 'systems'").fetchone():
            raise reading.error(
                "this SQLite file is not an ASE database. Check that it is the right file."
            )
    database = connect(path.resolve(), type="db", use_lock_file=False, serial=True)
    add_rows(_rows(database), database.metadata, reading)


def add_rows(rows: Iterable[Any], metadata: dict, reading: Reading) -> None:
    """Add the `AtomsRow`s of a database of any kind."""
    labels_in_data: set[str] = set()
    for index, row in enumerate(rows):
        frame = frame_from_atoms(row.toatoms(), index)
        frame.values |= row.key_value_pairs
        for key, value in row.data.items():
            over_atoms = isinstance(value, np.ndarray) and value.shape[:1] == frame.numbers.shape
            per_atom = classify(key, True) is not None or (
                over_atoms and not classify(key, False) and len(frame.numbers) > 1
            )
            held = frame.columns if per_atom else frame.values
            if key in held and np.array_equal(np.squeeze(held[key]), np.squeeze(value)):
                continue
            if key not in held:
                labels_in_data.update(unused_label_keys([key], per_atom))
            held[f"data_{key}" if key in held else key] = np.asarray(value) if per_atom else value
        reading.frames.append(frame)
    _take_schnetpack_units(metadata, reading)
    if labels_in_data and labels_in_data.isdisjoint(reading.key_units):
        reading.require_unit("the labels are in row.data, and the metadata name no units")


def _rows(database: Any) -> Iterator[Any]:
    # Outside this block ASE opens the file again for each row.
    with database:
        yield from database.select()


def _take_schnetpack_units(metadata: dict, reading: Reading) -> None:
    if metadata.get("_distance_unit"):
        reading.defaults["length_unit"] = metadata["_distance_unit"]
    for key, unit in metadata.get("_property_unit_dict", {}).items():
        if unit:
            reading.key_units[key] = re.sub(r"/(\w+)/\1/\1$", r"/\1^3", str(unit))


def guess_format(path: Path, reading: Reading) -> str:
    """ASE's name for the format of a file that is none of potfit's own."""
    from ase.io.formats import UnknownFileTypeError, filetype, ioformats

    _refuse_pickles_and_loose_arrays(path, reading)
    if path.is_file() and read_head(path)[0].startswith(b"\x89HDF"):
        raise reading.error(
            "this HDF5 file has none of the layouts that potfit reads, which docs/formats.md "
            "lists. Check that it is the right file."
        )
    name = None
    with _plain_location(path) as location, contextlib.suppress(UnknownFileTypeError):
        name = filetype(location)
    if name not in ioformats or name in _REFUSED or not ioformats[name].can_read:
        raise reading.error(
            "the content is in no format that potfit recognises; it may be damaged. "
            f"docs/formats.md lists the formats, and {spell_option('format', 'NAME')} names one."
        )
    return str(name)


def read_with_ase(path: Path, reading: Reading, name: str) -> None:
    """Add the frames of a file in the format that ASE calls `name`."""
    from ase.io.formats import ioformats

    _refuse_pickles_and_loose_arrays(path, reading)
    if name in _REFUSED:
        raise reading.error(
            f"ASE's reader {name} is not used, since it can run code or make up labels. "
            "Leave the format out."
        )
    if name not in ioformats or not ioformats[name].can_read:
        raise reading.error(f"ASE reads no format {name!r}. {suggest(name, ioformats)}")
    is_text = path.is_file() and "\0" not in read_head(path)[1]
    with _plain_location(path) as location:
        if is_text:
            _check_text(Path(location) if name == "json" else path, name, reading)
        if is_text and ioformats[name].acceptsfd and not ioformats[name].isbinary:
            with CountedLines(Path(location).open("rb")) as file:
                _add_images(file, name, reading)
        else:
            _add_images(location, name, reading)


@contextlib.contextmanager
def _plain_location(path: Path) -> Iterator[str]:
    with uncompressed(path) if path.is_file() else contextlib.nullcontext(path) as plain:
        # An absolute path cannot be taken for a database server's address.
        yield str(plain.resolve())


def _add_images(file: CountedLines | str, name: str, reading: Reading) -> None:
    import ase.io

    images = ase.io.iread(file, ":", format=name, parallel=False, do_not_split_by_at_sign=True)
    try:
        for index, atoms in enumerate(images):
            reading.frames.append(frame_from_atoms(atoms, index))
    except Exception as error:
        raise unreadable(reading, error, getattr(file, "line", None)) from error


def _check_text(path: Path, name: str, reading: Reading) -> None:
    """Refuse what ASE would not: a failed job, a long line, or atoms that are only declared."""
    failure = None if reading.options.keep_unconverged else _UNCONVERGED.get(name)
    lines, size_of_file = 0, path.stat().st_size
    with open_text(path) as file:
        for lines, text in enumerate(file, 1):
            if failure and failure in text:
                raise FailedJob(
                    f"{reading.place(line=lines)}: a step did not converge. Run the job again, or "
                    f"set {spell_option('keep_unconverged')} to take all its steps."
                )
            for shape in _JSON_SHAPE.findall(text) if name == "json" else ():
                if math.prod(int(size[:30]) for size in re.findall(r"\d+", shape)) > size_of_file:
                    message = f"an array claims the shape [{shape}], but holds no such data."
                    raise reading.error(f"{message} Fix it.", line=lines)
    head = read_head(path)[1]
    for match in re.finditer(_ATOM_COUNTS.get(name, "(?!)"), head, re.MULTILINE):
        count = sum(int(word[:30]) for word in match[1].split())
        line = head.count("\n", 0, match.start(1)) + 1
        reading.check_atom_count(count, 0, line)
        if count > lines:
            message = (
                f"the header claims {count:,} atoms, but the file has {lines:,} lines. Fix it."
            )
            raise reading.error(message, 0, line)


def _refuse_pickles_and_loose_arrays(path: Path, reading: Reading) -> None:
    if path.is_file() and read_head(path)[0].startswith((b"PickleTrajectory", b"\x80")):
        raise reading.error(
            "this is a pickle, which could run code and is never loaded. "
            "Save the frames as extended XYZ."
        )
    if path.suffix in (".raw", ".npy"):
        for folder in path.resolve().parents[:2]:
            if (folder / "type.raw").is_file():
                raise reading.error(
                    f"this is a part of a DeePMD system. Read its folder, {folder}."
                )
    if path.is_file() and read_head(path)[0].startswith(b"\x93NUMPY"):
        raise reading.error(
            "one array does not make frames. Save positions, numbers and labels together with "
            "numpy.savez, or give them to potfit.read as a dict."
        )


def read_aselmdb(path: Path, reading: Reading) -> None:
    """Add the rows of the database, which is opened without a lock file and never changed."""
    # LMDB trusts the file, and a cut or damaged one kills the process. So another goes first.
    walk = subprocess.run([sys.executable, "-P", "-c", _WALK, path], capture_output=True)
    if walk.returncode < 0:
        raise reading.error("the database is damaged or cut off. Copy it again.")
    database = lmdb.open(str(path), subdir=False, readonly=True, lock=False)
    with database, database.begin() as transaction:
        packed = dict(iter(transaction.cursor()))
    names = sorted((key for key in packed if key.isdigit()), key=int)
    if names and packed[names[0]].startswith(b"\x80"):
        raise reading.error(
            "the rows are pickles, which could run code and are never loaded. Save the frames "
            "with ASE, as .aselmdb or extended XYZ."
        )
    metadata = _decode(packed[b"metadata"]) if b"metadata" in packed else {}
    add_rows((_row(_decode(packed.pop(name))) for name in names), metadata, reading)


def _row(entries: dict[str, Any]) -> AtomsRow:
    # Older writers keep arrays as plain lists.
    lists = {key for key, value in entries.items() if isinstance(value, list)} - {"constraints"}
    return AtomsRow(entries | {key: np.array(entries[key]) for key in lists})


def _decode(packed: bytes) -> Any:
    unpacker = zlib.decompressobj()
    text = unpacker.decompress(packed, limits.LONGEST_LINE)
    if not unpacker.eof:
        raise ValueError(f"the row is cut off, or longer than {limits.LONGEST_LINE:,} bytes")
    return json.loads(text, object_hook=_restore)


def _restore(entries: dict[str, Any]) -> Any:
    if "__ndarray__" in entries:
        # ASE would fill whatever shape is declared by repeating the values.
        shape, dtype, values = entries["__ndarray__"]
        kind = np.dtype(dtype)
        if math.prod(shape) * (1 + (kind.kind == "c")) != len(values) or kind.itemsize > 4096:
            raise ValueError(f"an array claims the shape {shape}, but holds no such data")
    return jsonio.object_hook(entries)
