"""Unpacking a package or a layer within limits. No name from an archive is ever used as a path here."""

from __future__ import annotations

import contextlib
import io
import os
import struct
import tarfile
import tempfile
import threading
import zipfile
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import IO

from .compression import DAMAGE, decompressed
from .errors import AuditError
from .inputs import Readable, read_at_most
from .lazy import dataclass

MOST_FILES = 1_000_000
_CHUNK = 1 << 20
_PATH_MAX, _NAME_MAX = 4096, 255
LONGEST_READ = 16 << 20
# RuntimeError is what zipfile raises for an encrypted member or an unknown compression.
_DAMAGE = (*DAMAGE, OverflowError, RuntimeError, struct.error, tarfile.TarError, zipfile.BadZipFile)


class BadArchiveError(ValueError):
    """The message says what is wrong with the archive, without naming it."""


class SourcePackageError(BadArchiveError):
    """The file is a source package, which holds nothing to install."""


@dataclass(frozen=True, slots=True)
class Member:
    """A file or a symbolic link. Folders follow from what is in them."""

    path: str
    """Absolute and normalised."""
    content: Path | None = None
    link: str | None = None


class Store:
    """Numbered files in one folder, within a limit on their number and total size. Threads may share it."""

    def __init__(self, folder: Path, limit: int, unread: tuple[str, ...] = ()) -> None:
        """A file whose path begins with one of `unread` is given as a member without content."""
        folder.mkdir()
        self.limit, self._unread, self._lock = limit, unread, threading.Lock()
        self._folder, self._room, self._count = folder, limit, 0

    def reads(self, path: str) -> bool:
        return not path.startswith(self._unread)

    def expect(self, size: int) -> None:
        """Refuse what will not fit, before any of it is written."""
        check_size(size, self._room, self.limit)

    def file(self, name: str, source: Readable, size: int, mode: int) -> Member:
        path = clean_path(name)
        if not self.reads(path):
            self._admit()
            return Member(path)
        content = self._folder / str(self._admit(size))
        with open(content, "xb") as file:
            # Never set-user-ID, and never writable by others.
            os.fchmod(file.fileno(), 0o755 if mode & 0o111 else 0o644)
            while left := size - file.tell():
                if not (chunk := source.read(min(left, _CHUNK))):
                    raise BadArchiveError(f"it is cut short in {path}")
                file.write(chunk)
        return Member(path, content)

    def link(self, name: str, target: str) -> Member:
        path = self.entry(name)
        if not 0 < len(os.fsencode(target)) < _PATH_MAX or "\0" in target:
            raise BadArchiveError(f"the link {path} has no valid target")
        return Member(path, link=target)

    def alias(self, name: str, original: Member) -> Member:
        """A hard link."""
        return Member(self.entry(name), original.content, original.link)

    def entry(self, name: str) -> str:
        """Count an entry that has no content, such as a folder, and give its clean path."""
        self._admit()
        return clean_path(name)

    def _admit(self, size: int = 0) -> int:
        """Count one more member of this size, and give its number."""
        with self._lock:
            self.expect(size)
            self._room -= size
            self._count += 1
            if self._count > MOST_FILES:
                raise BadArchiveError(f"there are more than {MOST_FILES:,} files")
            return self._count


def check_size(size: int, room: int, limit: int) -> None:
    """Refuse a size above `room`, which is what is left of `limit`."""
    if size > room:
        gibibytes = f"{limit / (1 << 30):.3g} GiB"
        raise BadArchiveError(f"it unpacks to more than the limit of {gibibytes}, which --max-size sets")


@contextlib.contextmanager
def scratch_folder(env: Mapping[str, str]) -> Iterator[Path]:
    """A folder to unpack in, which is removed afterwards."""
    # /tmp is often in memory, and a GPU library unpacks to gigabytes.
    parent = "/var/tmp" if "TMPDIR" not in env and os.access("/var/tmp", os.W_OK) else None
    try:
        folder = tempfile.TemporaryDirectory(prefix="envaudit-unpacked-", dir=parent)
    except OSError as error:
        raise AuditError(f"cannot make a folder to unpack in: {error.strerror}") from error
    with folder as name:
        # Under sudo, canaries run as the user.
        os.chmod(name, 0o711)
        yield Path(os.path.realpath(name))


@contextlib.contextmanager
def explained(name: str) -> Iterator[None]:
    """Turn what goes wrong in reading the archive of this name into an `AuditError` with the cause."""
    try:
        yield
    except BadArchiveError as error:
        raise AuditError(f"{name}: {error}") from error
    except OSError as error:
        # The gzip and bzip2 readers raise it too, with no number.
        reason = error.strerror or f"it is damaged: {error}"
        other = f" ({error.filename})" if error.filename not in (None, name) else ""
        raise AuditError(f"{name}: {reason}{other}") from error
    except _DAMAGE as error:
        raise AuditError(f"{name}: it is damaged or cut short: {error}") from error


def clean_path(name: str) -> str:
    parts = [part for part in name.split("/") if part not in ("", ".")]
    if ".." in parts:
        raise BadArchiveError(f"the name {name} leads out of its folder")
    too_long = len(name) >= _PATH_MAX or any(len(os.fsencode(part)) > _NAME_MAX for part in parts)
    if not parts or too_long or "\0" in name:
        raise BadArchiveError(f"{name[:200]!r} is not a valid file name")
    return "/" + "/".join(parts)


class Stream:
    """A compressed payload, read from front to back within limits on one read and on the whole."""

    def __init__(self, file: IO[bytes], packed_size: int, limit: int) -> None:
        self._source = decompressed(io.BufferedReader(_Slice(file, packed_size), _CHUNK))
        self._limit, self._at = limit, 0

    def read(self, size: int) -> bytes:
        """Fewer bytes only at the end."""
        if not 0 <= size <= LONGEST_READ:
            raise BadArchiveError(f"it is damaged: a header claims to take {size:,} bytes")
        data = read_at_most(self._source, size)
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
