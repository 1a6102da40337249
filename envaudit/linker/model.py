"""`Linker`: the entry to the model, and the owner of what one scan has read and worked out."""

from __future__ import annotations

import fnmatch
import functools
import os
import re
import stat
from dataclasses import replace

from ..data import read_table
from ..elf import ElfError, ElfFile
from ..host.root import Root
from ..scenario import Open, Scenario
from .binding import GapFinder
from .cache import Cache, configured_folders, parse_cache
from .julia import launch
from .loader import Files, Loader, cpu_for, is_glibc, is_loader, is_musl, read_loader, standard_loaders
from .loading import open_library, start
from .process import Process
from .records import Batch, Failure, Loaded, Opened
from .search import Searcher, Setting

NO_MUSL = "it uses musl, for whose loader there is no model"
_PROCESSES_KEPT = 2048


class Linker:
    """Predicts scenarios of one root. Threads may share it: at worst, two work the same thing out."""

    def __init__(self, root: Root) -> None:
        self.root = root
        self._files = Files(root)
        self._gap_finder = GapFinder()
        self._started = functools.lru_cache(_PROCESSES_KEPT)(self._start)
        self._loaded = functools.lru_cache(_PROCESSES_KEPT)(self._load)
        self._loader_at = functools.cache(self._read_loader)
        self._cache_of = functools.cache(self._read_cache)
        self._searcher = functools.cache(self._new_searcher)
        self._cpu = functools.cache(cpu_for)

    def elf(self, path: str) -> ElfFile:
        """The file at this path or behind this link. Raises `ElfError`."""
        found = self._files.get(path)
        if isinstance(found, ElfError):
            raise type(found)(found.path, found.reason)
        return found

    def readable(self, path: str) -> ElfFile | None:
        """As `elf`, for callers to whom a missing or damaged file is simply no library."""
        found = self._files.get(path)
        return found if isinstance(found, ElfFile) else None

    def load(self, scenario: Scenario, machine: str | None = None) -> Process:
        """The process that the scenario would give. `machine` is the architecture if it has no executable."""
        return self._loaded(scenario, machine)

    def reload(self, before: Process, changed: Scenario) -> Process | None:
        """The process for a changed scenario. None if more fails to load in it than did `before`."""
        after = self.load(changed)
        return after if len(after.failures) <= len(before.failures) else None

    def supposing(self, scenario: Scenario, machine: str | None, name: str, path: str) -> Process:
        """The process that `load` would give if the search for `name` found the file at `path`."""
        return self._load(scenario, machine, (name, path))

    def locate(self, name: str, scenario: Scenario, by: str | None = None) -> str | None:
        """The real path of the copy that a `dlopen` would pick, whether or not that copy then loads."""
        process = self.load(scenario)
        if loaded := process.names.get(name):
            return loaded.path
        if process.searcher is None:
            return None
        if by is None and "$" not in name:
            found = process.searcher.find(name, process.program).elf
            return found.path if found else None
        group = self.load(scenario.opening(Open(name, by=by))).opened[-1].group
        return group[0].path if group else None

    def copies(self, name: str, scenario: Scenario, machine: str | None = None) -> tuple[str, ...]:
        """The real paths of the loadable copies: the winner, those on some search path, then the others."""
        process = self.load(scenario, machine)
        if (searcher := process.searcher) is None:
            return ()
        paths = [loaded.path] if (loaded := process.names.get(name)) else []
        paths += [attempt.path for attempt in process.candidates(name) if attempt.path]
        if "/" not in name:
            objects = process.attempted
            folders = [p.folder for obj in objects for p in searcher.own_places(obj.elf, obj.opened_as)]
            paths += [f"{folder}/{name}" for folder in dict.fromkeys(folders)]
            paths += [entry.path for entry in self._cache_of(searcher.loader).get(name, ())]
            paths += [f"{folder}/{name}" for folder in (*self.configured_folders, *self.customary_folders)]
        found = (searcher.judge(path)[2] for path in paths)
        return tuple(dict.fromkeys(elf.path for elf in found if elf))

    def cached(self, pattern: str, machine: str | None = None) -> tuple[str, ...]:
        """The names in the linker cache that match a shell pattern, sorted."""
        if (loader := self.loader(machine)) is None:
            return ()
        cache = self._cache_of(loader)
        names = fnmatch.filter(cache, pattern)
        return tuple(sorted(n for n in names if any(entry.flags in loader.cache_flags for entry in cache[n])))

    def cached_paths(self, name: str, machine: str | None = None) -> tuple[str, ...]:
        """The files that the linker cache lists under a name. The loader tries only one of them."""
        if (loader := self.loader(machine)) is None:
            return ()
        return tuple(e.path for e in self._cache_of(loader).get(name, ()) if e.flags in loader.cache_flags)

    def loader(self, machine: str | None = None) -> Loader | None:
        """The root's glibc loader for this architecture, or for its main one."""
        path = self._standard.get(machine) if machine else next(iter(self._standard.values()), None)
        return self._loader_at(path) if path else None

    @functools.cached_property
    def configured_folders(self) -> dict[str, str]:
        """The folders in `ld.so.conf`, each with the file that names it."""
        return configured_folders(self.root)

    @functools.cached_property
    def customary_folders(self) -> list[str]:
        """Where libraries are often installed without being on any search path."""
        patterns = read_table(__file__, "folders.toml")["patterns"]
        return [folder for pattern in patterns for folder in self.root.glob(pattern)]

    @functools.cached_property
    def _standard(self) -> dict[str, str]:
        return standard_loaders(self._files)

    @functools.cached_property
    def _system_preloads(self) -> list[str]:
        text = re.sub(r"#.*", "", self.root.read_text("/etc/ld.so.preload") or "")
        return re.findall(r"[^: \t\n]+", text)

    def _load(
        self, scenario: Scenario, machine: str | None, supposed: tuple[str, str] | None = None
    ) -> Process:
        process = self._started(replace(scenario, opens=(), folders=()), machine, supposed).fork(scenario)
        for request in scenario.opens:
            if process.searcher:
                open_library(process, process.searcher, request)
            else:
                process.opened += (Opened(request, None, (), ()),)
        return process

    def _start(self, scenario: Scenario, machine: str | None, supposed: tuple[str, str] | None) -> Process:
        process = Process(scenario, self._gap_finder)
        program = self._files.get(scenario.executable) if scenario.executable else None
        if isinstance(program, ElfError):
            process.start_failures = (Failure("bad-file", None, program.path, str(program), program.path),)
            return process
        loader = self._loader_for(process, program, machine)
        if loader is None:
            return process
        env = {} if program and _is_privileged(program) else scenario.env
        settings = (item.partition("=") for item in env.get("GLIBC_TUNABLES", "").split(":"))
        process.tunables = {name: value for name, _, value in settings}
        library_path = env.get("LD_LIBRARY_PATH", "")
        origin = os.path.dirname(program.path) if program and "$" in library_path else None
        cpu = self._cpu(loader.machine, process.tunables.get("glibc.cpu.hwcaps", ""))
        process.searcher = self._searcher(Setting(loader, cpu, library_path, origin, scenario.cwd, supposed))
        preloads = scenario.env.entries("LD_PRELOAD") if env else []
        start(process, process.searcher, program, [*filter(None, preloads), *self._system_preloads])
        launch(process, process.searcher)
        for request in scenario.all_opens:
            # Only those of a `.pth` file are left here. They are part of start-up, and fail in silence.
            open_library(process, process.searcher, request)
        process.opened = ()
        return process

    def _loader_for(self, process: Process, program: ElfFile | None, machine: str | None) -> Loader | None:
        """The process's loader. If there is none, the reason is recorded in the process."""
        if program and is_loader(program):
            process.unmodelled = "it is a loader that was started by hand, in place of its program's own"
            return None
        if program is None or (program.kind == "library" and not program.interpreter):
            machine = program.machine if program else machine
            if (loader := self.loader(machine)) is None:
                musl = self.root.glob("/lib/ld-musl-*") and not self.loader()
                no_loader = f"there is no glibc loader for {machine or 'this root'}"
                process.unmodelled = NO_MUSL if musl else no_loader
            return loader
        if program.interpreter and (loader := self._loader_at(program.interpreter)):
            return loader
        process.program = Loaded(
            program.path, program, program.path, "program", None, None, Batch(None, False)
        )
        process.objects = (process.program,)
        if is_musl(program):
            process.unmodelled = NO_MUSL
        elif program.interpreter is None:
            process.unmodelled = "it is not dynamically linked"
        elif isinstance(found := self._files.get(program.interpreter), ElfError):
            message = f"{program.path}: cannot run its interpreter {program.interpreter}: {found.reason}"
            process.start_failures = (
                Failure("missing-interpreter", process.program, program.interpreter, message),
            )
        else:
            process.unmodelled = f"its loader, {program.interpreter}, is not glibc's"
        return None

    def _read_loader(self, path: str) -> Loader | None:
        elf = self.readable(path)
        return read_loader(self._files, path, elf) if elf and is_glibc(elf) else None

    def _read_cache(self, loader: Loader) -> Cache:
        try:
            return parse_cache(self.root.read_bytes(loader.cache_path), loader.elf.header.order)
        except OSError:
            return {}

    def _new_searcher(self, setting: Setting) -> Searcher:
        return Searcher(self._files, self._cache_of(setting.loader), setting)


def _is_privileged(program: ElfFile) -> bool:
    """Whether starting it changes the user or group, in which case the loader ignores its variables."""
    mode, (user, group) = program.source.mode, program.source.owner
    changes_user = bool(mode & stat.S_ISUID) and user != os.getuid()
    changes_group = bool(mode & stat.S_ISGID) and group != os.getgid()
    return changes_user or changes_group
