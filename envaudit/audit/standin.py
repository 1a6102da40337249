"""Stand-ins: the processes in which canaries run, since a target program is never started.

A stand-in is a Python interpreter that is given the target's libraries. It lacks the program's RPATH and
load order, so the linker model compares it with the target, and each library that it would not find by itself
is *pinned*: opened by its path before anything asks for it by name. All the rest is left to the loader's
search, so that a change of `LD_LIBRARY_PATH` or `LD_PRELOAD` acts on a stand-in as it would on the target.

| Function       | The stand-in holds                                                    |
|----------------|-----------------------------------------------------------------------|
| `bare`         | nothing                                                               |
| `prepared_for` | only the pins, for libraries that a canary's steps open themselves    |
| `alone`        | one library, with nothing that could interpose on it                  |
| `holding`      | some libraries, in the target's order of lookup                       |
| `preloading`   | one library, ahead even of the interpreter's own                      |
| `replica`      | all that the target loads                                             |

A pin does not follow a later change. To try one, model the changed scenario and build its stand-in.
"""

from __future__ import annotations

import os
from collections.abc import Collection, Iterable, Sequence
from dataclasses import replace
from typing import NamedTuple

from ..canary.interpreter import plain_interpreter
from ..canary.pool import NotRunError
from ..canary.spec import Canary
from ..host import python
from ..linker import Linker, Loaded, Process
from ..report.records import Change
from ..scenario import Open, Scenario
from .context import Audit
from .target import Target

_GLIBC = ("libc.so.", "libm.so.", "libdl.so.", "libpthread.so.", "librt.so.", "ld-linux", "ld64.so.")
_NOT_FOUND = ("missing-library", "wrong-class", "bad-file")


class _Request(NamedTuple):
    """An open that a stand-in makes, and the library that it has to lead to, if the target finds one."""

    open: Open
    library: Loaded | None


def stand_in(audit: Audit, target: Target) -> Scenario:
    """The process in which to run a target's canaries.

    It is a Python target's own interpreter. For any other target it is a plain one that opens the target's
    libraries, or none of them if they do not work there.
    """
    if target.kind in ("host", "python"):
        return target.scenario

    def build() -> Scenario:
        scenario = without_failing_opens(audit.linker, replica(audit.linker, target.scenario))
        outcome = audit.lab.run(Canary(scenario, label=f"the libraries of {target.name}"))
        return bare(target.scenario) if outcome.failed else scenario

    return audit.once(("stand-in", target), build)


def bare(scenario: Scenario) -> Scenario:
    """The scenario's own interpreter if it is Python's, or else a plain one, with nothing opened."""
    executable = scenario.executable
    if executable and not python.of_interpreter(scenario.root, executable, scenario.env):
        executable = None
    return replace(scenario, executable=executable, opens=())


def prepared_for(linker: Linker, process: Process, *names: str) -> Scenario:
    """A stand-in in which opening these names or paths will give the same files as in `process`."""
    known = _by_name(process)
    requests = [_Request(Open(name), known.get(name)) for name in names]
    scenario = _build(linker, process, bare(process.scenario), requests)
    left_to_steps = {request.open for request in requests}
    return replace(scenario, opens=tuple(each for each in scenario.opens if each not in left_to_steps))


def alone(linker: Linker, process: Process, library: Loaded) -> Scenario:
    """A stand-in with no preloads that opens this very file, with its dependencies in `process`."""
    start = bare(process.scenario).setting(LD_PRELOAD=None)
    return _build(linker, process, start, [_Request(Open(library.opened_as, lazy=True), library)])


