"""The folder of an export, and the record in it of what potfit wrote there."""

import contextlib
import hashlib
import json
import os
import tempfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

import potfit
from potfit.exceptions import PotfitError
from potfit.models.description import describe, has_custom_part
from potfit.potential import Potential, PotentialLike
from potfit.support.destinations import PathLike, atomic_path, check_destination, remove_leftovers

RECORD = "export.json"
# Not potential.h5, so that an export into the folder of a fit leaves that file alone.
POTENTIAL = "exported.h5"


def write_folder(
    out: PathLike,
    code: str,
    files: Mapping[str, str | bytes],
    potential: Potential,
    source: PotentialLike,
    /,
    **facts: Any,
) -> Path:
    """Write the files of an export for `code`, and a record that holds `facts`.

    `source` is the potential as the user gave it, which may be a file that must stay.

    Only files that an earlier export wrote, and that nobody has changed since, are replaced. They
    all go before the first new one comes, so that a kill can leave a part of either export, which
    does not run, but never a mix.
    """
    folder = Path(os.path.expanduser(out))  # noqa: PTH111 (Path raises on an unknown user)
    if os.path.isfile(folder):  # noqa: PTH113 (Path raises on a name that is too long)
        raise PotfitError(f"{folder} is a file. Give a folder for the export.")
    contents = {
        name: content.encode() if isinstance(content, str) else content
        for name, content in files.items()
    }
    digests = {name: _digest(content) for name, content in contents.items()}
    earlier = _replaceable_files(folder, code, digests, source)
    facts["caveats"] = [*facts.get("caveats", ()), *potential.metadata.get("caveats", ())]
    record = {"written_by": f"potfit {potfit.__version__}", "code": code, **facts, "files": digests}
    remove_leftovers(folder, [RECORD, *contents])
    # All is on disk before anything goes. The stack puts the record in place first, so that each
    # file that is there at any moment is known to the record that is there.
    with contextlib.ExitStack() as stack:
        for name, content in {**contents, RECORD: json.dumps(record, indent=2).encode()}.items():
            stack.enter_context(atomic_path(folder / name)).write_bytes(content)
        for path in earlier:
            path.unlink(missing_ok=True)
    for emptied in {path.parent for path in earlier} - {folder}:
        with contextlib.suppress(OSError):
            emptied.rmdir()
    return folder


def _replaceable_files(
    folder: Path, code: str, digests: Mapping[str, str], source: PotentialLike
) -> list[Path]:
    """Those of the earlier export. Raises if writing files with these digests would lose any."""
    record = check_destination(folder / RECORD, is_own=lambda _: True)
    earlier: dict[str, Any] = (
        read_record(folder) if record.exists() else {"code": code, "files": {}}
    )
    if earlier["code"] != code:
        raise PotfitError(f"{folder} holds an export for {earlier['code']}. Choose another folder.")

    def is_own(path: Path) -> bool:
        name = path.relative_to(folder).as_posix()
        known = digests.get(name), earlier["files"].get(name)
        return not path.is_symlink() and _file_digest(path) in known

    own = [folder / name for name in earlier["files"] if is_inside(folder, name)]
    own = list(filter(is_own, own))
    inputs = [] if isinstance(source, Potential) else [source]
    for name in digests:
        if not is_inside(folder, name):
            raise PotfitError(f"{(folder / name).parent} is a link. Choose another folder.")
    for path in [*(folder / name for name in digests), *own]:
        check_destination(path, *inputs, is_own=is_own)
    return own


def is_inside(folder: Path, name: str) -> bool:
    """Whether a name from a record is that of a file in the folder, or in a true folder in it."""
    *folders, _ = parts = name.split("/")
    plain = len(parts) <= 2 and all(part not in ("", ".", "..") for part in parts)
    return plain and not any((folder / own).is_symlink() for own in folders)


def read_record(folder: Path) -> dict[str, Any]:
    """What `write_folder` recorded."""
    try:
        record = json.loads((folder / RECORD).read_bytes())
        if not (isinstance(record["code"], str) and isinstance(record["files"], dict)):
            raise ValueError("it has other content")
    except (OSError, ValueError, KeyError, TypeError) as error:
        raise PotfitError(
            f"{folder / RECORD}: cannot be read as the record of an export ({error}). Export "
            "into another folder."
        ) from error
    return record


def potential_bytes(potential: Potential, advice: str) -> bytes:
    """The content of the potential's file, which another process must be able to load."""
    if has_custom_part(describe(potential.model)):
        raise PotfitError(
            f"The potential has a model of your own, whose code no export can hold. {advice}"
        )
    with tempfile.TemporaryDirectory() as scratch:
        potential.save(Path(scratch, POTENTIAL))
        return Path(scratch, POTENTIAL).read_bytes()


def _digest(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()


def _file_digest(path: Path) -> str:
    try:
        return _digest(path.read_bytes())
    except OSError:
        return "unreadable"


class Results(NamedTuple):
    """The energy in eV, forces (atoms, 3) in eV/Å, and stress (6,) in eV/Å³ if the code has it."""

    energy: float
    forces: np.ndarray
    stress: np.ndarray | None
