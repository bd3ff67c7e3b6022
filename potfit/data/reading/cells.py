"""The cells of frames, also where a file gives them under a key of its own choice."""

import re

import numpy as np

from potfit.data import units
from potfit.data.options import parse_cell, parse_pbc
from potfit.data.reading.frames import Frame, Reading
from potfit.data.reading.keys import Keys, plain_spelling
from potfit.exceptions import PotfitError
from potfit.support.wording import counted, spell_option

# Keys that mean the vectors in rows, or the edges of a rectangular box.
_CELL_KEY = re.compile(
    r"(?:unit_?|sim(?:ulation)?_?)?(?:cells?|lattices?|box(?:es)?)"
    r"(?:_?(?:vectors?|vecs?|matrix|matrices))?|box_?(?:size|lengths?)"
)
_CELL_LIKE = re.compile(
    r"(?:^|_|super|unit|sim|simulation)(?:cell|lattice|box)(?!_(?:id|index|number|count)$)"
    r"|(?:^|_)(?:abc|latt?|alat|lat_?vecs?|l[xyz])(?:_|$)"
)
_NUMBER = r"[-+]?(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d+)?"
# A cell in free text: after a word for it, or as bare edges or vectors, as PLUMED writes them.
_IN_COMMENT = re.compile(
    rf"(?i:cell|lattice|box)\D{{0,20}}(?:{_NUMBER}[\s,x\[\]]+){{2}}{_NUMBER}"
    rf"|^(?:\d+\.\d+\s+){{2}}\d+\.\d+$|^(?:{_NUMBER}\s+){{8}}{_NUMBER}$"
)
_NO_CELL = np.zeros((3, 3))


def is_cell_like(key: str) -> bool:
    """Whether a key's name suggests that it describes the cell."""
    return _CELL_LIKE.search(plain_spelling(key)) is not None


def find_cells(reading: Reading, keys: Keys) -> None:
    """Give frames without a cell that of a key such as `cell`. Raise if one seems to be lost."""
    like = list(filter(is_cell_like, reading.keys(per_atom=False)))
    sure = [key for key in like if _CELL_KEY.fullmatch(plain_spelling(key))]
    settled = reading.options.cell is not None or reading.options.pbc is not None
    open_frames = 0
    for frame in reading.frames:
        if frame.cell is not None and frame.cell.any():
            continue
        held = {key: _numbers(frame.values[key]) for key in like if key in frame.values}
        fitting = [key for size in (9, 3) for key in sure if len(held.get(key, ())) == size]
        if fitting:
            numbers = held[fitting[0]]
            del frame.values[fitting[0]]
            if numbers.any():
                frame.cell = np.diag(numbers) if len(numbers) == 3 else numbers.reshape(3, 3)
        signs = [key for key, numbers in held.items() if numbers.any()]
        if frame.pbc is not None:
            open_frames += bool(signs) and not frame.pbc.any()
        elif frame.cell is None and not settled:
            _refuse_lost_cell(reading, frame, signs, keys)
    if open_frames and not settled:
        reading.notes.append(
            f"{counted(open_frames, 'frame')} with a key for a cell read as not periodic, as pbc "
            f"says; {spell_option('pbc', 'T')} overrules it"
        )


def take_cells(reading: Reading, length: float) -> tuple[np.ndarray, np.ndarray]:
    """Cells (frames, 3, 3) in Å and pbc (frames, 3). `length` is the positions' unit, in Å."""
    frames, options = reading.frames, reading.options
    if reading.cell_unit and not options.length_unit:
        try:
            length = units.length_factor(reading.cell_unit)
        except PotfitError as error:
            raise reading.error(f"the unit of the cell is unknown. {error}") from None
    fallback = None if options.cell is None else parse_cell(options.cell) / length
    given = [
        fallback if fallback is not None and (f.cell is None or not f.cell.any()) else f.cell
        for f in frames
    ]
    cells = np.array([_NO_CELL if cell is None else cell for cell in given], dtype=float)
    pbc = np.empty((len(frames), 3), dtype=bool)
    for slot, (frame, cell) in enumerate(zip(frames, given, strict=True)):
        pbc[slot] = cell is not None if frame.pbc is None or cell is not frame.cell else frame.pbc
    if options.pbc is not None:
        pbc[:] = parse_pbc(options.pbc)
    return cells.reshape(-1, 3, 3) * length, pbc


def _numbers(value: object) -> np.ndarray:
    """A value's numbers, flat; none for text that has none, and NaN for text that has some."""
    if isinstance(value, str):
        return np.full(len(re.findall(r"\d[.,]\d", value[:200])[:1]), np.nan)
    try:
        numbers = np.ravel(value)  # type: ignore[call-overload]
    except ValueError:
        return np.zeros(0)
    return numbers.astype(float) if numbers.dtype.kind in "fiu" else np.zeros(0)


def _refuse_lost_cell(reading: Reading, frame: Frame, signs: list[str], keys: Keys) -> None:
    comment = frame.values.get("comment")
    stresses = [key for key in keys.stress if np.nan_to_num(_numbers(frame.values.get(key))).any()]
    if signs:
        sign = f"{signs[0]!r} seems to describe one, in a form that potfit cannot be sure of"
    elif isinstance(comment, str) and _IN_COMMENT.search(comment[:500]):
        sign = "its comment line seems to hold one"
    elif stresses:
        sign = f"it has {stresses[0]!r}, which needs one"
    else:
        return
    raise reading.error(
        f"the frame has no cell, but {sign}. Give the nine components of the vectors as 'Lattice', "
        f"or one cell for all frames with {spell_option('cell', 'LIST')}. If the frame is a "
        f"molecule, set {spell_option('pbc', 'F')}.",
        frame.index,
        frame.line,
    )