def holding(
    linker: Linker, process: Process, providers: Collection[Loaded], consumers: Collection[Loaded] = ()
) -> Scenario:
    """A stand-in that loads these libraries of `process`, with the providers in the same order of lookup.

    An open that fails in `process` is made all the same, if it is what brings one of them.
    """
    start = bare(process.scenario)
    requests = []
    if start.executable != process.scenario.executable:
        libraries = _start_up_libraries(process)
        requests += [_by_its_name(obj, global_scope=True) for obj in libraries if obj in providers]
        requests += [_by_its_name(obj, global_scope=False) for obj in libraries if obj in consumers]
    wanted = {obj for obj in (*providers, *consumers) if obj.batch.open}
    bringers = {obj.batch.open for obj in dependencies_first(wanted)}
    for opened in process.opened:
        lends_symbols = opened.object is not None and opened.open.global_scope
        if lends_symbols or opened.open in bringers or not wanted.isdisjoint(opened.group):
            requests.append(_Request(opened.open, next(iter(opened.group), None)))
    return _build(linker, process, start, requests)


def preloading(linker: Linker, process: Process, library: Loaded) -> Scenario:
    """A stand-in that looks symbols up in this library before libm and all else that Python has."""
    start = bare(process.scenario)
    if start.executable or library.role in ("preload", "program"):
        return start
    scenario = _build(linker, process, start, [_Request(Open(library.opened_as, lazy=True), library)])
    return _with_preloads(replace(scenario, opens=()), [each.name for each in reversed(scenario.opens)])


def replica(linker: Linker, scenario: Scenario) -> Scenario:
    """A stand-in that loads the program's libraries and then makes all the scenario's opens, failing or not.

    It leaves out those of the program's libraries that cannot load without the program.
    """
    start = bare(scenario)
    if start.executable == scenario.executable:
        return scenario
    process = linker.load(scenario)
    linked = [obj for obj in _start_up_libraries(process) if obj.loaded_by is process.program]
    requests = [_by_its_name(obj, global_scope=True) for obj in linked]
    started = _build(linker, process, start, requests)
    # ld.so binds a program's libraries all at once, so one may rely on another that comes after it.
    second_tries = [opened.open for opened in linker.load(started).opened if not opened.object]
    started = without_failing_opens(linker, started.opening(*second_tries))
    requests = [_Request(opened.open, next(iter(opened.group), None)) for opened in process.opened]
    return _build(linker, process, started, requests)


def without_failing_opens(linker: Linker, scenario: Scenario) -> Scenario:
    """The scenario with only those opens that the model expects to succeed."""
    working = (opened.open for opened in linker.load(scenario).opened if opened.object)
    return replace(scenario, opens=tuple(working))


def binding_at_once(scenario: Scenario) -> Scenario:
    """The scenario with `RTLD_NOW` on its last open, so that a missing function fails even if uncalled."""
    last = [replace(each, lazy=False) for each in scenario.opens[-1:]]
    return replace(scenario, opens=(*scenario.opens[:-1], *last))


def dependencies_first(objects: Iterable[Loaded]) -> list[Loaded]:
    """These libraries and all that they need, each after its dependencies, less programs and glibc."""
    ordered: list[Loaded] = []
    seen: set[Loaded] = set()
    pending = [(obj, False) for obj in reversed(list(objects))]
    while pending:
        obj, dependencies_done = pending.pop()
        if dependencies_done:
            ordered.append(obj)
        elif obj not in seen and not _is_glibc(obj):
            seen.add(obj)
            pending.append((obj, True))
            pending += [(needed, False) for needed in reversed(obj.needs.values())]
    return [obj for obj in ordered if obj.role != "program"]


def _build(linker: Linker, target: Process, start: Scenario, requests: Sequence[_Request]) -> Scenario:
    """`start` with these opens, and with the pins that make them load the same files as in `target`."""
    pinned: set[Loaded] = set()
    while True:
        scenario = start.opening(*_opens(requests, pinned))
        missed = _missed(linker.load(scenario), target)
        if missed <= pinned:
            break
        # The next round shows what the dependencies of these resolve to.
        pinned |= missed
    in_order = dependencies_first(request.library for request in requests if request.library)
    for obj in in_order:
        # The loader knows a pinned library by its SONAME alone. Any other name is searched for.
        if obj in missed and obj.name != obj.elf.soname:
            scenario = _searching(scenario, os.path.dirname(obj.opened_as))
    # No open can replace a library that the interpreter has from its start, such as libz.
    taken = _interpreter_names(linker, start) if pinned else ()
    return _with_preloads(scenario, [o.opened_as for o in in_order if o in pinned and o.elf.soname in taken])


