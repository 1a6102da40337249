"""The installed files that the packages could break, and what the loader would refuse in them afterwards."""

from __future__ import annotations

import contextlib
import functools
import operator
import os
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import field, replace
from typing import Literal

from ..audit.findings import finding
from ..audit.probe_names import LINKAGE, MISSING_SYMBOL
from ..audit.target import Target
from ..audit.targets import Loading
from ..audit.targets.files import binaries_in, installed_folders
from ..elf import ElfError, ElfFile
from ..host.packages.metadata import PackageInfo
from ..lazy import dataclass
from ..linker import Failure, Loaded, Process
from ..report.records import Evidence, Finding
from ..report.words import listed
from ..scenario import Scenario
from .staging import Side, Stage

_SHOWN = 100


@dataclass
class Losses:
    """The libraries and symbols that installed files may use now, and would no longer get."""

    libraries: set[str] = field(default_factory=set)
    """The names whose library is gone, or lacks something."""
    symbols: set[str] = field(default_factory=set)
    """Those of programs, which their plugins use without naming a library."""


def losses(stage: Stage) -> Losses:
    """The libraries and symbols that the packages take away. An update that only adds has none."""
    found = Losses()
    covers = functools.cache(_covers)
    for name, old, new in dict.fromkeys(replaced_files(stage)):
        if old.kind == "library" and not (new and covers(new, old)):
            found.libraries.add(name)
        elif old.kind == "program" and new:
            with contextlib.suppress(ElfError):
                found.symbols |= set(old.exports) - set(new.exports) - set(new.imports)
    return found


def consumers(stage: Stage, lost: Losses) -> tuple[str, ...]:
    """The files that stay, and that need a library with losses, directly or through others."""
    if not lost.libraries and not lost.symbols:
        return ()
    side = stage.after
    folders = [*(stage.python.sites if stage.python else ()), *([side.prefix] if side.prefix else ())]
    if any(change.manager not in ("pip", "conda") for change in stage.transaction.changes):
        folders += installed_folders(side.linker)
    files = list(filter(None, map(side.linker.readable, binaries_in(side.root, folders).files)))
    users: dict[str, list[ElfFile]] = {}
    for elf in files:
        for name in elf.needed:
            users.setdefault(os.path.basename(name), []).append(elf)
    affected, pending = set[str](), list(lost.libraries)
    while pending:
        for elf in users.pop(pending.pop(), ()):
            affected.add(elf.path)
            pending += filter(None, [elf.soname, os.path.basename(elf.path)])
    affected.update(elf.path for elf in files if lost.symbols and _imports_any(elf, lost.symbols))
    return tuple(sorted(affected - stage.transaction.added.keys()))


def replaced_files(stage: Stage) -> Iterator[tuple[str, ElfFile, ElfFile | None]]:
    """Each name that leads to another file than before, with the old file and the new."""
    before, after, changes = stage.before, stage.after, stage.transaction
    old_cache, new_cache = _winners(before), _winners(after)
    for key in old_cache.keys() | new_cache.keys():
        # A new copy for a hardware level outranks the plain one.
        old_path, new_path = old_cache.get(key) or old_cache.get((*key[:2], "")), new_cache.get(key)
        real = new_path and after.root.realpath(new_path)
        changed = old_path and (real != before.root.realpath(old_path) or real in changes.added)
        if changed and (old := before.linker.readable(old_path or "")):
            yield key[0], old, after.linker.readable(new_path) if new_path else None
    for path in (*changes.removed, *changes.added, *_links_left(stage)):
        if not (old := before.linker.readable(path) if _may_be_code(before, path) else None):
            continue
        folder, name = os.path.split(path)
        # Nothing asks for libz.so.1.2.13 by that name, so its successor is what its SONAME leads to.
        if old.soname and old.path == path and before.root.realpath(f"{folder}/{old.soname}") == path:
            name = old.soname
        yield name, old, after.linker.readable(f"{folder}/{name}")


def _links_left(stage: Stage) -> Iterator[str]:
    """The links in library folders that stay while their files go, such as one made for an old SONAME."""
    root, removed = stage.before.root, stage.transaction.removed
    for folder in sorted({root.realpath(os.path.dirname(entry.path)) for entry in stage.before.cached}):
        paths = (f"{folder}/{name}" for name in root.listdir(folder) if ".so" in name)
        yield from (path for path in paths if path not in removed and root.realpath(path) in removed)


def _winners(side: Side) -> dict[tuple[str, str, str], str]:
    """The first path in the linker cache for each name, machine and hardware level."""
    return {(entry.name, entry.machine, entry.subfolder): entry.path for entry in reversed(side.cached)}


def _may_be_code(side: Side, path: str) -> bool:
    return ".so" in os.path.basename(path) or bool((info := side.root.stat(path)) and info.st_mode & 0o111)


