"""Writing a Dataset in the format that a file's name asks for."""

import hashlib
from pathlib import Path

from potfit.data.dataset import Dataset
from potfit.exceptions import PotfitError
from potfit.support.destinations import FileId, PathLike, atomic_path, check_destination, file_id
from potfit.support.files import COMPRESSIONS

# Nothing in a file of frames tells who wrote it, and it may be the only copy of its labels.
_written: set[FileId] = set()


def write(dataset: Dataset, path: PathLike, overwrite: bool = False) -> None:
    """Write the store or extended XYZ. The file appears only once it is whole.

    Without `overwrite`, it replaces only what this process wrote, or a file of the same content.
    """
    suffix = Path(path).suffix.lower()
    plain_suffix = Path(Path(path).stem).suffix.lower() if suffix in COMPRESSIONS else suffix
    is_store = suffix in (".h5", ".hdf5")
    if not is_store and plain_suffix not in (".xyz", ".extxyz"):
        raise PotfitError(
            f"{path}: the name does not say which format to write. End it in .h5 for the store, or "
            f"in .xyz or .extxyz for extended XYZ, which {', '.join(COMPRESSIONS)} may follow."
        )
    target = check_destination(path, dataset, overwrite=True)
    opener = COMPRESSIONS[suffix][1] if suffix in COMPRESSIONS else open

    def content(name: Path) -> bytes:
        # gzip stamps each file with its time, so equal frames do not give equal bytes.
        with opener(name, "rb") as file:
            return hashlib.file_digest(file, "sha256").digest()

    with atomic_path(target) as temporary:
        if is_store:
            from potfit.data.formats.store import write_store

            write_store(dataset, temporary)
        else:
            from potfit.data.formats.extxyz_writer import write_extxyz

            with opener(temporary, "wt", encoding="utf-8") as file:
                write_extxyz(dataset, file)

        def is_own(old: Path) -> bool:
            return file_id(old) in _written or content(old) == content(temporary)

        check_destination(path, is_own=is_own, overwrite=overwrite)
    _written.add(file_id(target))
