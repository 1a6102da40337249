"""The other copies of a library, on the search path and off it, and the changes that load one of them."""

from __future__ import annotations

import fnmatch
import functools
import glob
import os
import re
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

from ...data import read_table
from ...elf import ElfError, ElfFile
from ...linker import Failure, Linker, Loaded, Place, Process, later_opens
from ...report.records import Change, Remedy
from ...scenario import Open, Scenario, split_list
from ..findings import remedy
from ..names import family
from ..target import Target
from .candidates import remedy_of

_PATH, _PRELOAD = "LD_LIBRARY_PATH", "LD_PRELOAD"
_LARGEST_STUB, _FEWEST_STUB_EXPORTS = 1 << 20, 100
_DRIVER_RELEASE = re.compile(r"\.so\.\d+\.\d+")


class Copy(NamedTuple):
    elf: ElfFile
    path: str
    """By the name that is asked for, where such a link exists: that survives an update."""
    place: Place | None = None
    """Where the search would have come to it. None if it is on no search path."""

    @property
    def folder(self) -> str:
        return os.path.dirname(self.path)

    @property
    def can_be_used(self) -> bool:
        """A C library works only with the loader that it was built with."""
        return bool(self.place) or "GLIBC_PRIVATE" not in self.elf.versions_defined


class Copies:
    """Looks in a target's own files as well as in the places that the linker model knows."""

    def __init__(self, linker: Linker, target: Target) -> None:
        self.linker, self._target, self._root = linker, target, linker.root
        self._search_folders = functools.lru_cache(1)(_search_folders)
        self._listing = functools.cache(lambda folder: frozenset(linker.root.listdir(folder)))

    def of(self, name: str, process: Process, requester: Loaded | None) -> list[Copy]:
        """Each loadable copy once: in the order of the search, then the nearest first."""
        if (searcher := process.searcher) is None:
            return []
        name, loader = os.path.basename(name), searcher.loader
        places: list[tuple[str, Place | None]] = [
            (a.path, a.place) for a in process.candidates(name, requester) if a.path
        ]
        places += [
            (path, Place("cache", loader.cache_path))
            for path in self.linker.cached_paths(name, loader.machine)
        ]
        folders = self._search_folders(process)
        others = [f"{folder}/{name}" for folder in folders if name in self._listing(folder)]
        others += self._off_path(name)
        near = requester.path if requester else "/"
        places += [
            (path, None) for path in sorted(others, key=lambda path: -len(os.path.commonpath([path, near])))
        ]
        found: dict[str, Copy] = {}
        for path, place in places:
            if (elf := searcher.judge(path)[2]) and elf.path not in found:
                found[elf.path] = Copy(elf, self._by_name(elf, name, path), place)
        return list(found.values())

    def working(
        self, name: str, process: Process, requester: Loaded | None, *, besides: str | None = None
    ) -> list[Copy]:
        """Those of `of` that are more than a stub, less the one whose real path is `besides`."""
        copies = self.of(name, process, requester)
        return [copy for copy in copies if copy.elf.path != besides and not is_stub(copy.elf)]

    def hidden_by(
        self, library: Loaded, process: Process, machine: str | None, works: Callable[[Process], bool]
    ) -> Copy | None:
        """A copy further along the search with which the process `works`, if the user put `library` first.

        What an RPATH finds is the application's own, and is meant to win.
        """
        source = library.place.source if library.place else None
        name = (library.role == "preload" and library.elf.soname) or library.name
        if "/" in name or not (library.role == "preload" or source == _PATH or is_local(library)):
            return None
        for copy in self.working(name, process, library.loaded_by, besides=library.path):
            if copy.place and works(
                self.linker.supposing(process.scenario, machine, library.name, copy.path)
            ):
                return copy
        return None

    def unlinked(self, name: str, process: Process, requester: Loaded | None) -> Copy | None:
        """A file with this SONAME in a searched folder, to which only the link is missing."""
        places = {a.place.folder: a.place for a in reversed(process.candidates("any", requester))}
        for path in self._searched(f"{name}.", process, requester):
            if (elf := self.linker.readable(path)) and elf.soname == name and not is_stub(elf):
                return Copy(elf, path, places.get(os.path.dirname(path)))
        return None

    def other_releases(self, name: str, process: Process, requester: Loaded | None) -> list[ElfFile]:
        """The same library under other SONAMEs, as an upgrade leaves it."""
        wanted = family(name)
        paths = (path for path in self._searched(wanted, process, requester) if family(path) == wanted)
        files = (self.linker.readable(path) for path in paths if ".so" in os.path.basename(path))
        machine = process.loader.machine if process.loader else None
        return [elf for elf in dict.fromkeys(files) if elf and elf.machine == machine and elf.soname != name]

    def scanned(self, name: str) -> list[str]:
        """The target's own files that answer to this name."""
        return self._scanned.get(name, [])

    def _searched(self, start: str, process: Process, requester: Loaded | None) -> Iterator[str]:
        """The entries of the searched folders whose names begin in this way."""
        folders = [a.place.folder for a in process.candidates("any", requester) if a.place.source != "cache"]
        for folder in dict.fromkeys([*folders, *self.linker.configured_folders]):
            names = sorted(name for name in self._listing(folder) if name.startswith(start))
            yield from (os.path.join(folder, name) for name in names)

    def _off_path(self, name: str) -> tuple[str, ...]:
        folders = (*self.linker.configured_folders, *self.linker.customary_folders, *self._bundle_folders)
        # A service lacks what the user's shell has on its path.
        if launch := self._target.launch:
            folders += tuple(filter(os.path.isabs, split_list(_PATH, (launch.shell or {}).get(_PATH, ""))))
        return (
            *(f"{folder}/{name}" for folder in folders if name in self._listing(folder)),
            *self.scanned(name),
        )

    def _by_name(self, elf: ElfFile, name: str, path: str) -> str:
        link = f"{os.path.dirname(elf.path)}/{name}"
        return link if self._root.realpath(link) == elf.path else os.path.normpath(path)

    @functools.cached_property
    def _scanned(self) -> dict[str, list[str]]:
        found: dict[str, list[str]] = {}
        for path in self._target.files:
            if (elf := self.linker.readable(path)) and elf.kind == "library":
                for name in {elf.soname or "", os.path.basename(path)}:
                    found.setdefault(name, []).append(path)
        return found

    @functools.cached_property
    def _bundle_folders(self) -> list[str]:
        """Where an environment, or a program that is installed in a prefix of its own, keeps libraries."""
        target = self._target
        patterns = [
            f"{glob.escape(s)}/{p}" for s in target.site_packages for p in ("*/lib", "*/*/lib", "*.libs")
        ]
        prefixes = [target.prefix] if target.prefix else []
        if target.kind in ("program", "library", "process"):
            prefixes += [os.path.dirname(os.path.dirname(self._root.realpath(f))) for f in target.files[:1]]
        patterns += [f"{glob.escape(prefix)}/lib*" for prefix in prefixes]
        return [folder for pattern in patterns for folder in self._root.glob(pattern)]


