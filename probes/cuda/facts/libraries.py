"""Facts about NVIDIA's libraries: their families and versions, and which of them a target meets."""

from __future__ import annotations

import contextlib
import functools
import glob
import json
import os
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

from envaudit import Reader, Scenario, Target
from envaudit.toolkit import (
    ElfError,
    ElfFile,
    Linker,
    Loaded,
    Loading,
    Owners,
    Root,
    dataclass,
    fatbin,
    pip,
    read_table,
    without_hash,
)

from . import releases

DRIVER = "libcuda.so.1"
# A module that needs nothing else cannot reach CUDA through its dynamic tags.
_BASE = ("libc.", "libm.", "libdl.", "librt.", "libpthread.", "libgcc_s.", "libstdc++.", "libz.", "ld-linux")
_SONAME = re.compile(r"(lib\w+)\.so\.(\d[\d.]*)")


@dataclass(frozen=True, slots=True)
class Family:
    name: str
    label: str
    stem: str
    symbols: tuple[str, ...]
    parts: tuple[str, ...] = ()
    canary: str | None = None
    kernels: bool = False
    floor: bool = False


def table() -> dict[str, Any]:
    return read_table(__file__, "libraries.toml")


@functools.cache
def families() -> tuple[Family, ...]:
    def fields(row: Mapping[str, Any]) -> dict[str, Any]:
        return {k: tuple(v) if isinstance(v, list) else v for k, v in row.items() if k != "source"}

    return tuple(Family(**fields(row)) for row in table()["family"])


@functools.lru_cache(1 << 14)
def stem_of(name: str | None) -> str | None:
    """The part before ".so" of a SONAME or file name. None if no version follows."""
    match = _SONAME.fullmatch(without_hash(os.path.basename(name or "")))
    return match[1] if match else None


def family_of(name: str | None) -> Family | None:
    """The family whose main library, or one of whose parts, has this name."""
    return _families_by_stem().get(stem_of(name) or "")


@functools.cache
def _families_by_stem() -> dict[str, Family]:
    return {stem: family for family in reversed(families()) for stem in (family.stem, *family.parts)}


def is_main(name: str | None) -> bool:
    family = family_of(name)
    return family is not None and family.stem == stem_of(name)


def suffix_of(name: str | None) -> str:
    """What follows ".so."."""
    return os.path.basename(name or "").partition(".so.")[2]


def version_of(path: str, owners: Owners | None = None) -> str | None:
    """The version in the file's name, as a toolkit has it, or else that of the wheel that owns it."""
    if (suffix := suffix_of(path)).count(".") >= 2:
        return suffix
    package = owners.of([path])[path] if owners else None
    if package and package.name.lower().startswith("nvidia"):
        return releases.dotted(releases.parse(package.version)) or None
    return None


def main_libraries(root: Root, folders: Iterable[str]) -> list[str]:
    """One path for each main library in these folders: the shortest, which is its SONAME."""
    by_file: dict[str, str] = {}
    for folder in folders:
        for name in sorted(filter(is_main, root.listdir(folder)), key=lambda name: (len(name), name)):
            by_file.setdefault(root.realpath(f"{folder}/{name}"), f"{folder}/{name}")
    return list(by_file.values())


def search_data(elf: ElfFile, pattern: bytes) -> str | None:
    """The first group of the first match in the file's read-only data."""
    with contextlib.suppress(ElfError):
        for chunk in elf.read_only_data(overlap=64):
            if match := re.search(pattern, chunk):
                return match[1].decode()
    return None


def toolkits(root: Root, env: Mapping[str, str]) -> list[str]:
    """The real path of each toolkit."""
    places = table()["toolkits"]
    homes = [env[name] for name in places["variables"] if os.path.isabs(env.get(name, ""))]
    homes += [home for pattern in places["homes"] for home in root.glob(pattern)]
    return list(dict.fromkeys(root.realpath(home) for home in homes if root.is_dir(home)))


def toolkit_version(root: Root, home: str) -> str | None:
    """None for a folder that holds no toolkit."""
    try:
        return str(json.loads(root.read_text(f"{home}/version.json", 1 << 20) or "")["cuda"]["version"])
    except (ValueError, KeyError, TypeError, RecursionError):
        pass
    found = main_libraries(root, toolkit_folders(root, [home]))
    runtimes = (root.realpath(path) for path in found if stem_of(path) == "libcudart")
    from_name = releases.dotted(releases.parse(os.path.basename(home).removeprefix("cuda-")))
    versions = (version_of(path) or from_name or suffix_of(path) for path in runtimes)
    return next(versions, from_name or None)


