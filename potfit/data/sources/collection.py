"""`read`: from whatever the user has to a Dataset."""

import collections
import dataclasses
import os
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

import numpy as np
from ase import Atoms

from potfit.data.dataset import Dataset, join
from potfit.data.formats.arrays import add_arrays
from potfit.data.formats.atoms import frame_from_atoms, refuse_stale_results
from potfit.data.formats.cp2k_files import remembering_folders
from potfit.data.formats.registry import read_file
from potfit.data.options import ReadOptions
from potfit.data.reading.assembly import assemble
from potfit.data.reading.frames import Reading
from potfit.data.reading.isolated import lone_atoms, take_lone_atoms
from potfit.data.reading.jobs import FailedJob, is_job, with_notes, without_repeats
from potfit.data.sources import file_lists, named
from potfit.data.sources.paths import expand, find_files, is_archive, missing_file
from potfit.data.sources.unpacking import unpacked
from potfit.exceptions import PotfitError
from potfit.support.destinations import file_id
from potfit.support.messages import warn
from potfit.support.wording import counted, listed


def read(source: Any, **options: Any) -> Dataset:
    """Read frames and their labels, in eV and Å.

    >>> data = potfit.read("train.xyz")
    >>> len(data), data.elements
    (24, (18,))

    Args:
        source: a path, a glob, a folder, a zip or tar archive, a YAML list of files, the name of a
            public set, `ase.Atoms`, a `Dataset`, a mapping of arrays, a mapping with a `path` and
            options for that path alone, or a list of any of these.
        **options: the fields of `ReadOptions`, for every file.

    Raises:
        PotfitError: if a file is damaged or ambiguous. The message gives the place and a remedy.
    """
    collection = _Collection()
    with remembering_folders():
        collection.add(source, ReadOptions().updated(options))
    return collection.joined()


@dataclasses.dataclass
class _Part:
    data: Dataset
    options: ReadOptions
    is_file: bool = False


@dataclasses.dataclass
class _Failure:
    name: str
    message: str
    was_named: bool