def _search_folders(process: Process) -> list[str]:
    """Where the process's libraries lie, and where they send the loader for their own needs."""
    objects = dict.fromkeys([*process.objects, *(obj for each in process.opened for obj in each.group)])
    folders = [obj.path.rpartition("/")[0] for obj in objects]
    if searcher := process.searcher:
        folders += [place.folder for obj in objects for place in searcher.own_places(obj.elf, obj.opened_as)]
    return list(dict.fromkeys(folders))


def is_local(library: Loaded) -> bool:
    """Whether the linker cache supplied it from /usr/local, where `make install` leaves libraries."""
    cached = library.place is not None and library.place.source == "cache"
    return cached and library.path.startswith("/usr/local/")


def yields_to_host(library: Loaded | None) -> bool:
    """Whether a copy that a container runtime puts in would be found before this one, or in its absence."""
    return library is None or (library.place is not None and library.place.source in ("cache", "default"))


def driver_libraries() -> dict[str, str]:
    """Shell patterns for the libraries that only a GPU vendor's driver supplies, each with that vendor."""
    rows = read_table(__file__, "drivers.toml")["driver"]
    return {pattern: row["vendor"] for row in rows for pattern in row["libraries"]}


def driver_vendor(soname: str) -> str | None:
    """The GPU vendor whose driver supplies this library, if no one else does."""
    vendors = (vendor for each, vendor in driver_libraries().items() if fnmatch.fnmatchcase(soname, each))
    return next(vendors, None)


