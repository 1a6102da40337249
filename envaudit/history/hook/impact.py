"""Which files a transaction may have broken, the likeliest first."""

from __future__ import annotations

import itertools
import os
from collections.abc import Iterable, Iterator

from ...elf import ElfError
from ...linker import Linker
from ...scenario import Scenario
from .index import Index, checksum, checksums, interface


class Impact:
    """What changed between two indexes, and which files that can affect."""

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
