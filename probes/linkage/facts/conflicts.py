"""Conflicts in a process that loads: two copies of one library, and variables that have changed size."""

from __future__ import annotations

import functools
import itertools
import os
import re
from collections.abc import Iterator

from envaudit.toolkit import (
    Binding,
    ElfError,
    ElfFile,
    Loaded,
    Process,
    Symbol,
    dataclass,
    family,
    is_bundled,
    look_up,
    without_hash,
)

from .cases import Case

_CHUNK = 1 << 20
# What tells builds of one release apart, and what tells releases apart where no separator does.
_BUILD = r"[-_](?:r|mt|serial|openmpi|mpich)"
_VARIANT = re.compile(rf"\d*(?:{_BUILD})?$")


@dataclass(frozen=True, slots=True)
class Duplicate:
    case: Case
    winner: Loaded
    loser: Loaded
    captures: tuple[Binding, ...]
    """The references that were meant for the loser, and went to the winner."""

    @property
    def name(self) -> str:
        return family(self.winner.elf.soname or self.winner.path)

    @property
    def alarming(self) -> bool:
        """Whether symbols are captured, unless that needs a driver which the target may never open."""
        optional = self.case.kind in ("stack", "later") and not (self.case.edge and self.case.edge.required)
        chosen = self.winner.role == "preload" or self.case.target.kind == "host"
        return bool(self.captures) and (chosen or not optional)


@dataclass(frozen=True, slots=True)
class Resized:
    """A library's variable that has outgrown the copy which a program holds."""

    case: Case
    program: str
    copy: Symbol
    provider: Loaded
    size: int


def resized_in(case: Case) -> Iterator[Resized]:
    """The variables that have grown. Like the loader, it lets one shrink."""
    if not (case.starts and (program := case.process.program)):
        return
    scope = [obj for obj in case.process.global_scope if obj is not program]
    try:
        for copy in program.elf.copied:
            if (found := look_up(scope, copy.name, copy.version)) and found[1].size > copy.size:
                yield Resized(case, program.path, copy, found[0], found[1].size)
    except ElfError:
        return


def duplicates_in(case: Case) -> Iterator[Duplicate]:
    objects = case.process.objects
    if len(set(map(_family, objects))) == len(objects):
        return
    if case.kind == "library":
        # The ordinary program is only a stand-in, and the file may be a spare copy of one of its libraries.
        objects = tuple(obj for obj in objects if obj.batch.open or _family(obj) != _family(case.objects[0]))
    own = set(case.objects)
    libraries = sorted((obj for obj in objects if obj.role != "program"), key=_family)
    for _, members in itertools.groupby(libraries, _family):
        for pair in itertools.combinations(members, 2):
            try:
                if own.intersection(pair) and (found := _conflict(case, *pair)):
                    yield found
            except ElfError:
                continue


def _family(obj: Loaded) -> str:
    # A file with no SONAME is a module or a plugin, and those share names by chance.
    soname = obj.elf.soname
    return _without_variant(soname) if soname and soname.startswith("lib") else obj.path


@functools.lru_cache(1 << 14)
def _without_variant(soname: str) -> str:
    return _VARIANT.sub("", family(soname))


@functools.lru_cache(1024)
def _are_one_library(first: ElfFile, second: ElfFile) -> bool:
    """Where names differ, exports decide: libpng12 is a libpng16, but NSS's libssl3 is no OpenSSL."""
    if family(first.soname or "") == family(second.soname or ""):
        return True
    few, many = sorted((first.exports, second.exports), key=len)
    return 2 * sum(name in many for name in few) > len(few)


def _conflict(case: Case, first: Loaded, second: Loaded) -> Duplicate | None:
    if identical(first.elf, second.elf) or not _are_one_library(first.elf, second.elf):
        return None
    # Wheels rename their copies, though not always the SONAME.
    bundled = any(is_bundled(os.path.basename(obj.path)) for obj in (first, second))
    renamed = (bundled or first.elf.soname != second.elf.soname) and _abi(first.elf) == _abi(second.elf)
    for winner, loser in ((first, second), (second, first)):
        needing = (obj for obj in case.process.objects if loser in obj.needs.values())
        users = [obj for obj in needing if winner not in obj.needs.values()]
        meant = {user: _meant_for(case.process, user, loser) for user in (*users, loser)}
        captures = tuple(b for bindings in meant.values() for b in bindings if b.provider is winner)
        # A user that gets everything from either of two such copies is well served.
        mixed = any({winner, loser} <= {binding.provider for binding in meant[user]} for user in users)
        if captures and (mixed or not renamed):
            return Duplicate(case, winner, loser, captures)
    worth_a_note = first.elf.soname == second.elf.soname and not bundled and case.target.kind != "folder"
    return Duplicate(case, first, second, ()) if worth_a_note else None


def _meant_for(process: Process, user: Loaded, library: Loaded) -> list[Binding]:
    """The user's bindings of the library's exports, less C++'s inline code, which any copy may supply."""
    bindings = (process.binding(user, name) for name in _asked_of(user.elf, library.elf))
    return [b for b in bindings if b.definition and b.definition.binding == "global"]


@functools.lru_cache(1024)
def _asked_of(user: ElfFile, library: ElfFile) -> list[str]:
    """The library's exports that the user refers to. The same two meet in each module of a package."""
    return [name for name in user.referenced if name in library.exports]


def _abi(elf: ElfFile) -> str:
    name, _, version = without_hash(elf.soname or "").partition(".so")
    return re.sub(rf"{_BUILD}(?=$|-)", "", name) + version.lstrip(".").partition(".")[0]


@functools.lru_cache(1024)
def identical(first: ElfFile, second: ElfFile) -> bool:
    """Byte for byte, or the same build after a tool has changed its RPATH or stripped it."""
    if first.build_id and second.build_id:
        return first.build_id == second.build_id
    pieces = ((at, min(_CHUNK, first.size - at)) for at in range(0, first.size, _CHUNK))
    return first.size == second.size and all(first.read(*piece) == second.read(*piece) for piece in pieces)
