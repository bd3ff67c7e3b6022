"""What a format's reader hands over: frames as the file has them, before labels are chosen."""

import dataclasses
import itertools
from typing import Any

import numpy as np

from potfit.data.options import ReadOptions
from potfit.data.units import ENERGY_UNITS
from potfit.exceptions import PotfitError
from potfit.support.limits import MOST_ATOMS
from potfit.support.wording import counted, spell_option


class CutOff(PotfitError):
    """A file ends inside a frame, as when the job that wrote it was killed."""


@dataclasses.dataclass(slots=True)
class Frame:
    """One frame in the file's own units.

    Attributes:
        index: its index in the file, from 0.
        numbers: (atoms,) atomic numbers.
        positions: (atoms, 3).
        cell: (3, 3), or None where the file has none.
        pbc: (3,), or None for "periodic if there is a cell".
        values: per-frame labels and fields, under the file's keys.
        columns: per-atom labels and fields, under the file's keys.
        line: the line of a text file that holds `values`, from 1.
    """

    index: int
    numbers: np.ndarray
    positions: np.ndarray
    cell: np.ndarray | None = None
    pbc: np.ndarray | None = None
    values: dict[str, Any] = dataclasses.field(default_factory=dict)
    columns: dict[str, np.ndarray] = dataclasses.field(default_factory=dict)
    line: int | None = None


@dataclasses.dataclass
class Reading:
    """The read of one file: the user's options, and what its reader has found so far.

    `defaults` are the conventions that the format fixes, and `key_units` the units that the file
    names for single keys. `cell_unit` is set where cells have another unit than positions. The
    user's options beat all three. `no_units` says why labels need a unit from the file or the user.
    """

    name: str
    options: ReadOptions
    frames: list[Frame] = dataclasses.field(default_factory=list)
    defaults: dict[str, Any] = dataclasses.field(default_factory=dict)
    key_units: dict[str, str] = dataclasses.field(default_factory=dict)
    notes: list[str] = dataclasses.field(default_factory=list)
    cell_unit: str | None = None
    no_units: str | None = None

    def keys(self, per_atom: bool) -> list[str]:
        """The keys of the frames' columns or values, in the order in which they first occur."""
        held = (frame.columns if per_atom else frame.values for frame in self.frames)
        return list(dict.fromkeys(itertools.chain.from_iterable(held)))

    def place(self, index: int | None = None, line: int | None = None) -> str:
        """The file, and the frame and the line where they are known."""
        frame = "" if index is None else f", frame {index}"
        return self.name + frame + ("" if line is None else f", line {line}")

    def error(self, message: str, index: int | None = None, line: int | None = None) -> PotfitError:
        """An error that starts with the place."""
        return PotfitError(f"{self.place(index, line)}: {message}")

    def cut_short(self, index: int, line: int | None = None, detail: str = "") -> None:
        """Raise because the file ends inside a frame, unless the user keeps the whole frames."""
        if not self.options.keep_whole_frames or index == 0:
            mend = "Copy the file again"
            if index:
                whole = counted(index, "whole frame")
                mend += f", or keep the {whole} with {spell_option('keep_whole_frames')}"
            place = self.place(index, line)
            raise CutOff(f"{place}: the file is cut off inside this frame{detail}. {mend}.")
        self.notes.append(f"cut off inside frame {index}, which is left out")

    def leave_out_unconverged(self, frames: list[int], why: str) -> None:
        """Remove and count the frames whose electronic steps did not converge."""
        if not frames:
            return
        found = f"{counted(len(frames), 'unconverged step')} ({why})"
        if self.options.keep_unconverged:
            self.notes.append(f"{found} kept as asked")
            return
        unconverged = set(frames)
        self.frames = [frame for frame in self.frames if frame.index not in unconverged]
        self.notes.append(f"{found} left out; {spell_option('keep_unconverged')} keeps them")

    def check_atom_count(self, count: int, index: int, line: int | None = None) -> None:
        """Refuse a header's atom count before anything is allocated for it."""
        if not 0 < count <= MOST_ATOMS:
            raise self.error(
                f"the header claims {count:,} atoms, but a frame has 1 to {MOST_ATOMS:,}. "
                "Fix the count.",
                index,
                line,
            )

    def require_unit(self, why: str) -> None:
        """Raise unless the energy unit is known, for formats that do not fix it."""
        if not (self.options.energy_unit or self.defaults.get("energy_unit")):
            raise self.error(
                f"{why}. Set {spell_option('energy_unit', 'UNIT')} to one of "
                f"{', '.join(ENERGY_UNITS)}; forces are then in that unit per length unit."
            )