def is_stub(elf: ElfFile) -> bool:
    """Whether a library exists only to be linked against: it loads, and all its functions fail.

    Toolkits keep these in a folder `stubs`. A driver's stub is also told after it was copied elsewhere.
    """
    folder, name = os.path.split(elf.path)
    if os.path.basename(folder) == "stubs":
        return True
    if elf.size > _LARGEST_STUB or not driver_vendor(elf.soname or name) or _DRIVER_RELEASE.search(name):
        return False
    try:
        # A real one has to open a device or another library.
        opens = any("open" in name or name == "ioctl" for name in elf.imported_names())
        return not opens and len(elf.exports) > _FEWEST_STUB_EXPORTS
    except ElfError:
        return False


def supplies(elf: ElfFile, failures: Sequence[Failure]) -> bool:
    """Whether this copy has every version and symbol that these failures found missing."""
    try:
        return all(
            failure.version in elf.version_names
            if failure.kind == "missing-version"
            else elf.defines(failure.name, failure.version)
            for failure in failures
        )
    except ElfError:
        return False


class Swap(NamedTuple):
    """A library that a failed process might get along with if it were another copy."""

    name: str
    good: str
    """The real path of the other copy."""
    bad: str | None
    """The real path of the copy that it got. None if it found none."""
    refusal: Failure | None = None
    """What the model says that the loader objects to."""


def swaps(
    linker: Linker, target: Target, scenario: Scenario, involved: Sequence[str], crashed_in: Sequence[str]
) -> list[Swap]:
    """The copies worth trying for a failed process, the likeliest first.

    First come those that answer a failure in the model of the `involved` files and of all that they are
    known to open, since drivers often drop a library in silence. Then come the other copies of the libraries
    that it `crashed_in`.
    """
    libraries = (elf for elf in map(linker.readable, involved) if elf and elf.kind == "library")
    scenario = scenario.opening(*(Open(elf.path, lazy=True) for elf in libraries))
    process = linker.load(scenario.opening(*(later.open for later in later_opens(linker, scenario))))
    copies, found = Copies(linker, target), list[Swap]()

    def others(name: str, path: str | None, requester: Loaded | None) -> list[ElfFile]:
        return [c.elf for c in copies.working(name, process, requester, besides=path) if c.can_be_used]

    for failure in process.failures:
        lacks = failure.kind in ("missing-version", "missing-symbol")
        provider = linker.readable(failure.path) if lacks and failure.path else None
        if name := (provider and provider.soname) if lacks else os.path.basename(failure.name):
            candidates = others(name, failure.path, failure.requester)
            fitting = [elf for elf in candidates if not lacks or supplies(elf, [failure])]
            found += [Swap(name, elf.path, failure.path, failure) for elf in fitting[:1]]
    for elf in filter(None, map(linker.readable, crashed_in)):
        if elf.soname:
            found += [Swap(elf.soname, other.path, elf.path) for other in others(elf.soname, elf.path, None)]
    distinct: dict[tuple[str, str], Swap] = {}
    for swap in found:
        distinct.setdefault((swap.name, swap.good), swap)
    return list(distinct.values())


