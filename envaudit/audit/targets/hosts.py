"""Finding, in a file's own application tree, the program that opens it or the script that starts it."""

from __future__ import annotations

import contextlib
import os
import re
import stat
from collections.abc import Iterator
from dataclasses import replace

from ...elf import ElfError, ElfFile
from ...host import python, variables
from ...linker import Failure, Linker, opens_of
from ...scenario import Open, Scenario
from .wrapper import NotPlainError, follow

# Folders that unrelated software shares. Being near each other in one says nothing.
_SHARED = re.compile(r"(/usr(/local)?)?(/lib(32|64|exec)?(/\w+-linux-\w+)?|/share|/s?bin)?/?|/opt|/tmp|/home")
# The ending is sought first and the name read backwards from it, which is a hundred times faster.
_ENDING = re.compile(rb"\.so(?:\.\d+){0,4}(?=\0)")
_NAME_REVERSED = re.compile(rb"[\w.+-]{1,128}(?![\w.+%-])")
# From app/lib/plugins/kind up to app.
_LEVELS = 4
_VARIABLE = re.compile(r"\b[A-Z_][A-Z_0-9]+")
_OPENERS = frozenset({"dlopen", "dlmopen", "lt_dlopen", "g_module_open"})


class Hosts:
    """A host lies in the plugin's own application tree and calls `dlopen`. It either holds the plugin's
    name, or gives it all that it lacks alone. Supplying only some is no proof: compilers and servers come
    in families that export much the same."""

    def __init__(self, linker: Linker) -> None:
        self._linker, self._root = linker, linker.root
        self._programs: dict[str, list[ElfFile]] = {}
        self._wrapped: dict[tuple[str, Scenario], dict[str, Scenario]] = {}
        self._names: dict[ElfFile, set[str]] = {}

    def hosting(self, start: Scenario, plugin: str) -> Scenario | None:
        """The host's process once it has opened the plugin. None if no host is known."""
        machine = self._linker.elf(plugin).machine
        near = [p for folder in self._tree(plugin) for p in self._programs_in(folder) if p.machine == machine]
        hosts = {program: replace(start, executable=program.path) for program in near}
        hosts = {program: host for program, host in hosts.items() if self._can_open(host, plugin)}
        names = {os.path.basename(plugin), self._linker.elf(plugin).soname}
        named = [host for program, host in hosts.items() if names & self._named_by(program, host)]
        if named:
            return min((self._after_siblings(host, plugin) for host in named), key=self._count_failures)
        if hosts and self._linker.load(start.opening(plugin), machine).opened[-1].failures:
            opened = (host.opening(plugin) for host in hosts.values())
            return next((scenario for scenario in opened if not self._failures(scenario)), None)
        return None

    def wrapping(self, start: Scenario, program: str) -> Scenario | None:
        """The program's process as a plain script sets the loader up for it. None if there is none."""
        for folder in self._tree(program):
            if (folder, start) not in self._wrapped:
                self._wrapped[folder, start] = dict(self._started_from(folder, start))
            if scenario := self._wrapped[folder, start].get(program):
                return replace(scenario, executable=program)
        return None

    def _started_from(self, folder: str, start: Scenario) -> Iterator[tuple[str, Scenario]]:
        for path in self._runnable(folder):
            if self._root.read_text(path, 2) == "#!" and _sets_up(self._root.read_text(path, 1 << 16) or ""):
                with contextlib.suppress(NotPlainError):
                    started = follow(path, start)
                    yield self._root.realpath(started.executable or ""), started

    def _runnable(self, folder: str) -> Iterator[str]:
        paths = (f"{folder}/{name}" for name in sorted(self._root.listdir(folder)) if ".so" not in name)
        files = ((path, self._root.stat(path)) for path in paths)
        return (path for path, info in files if info and stat.S_ISREG(info.st_mode) and info.st_mode & 0o111)

    def _tree(self, path: str) -> Iterator[str]:
        folder = os.path.dirname(path)
        for _ in range(_LEVELS):
            if _SHARED.fullmatch(folder) or python.is_conda(self._root, folder):
                return
            yield from (folder, f"{folder}/bin", f"{folder}/sbin")
            folder = os.path.dirname(folder)

    def _programs_in(self, folder: str) -> list[ElfFile]:
        if folder not in self._programs:
            files = map(self._linker.readable, self._runnable(folder))
            self._programs[folder] = [elf for elf in files if elf and _opens_libraries(elf)]
        return self._programs[folder]

    def _can_open(self, host: Scenario, plugin: str) -> bool:
        """Whether the host starts, does not link the plugin, and is no Python, whose modules go by place."""
        process = self._linker.load(host)
        is_python = python.of_interpreter(self._root, host.executable or "", host.env)
        return bool(process.searcher) and not (process.start_failures or process.find(plugin) or is_python)

    def _named_by(self, program: ElfFile, host: Scenario) -> set[str]:
        if program not in self._names:
            loaded = self._linker.load(host).program
            assert loaded
            try:
                chunks = program.read_only_data(overlap=256)
                names = {os.fsdecode(name) for chunk in chunks for name in _library_names(chunk)}
                names |= {os.path.basename(edge.open.name) for edge in opens_of(self._linker, loaded, host)}
            except ElfError:
                names = set()
            self._names[program] = names
        return self._names[program]

    def _after_siblings(self, host: Scenario, plugin: str) -> Scenario:
        """The host once it has opened, globally, the neighbours that the plugin needs, and then it."""
        lacking = {failure.name for failure in self._failures(host.opening(plugin))}
        folder = os.path.dirname(plugin)
        for name in sorted(self._root.listdir(folder)) if lacking else ():
            elf = self._linker.readable(f"{folder}/{name}") if ".so" in name else None
            if elf and elf.path != self._root.realpath(plugin) and (given := _supplied(elf, lacking)):
                host, lacking = host.opening(Open(elf.path, lazy=True, global_scope=True)), lacking - given
        return host.opening(plugin)

    def _failures(self, scenario: Scenario) -> tuple[Failure, ...]:
        return self._linker.load(scenario).opened[-1].failures

    def _count_failures(self, scenario: Scenario) -> int:
        return len(self._failures(scenario))


def _sets_up(script: str) -> bool:
    """Whether a script's text names a variable that affects loading or the GPU stack."""
    return bool(variables.relevant(dict.fromkeys(_VARIABLE.findall(script), "")))


def _library_names(data: bytes) -> Iterator[bytes]:
    for ending in _ENDING.finditer(data):
        if name := _NAME_REVERSED.match(data[max(0, ending.start() - 129) : ending.start()][::-1]):
            yield name[0][::-1] + ending[0]


def _opens_libraries(elf: ElfFile) -> bool:
    try:
        return elf.kind == "program" and bool(elf.imported_among(_OPENERS))
    except ElfError:
        return False


def _supplied(elf: ElfFile, names: set[str]) -> set[str]:
    try:
        return {name for name in names if name == elf.soname or elf.defines(name)}
    except ElfError:
        return set()
