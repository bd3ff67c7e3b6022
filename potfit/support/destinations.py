"""Every output is whole or untouched, and never replaces an input or someone else's file."""

import contextlib
import contextvars
import os
import re
import secrets
import shutil
import stat
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import TYPE_CHECKING

from potfit.exceptions import PotfitError
from potfit.support.wording import spell_option

if TYPE_CHECKING:
    from potfit.data.dataset import Dataset

_HEAD_BYTES = 4096
# Inode, size and time of change. The device is left out, since it differs among a cluster's nodes.
FileId = tuple[int, int, int]

_opened: contextvars.ContextVar[set[FileId]] = contextvars.ContextVar("opened")
PathLike = str | os.PathLike[str]


def check_destination(
    path: PathLike,
    *inputs: "Dataset | str | os.PathLike[str]",
    is_own: Callable[[Path], bool] | None = None,
    overwrite: bool | None = None,
) -> Path:
    """The path with `~` expanded, if a file can be written there and nothing is lost by it.

    Call it before the work, so that a refusal costs no time.

    Args:
        inputs: The data sets and files that the output is made from. They are never replaced.
        is_own: Whether the file that is there is an earlier output of this kind, which may go.
        overwrite: The user's leave to replace any other file, or None if there is no such option.
    """
    target = Path(os.path.expanduser(path))  # noqa: PTH111 (Path raises on an unknown user)
    try:
        _require_writable_folder(Path(os.path.realpath(target)).parent, path)
        status = target.stat()
        if not stat.S_ISREG(status.st_mode):
            kind = "a folder" if stat.S_ISDIR(status.st_mode) else "no regular file"
            raise PotfitError(f"{path}: this is {kind}. Give the name of a file to write.")
        if any(_is_read_by(target, source) for source in inputs):
            raise PotfitError(
                f"{path}: this file is one of the inputs, or an input was made from it, so it is "
                "not replaced. Choose another name."
            )
        if not os.access(target, os.W_OK):
            raise PotfitError(f"{path}: the file is write-protected. Choose another name.")
        if status.st_size and not overwrite and not (is_own and is_own(target)):
            leave = "move that file" if overwrite is None else f"give {spell_option('overwrite')}"
            raise PotfitError(
                f"{path}: the file exists already, and would be lost. Choose another name, or "
                f"{leave}."
            )
    except FileNotFoundError:
        pass
    except OSError as error:
        raise PotfitError(
            f"{path}: cannot be written ({error.strerror}). Choose another name or folder."
        ) from error
    return target


def marked_by(mark: bytes, start: bytes = b"") -> Callable[[Path], bool]:
    """An `is_own` for a kind of output that begins with `start`, and soon has `mark`."""

    def has_mark(path: Path) -> bool:
        with path.open("rb") as file:
            head = file.read(_HEAD_BYTES)
        return head.startswith(start) and mark in head

    return has_mark


is_report = marked_by(b"<title>potfit: Report of ")


def _require_writable_folder(folder: Path, path: PathLike) -> None:
    nearest = next(own for own in (folder, *folder.parents) if own.exists())
    if nearest.is_dir() and not os.access(nearest, os.W_OK | os.X_OK):
        raise PotfitError(
            f"{path}: cannot be written, since you may not write to {nearest}. Choose another "
            "folder."
        )


def _is_read_by(target: Path, source: "Dataset | str | os.PathLike[str]") -> bool:
    if isinstance(source, str | os.PathLike):
        name = os.path.expanduser(source)  # noqa: PTH111
        return os.path.exists(name) and target.samefile(name)  # noqa: PTH110 (Path may raise)
    identity = file_id(target)
    return any(identity in own.files or _is_read_by(target, own.name) for own in source.sources)


def file_id(path: PathLike) -> FileId:
    """It survives links and renaming, ends when the file changes, and gives no name away."""
    status = os.stat(path)  # noqa: PTH116
    return status.st_ino, status.st_size, abs(status.st_mtime_ns)


@contextlib.contextmanager
def noting_inputs() -> Iterator[set[FileId]]:
    """Gather the files that `note_input` is given within the block."""
    files: set[FileId] = set()
    token = _opened.set(files)
    try:
        yield files
    finally:
        _opened.reset(token)


def note_input(path: PathLike) -> None:
    """Called for each file that a reader takes values from."""
    _opened.get(set()).add(file_id(path))


@contextlib.contextmanager
def atomic_path(path: PathLike) -> Iterator[Path]:
    """Give a temporary path that replaces `path` when the block ends without an error.

    The temporary file lies beside `path` and has its suffix. Missing folders are made.
    """
    # Writing through a link keeps the link, as an ordinary write would.
    target = Path(os.path.realpath(path))
    temporary = target.parent / f".{target.stem[:40]}.{secrets.token_hex(4)}.tmp{target.suffix}"
    try:
        target.parent.mkdir(parents=True, exist_ok=True)
        yield temporary
        with temporary.open("rb+") as file:
            os.fsync(file.fileno())
        # A file that was private stays so. There may be none yet, or a file system without modes.
        with contextlib.suppress(OSError):
            shutil.copymode(target, temporary)
        temporary.replace(target)
        _sync_folder(target.parent)
    except OSError as error:
        raise PotfitError(
            f"{path}: cannot be written ({error.strerror or error}). Check the folder, its "
            "permissions and the free space; what was there before is unchanged."
        ) from error
    finally:
        with contextlib.suppress(OSError):
            temporary.unlink()


def remove_leftovers(folder: Path, names: Iterable[str]) -> None:
    """Remove what a killed `atomic_path` left of the files that match these globs.

    No other process may be writing those files.
    """
    for name in map(Path, names):
        for path in (folder / name.parent).glob(f".{name.stem}.*.tmp{name.suffix}"):
            if re.search(r"\.[0-9a-f]{8}\.tmp$", path.name.removesuffix(name.suffix)):
                with contextlib.suppress(OSError):
                    path.unlink()


def _sync_folder(folder: Path) -> None:
    # Some file systems cannot sync a folder; the file itself is already on disk.
    with contextlib.suppress(OSError):
        descriptor = os.open(folder, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)
