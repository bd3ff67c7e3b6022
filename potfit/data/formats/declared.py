"""Arrays whose size a header declares. Each ValueError is worded for the user."""

import math
from typing import IO

import numpy as np

from potfit.support.limits import MOST_ARRAY_BYTES, MOST_COMPRESSION

# An array this small, in bytes, may compress without bound.
_SMALL = 1 << 20


def check_declared(name: str, shape: tuple[int, ...], dtype: np.dtype, stored: int) -> None:
    """Refuse an array before memory is taken for it. `stored` is its size in the file, in bytes."""
    # An empty axis must not hide the length of another, which a reader would loop over.
    size = math.prod(max(1, length) for length in shape) * max(1, dtype.itemsize)
    if size > MOST_COMPRESSION * stored + _SMALL:
        raise ValueError(
            f"{name} claims the shape {shape}, but holds no such data. Write the file again."
        )
    if size > MOST_ARRAY_BYTES:
        raise ValueError(
            f"{name} has {size:,} bytes, but the limit is {MOST_ARRAY_BYTES:,}. Split the file."
        )


def read_npy(file: IO[bytes], name: str, size: int, stored: int) -> np.ndarray:
    """The array of a .npy file of `size` bytes, which take `stored` bytes when compressed."""
    try:
        first = np.lib.format.read_magic(file) == (1, 0)
        reader = (
            np.lib.format.read_array_header_1_0 if first else np.lib.format.read_array_header_2_0
        )
        shape, _, dtype = reader(file)
    except Exception as error:
        # The header is Python source, so that any error of a parser can come from it.
        raise ValueError(f"{name} is damaged ({error}). Copy the file again.") from None
    if dtype.hasobject:
        raise ValueError(
            f"{name!r} is a pickle, which could run code and is never loaded. Save the file "
            "without it, or with arrays of numbers and text only."
        )
    check_declared(name, shape, dtype, stored)
    if math.prod(shape) * dtype.itemsize != size - file.tell() or min(shape, default=0) < 0:
        raise ValueError(
            f"{name} claims the shape {shape}, but holds {size - file.tell():,} bytes of {dtype}. "
            "Copy the file again."
        )
    file.seek(0)
    return np.lib.format.read_array(file, allow_pickle=False)
