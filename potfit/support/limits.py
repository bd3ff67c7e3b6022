"""The limits on input. docs/limits.md states each of them; they lie above real use."""

from potfit.exceptions import PotfitError

# Files of data.
LONGEST_LINE = 64 * 2**20  # Bytes. A line of DeePMD's coord.raw holds a whole frame.
MOST_ATOMS = 10_000_000  # In a frame.
MOST_COLUMNS = 100_000  # In an atom's line.
LONGEST_WORD = 1000  # Characters of an atom's text in one column.
MOST_FIELDS = 1000  # Different names in a data set, for its frames and for its atoms.
LARGEST_LABEL = 1e15
FARTHEST = 1e7  # Å, of a position or a cell.
MOST_ARRAY_BYTES = 16 * 2**30  # Of one array that is read whole, as its file declares it.
MOST_UNPACKED_BYTES = 64 * 2**30  # Of all members of a zip or tar archive.
MOST_ARCHIVE_MEMBERS = 1_000_000
# Unpacked bytes for each byte stored, where more than `FREELY_UNPACKED_BYTES` come out.
MOST_COMPRESSION, FREELY_UNPACKED_BYTES = 2000, 64 * 2**20
MOST_NEIGHBORS = 10_000  # Of an atom, within the cutoff.

MOST_MESH_POINTS = 2**27  # Of a long-ranged sum: a cube of about 280 Å.
MOST_PROPERTY_ATOMS = 1000  # Of a structure for `properties` or `grow`.
MOST_STARTS = 100  # Structures that `grow` starts from.
MOST_LABELS = 100_000  # In its budget.
MOST_STATES = 64  # Different pairs of a total charge and a spin.

# Settings, and lists of files.
LONGEST_YAML = 4_000_000  # Characters.
DEEPEST_NESTING = 20  # Of lists and mappings.
MOST_YAML_VALUES = 100_000  # With every alias written out.
MOST_CHANNELS = 512
MOST_LAYERS = 8
MOST_MEMBERS = 64  # Of an ensemble.
MOST_PACKS = 4096  # In a batch, and also its micro-batches.
MOST_BASIS_FUNCTIONS = 20_000  # Of ace, for each element.
MOST_SHAPES = 32  # Of batches.
MOST_EPOCHS = 1_000_000
LARGEST_COUNT = 2**31 - 1  # Steps are counted in 32 bits.


def require_within(count: float, limit: float, what: str, remedy: str) -> None:
    """Raise if `count` is above `limit`.

    Args:
        what: The place and what is counted, such as "POSCAR, line 7: the number of atoms".
        remedy: A whole sentence.
    """
    if count > limit:
        raise PotfitError(f"{what} is {count:,}, but the limit is {limit:,}. {remedy}")
