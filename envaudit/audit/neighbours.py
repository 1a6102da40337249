"""What a change does to the programs, modules and drivers around a fault, as the linker model predicts it."""

from __future__ import annotations

import os
import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace

from ..data import read_table
from ..lazy import dataclass
from ..linker import Process, later, with_later_opens
from ..report.records import Change
from ..scenario import Scenario
from .context import Audit
from .target import Target
from .targets import Loading
from .targets.files import binaries_in

_SYSTEM_PROGRAMS = ("/usr/bin", "/usr/sbin", "/bin", "/sbin")
_LIBRARY = re.compile(r"lib.+\.so(\.\d+)*")
_PATH = "LD_LIBRARY_PATH"


@dataclass(frozen=True, slots=True)
class Neighbour:
    """A process that loads as things are."""

    label: str
    scenario: Scenario
    names: frozenset[str]
    """Every name that one of its libraries answers to."""
    paths: frozenset[str]
    unbound: frozenset[str]
    """The lazily bound functions that nothing supplies. It works for as long as it calls none of them."""


class Effects:
    """The effects of some changes on processes that start like `start`."""

    def __init__(self, audit: Audit, start: Scenario, changes: Sequence[Change]) -> None:
        self._audit, self._linker, self._changes = audit, audit.linker, changes
        self._before = replace(start, opens=())
        self._after = self._before.changed(changes)
        self._binds_now = self._differs("LD_BIND_NOW")
        self.names = {*self._names_on_path(), *self._names_at_start()}
        """The library names that may lead to another file afterwards."""

    @property
    def concern_the_loader(self) -> bool:
        return bool(self.names) or self._binds_now

    def broken(self, neighbours: Iterable[Neighbour]) -> list[str]:
        """The labels of those that would no longer load, or would lack a function that they have now."""
        return [each.label for each, after in self._touched(neighbours) if _has_new_failure(each, after)]

    def dropped(self) -> list[str]:
        """The files that only a folder which leaves `LD_LIBRARY_PATH` supplied."""
        gone = set(self._before.env.entries(_PATH)) - set(self._after.env.entries(_PATH))
        paths = (path for entry in sorted(gone) for path in self._libraries_in(entry))
        return [path for path in paths if not self._linker.locate(os.path.basename(path), self._after)]

    def imposed(self, neighbours: Iterable[Neighbour]) -> list[str]:
        """The names of the libraries that other programs would get besides, or in place of, their own.

        The system's copy of a library does not count, and nor does one that a program would not find today.
        """
        at_start = frozenset(obj.path for obj in self._linker.load(self._before).objects)
        processes = [(at_start, self._linker.load(self._after))]
        processes += [(each.paths, after) for each, after in self._touched(neighbours)]
        arrivals = {obj.path for known, after in processes for obj in after.objects if obj.path not in known}
        arrivals.update(filter(None, (self._linker.locate(n, self._after) for n in self._replaced_names())))
        names = {path: self._linker.elf(path).soname or os.path.basename(path) for path in arrivals}
        return sorted({name for path, name in names.items() if path != self._system_copy(name)})

    def reach_the_system(self) -> bool:
        """Whether a program that uses only the system's libraries can be affected."""
        return self._binds_now or any(map(self._system_copy, self._replaced_names()))

    def _replaced_names(self) -> Iterator[str]:
        """Those that lead to a file today, and to another or none afterwards."""
        for name in self.names:
            before = self._linker.locate(name, self._before)
            if before and before != self._linker.locate(name, self._after):
                yield name

    def _system_copy(self, name: str) -> str | None:
        return self._linker.locate(name, Scenario(self._audit.root))

    def _touched(self, neighbours: Iterable[Neighbour]) -> Iterator[tuple[Neighbour, Process]]:
        """Those that the changes can affect, each with its process afterwards."""
        for each in neighbours:
            if not self.names.isdisjoint(each.names) or (self._binds_now and each.unbound):
                yield each, self._linker.load(each.scenario.changed(self._changes))

    def _differs(self, variable: str) -> bool:
        return self._before.env.get(variable) != self._after.env.get(variable)

    def _names_on_path(self) -> Iterator[str]:
        if self._differs(_PATH):
            for entry in {*self._before.env.entries(_PATH), *self._after.env.entries(_PATH)}:
                names = self._audit.root.listdir(os.path.join(self._before.cwd, entry))
                yield from (name for name in names if ".so" in name)

    def _names_at_start(self) -> Iterator[str]:
        """Those of the libraries that only one side has loaded before the program's own code runs."""
        if self._differs("LD_PRELOAD") or self._before.first_opens != self._after.first_opens:
            before, after = (self._linker.load(side).objects for side in (self._before, self._after))
            shared = {obj.path for obj in before} & {obj.path for obj in after}
            yield from (obj.elf.soname or obj.name for obj in (*before, *after) if obj.path not in shared)

    def _libraries_in(self, entry: str) -> Iterator[str]:
        """Under their SONAMEs, without the other links to them."""
        folder = os.path.join(self._before.cwd, entry)
        for name in filter(_LIBRARY.fullmatch, sorted(self._audit.root.listdir(folder))):
            elf = self._linker.readable(f"{folder}/{name}")
            if elf and elf.soname in (None, name):
                yield f"{folder}/{name}"


