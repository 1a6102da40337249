"""An index of the installed programs and libraries, from which a hook learns quickly what has changed.

A package manager renames each file into place, which stamps its folder. So a folder whose time is the same
as in the index is not read again. The index is only a cache: one that is lost is built anew.
"""

from __future__ import annotations

import base64
import contextlib
import itertools
import json
import os
import time
import zlib
from array import array
from collections import deque
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from ..audit.targets.files import NOT_CODE, installed_folders, is_binary
from ..audit.targets.unowned import Search
from ..elf import ElfError, ElfFile
from ..files import write_atomically
from ..host.state import make_folder
from ..linker import Linker
from ..scenario import Scenario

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
    environments: list[str] = field(default_factory=list)
    """Those that the search for unowned software met."""
    complete: bool = False

    def binaries(self) -> dict[str, Binary]:
        return {path: binary for folder in self.folders.values() for path, binary in folder.binaries.items()}


def load_index(path: Path) -> Index:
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


@contextlib.contextmanager
def saving_index(index: Index, path: Path) -> Iterator[None]:
    """Write the index now, and put it in the old one's place once the block has saved its findings."""
    draft = path.with_suffix(".new")
    content = json.dumps({"format": _FORMAT, **vars(index)}, check_circular=False).encode()
    try:
        make_folder(path.parent)
        write_atomically(draft, content, 0o600)
    except OSError:
        # The findings matter more, and may still fit on the disk.
        yield
        raise
    yield
    draft.replace(path)


def refreshed(old: Index, linker: Linker, search: Search, deadline: float, *, every_file: bool) -> Index:
    """The index of the folders as they are now. Past the deadline, old unread ones are left for later."""
    root, new = linker.root, Index(made=time.time_ns(), complete=True)
    pending = deque((root.realpath(folder), 0) for folder in installed_folders(linker, search))
    while pending:
        path, depth = pending.popleft()
        if path in new.folders or path in NOT_CODE or not search.admits(path):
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
    new.environments = search.environments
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


class Impact:
    """What changed between two indexes, and which files that may have broken, the likeliest first."""

    def __init__(self, linker: Linker, old: Index, new: Index) -> None:
        self._linker, self._old, self._new = linker, old, new
        self._before, self.binaries = old.binaries(), new.binaries()
        self.users: dict[str, list[str]] = {}
        """For each name, the files that need it."""
        for path, binary in self.binaries.items():
            for name in binary.needed:
                self.users.setdefault(name, []).append(path)
        plain = Scenario(linker.root)
        new.winners = {name: linker.locate(name, plain) for name in self.users}
        altered = [path for path, binary in self.binaries.items() if self._before.get(path) != binary]
        self.changed = [p for p in altered if p in self._before or 0 < old.made < self.binaries[p].stamp]
        self.discovered = sorted(set(altered) - set(self.changed), key=lambda p: -self.binaries[p].stamp)
        """Those that were there before, but that the index reaches only now. The newest come first."""
        self.gone = [path for path, binary in self._before.items() if self.binaries.get(path) != binary]
        """Removed or replaced."""
        self.moved = {name for name, path in old.winners.items() if new.winners.get(name, path) != path}
        """The names that now lead to another file, or to none."""
        self.names = self.moved | {self._before[p].name for p in self.gone}
        self.names |= {self.binaries[path].name for path in self.changed}

    def likely_broken(self) -> list[str]:
        """The users of what a library has lost. Libraries take turns, so that none crowds another out."""
        return _round_robin(self._broken_users(name, old, new) for name, old, new in self._replaced())

    def affected(self) -> list[str]:
        """The changed files, and all that load them, the nearest first."""
        found = dict.fromkeys(
            _round_robin([self.changed, *(self.users.get(name, []) for name in sorted(self.names))])
        )
        pending, names = list(found), set(self.names)
        for path in pending:
            if (name := self.binaries[path].name) not in names:
                names.add(name)
                pending += self.users.get(name, ())
        return list(dict.fromkeys(pending))

    def with_users(self, paths: Iterable[str]) -> tuple[str, ...]:
        """The paths, and for each private library one chain of files that load it, to judge it in."""
        found: dict[str, None] = {}
        for start in paths:
            path = start
            while path not in found:
                found[path] = None
                name = self.binaries[path].name
                if self._new.winners.get(name) != path and (users := self.users.get(name)):
                    path = max(users, key=lambda user: len(os.path.commonpath([user, path])))
        return tuple(found)

    def _replaced(self) -> Iterator[tuple[str, str, str | None]]:
        """Each name, with the file that had it and the file that has it now."""
        for name in sorted(self.moved):
            if before := self._old.winners[name]:
                yield name, before, self._new.winners[name]
        replacements = {(os.path.dirname(path), self.binaries[path].name): path for path in self.changed}
        for path in self.gone:
            name = self._before[path].name
            if name in self.users and not (name in self.moved and self._old.winners[name] == path):
                yield name, path, replacements.get((os.path.dirname(path), name))

    def _broken_users(self, name: str, old: str, new: str | None) -> Iterator[str]:
        users = self.users.get(name, [])
        elf = self._linker.readable(new) if new else None
        if elf is None:
            yield from users
        elif old in self._old.interfaces:
            lost = checksums(self._old.interfaces[old]) - checksums(interface(elf))
            yield from (user for user in users if lost and self._wants(user, lost))

    def _wants(self, path: str, lost: set[int]) -> bool:
        try:
            groups = self._linker.elf(path).required_names()
        except ElfError:
            return True
        wanted = (name for version, _, names in groups for name in (version or "", *names))
        return not lost.isdisjoint(map(checksum, wanted))


def _round_robin(lists: Iterable[Iterable[str]]) -> list[str]:
    return list(dict.fromkeys(filter(None, itertools.chain(*itertools.zip_longest(*lists)))))
