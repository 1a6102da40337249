"""Finding a library by name (elf/dl-load.c), with a record of every place that was tried."""

from __future__ import annotations

import errno
import os
import re
from collections.abc import Iterable, Iterator

from ..elf import ElfError, ElfFile
from ..elf.header import ET_EXEC
from ..lazy import dataclass
from ..scenario import split_list
from .cache import Cache, Entry
from .loader import Cpu, Files, Loader
from .records import Attempt, Loaded, Place, Result, Search, Source

_TOKEN = re.compile(r"\$(?:(ORIGIN|LIB|PLATFORM)(?!\w)|\{(ORIGIN|LIB|PLATFORM)\})", re.ASCII)
_ABSENT = {*map(os.strerror, (errno.ENOENT, errno.ENOTDIR, errno.ENAMETOOLONG)), "embedded null byte"}
_DENIED, _LOOP = os.strerror(errno.EACCES), os.strerror(errno.ELOOP)
_BY_PATH = Place("path")


@dataclass(frozen=True, slots=True)
class Setting:
    """All that a search depends on, apart from who asks."""

    loader: Loader
    cpu: Cpu
    library_path: str
    program_folder: str | None
    """`$ORIGIN` for `library_path`."""
    cwd: str
    supposed: tuple[str, str] | None = None
    """A name, and the file that it is taken to lead to."""


