"""Writing a Dataset in the format that a file's name asks for."""

import os
from pathlib import Path

from potfit.data.atomic_write import atomic_path
from potfit.data.dataset import Dataset
from potfit.data.files import COMPRESSIONS
from potfit.exceptions import PotfitError


def write(dataset: Dataset, path: str | os.PathLike[str], overwrite: bool = False) -> None:
    """Write the store or extended XYZ. The file appears only once it is whole."""
    target = Path(path).expanduser()
    suffix = target.suffix.lower()
    plain_suffix = Path(target.stem).suffix.lower() if suffix in COMPRESSIONS else suffix
    if suffix in (".h5", ".hdf5"):
        from potfit.data.formats.store import write_store

        with atomic_path(target) as temporary:
            write_store(dataset, temporary)
    elif plain_suffix in (".xyz", ".extxyz"):
        from potfit.data.formats.extxyz_writer import write_extxyz

        opener = COMPRESSIONS[suffix][1] if suffix in COMPRESSIONS else open
        with atomic_path(target) as temporary, opener(temporary, "wt", encoding="utf-8") as file:
            write_extxyz(dataset, file)
    else:
        raise PotfitError(
            f"{path}: the name does not say which format to write. End it in .h5 for the store, or "
            f"in .xyz or .extxyz for extended XYZ, which {', '.join(COMPRESSIONS)} may follow."
        )
