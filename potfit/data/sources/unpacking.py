"""Unpacking zip and tar archives into a temporary folder."""

import contextlib
import functools
import lzma
import shutil
import stat
import tarfile
import tempfile
import zipfile
import zlib
from collections.abc import Callable, Iterator
from pathlib import Path, PurePosixPath
from typing import IO, Any

from potfit.exceptions import PotfitError
from potfit.support import limits
from potfit.support.files import check_unpacked_size, uncompressed

# A member's name, its size in bytes, and what opens it; None for a link, a device or a folder.
_Member = tuple[str, int, Callable[[], Any] | None]
# RuntimeError stands for a password, or for a method of compression that Python lacks.
_FAULTS = (
    *(tarfile.TarError, zipfile.BadZipFile, zlib.error, lzma.LZMAError),
    *(OSError, EOFError, RuntimeError, ValueError),
)


@contextlib.contextmanager
def unpacked(archive: Path) -> Iterator[tuple[Path, list[str]]]:
    """A folder with the archive's regular files, and the names of its links, which are not made."""
    with tempfile.TemporaryDirectory(prefix="potfit-") as temporary:
        folder, links, place = Path(temporary), [], str(archive)
        try:
            with uncompressed(archive) as plain, plain.open("rb") as file:
                for name, _, opener in _checked(_members(file), archive):
                    place = f"{archive}, at {name}"
                    if opener is None:
                        links.append(name)
                    elif not name.startswith("__MACOSX/"):
                        (folder / name).parent.mkdir(parents=True, exist_ok=True)
                        with opener() as source, (folder / name).open("wb") as target:
                            shutil.copyfileobj(source, target)
        except _FAULTS as error:
            raise PotfitError(
                f"{place}: cannot be unpacked ({error}). Copy the archive again, or unpack it "
                "yourself and read the folder."
            ) from None
        yield folder, links


def _members(file: IO[bytes]) -> Iterator[_Member]:
    if file.read(4) == b"PK\x03\x04":
        archive = zipfile.ZipFile(file)
        for info in (info for info in archive.infolist() if not info.is_dir()):
            is_link = stat.S_ISLNK(info.external_attr >> 16)
            opener = None if is_link else functools.partial(archive.open, info)
            yield info.filename, info.file_size, opener
        return
    file.seek(0)
    tape = tarfile.TarFile(fileobj=file)
    for member in (member for member in tape if not member.isdir()):
        extract = functools.partial(tape.extractfile, member)
        yield member.name, member.size, extract if member.isfile() else None
    # tarfile takes a damaged or missing header for the end, which is a block of zeros.
    file.seek(tape.offset)
    if file.read(tarfile.BLOCKSIZE) != bytes(tarfile.BLOCKSIZE):
        raise ValueError(f"it is damaged or cut off at byte {tape.offset}")


def _checked(members: Iterator[_Member], archive: Path) -> list[_Member]:
    """All members, judged by their headers before the first is written."""
    checked: list[_Member] = []
    size, stored = 0, archive.stat().st_size
    for member in members:
        checked.append(member)
        size += member[1]
        check_unpacked_size(str(archive), size, stored)
        limits.require_within(
            len(checked),
            limits.MOST_ARCHIVE_MEMBERS,
            f"{archive}: the count of its members so far",
            "Unpack it yourself and read the folder.",
        )
        name = PurePosixPath(member[0].replace("\\", "/"))
        if name.is_absolute() or ".." in name.parts or Path(member[0]).drive:
            raise PotfitError(
                f"{archive}: the member {member[0]!r} lies outside the archive's own folder. "
                "Pack the files again with relative paths."
            )
    return checked