class Searcher:
    """The searches of all processes that share a setting. Each is made once."""

    def __init__(self, files: Files, cache: Cache, setting: Setting) -> None:
        self.loader, self.cpu = setting.loader, setting.cpu
        self._files, self._cache, self._cwd = files, cache, setting.cwd
        self._supposed = dict([setting.supposed] if setting.supposed else [])
        self._subfolders = self.cpu.subfolders(self.loader)
        entries = split_list("LD_LIBRARY_PATH", setting.library_path)
        self._library_path = self._places("LD_LIBRARY_PATH", entries, None, setting.program_folder)
        self._defaults = tuple(Place("default", folder) for folder in self.loader.folders)
        self._cache_place = Place("cache", self.loader.cache_path)
        self.well_built: set[ElfFile] = set()
        """The files that are known to suit this loader and processor."""
        self._own_places: dict[str, tuple[Place, ...]] = {}
        self._folders: dict[str, tuple[str, ...]] = {}
        self._judged: dict[str, tuple[Result, str, ElfFile | None]] = {}
        self._searches: dict[object, Search] = {}
        self._candidates: dict[object, tuple[Attempt, ...]] = {}

    def own_places(self, elf: ElfFile, opened_as: str) -> tuple[Place, ...]:
        """The file's RUNPATH, or else its RPATH."""
        if (places := self._own_places.get(opened_as)) is None:
            source: Source = "runpath" if elf.has_runpath else "rpath"
            places = self._places(source, elf.runpath or elf.rpath, elf.path, os.path.dirname(opened_as))
            self._own_places[opened_as] = places
        return places

    def expand(self, text: str, origin: str | None) -> str | None:
        """The text with its tokens replaced. None if it needs an `$ORIGIN` and there is none."""
        if "$" not in text:
            return text
        values = {"ORIGIN": origin or "\0", "LIB": self.loader.lib, "PLATFORM": self.cpu.platform}
        expanded = _TOKEN.sub(lambda token: values[token[1] or token[2]], text)
        return None if "\0" in expanded else expanded

    def find(self, name: str, requester: Loaded | None) -> Search:
        if (search := self._searches.get(key := _key(name, requester))) is None:
            attempts, found = [], None
            for attempt, found in self._walk(name, requester):
                attempts.append(attempt)
                if found or attempt.result == "bad-file":
                    break
            search = self._searches[key] = Search(name, tuple(attempts), found)
        return search

    def candidates(self, name: str, requester: Loaded | None) -> tuple[Attempt, ...]:
        """The search carried on to the last place, to show the copies that lose."""
        if (known := self._candidates.get(key := _key(name, requester))) is None:
            attempts, ended = [], False
            for attempt, found in self._walk(name, requester):
                attempts.append(attempt._replace(result="hidden") if found and ended else attempt)
                ended = ended or attempt.result in ("found", "bad-file")
            known = self._candidates[key] = tuple(attempts)
        return known

    def judge(self, path: str) -> tuple[Result, str, ElfFile | None]:
        """What the loader makes of a candidate (`open_verify`, `_dl_map_object_from_fd`)."""
        if (known := self._judged.get(path)) is None:
            known = self._judged[path] = self._judge(self._files.get(path))
        return known

    def _walk(self, name: str, requester: Loaded | None) -> Iterator[tuple[Attempt, ElfFile | None]]:
        if "/" in name or name in self._supposed:
            yield self._try(_BY_PATH, os.path.join(self._cwd, self._supposed.get(name, name)))
            return
        runpath = requester is not None and requester.elf.has_runpath
        defaults = requester is None or "nodeflib" not in requester.elf.flags
        if requester and not runpath:
            yield from self._along(requester.rpaths, name)
        yield from self._along(self._library_path, name)
        if requester and runpath:
            yield from self._along(self.own_places(requester.elf, requester.opened_as), name)
        entry = self._best_entry(name)
        if entry is None:
            yield Attempt(self._cache_place, None, "absent", "no entry"), None
        elif defaults or not entry.path.startswith(tuple(folder + "/" for folder in self.loader.folders)):
            yield self._try(self._cache_place, entry.path)
        else:
            yield Attempt(self._cache_place, entry.path, "excluded", "NODEFLIB rules out this folder"), None
        if defaults:
            yield from self._along(self._defaults, name)

    def _along(self, places: Iterable[Place], name: str) -> Iterator[tuple[Attempt, ElfFile | None]]:
        abandoned = None
        for place in places:
            if abandoned == (place.source, place.owner):
                continue
            for folder in self._with_subfolders(place.folder):
                attempt, found = self._try(place, f"{folder}/{name}")
                yield attempt, found
            # Any error but "not found" and "denied" makes the loader give up the rest of that one list.
            if attempt.detail == _LOOP and self._files.root.is_dir(place.folder):
                abandoned = (place.source, place.owner)

    def _try(self, place: Place, path: str) -> tuple[Attempt, ElfFile | None]:
        result, detail, found = self.judge(path)
        return Attempt(place, path, result, detail), found

    def _judge(self, elf: ElfFile | ElfError) -> tuple[Result, str, ElfFile | None]:
        if isinstance(elf, ElfError):
            if elf.reason in _ABSENT:
                return "absent", "", None
            return "unreadable" if elf.reason in (_DENIED, _LOOP) else "bad-file", elf.reason, None
        if elf.bits == self.loader.elf.bits and not elf.header.standard:
            return "bad-file", "damaged: the ELF header has an unknown version or stray bytes", None
        if (elf.machine, elf.bits) != (self.loader.machine, self.loader.elf.bits):
            return "wrong-class", f"built for {elf.machine}, not {self.loader.machine}", None
        if elf.header.os_abi not in (0, 3):
            return "bad-file", "built for another operating system", None
        # Until 2.30 a position-independent program could be loaded as a library.
        program = elf.header.type == ET_EXEC or ("pie" in elf.flags and self.loader.version >= (2, 30))
        if program or elf.kind in ("object", "other"):
            return "bad-file", "a program, not a library" if program else "not a shared library", None
        return "found", "", elf

    def _with_subfolders(self, folder: str) -> tuple[str, ...]:
        if (known := self._folders.get(folder)) is None:
            is_dir, base = self._files.root.is_dir, folder.rstrip("/")
            names = {name.partition("/")[0] for name in self._subfolders}
            tops = {top for top in names if is_dir(f"{base}/{top}")}
            below = (f"{base}/{name}" for name in self._subfolders if name.partition("/")[0] in tops)
            known = self._folders[folder] = (*filter(is_dir, below), base)
        return known

    def _best_entry(self, name: str) -> Entry | None:
        """The one entry that the loader tries (`search_cache` of elf/dl-cache.c)."""
        entries = [entry for entry in self._cache.get(name, ()) if entry.flags in self.loader.cache_flags]
        for subfolder in self.cpu.hwcaps if "hwcaps" in self.loader.features else ():
            for entry in entries:
                if entry.subfolder == subfolder and entry.level < (self.cpu.level or 1):
                    return entry
        usable = self.cpu.legacy_bits if self.loader.version < (2, 37) else 0
        plain = (entry for entry in entries if entry.subfolder is None and not entry.legacy & ~usable)
        return next(plain, None)

    def _places(
        self, source: Source, entries: Iterable[str], owner: str | None, origin: str | None
    ) -> tuple[Place, ...]:
        places: dict[str, Place] = {}
        for entry in entries:
            if (expanded := self.expand(entry, origin)) is not None:
                # An empty or relative entry counts from the working folder.
                folder = os.path.join(self._cwd, expanded).rstrip("/") or "/"
                places.setdefault(folder, Place(source, folder, entry, owner))
        return tuple(places.values())


def _key(name: str, requester: Loaded | None) -> object:
    """The cache key of a search. Requesters with no RPATH, RUNPATH or NODEFLIB share one."""
    if requester and (requester.rpaths or requester.elf.has_runpath or "nodeflib" in requester.elf.flags):
        return name, requester.opened_as, () if requester.elf.has_runpath else requester.rpaths
    return name
