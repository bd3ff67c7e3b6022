"""The folder of `grow`. Every file in it appears whole, so a killed run goes on where it was."""

import contextlib
import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import ase.io
from ase import Atoms
from ase.calculators.singlepoint import SinglePointCalculator

from potfit.exceptions import PotfitError
from potfit.support.destinations import PathLike, atomic_path
from potfit.support.lock import locked

# In the `info` of a structure: its number, its round, what it stands for, the index of the given
# structure that it comes from, and the time that its label took.
ID, ROUND, KIND, SYSTEM, SECONDS = "structure", "round", "config_type", "start", "label_seconds"
_STATE, _FORMAT, _VERSION = "grow.json", "potfit grow", 1
_OWN_NAMES = ("potential.h5", "labelled.xyz", "report.html", "rounds", "labels", "calculations")


class Store:
    """Attributes:
    rounds: The structures that each round has asked for.
    labels: The labelled structures, by their numbers.
    failures: The numbers of those that were given up.
    state: What `save` writes to grow.json.
    """

    def __init__(self, folder: Path, identity: dict[str, str]) -> None:
        self.name, self.folder = folder, folder.resolve()
        self.state = self._read_state()
        self.rounds = [_read(own) for own in sorted(self.folder.glob("rounds/[0-9]*.xyz"))]
        labelled = [_read(own)[0] for own in sorted(self.folder.glob("labels/[0-9]*.xyz"))]
        self.labels = {int(own.info[ID]): own for own in labelled}
        self.failures = {int(own.stem) for own in self.folder.glob("labels/[0-9]*.failed")}
        for name, own in identity.items():
            # A reference that has never worked may still be mended.
            is_bound = self.labels if name == "reference" else self.rounds
            if is_bound and self.state.get(name) != own:
                raise PotfitError(
                    f"{folder} was grown with another {name}. Give the same one, or another "
                    "folder. If the method is the same, a new folder can take its labelled.xyz as "
                    "data."
                )
        self.state |= identity
        self.save()

    def save(self) -> None:
        with atomic_path(self.folder / _STATE) as temporary:
            temporary.write_text(json.dumps(self.state, indent=1), encoding="utf-8")

    @property
    def asked(self) -> int:
        """How much of the budget is spent."""
        return sum(map(len, self.rounds))

    def facts(self, number: int) -> dict[str, Any]:
        """The part of `state` on a round, counted from 1."""
        return self.state.setdefault("rounds", {}).setdefault(str(number), {})

    def waiting(self) -> list[Atoms]:
        ended = self.labels.keys() | self.failures
        return [atoms for own in self.rounds for atoms in own if atoms.info[ID] not in ended]

    def add_round(self, structures: list[Atoms]) -> None:
        number = len(self.rounds) + 1
        for index, atoms in enumerate(structures, self.asked + 1):
            atoms.info |= {ID: index, ROUND: number}
        self.rounds.append(_written(self.folder / f"rounds/{number:04}.xyz", structures))

    def add_label(self, atoms: Atoms, labels: dict[str, Any], seconds: float = 0.0) -> None:
        own, number = atoms.copy(), int(atoms.info[ID])
        own.info[SECONDS], own.calc = round(seconds, 3), SinglePointCalculator(own, **labels)
        self.labels[number] = _written(self.folder / f"labels/{number:06}.xyz", [own])[0]

    def add_failure(self, number: int, reason: str) -> None:
        with atomic_path(self.folder / f"labels/{number:06}.failed") as temporary:
            temporary.write_text(reason + "\n", encoding="utf-8", errors="replace")
        self.failures.add(int(number))

    def calculation_folder(self, atoms: Atoms) -> Path:
        return self.folder / f"calculations/{atoms.info[ID]:06}"

    def labelled(self) -> list[Atoms]:
        return [self.labels[number] for number in sorted(self.labels)]

    def _read_state(self) -> dict[str, Any]:
        path, fresh = self.name / _STATE, {"format": _FORMAT, "version": _VERSION}
        if not path.exists():
            if taken := [name for name in _OWN_NAMES if (self.folder / name).exists()]:
                raise PotfitError(
                    f"{self.name / taken[0]} exists already, and would be lost. Give a new folder."
                )
            return fresh
        with contextlib.suppress(ValueError, TypeError, KeyError):
            state = json.loads(path.read_bytes())
            if {name: state[name] for name in fresh} == fresh:
                return state
        raise PotfitError(
            f"{path}: the file is damaged, or from a later potfit. Give another folder, with "
            f"{self.name / 'labels'} as data."
        )


@contextlib.contextmanager
def opened(out: PathLike, identity: dict[str, str]) -> Iterator[Store]:
    """Hold the folder. `identity` names what its labels depend on."""
    folder = Path(out).expanduser()
    with locked(folder, folder):
        yield Store(folder, identity)


def write_structures(path: Path, structures: list[Atoms]) -> None:
    with atomic_path(path) as temporary:
        ase.io.write(temporary, structures, format="extxyz")


def _written(path: Path, structures: list[Atoms]) -> list[Atoms]:
    """As a later run will read them, with the file's rounding."""
    write_structures(path, structures)
    return _read(path)


def _read(path: Path) -> list[Atoms]:
    try:
        found = list(ase.io.iread(path, format="extxyz", do_not_split_by_at_sign=True))
        if found and all(ID in own.info for own in found):
            return found
    except (OSError, ValueError, RuntimeError, KeyError):
        pass
    raise PotfitError(
        f"{path}: the file is not as potfit wrote it. Restore it, or move it elsewhere."
    )
