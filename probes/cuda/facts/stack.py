"""Facts about a target: which of NVIDIA's libraries it meets, and in which processes."""

from __future__ import annotations

import contextlib
import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from envaudit.audit.context import Reader
from envaudit.audit.target import Target
from envaudit.audit.targets import Loading
from envaudit.elf import ElfError, ElfFile, fatbin
from envaudit.host.packages import pip
from envaudit.host.root import Root
from envaudit.linker import Linker, Loaded, Process
from envaudit.scenario import Scenario

from . import libraries
from .libraries import Family

DRIVER = "libcuda.so.1"
# A module that needs nothing else cannot reach CUDA through its dynamic tags.
_BASE = ("libc.", "libm.", "libdl.", "librt.", "libpthread.", "libgcc_s.", "libstdc++.", "libz.", "ld-linux")


@dataclass(frozen=True, slots=True)
class Use:
    """The main library of a family, in a process that loads it."""

    family: Family
    loaded: Loaded
    scenario: Scenario
    chosen: bool
    """The target's own files load it, or the user's variables select it. Otherwise it is only installed."""

    @property
    def name(self) -> str:
        return self.loaded.elf.soname or os.path.basename(self.loaded.name)

    @property
    def path(self) -> str:
        return self.loaded.path


@dataclass(frozen=True, slots=True)
class Stack:
    target: Target
    processes: tuple[Scenario, ...]
    """Those that hold any of CUDA."""
    uses: tuple[Use, ...]
    folders: tuple[str, ...]
    """Where the target's own environment keeps NVIDIA's libraries."""
    wants_cuda: bool

    def of(self, family: str) -> list[Use]:
        return [use for use in self.uses if use.family.name == family]


def copies_of(linker: Linker, stack: Stack, name: str, scenario: Scenario) -> list[ElfFile]:
    """The copies of a library: the environment's own, those that the loader knows of, and the toolkits'."""
    toolkits = libraries.toolkit_folders(linker.root, libraries.toolkits(linker.root, scenario.env))
    paths = [f"{folder}/{name}" for folder in stack.folders]
    paths += linker.copies(name, scenario)
    paths += [f"{folder}/{name}" for folder in toolkits]
    return list({elf.path: elf for elf in map(linker.readable, paths) if elf}.values())


def yields_to_wheel(root: Root, target: Target, obj: Loaded, folders: Sequence[str]) -> bool:
    """Whether it is the system's copy of a wheel's library. CuPy, JAX and others open the wheel's first."""
    from_system = [each for each in obj.chain if each.place and each.place.source in ("cache", "default")]
    own = (f"{folder}/{each.name}" for each in from_system for folder in folders)
    return target.kind == "python" and any(map(root.is_file, own))


def has_gpu_code(elf: ElfFile) -> bool:
    try:
        return elf.section(fatbin.SECTION) is not None
    except ElfError:
        return False


def stack_of(reader: Reader, target: Target) -> Stack:
    root, linker = reader.root, reader.linker
    in_wheels = libraries.below(root, target.site_packages, libraries.table()["python"]["folders"])
    folders = in_wheels + libraries.toolkit_folders(root, filter(None, [target.prefix]))
    processes = [s for s in _own_processes(linker, target) if _holds_cuda(linker.load(s))]
    uses: dict[str, Use] = {}
    for scenario in processes:
        # In a folder, NVIDIA's libraries are themselves among the files, and nobody has chosen them.
        is_nvidias = scenario.opens and libraries.family_of(scenario.opens[-1].name)
        chosen = target.kind != "folder" or not is_nvidias
        for use in _uses(linker, scenario, chosen):
            if use.path not in uses or (chosen and not uses[use.path].chosen):
                uses[use.path] = use
    loaded = set(uses)
    for name in _installed(linker, target, folders):
        if root.realpath(name) not in loaded:
            processes.append(scenario := target.scenario.opening(name))
            for use in _uses(linker, scenario, False):
                uses.setdefault(use.path, use)
    real = (use for use in uses.values() if not yields_to_wheel(root, target, use.loaded, folders))
    has_wheels = any("/nvidia/" in folder for folder in in_wheels)
    wants = bool(processes) or has_wheels or _opens_driver(linker, target)
    return Stack(target, tuple(processes), tuple(real), tuple(folders), wants)


def _own_processes(linker: Linker, target: Target) -> Iterator[Scenario]:
    if target.kind in ("program", "library", "process"):
        yield target.scenario
        return
    loading = Loading(linker, target)
    for path in target.files:
        if (elf := linker.readable(path)) and _may_reach_cuda(elf, indirectly=target.kind == "python"):
            yield loading.scenario(path)


def _may_reach_cuda(elf: ElfFile, *, indirectly: bool) -> bool:
    # The stubs of a toolkit bear the real libraries' names.
    if elf.soname == DRIVER or "/stubs/" in elf.path:
        return False
    if indirectly and any(not name.startswith(_BASE) for name in elf.needed):
        return True
    return any(map(_is_cuda, (elf.soname, *elf.needed))) or has_gpu_code(elf)


def _is_cuda(name: str | None) -> bool:
    return name == DRIVER or libraries.family_of(name) is not None


def _holds_cuda(process: Process) -> bool:
    return any(
        any(map(_is_cuda, (obj.elf.soname, *obj.elf.needed))) or has_gpu_code(obj.elf)
        for obj in process.attempted
    )


def _uses(linker: Linker, scenario: Scenario, chosen: bool) -> Iterator[Use]:
    for obj in linker.load(scenario).attempted:
        name = obj.elf.soname or obj.name
        if libraries.is_main(name) and (family := libraries.family_of(name)):
            by_variable = obj.role == "preload" or bool(obj.place and obj.place.source == "LD_LIBRARY_PATH")
            yield Use(family, obj, scenario, chosen or by_variable)


def _installed(linker: Linker, target: Target, folders: list[str]) -> list[str]:
    """What a program could open: on the host by name, and in an environment by path, as frameworks do."""
    root, scenario = linker.root, target.scenario
    if target.kind == "python":
        return libraries.main_libraries(root, folders)
    if target.kind != "host":
        return []
    searched = [attempt.place for attempt in linker.load(scenario).candidates(DRIVER)]
    paths = libraries.main_libraries(root, (place.folder for place in searched if place.source != "cache"))
    names = [*map(os.path.basename, paths), *filter(libraries.is_main, linker.cached("lib[cn]*.so.*"))]
    return [name for name in dict.fromkeys(names) if linker.locate(name, scenario)]


def _opens_driver(linker: Linker, target: Target) -> bool:
    """Whether it reaches the driver with dlopen, which no dynamic tag shows."""
    if target.kind == "python":
        sites = target.site_packages
        installed = {each.name for site in sites for each in pip.distributions(linker.root, site)}
        own = (linker.locate(DRIVER, target.scenario) or "").startswith(f"{target.prefix}/lib/libcuda")
        return own or not installed.isdisjoint(libraries.table()["python"]["users"])
    if target.kind in ("program", "library"):
        with contextlib.suppress(ElfError):
            elf = linker.elf(target.files[0])
            return "dlopen" in elf.imports and elf.contains(b"libcuda.so")
    return False
