"""Recognising a file by its content, and calling its reader."""

import contextlib
import dataclasses
import importlib
import re
import tempfile
from pathlib import Path

from potfit.data.dataset import Dataset
from potfit.data.formats.damage import unreadable
from potfit.data.options import ReadOptions
from potfit.data.reading.assembly import assemble
from potfit.data.reading.frames import CutOff, Reading
from potfit.data.reading.jobs import JOB_FORMATS, FailedJob
from potfit.exceptions import PotfitError
from potfit.support.destinations import note_input, noting_inputs
from potfit.support.files import find_plain_or_compressed, read_head, salvage, uncompressed
from potfit.support.wording import spell_option, suggest

# Format -> its module and function, which are imported only when a file needs them.
_READERS = {
    "extxyz": ("extxyz", "read_extxyz"),
    "outcar": ("outcar", "read_outcar"),
    "vasprun": ("vasprun", "read_vasprun"),
    "ml_ab": ("ml_ab", "read_ml_ab"),
    "espresso": ("espresso", "read_espresso"),
    "cp2k": ("cp2k", "read_cp2k"),
    "castep": ("castep", "read_castep"),
    "gaussian": ("gaussian", "read_gaussian"),
    "aenet": ("aenet", "read_aenet"),
    "fitsnap": ("fitsnap", "read_fitsnap"),
    "deepmd": ("deepmd", "read_deepmd"),
    "n2p2": ("n2p2", "read_n2p2"),
    "mtp": ("mtp", "read_mtp"),
    "potfit-config": ("potfit_config", "read_potfit_config"),
    "lammps-dump": ("lammps_dump", "read_lammps_dump"),
    "npz": ("npz", "read_npz"),
    "ani": ("molecule_groups", "read_molecule_groups"),
    "spice": ("molecule_groups", "read_molecule_groups"),
    "aimnet": ("molecule_groups", "read_molecule_groups"),
    "mace": ("mace", "read_mace"),
    "deepmd-hdf5": ("deepmd", "read_deepmd_hdf5"),
    "h5md": ("h5md", "read_h5md"),
    "ase-db": ("ase_files", "read_database"),
    "aselmdb": ("ase_files", "read_aselmdb"),
    "ase-traj": ("ase_files", "read_trajectory"),
    "store": ("store", "read_store"),
}
_HDF5 = ("ani", "spice", "aimnet", "mace", "deepmd-hdf5", "h5md", "store")
_BINARY = (*_HDF5, "npz", "ase-db", "aselmdb", "ase-traj")
ARCHIVE = "zip or tar"
# ASE's names for these formats. Its readers would not look at convergence, cuts or axes.
_CHECKED = {
    "vasp-out": "outcar",
    "vasp-xml": "vasprun",
    "espresso-out": "espresso",
    "gaussian-out": "gaussian",
    "castep-md": "castep",
    "castep-geom": "castep",
}
_MAGIC = {
    b"SQLite format 3": "ase-db",
    b"- of UlmASE-Trajectory": "ase-traj",
    b"AFFormatASE-Trajectory": "ase-traj",
}
_XYZ_START = r"\A(?:[ \t\xa0]*(?:#.*)?\n)*+[ \t\xa0]*\+?\d+[ \t\xa0]*"
_KILLED_AT_START = r"(?s)| vasp\.\d.*|<\?xml.{,60}"
_SIGNATURES = (
    ("cp2k", _XYZ_START + r"\n *i = +\d+,.* E = "),
    ("extxyz", _XYZ_START + r"\n.*(?i:properties|lattice|energy)\w* *="),
    ("vasprun", r"\A\s*(?:<\?xml.*\s*)?<modeling>"),
    ("outcar", r"^ vasp\.\d[\s\S]*^ +(?:POTCAR|INCAR):"),
    ("espresso", r"^ +Program PWSCF"),
    ("cp2k", r"^ CP2K\| version"),
    ("ml_ab", r"\A.*\n\*{9,}\s+The number of configurations"),
    ("castep", r"(?i:\A\s*BEGIN header\s*$)(?s:.*?)<-- [cE]\s*$"),
    ("gaussian", r"^ Entering Gaussian System"),
    (
        "aenet",
        r"(?i)\A(?:[^\S\n]*(?:#.*)?\n)*?[^\S\n]*#\W*total\W+energy(?s:.*?)^\s*(?:PRIMVEC|ATOMS)\b",
    ),
    ("fitsnap", r'\A(?:#.*\n)*+\s*\{\s*"Dataset"\s*:'),
    ("lammps-dump", r"\A\s*ITEM: (?:TIME|UNITS)"),
    ("mtp", r"\A(?:[ \t]*(?:#.*)?\n)*+[ \t]*(?i:BEGIN_CFG)"),
    ("n2p2", r"\A(?:[ \t]*(?:#.*)?\n)*+[ \t]*(?i:begin(?! header))(?:\s|$)"),
    ("potfit-config", r"\A(?:[ \t]*(?:##.*)?\n)*+[ \t]*#N\s+\d+"),
    ("extxyz", _XYZ_START + r"\n.*\n[ \t]*\w+(?:[ \t]+[-+.,\deEdD]+){3}"),
    ("extxyz", r"\A(?:.*\n){1,6}.*(?i:properties *= *\"?species:)"),
    # With a damaged start these still go to their own readers, which name the line.
    ("mtp", r"^[ \t]*END_CFG"),
    ("potfit-config", r"^#Z[ \t].*\n(?:#.*\n){,9}?#F[ \t]*$"),
    ("lammps-dump", r"^ITEM: NUMBER OF ATOMS"),
)


