"""Writing a file so that it is either whole or untouched."""

import contextlib
import os
import re
import secrets
import shutil
from collections.abc import Iterable, Iterator
from pathlib import Path

from potfit.exceptions import PotfitError

PathLike = str | os.PathLike[str]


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
        for path in folder.glob(f".{name.stem}.*.tmp{name.suffix}"):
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