def below(root: Root, homes: Iterable[str], patterns: Iterable[str]) -> list[str]:
    """The distinct folders that match any of the patterns in any of the homes."""
    found = (path for home in homes for each in patterns for path in root.glob(f"{glob.escape(home)}/{each}"))
    return list(dict.fromkeys(map(root.realpath, found)))


def toolkit_folders(root: Root, homes: Iterable[str]) -> list[str]:
    return below(root, homes, table()["toolkits"]["folders"])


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
    """Where the target's own environment keeps NVIDIA's """
    packages: tuple[pip.Distribution, ...]
    wants_cuda: bool

    @property
    def wheels(self) -> list[pip.Distribution]:
        return [each for each in self.packages if each.name.startswith("nvidia-")]

    def of(self, family: str) -> list[Use]:
        return [use for use in self.uses if use.family.name == family]


def copies_of(linker: Linker, stack: Stack, name: str, scenario: Scenario) -> list[ElfFile]:
    """The copies of a library: the environment's own, those that the loader knows of, and the toolkits'."""
    homes = toolkits(linker.root, scenario.env)
    paths = [f"{folder}/{name}" for folder in stack.folders]
    paths += linker.copies(name, scenario)
    paths += [f"{folder}/{name}" for folder in toolkit_folders(linker.root, homes)]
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
    in_wheels = below(root, target.site_packages, table()["python"]["folders"])
    folders = in_wheels + toolkit_folders(root, filter(None, [target.prefix]))
    own = _own_processes(linker, target)
    processes = [each for each in own if any(_is_cuda(obj.elf) for obj in linker.load(each).attempted)]
    uses: dict[str, Use] = {}
    for scenario in processes:
        # In a folder, NVIDIA's libraries are themselves among the files, and nobody has chosen them.
        is_nvidias = scenario.opens and family_of(scenario.opens[-1].name)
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
    packages = tuple(each for site in target.site_packages for each in pip.distributions(root, site))
    has_users = any(each.name in table()["python"]["users"] for each in packages)
    wants = bool(processes) or has_wheels or has_users or _opens_driver(linker, target)
    return Stack(target, tuple(processes), tuple(real), tuple(folders), packages, wants)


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
    return _is_cuda(elf)


def _is_cuda(elf: ElfFile) -> bool:
    """Whether it is or needs a library of CUDA, or holds GPU code."""
    return any(name == DRIVER or family_of(name) for name in (elf.soname, *elf.needed)) or has_gpu_code(elf)


def _uses(linker: Linker, scenario: Scenario, chosen: bool) -> Iterator[Use]:
    for obj in linker.load(scenario).attempted:
        name = obj.elf.soname or obj.name
        if is_main(name) and (family := family_of(name)):
            by_variable = obj.role == "preload" or bool(obj.place and obj.place.source == "LD_LIBRARY_PATH")
            yield Use(family, obj, scenario, chosen or by_variable)


def _installed(linker: Linker, target: Target, folders: list[str]) -> list[str]:
    """What a program could open: on the host by name, and in an environment by path, as frameworks do."""
    root, scenario = linker.root, target.scenario
    if target.kind == "python":
        return main_libraries(root, folders)
    if target.kind != "host":
        return []
    searched = [attempt.place for attempt in linker.load(scenario).candidates(DRIVER)]
    paths = main_libraries(root, (place.folder for place in searched if place.source != "cache"))
    names = [*map(os.path.basename, paths), *filter(is_main, linker.cached("lib[cn]*.so.*"))]
    return [name for name in dict.fromkeys(names) if linker.locate(name, scenario)]


def _opens_driver(linker: Linker, target: Target) -> bool:
    """Whether it reaches the driver with dlopen, which no dynamic tag shows."""
    if target.kind == "python":
        return (linker.locate(DRIVER, target.scenario) or "").startswith(f"{target.prefix}/lib/libcuda")
    if target.kind in ("program", "library"):
        with contextlib.suppress(ElfError):
            elf = linker.elf(target.files[0])
            return "dlopen" in elf.imports and elf.contains(b"libcuda.so")
    return False
