"""The folder of an export, and the record in it of what potfit wrote there."""

import contextlib
import hashlib
import json
import os
import tempfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import potfit
from potfit.data.atomic_write import atomic_path
from potfit.exceptions import PotfitError
from potfit.models.description import describe, rebuild
from potfit.potential import Potential

RECORD = "export.json"
# Not potential.h5, so that an export into the folder of a fit leaves that file alone.
POTENTIAL = "exported.h5"


def write_folder(
    out: str | os.PathLike[str], code: str, files: Mapping[str, str | bytes], **facts: Any
) -> Path:
    """Write the files of an export for `code`, and a record that holds `facts`.

    Only files that an earlier export wrote, and that nobody has changed since, are replaced.
    """
    folder = Path(out).expanduser()
    if folder.exists() and not folder.is_dir():
        raise PotfitError(f"{folder} is a file. Give a folder for the export.")
    contents = {
        name: content.encode() if isinstance(content, str) else content
        for name, content in files.items()
    }
    fresh: dict[str, Any] = {"code": code, "files": {}}
    earlier = read_record(folder) if (folder / RECORD).exists() else fresh
    if earlier["code"] != code:
        raise PotfitError(f"{folder} holds an export for {earlier['code']}. Choose another folder.")
    digests = {name: _digest(content) for name, content in contents.items()}
    for name, digest in digests.items():
        path = folder / name
        if path.exists() and _file_digest(path) not in (digest, earlier["files"].get(name)):
            raise PotfitError(
                f"{path} has been changed, or is not from an export, and would be lost. Move it, "
                "or choose another folder."
            )
    record = {
        "written_by": f"potfit {potfit.__version__}",
        "code": code,
        **facts,
        "files": earlier["files"] | digests,
    }
    # Every file is on disk before the first takes its place, and the record comes last.
    with contextlib.ExitStack() as stack:
        for name, content in {RECORD: json.dumps(record, indent=2).encode(), **contents}.items():
            stack.enter_context(atomic_path(folder / name)).write_bytes(content)
    return folder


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
    try:
        rebuild(describe(potential.model))
    except PotfitError as error:
        raise PotfitError(
            f"The potential has a model of your own, whose code no export can hold. {advice}"
        ) from error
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
