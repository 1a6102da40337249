"""A running process as a target."""

from __future__ import annotations

from dataclasses import replace

from ...elf import ElfFile
from ...host import process, python
from ...host.root import Root
from ...linker import Linker
from ...scenario import Environment, Open, Scenario
from ..target import Target
from .by_loader import behind_the_loader
from .modules import in_interpreter
from .restart import start_as_mapped
from .wrapper import find_program


def process_target(root: Root, linker: Linker, pid: int) -> Target:
    return replace(as_loaded(root, linker, process.inspect(root, pid)), name=f"pid {pid}", pid=pid)


def as_loaded(root: Root, linker: Linker, running: process.RunningProcess) -> Target:
    """The process may have ended since, so the target is named after its program."""
    running = behind_the_loader(linker, running)
    start = Scenario(root, running.executable.path, Environment(running.env), cwd=running.cwd)
    paths = (file.path for file in running.libraries)
    libraries = {path: elf for path in paths if (elf := linker.readable(path)) and elf.kind == "library"}
    if running.executable.state == "deleted":
        start = replace(start, executable=None)
    environment = _environment(running, start)
    if environment:
        start = in_interpreter(start, environment)
    return Target(
        "process",
        start.executable or running.executable.path,
        _as_mapped(linker, start_as_mapped(linker, start, libraries), libraries),
        files=(*([running.executable.path] if start.executable else []), *libraries),
        prefix=environment.prefix if environment else None,
        site_packages=environment.sites if environment else (),
    )


def _environment(running: process.RunningProcess, start: Scenario) -> python.PythonEnvironment | None:
    """The kernel resolves the link that selects a venv, so that link is sought in the command line."""
    named = find_program(running.arguments[0], start)
    real = running.executable.path
    interpreter = named if named and start.root.realpath(named) == real else real
    return python.of_interpreter(start.root, interpreter, start.env)


def _as_mapped(linker: Linker, start: Scenario, libraries: dict[str, ElfFile]) -> Scenario:
    """A scenario that ends with these files loaded.

    The kernel does not record the calls. What nothing else needs must have been opened; a dependency that a
    search would not have found must have been opened before its user. The flags are unknown.
    """
    at_start = {item.path for item in linker.load(start).objects}
    needed = {name for elf in libraries.values() for name in elf.needed}
    later = [path for path in libraries if path not in at_start]
    opened = [path for path in later if libraries[path].soname not in needed]
    while True:
        scenario = start.opening(*(Open(path, lazy=True) for path in opened))
        loaded = {item.path for item in linker.load(scenario).objects}
        missed = [path for path in later if path not in loaded and path not in opened]
        if not missed:
            return scenario
        # A dependency lies below its user, unless it was loaded first. Either way it has to lead here.
        opened = _dependencies_first(missed, libraries) + opened


def _dependencies_first(paths: list[str], libraries: dict[str, ElfFile]) -> list[str]:
    ordered: list[str] = []
    while paths:
        waiting = {libraries[path].soname for path in paths}
        ready = [path for path in paths if waiting.isdisjoint(libraries[path].needed)] or paths
        ordered += ready
        paths = [path for path in paths if path not in ready]
    return ordered