def copy_loaded(
    linker: Linker, scenario: Scenario, name: str, by: str | None = None, machine: str | None = None
) -> Loaded | None:
    """What the process has under this name, even from an open that failed, or else gets when `by` asks."""
    process = linker.load(scenario, machine)
    for obj in process.attempted:
        if name in (obj.name, obj.elf.soname):
            return obj
    group = linker.load(scenario.opening(Open(name, by=by)), machine).opened[-1].group
    return group[0] if group else None


def redirections(
    linker: Linker,
    scenario: Scenario,
    name: str,
    good: Sequence[str],
    *,
    by: str | None = None,
    machine: str | None = None,
    cures: Callable[[tuple[Change, ...]], bool] | None = None,
    while_older: str | None = None,
) -> list[Remedy]:
    """Untested remedies that give the process one of the `good` copies (real paths, best first) of a library.

    They remove the entries that lead to a bad copy, put the good copy's folder first, or preload it. The
    model vouches that each has that effect, and loses the process no library. `by` asks for the library.
    `cures` judges the changes in place of that test. `while_older` is the copy that a preload stands in for.
    """

    def missing(changes: Sequence[Change]) -> set[str]:
        failures = linker.load(scenario.changed(changes), machine).failures
        return {failure.name for failure in failures if failure.kind == "missing-library"}

    def winner(changes: Sequence[Change]) -> Loaded | None:
        return copy_loaded(linker, scenario.changed(changes), name, by, machine)

    def works(changes: Sequence[Change]) -> bool:
        if cures:
            return cures(tuple(changes))
        found = winner(changes)
        return found is not None and found.path in good and missing(changes) <= missing(())

    removals: list[Change] = []
    # The next entry may lead to another bad copy.
    while not works(removals):
        removal = _removal(linker.load(scenario.changed(removals), machine), name, winner(removals))
        if removal is None or removal in removals:
            break
        removals.append(removal)
    options = [remedy_of(*removals)] if removals else []
    for path in good[:1]:
        folder = os.path.dirname(path)
        # With the system's own folder in front, every bundled library would lose to the system's.
        if not linker.root.exists(f"{folder}/libc.so.6"):
            options.append(remedy(f"Put {folder} first in {_PATH}", Change("prepend-entry", _PATH, folder)))
        options.append(preloading(linker, path, while_older=while_older))
    return [option for option in options if works(option.changes)]


def removals(process: Process, *libraries: Loaded, loses: str = "") -> list[Remedy]:
    """Untested remedies, for each entry of LD_PRELOAD or LD_LIBRARY_PATH that brings these libraries in."""
    preloads = process.scenario.env.entries(_PRELOAD)
    changes = []
    for obj in (obj for library in libraries for obj in reversed(library.chain)):
        if obj.role == "preload" and obj.name in preloads:
            changes.append(Change("remove-entry", _PRELOAD, obj.name))
        elif obj.place and obj.place.source == _PATH:
            changes.append(Change("remove-entry", _PATH, obj.place.entry))
    return [remedy_of(change, loses=loses) for change in dict.fromkeys(changes)]


def preloading(linker: Linker, path: str, *, while_older: str | None = None, loses: str = "") -> Remedy:
    """The untested remedy that preloads a library, through its SONAME's link, which outlives an update."""
    elf = linker.readable(path)
    link = f"{os.path.dirname(elf.path)}/{elf.soname}" if elf and elf.soname else path
    stable = link if linker.root.realpath(link) == linker.root.realpath(path) else os.path.normpath(path)
    change = Change("prepend-entry", _PRELOAD, stable, while_older)
    return remedy(f"Preload {stable} ({_PRELOAD})", change, loses=loses)


def _removal(process: Process, name: str, winner: Loaded | None) -> Change | None:
    """The change that takes away what makes this copy win, or a damaged one end the search."""
    if winner and winner.role == "preload":
        return Change("remove-entry", _PRELOAD, winner.name)
    damaged = (attempt.place for attempt in process.candidates(name) if attempt.result == "bad-file")
    place = winner.place if winner else next(damaged, None)
    return Change("remove-entry", _PATH, place.entry) if place and place.source == _PATH else None