def _opens(requests: Sequence[_Request], pinned: Collection[Loaded]) -> list[Open]:
    """The requests' opens, each after those of its dependencies that are pinned."""
    opens: list[Open] = []
    loaded: set[Loaded] = set()
    for request, library in requests:
        group = dependencies_first([library]) if library else []
        new_dependencies = [obj for obj in group if obj is not library and obj not in loaded]
        opens += [Open(obj.opened_as, lazy=True) for obj in new_dependencies if obj in pinned]
        if library and library in pinned:
            opens.append(replace(request, name=library.opened_as, by=None))
        elif request.by and not any(request.by in (obj.path, obj.opened_as, obj.name) for obj in loaded):
            # A caller lends its search path only if it is there.
            opens.append(replace(request, by=None))
        else:
            opens.append(request)
        loaded.update(group)
    return opens


def _missed(canary: Process, target: Process) -> set[Loaded]:
    """The libraries of `target` under whose names the canary's opens find another file, or none."""
    expected = _by_name(target)
    found = [(obj.name, obj.path) for obj in canary.attempted if obj.batch.open]
    found += [(failure.name, "") for failure in canary.failures if failure.kind in _NOT_FOUND]
    return {expected[name] for name, path in found if name in expected and expected[name].path != path}


def _by_name(process: Process) -> dict[str, Loaded]:
    """Its libraries by each name and path that they answer to, those of failed opens included."""
    names = {}
    for obj in process.attempted:
        names.update(dict.fromkeys(filter(None, (obj.name, obj.elf.soname, obj.path)), obj))
    return names | process.names


def _start_up_libraries(process: Process) -> list[Loaded]:
    """What the program needs, directly or not, in the order of lookup. A stand-in has glibc already."""
    group = process.batches[0].group if process.batches else ()
    return [obj for obj in group if obj.role == "needed" and not _is_glibc(obj)]


def _by_its_name(library: Loaded, *, global_scope: bool) -> _Request:
    return _Request(Open(library.name, lazy=True, global_scope=global_scope), library)


def _interpreter_names(linker: Linker, start: Scenario) -> Collection[str]:
    """The names of the libraries that a plain interpreter starts with. The target's own needs no change."""
    if start.executable:
        return ()
    try:
        interpreter = plain_interpreter(start.root)
    except NotRunError:
        return ()
    return linker.load(replace(start, executable=interpreter, opens=())).names


def _with_preloads(scenario: Scenario, paths: Sequence[str]) -> Scenario:
    """The scenario with these files preloaded, after what it preloads already."""
    entries = scenario.env.entries("LD_PRELOAD")
    for path in paths:
        if " " in path:
            # A space parts the entries of LD_PRELOAD, but not those of LD_LIBRARY_PATH.
            scenario = _searching(scenario, os.path.dirname(path))
        entries.append(os.path.basename(path) if " " in path else path)
    return scenario.setting(LD_PRELOAD=":".join(dict.fromkeys(entries))) if paths else scenario


def _searching(scenario: Scenario, folder: str) -> Scenario:
    return scenario.changed([Change("prepend-entry", "LD_LIBRARY_PATH", folder)])


def _is_glibc(obj: Loaded) -> bool:
    return (obj.elf.soname or "").startswith(_GLIBC)


def python_alone(scenario: Scenario) -> Canary:
    """The control for an import: the same interpreter, which finds its packages and imports none."""
    return Canary(scenario, label="Python alone", site=True)