def in_target(audit: Audit, target: Target) -> list[Neighbour]:
    """A target's programs, modules and libraries, and the drivers that its process can open."""
    return audit.once(("neighbours", target), lambda: _working(audit, _processes(audit, target)))


def failing_in(audit: Audit, target: Target) -> list[Scenario]:
    """The processes of a target that are left out of `in_target`, because they do not load."""
    working = {neighbour.scenario for neighbour in in_target(audit, target)}
    return [scenario for _, scenario in _processes(audit, target) if scenario not in working]


def programs_in(audit: Audit, folders: Sequence[str], start: Scenario) -> list[Neighbour]:
    """The programs in these folders, each started with the variables of `start`."""

    def gather() -> list[Neighbour]:
        entries = (f"{folder}/{name}" for folder in folders for name in audit.root.listdir(folder))
        files = binaries_in(audit.root, filter(audit.root.is_file, entries)).files
        programs = (path for path in files if (elf := audit.linker.readable(path)) and elf.kind == "program")
        return _working(audit, ((path, replace(start, executable=path)) for path in programs))

    return audit.once(("neighbours", tuple(folders), start), gather)


def on_the_path(audit: Audit, start: Scenario, own: Iterable[str], *, system: bool) -> list[Neighbour]:
    """The programs that a shell finds outside the folders `own`. `system` adds the distribution's."""
    root = audit.root
    standard = {root.realpath(folder) for folder in _SYSTEM_PROGRAMS}
    inside = set(map(root.realpath, own))
    others = {root.realpath(entry) for entry in start.env.entries("PATH") if os.path.isabs(entry)}
    found = programs_in(audit, sorted(others - standard - inside), start)
    return found + programs_in(audit, sorted(standard), start) if system else found


def _processes(audit: Audit, target: Target) -> list[tuple[str, Scenario]]:
    return audit.once(("processes", target), lambda: list(_find_processes(audit, target)))


def _find_processes(audit: Audit, target: Target) -> Iterator[tuple[str, Scenario]]:
    linker, start = audit.linker, target.scenario
    if target.kind in ("program", "process"):
        yield start.executable or target.name or "", with_later_opens(linker, start)
        return
    if start.executable:
        yield start.executable, start
    loading = Loading(linker, target)
    for path in (*target.files, *target.by_hand):
        if linker.readable(path):
            yield path, loading.scenario(path)
    if target.kind in ("host", "python"):
        for row in read_table(later.__file__, "later.toml")["manifests"]:
            for loader in linker.cached(row["library"])[-1:]:
                for vendor in later.later_opens(linker, start.opening(loader)):
                    if vendor.manifest:
                        yield vendor.open.name, with_later_opens(linker, start.opening(vendor.open))


def _working(audit: Audit, processes: Iterable[tuple[str, Scenario]]) -> list[Neighbour]:
    found = []
    for path, scenario in processes:
        process = audit.linker.load(scenario)
        if not process.unmodelled and all(failure.deferred for failure in process.failures):
            paths = frozenset(obj.path for obj in process.objects)
            unbound = frozenset(failure.name for failure in process.failures)
            found.append(
                Neighbour(os.path.basename(path), scenario, frozenset(process.names), paths, unbound)
            )
    return found


def _has_new_failure(neighbour: Neighbour, after: Process) -> bool:
    return any(not failure.deferred or failure.name not in neighbour.unbound for failure in after.failures)
