"""The comment line of i-PI's XYZ files, which holds the cell and the units.

# CELL(abcABC): 8 10 12 90 90 60  Step: 0  Bead: 0 positions{atomic_unit}  cell{atomic_unit}
"""

import re

import numpy as np

from potfit.data.formats.numbers import parse_floats
from potfit.data.reading.frames import Frame, Reading
from potfit.support.wording import spell_option

_CELL = re.compile(r"CELL[(\[{](abcABC|H|GENH)[)\]}]:")
_UNIT = re.compile(r"\b(\w+)\{(\w*)\}")
_POSITIONS = ("positions", "x_centroid", "x_centroid_even", "x_centroid_odd")


def take_ipi_comment(comment: str, frame: Frame, reading: Reading) -> None:
    """If the line is i-PI's, give the frame its cell and the keys of its units."""
    if "CELL" not in comment or "Lattice=" in comment or not (match := _CELL.search(comment)):
        return
    size = 6 if match[1] == "abcABC" else 9
    try:
        frame.cell = _cell(match[1], parse_floats(comment[match.end() :].split()[:size], size))
    except ValueError as error:
        raise reading.error(f"in {match[0]} {error}", frame.index, frame.line) from None
    stated = dict(_UNIT.findall(comment, match.end()))
    cell_unit = stated.pop("cell", None)
    for quantity in stated.keys() - _POSITIONS:
        raise reading.error(
            f"the file holds i-PI's {quantity}, not positions. Name the file of positions; for "
            "labels, let i-PI write its format 'ase'.",
            frame.index,
            frame.line,
        )
    if stated and cell_unit is not None:
        # For i-PI, no unit and an automatic one are atomic units.
        for key, unit in (("length_unit", next(iter(stated.values()))), ("cell_unit", cell_unit)):
            frame.values[key] = "Bohr" if unit in ("", "automatic") else unit
    elif not reading.options.length_unit:
        raise reading.error(
            "i-PI's line does not name the units of both the positions and the cell. Add them, as "
            "in positions{angstrom} cell{angstrom}, or set "
            f"{spell_option('length_unit', 'UNIT')}.",
            frame.index,
            frame.line,
        )


def _cell(form: str, numbers: np.ndarray) -> np.ndarray:
    """(3, 3) with the vectors in rows. i-PI's own matrix H has them in columns."""
    if form != "abcABC":
        return numbers.reshape(3, 3).T if form == "H" else numbers.reshape(3, 3)
    from ase.geometry import cellpar_to_cell

    try:
        with np.errstate(all="ignore"):
            return cellpar_to_cell(numbers)
    except AssertionError:
        raise ValueError("the three angles belong to no cell. Mend them.") from None