def _covers(new: ElfFile, old: ElfFile) -> bool:
    """Whether all that worked with the old library works with the new, given that the new one loads."""
    traits = operator.attrgetter("machine", "kind", "rpath", "wants_executable_stack")
    alike = traits(new) == traits(old)
    # An underlinked file may count on what the library used to bring along.
    if not alike or set(old.needed) - set(new.needed) or old.version_names - new.version_names:
        return False
    try:
        by_version: dict[str | None, list[str]] = {}
        for name, symbols in old.exports.items():
            for symbol in symbols:
                by_version.setdefault(symbol.version, []).append(name)
        return not any(new.exports.lacking(names, version) for version, names in by_version.items())
    except ElfError:
        return False


def _imports_any(elf: ElfFile, names: set[str]) -> bool:
    try:
        return elf.kind == "library" and any(
            names.intersection(group) for _, _, group in elf.required_names()
        )
    except ElfError:
        return False


@dataclass(frozen=True, slots=True)
class Regression:
    consumer: str
    """The file whose process fails."""
    requester: str
    """The file that asks for what is missing."""
    failure: Failure
    library: str
    """The name of what used to supply it."""
    supplier: str
    """The real path of what takes its place, or else its own."""
    package: PackageInfo | None
    """The new package that takes it away, or else its own."""
    unless: tuple[str, ...] = ()
    """The libraries that the new files need and that are not there, any of which may have the symbol."""

    is_dropped: bool = False
    """That package is removed."""

    @property
    def loss(self) -> str:
        versioned = self.failure.kind == "missing-version"
        return f"version {self.failure.version}" if versioned else self.failure.name


def regressions(stage: Stage, files: Sequence[str]) -> list[Regression]:
    """The failures that loading these files gives after the transaction, and not before it."""
    before, after = _Processes(stage.before), _Processes(stage.after)
    found: dict[tuple[str, str, str | None], Regression] = {}
    for path in files:
        with contextlib.suppress(ElfError):
            if (new := after.of(path)).failures:
                old = before.in_updated_host(before.of(path), stage)
                for each in _compared(stage, path, old, _in_the_same_host(stage, old, new)):
                    key = each.requester, each.failure.name, each.failure.version
                    if key not in found or each.consumer == each.requester:
                        found[key] = each
    return list(found.values())


def broken_consumers(
    group: Sequence[Regression], seen: Finding | None = None, *, certain: bool = True
) -> Finding:
    """One finding for all the regressions of a library. `seen` is a probe's, which may show only a part."""
    first, shown = group[0], group[:_SHOWN]
    broken = listed(dict.fromkeys(os.path.basename(each.requester) for each in group), 2)
    if all(each.failure.kind == "missing-library" for each in group):
        what = f"{listed(dict.fromkeys(each.loss for each in group), 2)} would be gone"
    elif first.failure.kind in ("missing-symbol", "missing-version"):
        what = f"{first.library} no longer supplies {listed(dict.fromkeys(each.loss for each in group), 2)}"
    else:
        what = f"the loader refuses {first.library}"
    change = f"{'without' if first.is_dropped else 'with'} {first.package or 'the new linker settings'}"
    own = finding(
        f"{LINKAGE}.{first.failure.rule}",
        first.library,
        "error" if certain else "warning",
        "predicted" if certain else "suspected",
        f"{broken} {'would' if certain else 'may'} break: {what}",
        cause=f"What works today would fail {change}.",
        files=[*(each.supplier for each in shown), *(each.requester for each in shown)],
        evidence=map(_edge, shown),
    )
    if seen is None:
        return own
    victims = {path for each in group for path in (each.requester, each.consumer)}
    blamed = {culprit.path for culprit in seen.culprits} - victims
    if seen.id == MISSING_SYMBOL and blamed and blamed.isdisjoint(each.supplier for each in group):
        # A scan has to guess whose an unversioned symbol is. Here its old supplier is known.
        return replace(own, verdict=seen.verdict, experiments=seen.experiments) if seen.experiments else own
    known = {(edge.source, edge.name) for edge in seen.evidence if edge.bad}
    return replace(
        own,
        id=seen.id,
        key=seen.key,
        probe=seen.probe,
        variant=seen.variant,
        broken_file_count=seen.broken_file_count,
        verdict="confirmed" if seen.verdict == "confirmed" else "predicted",
        cause=f"{own.cause} {seen.cause}",
        culprits=tuple({culprit.path: culprit for culprit in (*own.culprits, *seen.culprits)}.values()),
        evidence=(*seen.evidence, *(e for e in own.evidence if (e.source, e.name) not in known)),
        experiments=seen.experiments,
        remedies=seen.remedies,
    )


