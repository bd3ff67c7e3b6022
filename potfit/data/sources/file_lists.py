"""Options for single files, written as text: after a file's name, or in a YAML list of files."""

import glob
import os
from pathlib import Path
from typing import Any

from potfit.data.options import ReadOptions
from potfit.data.sources.named import is_name
from potfit.exceptions import PotfitError
from potfit.support.yaml_text import read_yaml

SEPARATOR = "::"
_NO_VALUE = ("", "~", "null")


def parse_entry(text: str) -> dict[str, Any]:
    """The path and options of "train.xyz::stress_unit=bar::stress_sign=compression"."""
    path, *settings = text.split(SEPARATOR)
    entry: dict[str, Any] = {}
    for setting in settings:
        name, equals, value = setting.partition("=")
        name = name.strip("- ").replace("-", "_")
        entry[name] = value if equals or not name.startswith("keep_") else True
    return entry | {"path": path}


def is_file_list(path: Path) -> bool:
    """Whether a path names a YAML file."""
    return _is_yaml(path.name) and path.is_file()


def read_file_list(path: Path) -> list[dict[str, Any]]:
    """The entries of a YAML list of files, whose paths count from the list's own folder."""
    items = read_yaml(path, as_text=True)
    entries = []
    for item in items if isinstance(items, list) and items else [None]:
        entry: dict[str, Any] = item if isinstance(item, dict) else {"path": item}
        options = {name: value for name, value in entry.items() if name != "path"}
        name = entry.get("path")
        if not (name and isinstance(name, str)) or _is_yaml(name.partition(SEPARATOR)[0]):
            raise PotfitError(
                f"{path}: must be a list of data files. Write each as '- train.xyz', or as "
                "'- {path: train.xyz, stress_unit: GPa}'."
            )
        for empty in (option for option, value in options.items() if value in _NO_VALUE):
            raise PotfitError(f"{path}: {empty} has no value. Give one, or remove the line.")
        try:
            ReadOptions().updated(options)
        except PotfitError as error:
            raise PotfitError(f"{path}, at {name}: {error}") from None
        entries.append(options | {"path": _from_folder(name, path.parent)})
    return entries


def _is_yaml(name: str) -> bool:
    return name.lower().endswith((".yaml", ".yml"))


def _from_folder(name: str, folder: Path) -> str:
    """A path or a glob of the list, as seen from the working folder."""
    pattern, separator, options = name.partition(SEPARATOR)
    relative = os.path.expanduser(pattern)  # noqa: PTH111 (Path raises on an unknown user)
    if os.path.lexists(folder / relative):
        return f"{folder / relative}{separator}{options}"
    if is_name(pattern):
        return name
    # Brackets in the folder's own name are no part of the glob.
    return f"{Path(glob.escape(str(folder))) / relative}{separator}{options}"
