"""The processes to predict for a target: one for each of its files, and for what those open later."""

from __future__ import annotations

import fnmatch
import itertools
import os
import re
from collections.abc import Iterator
from dataclasses import replace
from typing import Literal

from envaudit import Open, Scenario, Target
from envaudit.toolkit import (
    ElfError,
    ElfFile,
    Failure,
    Later,
    Linker,
    Loaded,
    Loading,
    Process,
    dataclass,
    driver_libraries,
    opens_of,
    read_table,
)

Kind = Literal["start", "program", "module", "stack", "plugin", "library", "later"]
"""Ordered by how plainly a case of that kind shows a fault."""

# Programs ask for a SONAME. A longer name is reached only through one, and libc.so is a linker script.
SONAME = re.compile(r"lib.+\.so\.\d+")
_DEVICE_CODE = ("amdgpu", "cuda", "bpf")


@dataclass(frozen=True, slots=True)
class Case:
    """One thing that has to load, with the process that the model predicts for it.

    | kind    | what it is                                                            |
    |---------|-----------------------------------------------------------------------|
    | start   | the start-up of the target's own process                              |
    | program | the start-up of a program in a folder                                 |
    | module  | a Python extension module, or a library that its package opens        |
    | stack   | an entry to one of the machine's compute stacks                       |
    | plugin  | a library in the program that is known to open it                     |
    | library | a library of which it is not known who loads it, or how               |
    | later   | what a loaded library opens: an ICD vendor, a GPU driver's compiler   |
    """

    target: Target
    kind: Kind
    name: str
    """The file, or the name by which it is opened. Empty for the start of an ordinary program."""
    process: Process
    machine: str | None = None
    edge: Later | None = None
    after: tuple[Case, ...] = ()
    """The modules that were imported first, where that is what makes it fail."""

    @property
    def scenario(self) -> Scenario:
        return self.process.scenario

    @property
    def label(self) -> str:
        if self.kind != "module" or self.by_hand:
            return os.path.basename(self.name) or "any program"
        _, found, inside = self.name.rpartition("-packages/")
        return (inside if found else os.path.basename(self.name)).partition(".")[0].replace("/", ".")

    @property
    def by_hand(self) -> bool:
        return self.name in self.target.by_hand

    @property
    def starts(self) -> bool:
        return self.kind in ("start", "program")

    @property
    def failures(self) -> tuple[Failure, ...]:
        """Those that are this case's own. An earlier open has a case of its own, unless it is a preload."""
        process = self.process
        if self.kind == "start":
            # One variable serves programs of both classes, and each passes over the other's preloads.
            return (*process.start_failures, *(f for f in process.ignored if f.kind != "wrong-class"))
        if self.starts:
            return process.start_failures
        if self.kind != "module" or self.target.refused:
            return process.opened[-1].failures if process.opened else ()
        failures = (failure for each in process.opened for failure in each.failures)
        return tuple(failure for failure in failures if not process.follows_from_another(failure))

    @property
    def objects(self) -> tuple[Loaded, ...]:
        """The file and all that it needs, as far as that was found."""
        return self.process.objects if self.starts else self.process.opened[-1].group

    def under(self, linker: Linker, scenario: Scenario) -> Case:
        """The same case, predicted for another scenario."""
        return replace(self, process=linker.load(scenario, self.machine))


def cases_of(linker: Linker, target: Target) -> Iterator[Case]:
    later: list[Case] = []
    followed: set[tuple[str | None, str]] = set()
    for case in itertools.chain(_first_cases(linker, target), later):
        yield case
        for obj in case.objects if _opens_more(case) else ():
            if (key := (case.scenario.executable, obj.path)) not in followed:
                followed.add(key)
                later += _later_cases(linker, case, obj)


