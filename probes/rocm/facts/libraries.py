"""ROCm's libraries: the folders that hold them, their releases, and those that a process would load."""

from __future__ import annotations

import fnmatch
import functools
import glob
import os
import re
from collections.abc import Iterator, Mapping, Sequence

from envaudit import Package, Reader, Scenario, Target
from envaudit.toolkit import (
    Failure,
    Linker,
    Loaded,
    Loading,
    dataclass,
    normalize_name,
    numbers,
    read_table,
    with_later_opens,
)

_TABLE = read_table(__file__, "libraries.toml")
_ROLES = re.compile(
    "|".join(f"(?P<{role}>{fnmatch.translate(name)})" for role, name in _TABLE["roles"]["patterns"].items())
)
_PROGRAM_ROLES = ("hsa", "comgr", "hip", "hiprtc", "rocblas", "opencl")


@dataclass(frozen=True, slots=True)
class Installation:
    """A folder with libraries of ROCm. All paths are real ones."""

    folder: str
    libraries: Mapping[str, list[str]]
    """By role."""
    main_library: str
    release: str | None


@dataclass(frozen=True, slots=True)
class Stack:
    """One process that uses ROCm."""

    scenario: Scenario
    """As the target starts it, without what the libraries go on to open."""
    objects: tuple[Loaded, ...]
    """With those, and with the libraries that were found but would not load."""
    failures: tuple[Failure, ...]
    releases: Mapping[str, str | None]
    """Of each of its ROCm libraries, by real path."""

    @property
    def libraries(self) -> list[Loaded]:
        return [obj for obj in self.objects if obj.path in self.releases]

    def first(self, role: str) -> Loaded | None:
        return next((obj for obj in self.libraries if role_of(obj.path) == role), None)

    def hip_is_before(self, major: int, minor: int) -> bool:
        """False also where there is no HIP, or its release is not known."""
        hip = self.first("hip")
        release = self.releases[hip.path] if hip else None
        return release is not None and tuple(map(int, release.split("."))) < (major, minor)

    @property
    def refused(self) -> tuple[Loaded, Failure] | None:
        """The first ROCm library that the loader would refuse, and the reason."""
        for failure in self.failures:
            chain = failure.requester.chain if failure.requester and not failure.deferred else ()
            if library := next((obj for obj in reversed(chain) if role_of(obj.path)), None):
                return library, failure
        return None

    @property
    def doubled(self) -> list[Loaded]:
        """The copies of HIP or HSA, if it holds two. Each keeps its own state of the GPUs."""
        copies = ([obj for obj in self.libraries if role_of(obj.path) == role] for role in ("hip", "hsa"))
        return next((each for each in copies if len(each) > 1), [])

    @property
    def mixed(self) -> list[Loaded]:
        """The doubled runtime, or else HIP and the libraries of other releases. Empty if all agree."""
        known = [obj for obj in self.libraries if self.releases[obj.path]]
        if self.doubled or not known:
            return self.doubled
        base = next((obj for obj in known if role_of(obj.path) == "hip"), known[0])
        # A distribution may pair parts of several releases on purpose, so one installation is never a mix.
        native = {self.releases[obj.path] for obj in known if _prefix(obj.path) == _prefix(base.path)}
        foreign = [obj for obj in known if self.releases[obj.path] not in native]
        return [base, *foreign] if foreign else []


def role_of(path: str) -> str | None:
    """Such as "hip" or "rocblas". None for a file that is no library of ROCm."""
    match = _ROLES.match(os.path.basename(path))
    return match.lastgroup if match and ".so" in match.string else None


def installations(reader: Reader, target: Target) -> tuple[Installation, ...]:
    """The target's own first, then those that its variables name, then the machine's."""
    folders = dict.fromkeys(map(reader.root.realpath, _folders(reader, target)))
    found = (reader.once(("rocm.folder", f), functools.partial(_installation, reader, f)) for f in folders)
    return tuple(filter(None, found))


def _folders(reader: Reader, target: Target) -> Iterator[str]:
    root, env = reader.root, target.scenario.env
    for site in target.site_packages:
        for pattern in (pattern for row in _TABLE["layout"] for pattern in row.get("in_site", ())):
            yield from root.glob(f"{glob.escape(site)}/{pattern}")
    if target.kind != "python":
        yield from (os.path.dirname(path) for path in target.files if role_of(path))
    prefixes = (target.prefix, env.get("ROCM_PATH"), env.get("HIP_PATH"))
    yield from (f"{prefix}/lib" for prefix in prefixes if prefix)
    yield from (os.path.join(target.scenario.cwd, entry) for entry in env.entries("LD_LIBRARY_PATH"))
    yield from reader.linker.configured_folders
    for pattern in (pattern for row in _TABLE["layout"] for pattern in row.get("folders", ())):
        yield from root.glob(pattern)


def _installation(reader: Reader, folder: str) -> Installation | None:
    libraries: dict[str, list[str]] = {}
    for name in sorted(reader.root.listdir(folder)):
        if role := role_of(name):
            libraries.setdefault(role, []).append(reader.root.realpath(f"{folder}/{name}"))
    if not libraries:
        return None
    main = next(libraries[role][0] for role in ("hip", "hsa", "comgr", *libraries) if role in libraries)
    return Installation(folder, libraries, main, _release(reader, main))


def _prefix(library: str) -> str:
    """What a library is part of: /opt/rocm-6.2.0, or /usr in Fedora's and Debian's layouts."""
    folder = os.path.dirname(library)
    return re.sub(r"(/hip)?/lib(64)?(/[^/]+-linux-gnu|/rocm/gfx\w+/lib)?$", "", folder) or "/usr"


