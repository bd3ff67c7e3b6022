"""Opening files that may be compressed, in any of the encodings that editors save."""

import bz2
import contextlib
import gzip
import io
import lzma
import shutil
import tempfile
import zlib
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import IO, Any

import chardet

from potfit.exceptions import PotfitError
from potfit.support import limits
from potfit.support.destinations import note_input

COMPRESSIONS: dict[str, tuple[bytes, Callable[..., Any]]] = {
    ".gz": (b"\x1f\x8b", gzip.open),
    ".bz2": (b"BZh", bz2.open),
    ".xz": (b"\xfd7zXZ\x00", lzma.open),
}
_ENCODINGS = ("utf-8", "utf-8-sig", "utf-16", "cp1252")
_HEAD_BYTES = 65536


def open_binary(path: Path) -> IO[bytes]:
    """The file's bytes, decompressed if its first bytes say that it is compressed."""
    decompress = _decompressor(path)
    return decompress(path, "rb") if decompress else path.open("rb")


def find_plain_or_compressed(path: Path) -> Path | None:
    """`path` if it is a file, or else the file with a compression's suffix added to it."""
    candidates = (path.with_name(path.name + suffix) for suffix in ("", *COMPRESSIONS))
    return next((candidate for candidate in candidates if candidate.is_file()), None)


def open_text(path: Path) -> IO[str]:
    """The file's text, with any line ending turned into a line feed."""
    note_input(path)
    return _as_text(_open_limited(path, is_text=True), _first_bytes(path))


def check_unpacked_size(name: str, unpacked: int, stored: int) -> None:
    """Refuse a compressed file or an archive that unpacks to more than any data would."""
    allowed = max(limits.FREELY_UNPACKED_BYTES, limits.MOST_COMPRESSION * stored)
    if unpacked > (limit := min(allowed, limits.MOST_UNPACKED_BYTES)):
        raise PotfitError(
            f"{name}: the file unpacks to more than {limit:,} bytes, the limit for a file of "
            f"{stored:,} bytes. If it is sound, unpack it yourself and read the result."
        )


def _open_limited(path: Path, *, is_text: bool) -> IO[bytes]:
    return io.BufferedReader(_Limited(path, is_text), 1 << 16)


class _Limited(io.RawIOBase):
    """A file's plain bytes, up to the limits on its unpacked size and on the length of a line."""

    def __init__(self, path: Path, is_text: bool) -> None:
        self._name, self._is_text = str(path), is_text
        self._unpacked = self._line_length = self._line_breaks = 0
        self._file: Any = io.BytesIO()  # `close` is called also if the next lines fail.
        self._stored = path.stat().st_size if _decompressor(path) else None
        self._file = open_binary(path)

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        try:
            piece = self._file.read1(min(len(buffer), 1 << 16))
        except (OSError, zlib.error, lzma.LZMAError) as error:
            raise PotfitError(
                f"{self._place()}: cannot be read beyond here ({error}). Copy the file again."
            ) from None
        self._unpacked += len(piece)
        if self._stored is not None:
            check_unpacked_size(self._name, self._unpacked, self._stored)
        if self._is_text:
            end = max(piece.rfind(b"\n"), piece.rfind(b"\r"))
            self._line_length = len(piece) + (self._line_length if end < 0 else -end - 1)
            self._line_breaks += piece.count(b"\n")
        if self._line_length > limits.LONGEST_LINE:
            raise PotfitError(
                f"{self._place()}: the line is longer than the limit of {limits.LONGEST_LINE:,} "
                "bytes. Check that this is the right file, and that it has line breaks."
            )
        buffer[: len(piece)] = piece
        return len(piece)

    def close(self) -> None:
        self._file.close()
        super().close()

    def _place(self) -> str:
        within = f"line {self._line_breaks + 1}" if self._is_text else f"byte {self._unpacked}"
        return f"{self._name}, {within}"


def read_head(path: Path) -> tuple[bytes, str]:
    """The start of a file, as bytes and as text."""
    head = _first_bytes(path)
    return head, _as_text(io.BytesIO(head), head).read()


def _first_bytes(path: Path) -> bytes:
    head = b""
    with open_binary(path) as file, contextlib.suppress(EOFError):
        while len(head) < _HEAD_BYTES and (piece := file.read1(_HEAD_BYTES)):  # type: ignore[attr-defined]
            head += piece
    return head


@contextlib.contextmanager
def uncompressed(path: Path) -> Iterator[Path]:
    """A path to the file's plain bytes, for libraries that open files themselves."""
    if not _decompressor(path):
        yield path
        return
    with tempfile.TemporaryDirectory() as folder:
        plain = Path(folder) / path.stem
        with _open_limited(path, is_text=False) as source, plain.open("wb") as target:
            shutil.copyfileobj(source, target)
        yield plain


def salvage(path: Path, target: Path) -> None:
    """Write the whole lines of a compressed file that is cut off."""
    whole = 0
    with _open_limited(path, is_text=True) as source, target.open("wb") as plain:
        with contextlib.suppress(EOFError):
            while piece := source.read1(1 << 16):  # type: ignore[attr-defined]
                if b"\n" in piece:
                    whole = plain.tell() + piece.rindex(b"\n") + 1
                plain.write(piece)
        plain.truncate(whole)


def _decompressor(path: Path) -> Callable[..., Any] | None:
    with path.open("rb") as file:
        start = file.read(6)
    return next(
        (opener for magic, opener in COMPRESSIONS.values() if start.startswith(magic)), None
    )


def _as_text(stream: IO[bytes], head: bytes) -> IO[str]:
    found = chardet.detect(head, include_encodings=_ENCODINGS, no_match_encoding="utf-8")
    return io.TextIOWrapper(stream, found["encoding"], errors="replace")