@dataclasses.dataclass
class _Collection:
    """What one call has read so far."""

    parts: list[_Part] = dataclasses.field(default_factory=list)
    failures: list[_Failure] = dataclasses.field(default_factory=list)
    notes: list[str] = dataclasses.field(default_factory=list)
    # A file, whatever its name, and its options -> its first name, and whether the user gave that.
    known: dict[tuple, tuple[Path, bool]] = dataclasses.field(default_factory=dict)

    def add(self, source: Any, options: ReadOptions) -> None:
        if isinstance(source, Dataset):
            if options != ReadOptions():
                raise PotfitError("Reading options apply to files and Atoms, not to a Dataset.")
            self.parts.append(_Part(source, options))
        elif isinstance(source, Atoms):
            self._add_items([source], options)
        elif isinstance(source, str | os.PathLike):
            self._add_pattern(os.fspath(source), options)
        elif isinstance(source, Mapping) and "path" not in source:
            reading = Reading("arrays", options)
            add_arrays(source, reading)
            self.parts.append(_Part(assemble(reading, "arrays"), options))
        elif isinstance(source, Mapping):
            self.add(source["path"], _own_options(source, options))
        elif isinstance(source, Iterable) and not isinstance(source, bytes):
            self._add_items(source, options)
        else:
            raise PotfitError(
                f"Cannot read a {type(source).__name__}. Give a path, a glob, ase.Atoms or a list."
            )

    def joined(self) -> Dataset:
        files = [part for part in self.parts if part.is_file]
        has_jobs = any(is_job(file.data) for file in files)
        has_frames = any(len(part.data) for part in self.parts)
        for failure in self.failures:
            # A shell hands a glob over as a list of names, so among other jobs a name may fail.
            if not (has_jobs if failure.was_named else has_frames):
                others = len(self.failures) - 1
                more = f" No frames came from {counted(others, 'other job')} either."
                raise PotfitError(failure.message + (more if others else ""))
        if not self.parts:
            raise PotfitError("There is nothing to read: the list of files or frames is empty.")
        for part, data in zip(files, without_repeats([file.data for file in files]), strict=True):
            part.data = data
        parts = self._thinned()
        notes = [*self.notes, *(f"left out: {failure.message}" for failure in self.failures)]
        if self.failures:
            names = listed([failure.name for failure in self.failures], 4)
            notes.insert(0, f"read without {counted(len(self.failures), 'failed job')}: {names}")
            warn(f"The data were {notes[0]}.")
        if notes:
            parts[0] = with_notes(parts[0], notes)
        return take_lone_atoms(join(parts))

    def _thinned(self) -> list[Dataset]:
        """The parts, with `every` counting on through the files that share their options."""
        counts: collections.Counter[int] = collections.Counter()
        parts = []
        for part in self.parts:
            data, every, key = part.data, part.options.every, id(part.options)
            if every > 1:
                self.notes += [f"1 frame in {every:,} kept as asked"] * (key not in counts)
                # Lone atoms are references, and no part of the run.
                kept = np.isin(np.arange(len(data)), list(lone_atoms(data)))
                others = np.flatnonzero(~kept)
                kept[others[-counts[key] % every :: every]] = True
                counts[key] += len(others)
                data = data[kept]
            parts.append(data)
        return parts

    def _add_items(self, items: Iterable[Any], options: ReadOptions) -> None:
        reading = Reading("Atoms", options)
        for index, item in enumerate(items):
            if isinstance(item, Atoms):
                # Copied at once: a generator may give the same object again after moving its atoms.
                refuse_stale_results(item, reading, index)
                reading.frames.append(frame_from_atoms(item, index))
                continue
            if reading.frames:
                self.parts.append(_Part(assemble(reading, "ase.Atoms"), options))
                reading = Reading("Atoms", options)
            self.add(item, options)
        if reading.frames:
            self.parts.append(_Part(assemble(reading, "ase.Atoms"), options))

    def _add_pattern(self, pattern: str, options: ReadOptions) -> None:
        paths = expand(pattern)
        if not paths and file_lists.SEPARATOR in pattern:
            self.add(file_lists.parse_entry(pattern), options)
        elif len(paths) == 1 and file_lists.is_file_list(paths[0]):
            self.add(file_lists.read_file_list(paths[0]), options)
        elif paths:
            self._add_paths(paths, options)
        elif named.is_name(pattern):
            self._add_paths(named.fetch(pattern), options)
        elif archive := next(filter(is_archive, Path(pattern).parents), None):
            self._add_archive(archive, str(Path(pattern).relative_to(archive)), options)
        else:
            raise missing_file(pattern)

    def _add_paths(self, paths: list[Path], options: ReadOptions, nested: bool = False) -> None:
        files, notes = find_files(paths, options)
        self.notes += notes
        for path in files:
            was_named = paths == [path]
            if self._is_known(path, options, was_named):
                continue
            if not nested and is_archive(path):
                self._add_archive(path, "", options)
                continue
            try:
                data = read_file(path, options)
            except FailedJob as error:
                self.failures.append(_Failure(str(path), str(error), was_named))
            else:
                self.parts.append(_Part(data, options, is_file=True))

    def _is_known(self, path: Path, options: ReadOptions, was_named: bool) -> bool:
        """Whether the file was read before, other than under a name that the user gives twice."""
        if not path.exists():
            return False  # A broken link, whose reader gives the error.
        # Some file systems number all their files 0.
        key = (file_id(path) if path.stat().st_ino else path.resolve(), repr(options))
        if key not in self.known:
            self.known[key] = path, was_named
            return False
        if was_named and self.known[key] == (path, True):
            return False
        self.notes.append(f"{path} is the same file as {self.known[key][0]}, and is read once")
        return True

    def _add_archive(self, archive: Path, member: str, options: ReadOptions) -> None:
        """Add what `member` names in an archive, under names such as "runs.zip/job1/OUTCAR"."""
        inner = _Collection()
        with unpacked(archive) as (folder, links):

            def renamed(text: str) -> str:
                return text.replace(str(folder), str(archive))

            try:
                paths = expand(str(folder / member))
                if not paths:
                    raise missing_file(str(folder / member))
                inner._add_paths(paths, options, nested=True)
            except PotfitError as error:
                raise PotfitError(renamed(str(error))) from None
        for part in inner.parts:
            source = part.data.sources[0]
            notes = tuple(map(renamed, source.notes))
            files = source.files | {file_id(archive)}
            source = dataclasses.replace(
                source, name=renamed(source.name), notes=notes, files=files
            )
            part.data = dataclasses.replace(part.data, sources=(source,))
        self.parts += inner.parts
        self.failures += [
            _Failure(renamed(failure.name), renamed(failure.message), failure.was_named)
            for failure in inner.failures
        ]
        self.notes += map(renamed, inner.notes)
        if links:
            self.notes.append(f"links in {archive} are not followed: {listed(links, 4)}")


def _own_options(entry: Mapping[str, Any], options: ReadOptions) -> ReadOptions:
    own = {name: value for name, value in entry.items() if name != "path"}
    try:
        return options.updated(own) if own else options
    except PotfitError as error:
        path = entry["path"]
        place = f"{os.fspath(path)}: " if isinstance(path, str | os.PathLike) else ""
        raise PotfitError(f"{place}{error}") from None