def _release(reader: Reader, path: str) -> str | None:
    """The ROCm release of a library (a real path), such as "6.2". None if nothing says."""
    name = os.path.basename(path)
    # AMD ends its file names in the release: libhsa-runtime64.so.1.14.60204 is from 6.2.4.
    if build := re.search(r"\.so\.\d+\.\d+\.([4-9])0(\d)0\d$", name):
        return f"{build[1]}.{build[2]}"
    if role_of(name) in ("hip", "hiprtc") and (own := re.search(r"\.so\.(\d+\.\d+)\.", name)):
        return own[1]
    stated = reader.root.read_text(f"{_prefix(path)}/.info/version", 64)
    if not stated and (package := reader.owners.of([path])[path]):
        stated = release_in(package)
    version = re.match(r"(?:\d+:)?(\d+\.\d+)", stated or "")
    return version[1] if version else None


def release_in(package: Package) -> str:
    """The part of a package's version that begins with the ROCm release. Empty if it has none."""
    # A wheel is 2.4.1+rocm6.1, and Fedora's compiler packages are 19-16.rocm6.4.2.fc42.
    _, marked, release = package.version.partition("rocm")
    if marked:
        return release
    if package.manager == "pip":
        return package.version if normalize_name(package.name).startswith("rocm-sdk") else ""
    # Before it marked the release, Fedora gave comgr only the version of its LLVM.
    return "" if package.manager == "rpm" and package.name == "rocm-comgr" else package.version


def stack_of(reader: Reader, scenario: Scenario) -> Stack:
    process = reader.linker.load(with_later_opens(reader.linker, scenario))
    objects = {obj.path: obj for obj in process.objects}
    for obj in (obj for opened in process.opened for obj in opened.group):
        objects.setdefault(obj.path, obj)
    releases = {
        path: reader.once(("rocm.release", path), functools.partial(_release, reader, path))
        for path in filter(role_of, objects)
    }
    return Stack(scenario, tuple(objects.values()), process.failures, releases)


def stacks(reader: Reader, target: Target, found: Sequence[Installation]) -> tuple[Stack, ...]:
    """One for each different set of ROCm libraries. Empty for a target that uses none."""
    every = [stack_of(reader, scenario) for scenario in _scenarios(reader.linker, target, found)]
    kept: list[Stack] = []
    for stack in sorted(every, key=lambda stack: (-len(stack.releases), len(stack.objects))):
        if stack.releases and not any(stack.releases.keys() <= other.releases.keys() for other in kept):
            kept.append(stack)
    return tuple(kept)


def _scenarios(linker: Linker, target: Target, found: Sequence[Installation]) -> Iterator[Scenario]:
    if target.kind == "host":
        yield from _of_host(linker, target.scenario, found)
    elif target.kind == "python":
        yield from _of_python(linker, target, found) if found else ()
    elif target.hosts_stacks:
        yield target.scenario
    elif target.name != "/":
        held = {os.path.dirname(path) for path in target.files if role_of(path)}
        for installation in found:
            if installation.folder in held:
                yield from _by_path(linker, target.scenario, installation)


def _of_python(linker: Linker, target: Target, found: Sequence[Installation]) -> Iterator[Scenario]:
    loading, reached = Loading(linker, target), set[str]()
    for path in target.files:
        scenario = loading.scenario(path)
        groups = (opened.group for opened in linker.load(scenario).opened)
        if used := {os.path.dirname(obj.path) for group in groups for obj in group if role_of(obj.path)}:
            reached |= used
            yield scenario
    # What the environment holds and no module links to is there for ctypes.
    homes = tuple(f"{linker.root.realpath(home)}/" for home in (target.prefix, *target.site_packages) if home)
    for installation in found if target.name not in target.files else ():
        if installation.folder.startswith(homes) and installation.folder not in reached:
            yield from _by_path(linker, target.scenario, installation)


def _of_host(linker: Linker, start: Scenario, found: Sequence[Installation]) -> list[Scenario]:
    """A program for each HIP that the loader finds by name; failing that, one that has ROCm in its RPATH."""
    located = {}
    for role in _PROGRAM_ROLES:
        files = (linker.readable(path) for each in found for path in each.libraries.get(role, ()))
        names = {elf.soname or os.path.basename(elf.path) for elf in files if elf}
        located[role] = [n for n in sorted(names, key=numbers, reverse=True) if linker.locate(n, start)]
    by_name = list(_programs(linker, start, located))
    if by_name or not found:
        return by_name
    preferred = start.root.realpath(start.env.get("ROCM_PATH", "/opt/rocm")) + "/"
    installation = next((each for each in found if each.folder.startswith(preferred)), found[0])
    return list(_by_path(linker, start, installation))


def _by_path(linker: Linker, start: Scenario, installation: Installation) -> Iterator[Scenario]:
    paths = {role: dict.fromkeys(installation.libraries.get(role, ())) for role in _PROGRAM_ROLES}
    return _programs(linker, start, {role: list(filter(linker.readable, paths[role])) for role in paths})


def _programs(linker: Linker, start: Scenario, names: dict[str, list[str]]) -> Iterator[Scenario]:
    """Each HIP with the hiprtc and rocBLAS that go with it, so that no mix is of envaudit's making."""

    def interface(name: str) -> str:
        elf = linker.readable(linker.locate(name, start) or name)
        hip = next((n for n in elf.needed if role_of(n) == "hip"), elf.soname) if elf else None
        return (hip or name).partition(".so")[2]

    for hip in names["hip"]:
        companions = (name for role in ("hiprtc", "rocblas") for name in names[role])
        yield start.opening(hip, *(name for name in companions if interface(name) == interface(hip)))
    if not names["hip"] and (rest := [names[role][0] for role in names if role != "rocblas" and names[role]]):
        yield start.opening(*rest)
