"""An index of the installed programs and libraries, from which a hook learns quickly what has changed.

A package manager renames each file into place, which stamps its folder. So a folder whose time is the same
as in the index is not read again. The index is only a cache: one that is lost is built anew.
"""

from __future__ import annotations

import base64
import json
import os
import time
import zlib
from array import array
from collections import deque
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from ...audit.targets.files import NOT_CODE, installed_folders, is_binary
from ...elf import ElfError, ElfFile
from ...files import write_atomically
from ...linker import Linker

_FORMAT = 1
# The folders down to here hold what the loader finds by name, and are read however short the time.
_ALWAYS_DEPTH = 2


class Binary(NamedTuple):
    stamp: int
    """When its inode last changed, which no package manager can set back."""
    name: str
    """Its SONAME, or else its file's name."""
    needed: list[str]


class Folder(NamedTuple):
    stamp: int
    folders: list[str]
    binaries: dict[str, Binary]


@dataclass
class Index:
    made: int = 0
    """In nanoseconds. Zero for an index that was never made."""
    folders: dict[str, Folder] = field(default_factory=dict)
    winners: dict[str, str | None] = field(default_factory=dict)
    """For each name that some file needs, the copy that an ordinary program gets."""
    interfaces: dict[str, str] = field(default_factory=dict)
    """What `interface` gave for each library that has been examined."""
    due: list[str] = field(default_factory=list)
    """The files that a transaction may have broken, and for which there was no time."""
    unseen: list[str] = field(default_factory=list)
    """Those that have never been examined."""
    complete: bool = False

    def binaries(self) -> dict[str, Binary]:
        return {path: binary for folder in self.folders.values() for path, binary in folder.binaries.items()}


def load(path: Path) -> Index:
    try:
        saved = json.loads(path.read_bytes())
        if saved.pop("format") != _FORMAT:
            return Index()
        saved["folders"] = {
            name: Folder(stamp, folders, {file: Binary(*row) for file, row in binaries.items()})
            for name, (stamp, folders, binaries) in saved["folders"].items()
        }
        return Index(**saved)
    except (OSError, ValueError, TypeError, KeyError, AttributeError):
        return Index()


def save(index: Index, path: Path) -> None:
    write_atomically(path, json.dumps({"format": _FORMAT, **vars(index)}).encode(), 0o600)


def refreshed(old: Index, linker: Linker, deadline: float, *, every_file: bool) -> Index:
    """The folders as they are now. Past the deadline, old ones that were never read are left for later."""
    root, new = linker.root, Index(made=time.time_ns(), complete=True)
    pending = deque((root.realpath(folder), 0) for folder in installed_folders(linker))
    while pending:
        path, depth = pending.popleft()
        if path in new.folders or path in NOT_CODE:
            continue
        try:
            stamp, known = os.lstat(root.locate(path)).st_ctime_ns, old.folders.get(path)
            can_wait = known is None and depth > _ALWAYS_DEPTH and not 0 < old.made < stamp
            if can_wait and time.monotonic() > deadline:
                new.complete = False
                continue
            same = known is not None and known.stamp == stamp and not every_file
            folder = known if known and same else _read(linker, path, stamp, known)
        except OSError:
            continue
        new.folders[path] = folder
        pending.extend((f"{path}/{name}", depth + 1) for name in folder.folders)
    return new


def _read(linker: Linker, path: str, stamp: int, known: Folder | None) -> Folder:
    folder = Folder(stamp, [], {})
    with os.scandir(linker.root.locate(path)) as entries:
        for entry in entries:
            if entry.is_dir(follow_symlinks=False):
                folder.folders.append(entry.name)
            elif not entry.is_symlink():
                file = f"{path}/{entry.name}"
                if binary := _binary(linker, file, entry, known.binaries.get(file) if known else None):
                    folder.binaries[file] = binary
    return folder


def _binary(linker: Linker, path: str, entry: os.DirEntry[str], known: Binary | None) -> Binary | None:
    try:
        status = entry.stat(follow_symlinks=False)
        if known and known.stamp == status.st_ctime_ns:
            return known
        if not is_binary(linker.root, path, status.st_mode):
            return None
    except OSError:
        return None
    elf = linker.readable(path)
    name = (elf and elf.soname) or entry.name
    return Binary(status.st_ctime_ns, name, [os.path.basename(each) for each in elf.needed] if elf else [])


def interface(elf: ElfFile | None) -> str:
    """A checksum for each symbol and version that a library offers, and each library that it brings along."""
    try:
        names = [*elf.exports, *elf.versions_defined, *elf.needed] if elf else []
    except ElfError:
        names = []
    return base64.b64encode(array("I", map(checksum, names)).tobytes()).decode()


def checksums(packed: str) -> set[int]:
    return set(array("I", base64.b64decode(packed)))


def checksum(name: str) -> int:
    return zlib.crc32(name.encode("utf-8", "surrogateescape"))