def recognize(path: Path) -> str | None:
    """The name of the format of a file or a DeePMD folder, if it is one of potfit's own readers."""
    if path.is_dir():
        return "deepmd" if find_plain_or_compressed(path / "type.raw") else None
    head, text = read_head(path)
    if head.startswith(b"\x89HDF\r\n\x1a\n"):
        from potfit.data.formats.hdf5 import recognize_hdf5

        with uncompressed(path) as plain:
            return recognize_hdf5(plain)
    if head.startswith(b"PK\x03\x04"):
        name_length = int.from_bytes(head[26:28], "little")
        return "npz" if re.fullmatch(rb"[^/]*\.npy", head[30 : 30 + name_length]) else ARCHIVE
    if head[257:263] in (b"ustar\0", b"ustar "):
        return ARCHIVE
    if head[16:20] == b"\xde\xc0\xef\xbe":
        return "aselmdb"
    for magic, name in _MAGIC.items():
        if head.startswith(magic):
            return name
    for name, pattern in _SIGNATURES:
        if re.search(pattern, text, re.MULTILINE):
            return name
    # A job that was killed at its start leaves too little to recognise.
    for name in ("outcar", "vasprun"):
        if path.name.lower().startswith(name) and re.fullmatch(_KILLED_AT_START, text):
            return name
    return "extxyz" if re.search(r"\.(ext)?xyz(\.\w+)?$", path.name.lower()) and head else None


def read_file(path: Path, options: ReadOptions) -> Dataset:
    """Read one file, or one DeePMD folder. Whatever goes wrong becomes a PotfitError."""
    reading = Reading(str(path), options)
    try:
        if not (path.is_file() or path.is_dir()):
            raise reading.error("this is not a regular file. Save its content to a file first.")
        with noting_inputs() as files:
            note_input(path)
            try:
                dataset = _read(path, reading)
            except EOFError:
                reading = Reading(str(path), options)
                dataset = _read_cut_compressed(path, reading)
    except PotfitError:
        raise
    except (PermissionError, FileNotFoundError) as error:
        raise PotfitError(
            f"{error.filename or path}: cannot be opened ({error.strerror})."
        ) from None
    except MemoryError:
        raise reading.error("the file claims more data than memory holds. Is it damaged?") from None
    except Exception as error:
        # Libraries raise all kinds of errors on a damaged file, and document none of them.
        raise unreadable(reading, error) from error
    sources = (dataclasses.replace(one, files=one.files | files) for one in dataset.sources)
    return dataclasses.replace(dataset, sources=tuple(sources))


def _read(path: Path, reading: Reading) -> Dataset:
    name = _choose_format(path, reading)
    if name.startswith("dpdata:"):
        from potfit.data.formats.arrays import read_with_dpdata

        read_with_dpdata(path, reading, name.removeprefix("dpdata:"))
        return assemble(reading, name)
    if name.startswith("ase:"):
        from potfit.data.formats.ase_files import read_with_ase

        read_with_ase(path, reading, name.removeprefix("ase:"))
        return assemble(reading, name)
    module, function = _READERS[name]
    reader = getattr(importlib.import_module(f"potfit.data.formats.{module}"), function)
    try:
        with uncompressed(path) if name in _BINARY else contextlib.nullcontext(path) as plain:
            dataset = reader(plain, reading)
    except CutOff as error:
        raise FailedJob(str(error)) if name in JOB_FORMATS else error from None
    if name in JOB_FORMATS and not reading.frames:
        notes = "; ".join(reading.notes) or "the job did not get as far as its first energy"
        raise FailedJob(f"{reading.name}: there are no frames; {notes}.")
    # Only the store holds a finished Dataset; the other readers fill `reading`.
    return assemble(reading, name) if dataset is None else dataset


def _choose_format(path: Path, reading: Reading) -> str:
    if path.is_file() and not read_head(path)[1].strip():
        raise FailedJob(f"{reading.name}: the file is empty. Check that this is the right file.")
    given = reading.options.format and reading.options.format.strip().lower()
    # ASE itself would give wrong forces for these two.
    if given == "ase:gaussian-out" or (given == "ase:xsf" and recognize(path) == "aenet"):
        given = None
    name = given or recognize(path)
    if name is None:
        from potfit.data.formats.ase_files import guess_format

        guess = guess_format(path, reading)
        return _CHECKED.get(guess, f"ase:{guess}")
    if name == ARCHIVE:
        raise reading.error("an archive within an archive is not read. Unpack the outer one.")
    if name not in _READERS and not name.startswith(("ase:", "dpdata:")):
        choices = [*_READERS, "ase:NAME", "dpdata:NAME"]
        raise reading.error(f"{name!r} is not a format. {suggest(name, choices)}")
    return name


def _read_cut_compressed(path: Path, reading: Reading) -> Dataset:
    if not reading.options.keep_whole_frames:
        raise reading.error(
            "the compressed file is cut off. Copy it again, or keep the whole frames with "
            f"{spell_option('keep_whole_frames')}."
        )
    reading.notes.append("the compressed file is cut off; the frames before the cut are kept")
    with tempfile.TemporaryDirectory() as folder:
        plain = Path(folder) / path.stem
        salvage(path, plain)
        return _read(plain, reading)
