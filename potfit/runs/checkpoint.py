"""The state of a run as JSON and arrays."""

import dataclasses
from pathlib import Path
from typing import Any

import numpy as np

import potfit
from potfit.support.archive import read_archive, write_archive

FORMAT_VERSION = 1


@dataclasses.dataclass(frozen=True)
class Checkpoint:
    """Attributes:
    identity: The data and the settings as they were given.
    problem: What was chosen from them, and the "method" of any trainer but `fit`.
    progress: The fields of the state that are no arrays.
    arrays: The others, by their path in the state.
    """

    identity: dict[str, Any]
    problem: dict[str, Any]
    progress: dict[str, Any]
    arrays: dict[str, np.ndarray]

    @classmethod
    def from_bytes(cls, content: bytes) -> "Checkpoint":
        """Raises as `read_archive` does."""
        header, arrays = read_archive(content, "checkpoint", FORMAT_VERSION)
        return cls(header["identity"], header["problem"], header["progress"], arrays)

    def write(self, path: Path) -> None:
        header = {name: getattr(self, name) for name in ("identity", "problem", "progress")}
        header["written_by"] = f"potfit {potfit.__version__}"
        write_archive(path, "checkpoint", FORMAT_VERSION, header, self.arrays, overwrite=True)
