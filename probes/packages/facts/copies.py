"""Copies of one library in two packages: side by side in a process, or one in place of the other."""

from __future__ import annotations

import contextlib
import itertools
import os
import re
from collections.abc import Iterator
from dataclasses import replace

from envaudit import Package, Reader, Target
from envaudit.toolkit import SOURCE_LIMIT, ElfError, ElfFile, Loaded, dataclass, family, numbers, without_hash

from .records import Installed

_PLUGIN_VARIABLE = re.compile(rb"\0([A-Z][A-Z0-9_]*_PLUGINS?_(?:PATH|DIR))(?=\0)")
_UPSTREAM = re.compile(r"(?:\d+:)?(\d+(?:\.\d+)*)")
_LOADER_VARIABLES = ("LD_LIBRARY_PATH", "LD_PRELOAD")


@dataclass(frozen=True, slots=True)
class TwoCopies:
    """One package's plugins, which are linked to its own copy of a framework, reach another's copy."""

    bundler: Package
    bundled: str
    host: Package
    hosting: str
    """The copy that opens the plugins."""
    variable: str | None = None
    """The one that the bundler's Python code sets, and that both copies read."""
    plugin: str | None = None
    """The one that a watched process opened."""


@dataclass(frozen=True, slots=True)
class Substitute:
    """A library that a variable gives a program, in place of another release that it would otherwise get."""

    variable: str
    entry: str
    name: str
    user: str
    given: str
    given_by: Package | None
    usual: str
    usual_by: Package | None
    version_call: str | None
    """The function with which the program asks this library for its version."""


def two_copies_in(reader: Reader, installed: Installed) -> list[TwoCopies]:
    """One for each pair of packages. For a watched process, only what it has really done counts."""
    found = (_all_steered if installed.target.kind == "python" else _crossed)(reader, installed)
    return list({(each.bundler, each.host): each for each in found}.values())


def _twins(files: list[ElfFile]) -> Iterator[tuple[ElfFile, ElfFile]]:
    """The ordered pairs of files that are one major release of a library under two SONAMEs."""
    groups: dict[tuple[str, str], list[ElfFile]] = {}
    for elf in files:
        if elf.soname:
            major = without_hash(elf.soname).partition(".so.")[2].partition(".")[0]
            groups.setdefault((family(elf.soname), major), []).append(elf)
    pairs = (pair for group in groups.values() for pair in itertools.permutations(group, 2))
    return (pair for pair in pairs if pair[0].soname != pair[1].soname)


def _all_steered(reader: Reader, installed: Installed) -> Iterator[TwoCopies]:
    return (each for pair in _twins(installed.files) for each in _steered(reader, installed, *pair))


def _steered(reader: Reader, installed: Installed, bundled: ElfFile, other: ElfFile) -> Iterator[TwoCopies]:
    """The pair, if the package of `bundled` sets a variable by which `other` finds its plugins."""
    wheel = next((each for each, own in installed.native.items() if bundled.path in own), None)
    if not (wheel and (names := _plugin_variables(bundled)) and (names := names & _plugin_variables(other))):
        return
    setting = re.compile(rf"environ(?:\[|\.setdefault\()[\"']({'|'.join(sorted(names))})[\"'](?:\] *=[^=]|,)")
    sources = (
        reader.root.read_text(f.path, SOURCE_LIMIT) or "" for f in wheel.files() if f.path.endswith(".py")
    )
    found = next(filter(None, map(setting.search, sources)), None)
    bundler, host = (reader.owners.of([elf.path])[elf.path] for elf in (bundled, other))
    if found and bundler and host and bundler != host:
        yield TwoCopies(bundler, bundled.path, host, other.path, found[1])


def _plugin_variables(elf: ElfFile) -> set[str]:
    with contextlib.suppress(ElfError):
        chunks = (chunk for chunk in elf.read_only_data(overlap=64) if b"_PLUGIN" in chunk)
        return {name.decode() for chunk in chunks for name in _PLUGIN_VARIABLE.findall(chunk)}
    return set()


def _crossed(reader: Reader, installed: Installed) -> Iterator[TwoCopies]:
    """The plugins that one copy of a library has opened, and that are linked to another copy of it."""
    target, linker = installed.target, reader.linker
    for call in target.observed:
        if not (call.by and ".so" in os.path.basename(call.by)):
            continue
        group = linker.load(replace(target.scenario, opens=(call,))).opened[-1].group
        twins = [obj for obj in group[1:] if family(obj.path) == family(call.by) and obj.path != call.by]
        if not twins or twins[0].path not in target.files:
            continue
        bundler, host = (reader.owners.of([path])[path] for path in (twins[0].path, call.by))
        if bundler and host and bundler != host:
            steered = _all_steered(reader, installed)
            variable = next((each.variable for each in steered if each.bundler == bundler), None)
            yield TwoCopies(bundler, twins[0].path, host, call.by, variable, group[0].path)


def substitutes_in(reader: Reader, target: Target) -> list[list[Substitute]]:
    """Those of a program that starts. Where it does not, the probe `linkage` says why."""
    start = replace(target.scenario, opens=())
    if target.kind not in ("program", "process") or not any(map(start.env.get, _LOADER_VARIABLES)):
        return []
    process = reader.linker.load(start)
    plain = reader.linker.load(start.setting(**dict.fromkeys(_LOADER_VARIABLES)))
    if process.start_failures or plain.start_failures:
        return []
    groups: dict[tuple[str, str], list[Substitute]] = {}
    for obj in process.objects:
        usual = plain.find(obj.elf.soname or obj.name)
        if usual and usual.elf is not obj.elf and (found := _substitute(reader, obj, usual, plain.program)):
            groups.setdefault((found.variable, found.entry), []).append(found)
    return [sorted(group, key=lambda each: not each.version_call) for group in groups.values()]


def _substitute(reader: Reader, given: Loaded, usual: Loaded, program: Loaded | None) -> Substitute | None:
    if given.role == "preload":
        variable, entry = "LD_PRELOAD", given.name
    elif given.place and given.place.source == "LD_LIBRARY_PATH":
        variable, entry = "LD_LIBRARY_PATH", given.place.entry
    else:
        return None
    owners = reader.owners.of([given.path, usual.path])
    given_by, usual_by = owners[given.path], owners[usual.path]
    version_call = _version_call(program.elf, usual.elf) if program else None
    if given_by and usual_by:
        differs = _release(given_by.version) != _release(usual_by.version)
    else:
        named = [_release(obj.path.rpartition(".so.")[2]) for obj in (given, usual)]
        # A file that is named after its SONAME alone does not tell its release.
        rebuilt = bool(usual_by and version_call) and given.elf.build_id != usual.elf.build_id
        differs = rebuilt or (all(len(release) > 1 for release in named) and named[0] != named[1])
    if not (differs and program):
        return None
    name = os.path.basename(usual.name)
    return Substitute(
        variable, entry, name, program.path, given.path, given_by, usual.path, usual_by, version_call
    )


def _release(version: str) -> list[int]:
    """The major and minor number of a package's upstream version."""
    found = _UPSTREAM.match(version)
    return numbers(found[1])[:2] if found else []


def _version_call(program: ElfFile, library: ElfFile) -> str | None:
    with contextlib.suppress(ElfError):
        names = sorted(name for name in program.imported_names() if "version" in name.lower())
        return next(filter(library.defines, names), None)
    return None