def _first_cases(linker: Linker, target: Target) -> Iterator[Case]:
    start = replace(target.scenario, opens=())
    started = linker.load(start)
    yield Case(target, "start", start.executable or "", started)
    if target.refused:
        name = target.refused.opens[-1].name
        yield Case(target, "module" if ".cpython-" in name else "plugin", name, linker.load(target.refused))
    elif target.kind == "process":
        opens = target.scenario.opens
        for count, request in enumerate(opens, 1):
            yield Case(target, "library", request.name, linker.load(start.opening(*opens[:count])))
    elif target.kind != "program":
        loading = Loading(linker, target)
        for path in (*target.files, *target.by_hand):
            elf = linker.readable(path)
            if elf is None or (elf.kind in ("program", "library") and elf.machine not in _DEVICE_CODE):
                yield _file_case(linker, target, path, elf, loading)
    if target.kind == "host":
        for path in _damaged_on_path(linker, started):
            yield Case(target, "library", path, linker.load(start.opening(path)))
    if target.kind == "host" or (target.kind == "python" and target.name not in target.files):
        for name in _stack_entries(linker, started, drivers_only=target.kind == "python"):
            yield Case(target, "stack", name, linker.load(start.opening(Open(name, lazy=True))))


def _file_case(linker: Linker, target: Target, path: str, elf: ElfFile | None, loading: Loading) -> Case:
    if elf is None and target.kind != "python":
        return Case(target, "library", path, linker.load(replace(target.scenario, opens=(Open(path),))))
    scenario = loading.scenario(path)
    if scenario.executable is None:
        machine = elf.machine if elf else None
        return Case(target, "library", path, linker.load(scenario, machine), machine)
    if not scenario.opens:
        return Case(target, "program", path, linker.load(scenario))
    python = target.kind == "python" or os.path.basename(scenario.executable).startswith("python")
    return Case(target, "module" if python else "plugin", path, linker.load(scenario))


def _damaged_on_path(linker: Linker, process: Process) -> Iterator[str]:
    """Unreadable libraries in the searched folders. The system's are large, so only empty files count."""
    root = linker.root
    places = [attempt.place for attempt in process.candidates("any")]
    chosen = {root.realpath(place.folder) for place in places if place.source == "LD_LIBRARY_PATH"}
    folders = map(root.realpath, (*(place.folder for place in places), *linker.configured_folders))
    for folder in dict.fromkeys(folders):
        for name in filter(SONAME.fullmatch, root.listdir(folder)):
            info = root.stat(path := f"{folder}/{name}")
            if info and (folder in chosen or not info.st_size) and not linker.readable(path):
                yield path


def _stack_entries(linker: Linker, process: Process, *, drivers_only: bool) -> list[str]:
    """The compute stacks' entry libraries that the linker cache or a search path has, by SONAME."""
    if process.loader is None:
        return []
    names = set(linker.cached("*", process.loader.machine))
    for folder in {attempt.place.folder for attempt in process.candidates("any")}:
        names.update(linker.root.listdir(folder))
    rows = [r for r in read_table(__file__, "stacks.toml")["stack"] if r.get("drivers") or not drivers_only]
    patterns = [*driver_libraries(), *(pattern for row in rows for pattern in row["libraries"])]
    found = sorted(filter(re.compile("|".join(map(fnmatch.translate, patterns))).match, names))
    # libcudart.so.12.4.127 is the file behind libcudart.so.12.
    return [name for name in found if not any(name.startswith(f"{other}.") for other in found)]


def _opens_more(case: Case) -> bool:
    process = case.process
    if process.unmodelled or not all(f.deferred or f in process.ignored for f in case.failures):
        return False
    if case.target.kind != "folder":
        return True
    # Without a search path or a launcher of its own, a program gives the stacks what they get on the host.
    program, launched = process.program, case.scenario.env != case.target.scenario.env
    own_path = program is not None and bool(program.elf.rpath or program.elf.runpath)
    return (case.starts or case.kind == "later") and (own_path or launched)


def _later_cases(linker: Linker, case: Case, obj: Loaded) -> Iterator[Case]:
    try:
        edges = list(opens_of(linker, obj, case.scenario))
    except ElfError:
        return
    before = case.scenario
    for edge in edges:
        process = linker.load(before.opening(edge.open), case.machine)
        yield Case(case.target, "later", edge.open.name, process, case.machine, edge)
        # A library's own parts build on each other. Vendors are judged one at a time.
        if edge.source == "table" and process.opened[-1].object:
            before = process.scenario
