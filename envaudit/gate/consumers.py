"""The installed programs and libraries that the packages could break."""

from __future__ import annotations

import contextlib
import functools
import operator
import os
from collections.abc import Iterator
from dataclasses import dataclass, field

from ..audit.targets.files import binaries_in, installed_folders
from ..elf import ElfError, ElfFile
from .staging import Side, Stage


@dataclass
class Losses:
    """What some file may count on now, and would no longer get."""

    libraries: set[str] = field(default_factory=set)
    """The names whose library is gone, or lacks something."""
    symbols: set[str] = field(default_factory=set)
    """Those of programs, which their plugins use without naming a library."""


def losses(stage: Stage) -> Losses:
    """The libraries and symbols that the packages take away. An update that only adds has none."""
    found = Losses()
    covers = functools.cache(_covers)
    for name, old, new in dict.fromkeys(_replaced_files(stage)):
        if old.kind == "library" and not (new and covers(new, old)):
            found.libraries.add(name)
        elif old.kind == "program" and new:
            with contextlib.suppress(ElfError):
                found.symbols |= set(old.exports) - set(new.exports) - set(new.imports)
    return found


def consumers(stage: Stage, lost: Losses) -> tuple[str, ...]:
    """The files that stay, and that need a library with losses, directly or through others."""
    if not lost.libraries and not lost.symbols:
        return ()
    side = stage.after
    folders = [*installed_folders(side.linker), *(stage.python.sites if stage.python else ())]
    if not any(package.manager != "pip" for package in stage.transaction.replaces):
        folders = list(stage.python.sites) if stage.python else []
    files = list(filter(None, map(side.linker.readable, binaries_in(side.root, folders).files)))
    needers: dict[str, list[ElfFile]] = {}
    for elf in files:
        for name in elf.needed:
            needers.setdefault(os.path.basename(name), []).append(elf)
    affected, pending = set[str](), list(lost.libraries)
    while pending:
        for elf in needers.pop(pending.pop(), ()):
            affected.add(elf.path)
            pending += filter(None, [elf.soname, os.path.basename(elf.path)])
    affected.update(elf.path for elf in files if lost.symbols and _imports_any(elf, lost.symbols))
    return tuple(sorted(affected - stage.transaction.added.keys()))


def _replaced_files(stage: Stage) -> Iterator[tuple[str, ElfFile, ElfFile | None]]:
    """Each name that leads to another file than before, with the old file and the new."""
    before, after, changes = stage.before, stage.after, stage.transaction
    old_cache, new_cache = (
        {(e.name, e.machine, e.subfolder): e.path for e in s.cached[::-1]} for s in (before, after)
    )
    for key in old_cache.keys() | new_cache.keys():
        # A new copy for a hardware level outranks the plain one.
        old_path, new_path = old_cache.get(key) or old_cache.get((*key[:2], "")), new_cache.get(key)
        real = new_path and after.root.realpath(new_path)
        changed = old_path and (real != before.root.realpath(old_path) or real in changes.added)
        if changed and (old := before.linker.readable(old_path or "")):
            yield key[0], old, after.linker.readable(new_path) if new_path else None
    for path in (*changes.removed, *changes.added):
        if not (old := before.linker.readable(path) if _may_be_code(before, path) else None):
            continue
        folder, name = os.path.split(path)
        # Nothing asks for libz.so.1.2.13 by that name, so its successor is what its SONAME leads to.
        if old.soname and old.path == path and before.root.realpath(f"{folder}/{old.soname}") == path:
            name = old.soname
        yield name, old, after.linker.readable(f"{folder}/{name}")


def _may_be_code(side: Side, path: str) -> bool:
    return ".so" in os.path.basename(path) or bool((info := side.root.stat(path)) and info.st_mode & 0o111)


def _covers(new: ElfFile, old: ElfFile) -> bool:
    """Whether all that worked with the old library works with the new, given that the new one loads."""
    traits = operator.attrgetter("machine", "kind", "rpath", "wants_executable_stack")
    alike = traits(new) == traits(old)
    # An underlinked file may count on what the library used to bring along.
    if not alike or set(old.needed) - set(new.needed) or old.version_names - new.version_names:
        return False
    try:
        by_version: dict[str | None, list[str]] = {}
        for name, symbols in old.exports.items():
            for symbol in symbols:
                by_version.setdefault(symbol.version, []).append(name)
        return not any(new.exports.lacking(names, version) for version, names in by_version.items())
    except ElfError:
        return False


def _imports_any(elf: ElfFile, names: set[str]) -> bool:
    try:
        return elf.kind == "library" and any(
            names.intersection(group) for _, _, group in elf.required_names()
        )
    except ElfError:
        return False