def suspected_consumers(found: Sequence[Regression]) -> Iterator[Finding]:
    """A suspicion for each library whose lost symbols may have moved to a dependency that is absent."""
    for library in dict.fromkeys(each.library for each in found):
        group = [each for each in found if each.library == library]
        absent = listed(dict.fromkeys(name for each in group for name in each.unless), 3)
        yield replace(
            broken_consumers(group, certain=False),
            cause=f"This works today, and fails with {group[0].package} unless {absent} now has the symbols.",
            caveat=f"{absent} is not installed: give its package as well",
        )


class _Processes:
    def __init__(self, side: Side) -> None:
        self._linker = side.linker
        self._loading = Loading(side.linker, Target("folder", "/", Scenario(side.root)))

    def of(self, path: str) -> Process:
        return self._linker.load(self._loading.scenario(path), self._linker.elf(path).machine)

    def in_updated_host(self, process: Process, stage: Stage) -> Process:
        """A plugin without a known host, in an updated program that supplies all it lacks. Else as it is."""
        failures = process.failures
        if process.scenario.executable or not failures or any(f.kind != "missing-symbol" for f in failures):
            return process
        for program in stage.updated_programs:
            if all(program.defines(failure.name, failure.version) for failure in failures):
                return self._linker.load(replace(process.scenario, executable=program.path))
        return process


def _in_the_same_host(stage: Stage, old: Process, new: Process) -> Process:
    """The new process, in the plugin's old host if none is found for it now that it is broken."""
    host, root = old.scenario.executable, stage.after.root
    if host is None or new.scenario.executable or not root.is_file(host):
        return new
    return stage.after.linker.load(replace(old.scenario, root=root))


def _compared(stage: Stage, path: str, old: Process, new: Process) -> Iterator[Regression]:
    """The failures of installed files in the process `new` that the process `old` did not have."""
    changes = stage.transaction
    old_objects, new_objects = _objects(old), _objects(new)
    known = {(f.kind, f.requester and f.requester.path, f.name, f.version) for f in old.failures}
    of_new_files = [f for f in new.failures if f.requester and f.requester.path in changes.added]
    absent = tuple(dict.fromkeys(f.name for f in of_new_files if f.kind == "missing-library"))
    unbound = list(_unbound(new, old_objects, new_objects)) if absent else []
    for failure in (*new.failures, *unbound):
        requester = old_objects.get(failure.requester.path) if failure.requester else None
        # A new file's own faults are found with the rest of its package.
        if requester is None or requester.path in changes.added:
            continue
        if (failure.kind, requester.path, failure.name, failure.version) in known:
            continue
        if new.follows_from_another(failure):
            continue
        if supplier := _supplier(old, requester, failure):
            name = supplier.elf.soname or os.path.basename(supplier.path)
            now = [obj.path for obj in new_objects.values() if obj.name == supplier.name]
            files = tuple(dict.fromkeys([*now, supplier.path]))
            # What an underlinked file uses can also vanish because a library stops linking to it.
            links = (*files, *(obj.path for obj in reversed(supplier.chain)))
            packages = (changes.added.get(file) or changes.removed.get(file) for file in links)
            package = next(filter(None, packages), None)
            unless = absent if failure in unbound else ()
            # The symbols of a library that is itself not found are no loss of their own.
            if now or not unless:
                is_dropped = package in changes.dropped
                yield Regression(path, requester.path, failure, name, files[0], package, unless, is_dropped)


def _unbound(new: Process, before: Collection[str], objects: Mapping[str, Loaded]) -> Iterator[Failure]:
    """The undefined symbols of installed files, which the loader leaves unjudged if a library is missing."""
    missing_versions = {(f.requester, f.version) for f in new.failures if f.kind == "missing-version"}
    known = {(f.requester, f.name) for f in new.failures}
    for obj in (obj for path, obj in objects.items() if path in before):
        for symbol in (reference.symbol for reference in new.unresolved(obj)):
            if (obj, symbol.version) not in missing_versions and (obj, symbol.name) not in known:
                message = f"{obj.opened_as}: undefined symbol: {symbol.name}"
                yield Failure("missing-symbol", obj, symbol.name, message, version=symbol.version)


def _objects(process: Process) -> dict[str, Loaded]:
    return {obj.path: obj for obj in (*process.objects, *(o for each in process.opened for o in each.group))}


def _supplier(old: Process, requester: Loaded, failure: Failure) -> Loaded | None:
    """The file that supplied, before the transaction, what is now missing."""
    if failure.kind != "missing-symbol":
        return requester.needs.get(failure.name)
    candidates = (obj for obj in old.scope(requester) if obj is not requester)
    return next((obj for obj in candidates if obj.elf.defines(failure.name, failure.version)), None)


def _edge(each: Regression) -> Evidence:
    failure = each.failure
    kind: Literal["binding", "load"] = "binding" if failure.kind == "missing-symbol" else "load"
    return Evidence(kind, failure.message, each.requester, failure.path, failure.name, bad=True)
