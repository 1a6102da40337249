"""The compressed payload of a package, read from front to back."""

from __future__ import annotations

import bz2
import gzip
import io
import lzma
from typing import IO

import zstandard

from ..store import BadArchiveError, Readable

LONGEST_READ = 16 << 20
_CHUNK = 1 << 20
# Fedora and SUSE pack with long-range matching. The decoder touches only as much of a window as it fills.
_LARGEST_WINDOW = 1 << 31


class Stream:
    """The decompressed bytes, within limits on the size of one read and of the whole."""

    def __init__(self, file: IO[bytes], packed_size: int, limit: int) -> None:
        self._source = _decompressed(io.BufferedReader(_Slice(file, packed_size), _CHUNK))
        self._limit, self._at = limit, 0

    def read(self, size: int) -> bytes:
        """Fewer bytes only at the end."""
        if not 0 <= size <= LONGEST_READ:
            raise BadArchiveError(f"it is damaged: a header claims to take {size:,} bytes")
        data = self._source.read(size)
        while len(data) < size and (more := self._source.read(size - len(data))):
            data += more
        self._at += len(data)
        # Headers and padding come on top of the contents, which the store counts.
        if self._at > 2 * self._limit + LONGEST_READ:
            raise BadArchiveError("it unpacks to far more than the files in it")
        return data

    def exactly(self, size: int) -> bytes:
        if len(data := self.read(size)) < size:
            raise BadArchiveError("it is cut short")
        return data

    def tell(self) -> int:
        return self._at

    def seekable(self) -> bool:
        return True

    def seek(self, position: int) -> int:
        if position < self._at:
            raise BadArchiveError("it is damaged: an entry has a negative size")
        while self._at < position:
            self.exactly(min(position - self._at, _CHUNK))
        return position

    def finish(self) -> None:
        """Read to the end, where the decompressor verifies its checksum."""
        while self.read(_CHUNK):
            pass


class _Slice(io.RawIOBase):
    """The next `size` bytes of a file."""

    def __init__(self, file: IO[bytes], size: int) -> None:
        self._file, self._left = file, size

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: memoryview) -> int:  # type: ignore[override]
        data = self._file.read(min(len(buffer), self._left))
        buffer[: len(data)] = data
        self._left -= len(data)
        return len(data)


def _decompressed(file: io.BufferedReader) -> Readable:
    start = file.peek(6)
    if start.startswith(b"\x1f\x8b"):
        return gzip.GzipFile(fileobj=file)
    if start.startswith(b"BZh"):
        return bz2.BZ2File(file)
    if start.startswith((b"\xfd7zXZ", b"\x5d\x00\x00")):
        return lzma.LZMAFile(file)
    if start.startswith(b"\x28\xb5\x2f\xfd"):
        decompressor = zstandard.ZstdDecompressor(max_window_size=_LARGEST_WINDOW)
        return decompressor.stream_reader(file, read_across_frames=True)
    return file
