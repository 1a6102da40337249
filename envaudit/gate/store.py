"""Where the contents of packages are unpacked. No name from an archive is ever used as a path here."""

from __future__ import annotations

import os
from dataclasses import dataclass
from pathlib import Path
from typing import Protocol

MOST_FILES = 1_000_000
_CHUNK = 1 << 20
_PATH_MAX, _NAME_MAX = 4096, 255


class BadArchiveError(ValueError):
    """The message says what is wrong with the package, without naming it."""


class SourcePackageError(BadArchiveError):
    """The file is a source package, which holds nothing to install."""


class Readable(Protocol):
    def read(self, size: int, /) -> bytes: ...


@dataclass(frozen=True, slots=True)
class Member:
    """A file or a symbolic link. Folders follow from what is in them."""

    path: str
    """Absolute and normalised."""
    content: Path | None = None
    link: str | None = None


class Store:
    """Numbered files in one folder, within a limit on their number and total size."""

    def __init__(self, folder: Path, limit: int) -> None:
        folder.mkdir()
        self.limit = limit
        self._folder, self._room, self._count = folder, limit, 0

    def expect(self, size: int) -> None:
        """Refuse what will not fit, before any of it is written."""
        if size > self._room:
            limit = f"{self.limit / (1 << 30):.3g} GiB"
            raise BadArchiveError(f"it unpacks to more than the limit of {limit}, which --max-size sets")

    def file(self, name: str, source: Readable, size: int, mode: int) -> Member:
        path = self._admit(name)
        self.expect(size)
        self._room -= size
        content = self._folder / str(self._count)
        with open(content, "xb") as file:
            # Never set-user-ID, and never writable by others.
            os.fchmod(file.fileno(), 0o755 if mode & 0o111 else 0o644)
            while left := size - file.tell():
                if not (chunk := source.read(min(left, _CHUNK))):
                    raise BadArchiveError(f"it is cut short in {path}")
                file.write(chunk)
        return Member(path, content)

    def link(self, name: str, target: str) -> Member:
        path = self._admit(name)
        if not 0 < len(os.fsencode(target)) < _PATH_MAX or "\0" in target:
            raise BadArchiveError(f"the link {path} has no valid target")
        return Member(path, link=target)

    def alias(self, name: str, original: Member) -> Member:
        """A hard link."""
        return Member(self._admit(name), original.content, original.link)

    def _admit(self, name: str) -> str:
        self._count += 1
        if self._count > MOST_FILES:
            raise BadArchiveError(f"there are more than {MOST_FILES:,} files")
        return clean_path(name)


def clean_path(name: str) -> str:
    parts = [part for part in name.split("/") if part not in ("", ".")]
    if ".." in parts:
        raise BadArchiveError(f"the name {name} leads out of its folder")
    too_long = len(name) >= _PATH_MAX or any(len(os.fsencode(part)) > _NAME_MAX for part in parts)
    if not parts or too_long or "\0" in name:
        raise BadArchiveError(f"{name[:200]!r} is not a valid file name")
    return "/" + "/".join(parts)
