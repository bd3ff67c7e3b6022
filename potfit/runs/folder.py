"""The output folder of a run: its lock, its checkpoints and its results."""

import contextlib
import csv
import dataclasses
import re
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

import potfit
from potfit.exceptions import PotfitError
from potfit.potential import Potential
from potfit.support.archive import DAMAGE, holds, read_archive, write_archive
from potfit.support.destinations import PathLike, atomic_path, remove_leftovers
from potfit.support.lock import locked
from potfit.support.yaml_text import yaml_text

_OUTPUTS = ("potential.h5", "config.yaml", "history.csv", "checkpoints/best.h5")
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


class RunFolder:
    """Only the leading process calls its methods."""

    def __init__(self, path: PathLike) -> None:
        self.path = Path(path).expanduser().absolute()
        self.name = Path(path)
        self.potential = self.path / "potential.h5"
        self.checkpoints = self.path / "checkpoints"
        self.best = self.checkpoints / "best.h5"
        self._damaged: list[Path] = []
        self._held = contextlib.ExitStack()

    def lock(self) -> None:
        """Make the folder, and keep other runs out of it."""
        self._held.enter_context(locked(self.path, self.name))

    def unlock(self) -> None:
        self._held.close()

    def has_checkpoint(self) -> bool:
        return bool(self._saved())

    def latest_checkpoint(self, warn: Callable[[str], None]) -> bytes | None:
        """The content of the latest sound checkpoint, or None in a folder that holds no run."""
        for path in reversed(self._saved()):
            try:
                content = path.read_bytes()
                Checkpoint.from_bytes(content)
                return content
            except PotfitError as error:
                raise PotfitError(f"{path}: {error}") from error
            except DAMAGE:
                warn(f"{path} is damaged, so it is passed over.")
                self._damaged.append(path)
        if self._damaged:
            raise PotfitError(
                f"Every checkpoint in {self.checkpoints} is damaged. Start again in another "
                "output folder; start_from takes the best.h5 there, if that is sound."
            )
        if present := [name for name in _OUTPUTS if (self.path / name).exists()]:
            raise PotfitError(
                f"{self.name} holds another run ({', '.join(present)}) with no checkpoint to "
                "resume from. Choose another output folder, or remove that one."
            )
        return None

    def write_checkpoint(self, checkpoint: Checkpoint, kept: int) -> None:
        """Older checkpoints go only when the new one is whole."""
        path = self.checkpoints / f"step-{checkpoint.progress['step']:09}.h5"
        checkpoint.write(path)
        damaged, self._damaged = [other for other in self._damaged if other != path], []
        sound = [other for other in self._saved() if other not in damaged]
        for old in [*damaged, *sound[:-kept]]:
            with contextlib.suppress(OSError):
                old.unlink()
        remove_leftovers(self.path, ["potential.h5", "config.yaml", "history.csv", "report.html"])
        remove_leftovers(self.checkpoints, ["best.h5", "step-?????????.h5"])

    def save_potential(self, potential: Potential, path: Path) -> None:
        """To `potential` or `best`. They are the run's own, even if damage hides that."""
        with contextlib.suppress(OSError):
            if not holds("potential")(path):
                path.unlink()
        potential.save(path)

    def write_config(self, settings: Mapping[str, Any]) -> None:
        with atomic_path(self.path / "config.yaml") as temporary:
            temporary.write_text(yaml_text(settings), encoding="utf-8")

    def write_history(self, rows: Sequence[dict[str, float]]) -> None:
        """A value that does not exist, such as a training loss at step 0, is left empty."""
        with (
            atomic_path(self.path / "history.csv") as temporary,
            temporary.open("w", newline="", encoding="utf-8") as file,
        ):
            columns = dict.fromkeys(name for row in reversed(rows) for name in row)
            writer = csv.DictWriter(file, list(columns))
            writer.writeheader()
            writer.writerows(rows)

    def _saved(self) -> list[Path]:
        paths = self.checkpoints.glob("step-*.h5")
        return sorted(path for path in paths if re.fullmatch(r"step-\d{9,}", path.stem))
