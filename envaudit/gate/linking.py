"""Mistakes made at link time: an executable stack, a bad RUNPATH, and underlinking."""

from __future__ import annotations

import contextlib
import os
import re
from collections.abc import Iterator, Sequence

from ..audit.findings import finding
from ..elf import ElfError, ElfFile
from ..host.packages.metadata import PackageInfo
from ..report.records import Evidence, Finding, Severity
from ..report.words import listed
from ..scenario import Scenario
from .staging import Stage

_FROM_ORIGIN = re.compile(r"\$(ORIGIN\b|\{ORIGIN\})")
_WORLD_WRITABLE = re.compile(r"/+(tmp|var/tmp|dev/shm)(/|$)")
# The build folders of mock, rpmbuild, sbuild and OBS, and of people.
_BUILD_FOLDER = re.compile(r"/+(builddir|build|home|root|usr/src)(/|$)|.*/(BUILD|BUILDROOT|debian/tmp)(/|$)")
# What a host program supplies by design: the C interfaces of interpreters, and a debugger's <proc_service.h>.
_FROM_THE_HOST = re.compile(r"_?Py[A-Z_]|Perl_|PL_|luaL?_|rb_|napi_|caml|Tcl_|ps_[a-z]")
_SHOWN = 10
_FLAWS: dict[str, tuple[Severity, str, str]] = {
    "relative": (
        "error",
        "the current folder",
        "An entry that is empty or relative counts from wherever the program is started, so any library "
        "that lies there is loaded.",
    ),
    "writable": (
        "error",
        "a folder that anyone can write to",
        "Any user can put a library there, and it is then loaded in place of the system's.",
    ),
    "build": (
        "warning",
        "a build folder",
        "The folder is not part of the package. Where it exists, its libraries hide the system's.",
    ),
    "standard": (
        "info",
        "a standard library folder",
        "It is searched anyway, and naming it defeats ld.so.conf. Fedora's check-rpaths refuses it.",
    ),
}


def executable_stack(stage: Stage, package: PackageInfo, files: Sequence[ElfFile]) -> Iterator[Finding]:
    if not (wanting := [elf for elf in files if elf.wants_executable_stack]):
        return
    libraries = [elf for elf in wanting if elf.kind == "library"]
    loader = stage.after.linker.loader(wanting[0].machine)
    yield finding(
        "package.executable-stack",
        package.name,
        "error" if libraries and loader and loader.version >= (2, 41) else "warning",
        "predicted",
        f"{_names(wanting)} would need an executable stack",
        cause="An object file, usually from assembly, has no .note.GNU-stack section, or the code takes the "
        "address of a nested function. glibc 2.41 and later refuse to dlopen such a library, and SELinux "
        "denies it to confined programs.",
        files=[elf.path for elf in wanting],
    )


def search_paths(stage: Stage, package: PackageInfo, files: Sequence[ElfFile]) -> Iterator[Finding]:
    found: dict[str, list[tuple[ElfFile, str]]] = {}
    for elf in files:
        for entry in elf.runpath or elf.rpath:
            if flaw := _flaw(stage, package, entry):
                found.setdefault(flaw, []).append((elf, entry))
    for flaw, uses in found.items():
        severity, place, cause = _FLAWS[flaw]
        yield finding(
            "package.bad-runpath",
            f"{package.name}+{flaw}",
            "info"
            if package.manager == "pip" and all(_is_leftover(flaw, *use) for use in uses)
            else severity,
            "predicted",
            f"{_names([elf for elf, _ in uses])} would look for libraries in {place}",
            cause=cause,
            files=[elf.path for elf, _ in uses],
            evidence=[
                Evidence("note", f"the {'RUNPATH' if elf.runpath else 'RPATH'} of {elf.path} has '{entry}'")
                for elf, entry in uses
            ],
        )


def _flaw(stage: Stage, package: PackageInfo, entry: str) -> str | None:
    if _FROM_ORIGIN.match(entry):
        return None
    if not entry.startswith("/"):
        return "relative"
    folder = os.path.normpath(entry)
    is_own = any(path.startswith(folder + "/") for path in stage.binaries)
    if is_own and not folder.startswith(("/usr", "/lib")):
        return None
    if _WORLD_WRITABLE.match(folder):
        return "writable"
    if _BUILD_FOLDER.match(folder):
        return "build"
    return "standard" if package.manager == "rpm" and re.fullmatch("(/usr)?/lib(64)?", folder) else None


def _is_leftover(flaw: str, elf: ElfFile, entry: str) -> bool:
    """Many good wheels have a build folder, or `$ORIGIN:` with its empty tail, as NVIDIA's NVRTC does."""
    return flaw == "build" or (
        not entry and elf.kind == "library" and "" not in (elf.runpath or elf.rpath)[:-1]
    )


def undefined_symbols(stage: Stage, package: PackageInfo, files: Sequence[ElfFile]) -> Iterator[Finding]:
    """A finding for each new public library that uses symbols which none of its dependencies defines."""
    side = stage.after
    for elf in files:
        if elf.path not in side.public:
            continue
        with contextlib.suppress(ElfError):
            failures = side.linker.load(Scenario(side.root).opening(elf.path), elf.machine).failures
            if all(failure.kind == "missing-symbol" for failure in failures):
                own = (f for f in failures if f.requester and f.requester.path == elf.path and not f.version)
                if names := sorted({f.name for f in own if not _FROM_THE_HOST.match(f.name)}):
                    yield _underlinked(stage, elf, names)


def _underlinked(stage: Stage, elf: ElfFile, names: list[str]) -> Finding:
    name = elf.soname or os.path.basename(elf.path)
    left = set(names)
    suppliers = []
    for path in (*stage.binaries, *sorted(stage.after.public)):
        with contextlib.suppress(ElfError):
            other = stage.after.linker.elf(path)
            if other.machine == elf.machine and (found := set(filter(other.defines, left))):
                left -= found
                suppliers.append(other.soname or os.path.basename(path))
        if not left:
            break
    if left:
        cause = "No installed library defines it either, so linking to it fails, and so does dlopen."
    else:
        cause = f"It works only in programs that also load {listed(suppliers, 3)}."
    shown = sorted(left) or names
    return finding(
        "package.undefined-symbol",
        name,
        "error" if left else "info",
        "predicted",
        f"{name} uses {listed(shown, 2)}, which none of its libraries defines",
        cause=cause,
        files=[elf.path],
        evidence=[
            Evidence("binding", f"{elf.path}: undefined symbol: {symbol}", elf.path, None, symbol, bad=True)
            for symbol in shown[:_SHOWN]
        ],
    )


def _names(files: Sequence[ElfFile]) -> str:
    return listed(dict.fromkeys(os.path.basename(elf.path) for elf in files), 1)
