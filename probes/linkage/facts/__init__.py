"""What the linker model predicts for a target, and what its files say of the failures in that."""

from __future__ import annotations

import os
import re
from collections.abc import Iterator
from dataclasses import field, replace

from envaudit import AuditError, Package, Reader, Target
from envaudit.toolkit import (
    Copies,
    ElfFile,
    Linker,
    MappedFile,
    Root,
    Severity,
    dataclass,
    driver_vendor,
    family,
    inspect,
    suppliers,
)

from .cases import SONAME, Case, Kind, cases_of
from .conflicts import Duplicate, Resized, duplicates_in, resized_in
from .faults import Fault, Symptom, blaming_overrides, group, library_names, symptoms_of, symptoms_together
from .mismatches import mismatch_behind, wanted_build
from .severity import Context, Unknown
from .toolkits import toolkit_gap, toolkit_lacked

_SYSTEM = re.compile(r"/(usr/(?!local/)|lib|s?bin/)")


@dataclass(frozen=True, slots=True)
class StaleCache:
    path: str
    gone: list[str]
    """The files that the cache lists, and that do not exist."""
    unlisted: list[str]
    """The libraries in the folders of `ld.so.conf` that it lacks."""


@dataclass(frozen=True, slots=True)
class Replaced:
    """The files that changed under a running process."""

    executable: str = ""
    files: tuple[MappedFile, ...] = ()
    upgraded: bool = False
    error: str = ""
    """Why the process could not be read."""


@dataclass(frozen=True, slots=True)
class Facts:
    cache: StaleCache | None
    replaced: Replaced | None
    faults: list[Fault] = field(default_factory=list)
    owners: dict[str, Package | None] = field(default_factory=dict)
    """The packages of the files on either side of each fault."""
    duplicates: dict[frozenset[str], list[Duplicate]] = field(default_factory=dict)
    """By the two files that meet."""
    resized: dict[str, list[Resized]] = field(default_factory=dict)
    """By the library that defines the variable."""
    libraries: dict[str, tuple[str, tuple[str, ...]]] = field(default_factory=dict)
    """For each SONAME, the first copy that was loaded, and the other copies."""
    suppliers: dict[str, Package] = field(default_factory=dict)
    """For a missing library, the package that the repositories offer."""
    undefined: dict[str, set[str]] = field(default_factory=dict)
    """For each library, the symbols that an unknown host may be meant to supply."""
    predicted: set[tuple[Kind, str]] = field(default_factory=set)
    """The kinds and names of the cases that the model covers."""
    unknown: dict[str, list[str]] = field(default_factory=dict)
    """The files about which nothing can be said, by the reason."""


def gather(reader: Reader, target: Target) -> Facts:
    linker, copies = reader.linker, Copies(reader.linker, target)
    facts = Facts(
        cache=_stale_cache(linker) if target.kind == "host" else None,
        replaced=None if target.pid is None else _replaced(reader.root, target.pid),
    )
    context = Context(target, copies)
    # A folder may give thousands of processes, so only those that are needed again are kept.
    failing: list[Case] = []
    importable: list[Case] = []
    for case in cases_of(linker, target):
        if case.process.unmodelled:
            if case.name or target.kind == "host":
                facts.unknown.setdefault(f"because {case.process.unmodelled}", []).append(case.name)
            continue
        context.add(case)
        _record(facts, copies, case)
        if case.failures:
            failing.append(case)
        # A package may hold variants of a library that it opens by hand, and those never meet.
        elif target.kind == "python" and not case.by_hand:
            importable.append(case)
    graded = [each for case in failing for each in _graded(copies, context, facts, case)]
    graded += [(symptom, "warning") for symptom in symptoms_together(copies, importable)]
    graded = [each for each in graded if not _comes_from_the_host(reader, each[0])]
    for fault in _by_toolkit(reader, group(graded)):
        releases = _other_releases(copies, fault.example)
        mismatch = None if fault.toolkit else mismatch_behind(reader, fault.example, releases)
        _add(facts.faults, replace(fault, other_releases=releases, mismatch=mismatch))
    sides = (path for fault in facts.faults for path in (fault.example.path, fault.example.user))
    facts.owners.update(reader.owners.of(path for path in sides if path and os.path.isabs(path)))
    missing = (f for f in facts.faults if f.example.rule == "missing-library" and f.severity != "info")
    names = {name for fault in missing if not fault.example.good for name in library_names(fault.symptoms)}
    facts.suppliers.update(suppliers(reader.root, names))
    return facts


def _comes_from_the_host(reader: Reader, symptom: Symptom) -> bool:
    """Whether an image lacks only a driver's library that its runtime puts in.

    `docker commit` leaves an empty file where one was mounted, which counts as damaged.
    """
    if not (reader.host and symptom.rule in ("missing-library", "damaged-library")):
        return False
    offered = (item.name for item in reader.host.inventory if item.probe == "container")
    name = os.path.basename(symptom.name)
    return driver_vendor(name) is not None and name in offered


def _add(faults: list[Fault], new: Fault) -> None:
    """Two packages that do not suit each other are one fault, however many of their libraries show it."""
    for index, old in enumerate(faults):
        first, second = old.mismatch, new.mismatch
        if first and second and (first.user, first.supplier) == (second.user, second.supplier):
            alike = new.symptoms if new.example.rule == old.example.rule else ()
            faults[index] = replace(old, symptoms=old.symptoms + alike)
            return
    faults.append(new)


def _record(facts: Facts, copies: Copies, case: Case) -> None:
    """Add the case's libraries to the facts, and the conflicts among them if it loads."""
    facts.predicted.add(("library" if case.by_hand else case.kind, case.name))
    if not case.failures:
        for found in duplicates_in(case):
            facts.duplicates.setdefault(frozenset((found.winner.path, found.loser.path)), []).append(found)
        for grown in resized_in(case):
            facts.resized.setdefault(grown.provider.path, []).append(grown)
    if case.kind == "plugin" and not case.failures:
        facts.undefined.update(_from_host(copies.linker, case))
    if case.target.kind == "folder":
        facts.libraries.update((name, (path, ())) for name, path in _from_system(case))
        return
    for obj in case.objects[1:] if case.kind == "module" else case.objects:
        name = obj.elf.soname or os.path.basename(obj.path)
        if obj.role != "program" and name not in facts.libraries:
            others = copies.of(name, case.process, obj.loaded_by)
            facts.libraries[name] = obj.path, tuple(c.elf.path for c in others if c.elf is not obj.elf)


def _from_host(linker: Linker, case: Case) -> dict[str, set[str]]:
    """What a plugin gets from its host, whose loss a later diff must not blame on a library."""
    alone = case.under(linker, replace(case.scenario, executable=None, opens=case.scenario.opens[-1:]))
    names = {failure.name for failure in alone.failures if failure.kind == "missing-symbol"}
    return {case.name: names} if names else {}


def _from_system(case: Case) -> Iterator[tuple[str, str]]:
    """The system's libraries that a file from elsewhere needs, whose packages a later diff has to know."""
    for obj in case.objects[:1] if os.path.isabs(case.name) and not _SYSTEM.match(case.name) else ():
        yield from ((name, needed.path) for name, needed in obj.needs.items() if _SYSTEM.match(needed.path))


def _graded(copies: Copies, context: Context, facts: Facts, case: Case) -> Iterator[tuple[Symptom, Severity]]:
    """The case's symptoms that are faults. What cannot be judged is added to the facts."""
    for symptom in symptoms_of(copies, case):
        if not symptom.certain and case.kind == "library":
            facts.undefined.setdefault(symptom.user, set()).update(f.name for f in symptom.failures)
        severity = context.severity(symptom)
        if isinstance(severity, Unknown):
            facts.unknown.setdefault(severity.reason, []).append(case.name)
        elif severity == "info":
            yield symptom, severity
        elif severity:
            yield from ((each, severity) for each in blaming_overrides(copies, symptom))


def _by_toolkit(reader: Reader, faults: list[Fault]) -> list[Fault]:
    """The faults, with one in place of those in which a Python package lacks parts of one GPU toolkit."""
    groups: dict[tuple[Package, str], list[Fault]] = {}
    for fault in faults:
        first = fault.example
        if first.case.target.site_packages and not wanted_build(first) and not first.good:
            toolkit = toolkit_lacked(fault.symptoms)
            user = reader.owners.of([first.user])[first.user] if toolkit else None
            if toolkit and user and user.manager in ("pip", "conda"):
                groups.setdefault((user, toolkit), []).append(fault)
    for (user, toolkit), parts in groups.items():
        symptoms = tuple(symptom for part in parts for symptom in part.symptoms)
        if gap := toolkit_gap(reader, symptoms, user, toolkit):
            whole = Fault(parts[0].severity, symptoms, toolkit=gap, parts=tuple(parts))
            faults = [whole if each is parts[0] else each for each in faults if each not in parts[1:]]
    return faults


def _other_releases(copies: Copies, symptom: Symptom) -> tuple[ElfFile, ...]:
    if symptom.rule != "missing-library" or symptom.good:
        return ()
    return tuple(copies.other_releases(symptom.name, symptom.case.process, symptom.requester))


def _stale_cache(linker: Linker) -> StaleCache | None:
    root, loader = linker.root, linker.loader()
    if loader is None or not root.exists(loader.cache_path):
        return None
    names = linker.cached("*")
    gone = [path for name in names for path in linker.cached_paths(name) if not root.exists(path)]
    searched, known, unlisted = set(map(root.realpath, loader.folders)), set(names), []
    for folder in (folder for folder in linker.configured_folders if root.realpath(folder) not in searched):
        for name in filter(SONAME.fullmatch, root.listdir(folder)):
            elf = None if name in known else linker.readable(f"{folder}/{name}")
            if elf and (elf.machine, elf.soname) == (loader.machine, name):
                unlisted.append(f"{folder}/{name}")
    return StaleCache(loader.cache_path, gone, unlisted) if gone or unlisted else None


def _replaced(root: Root, pid: int) -> Replaced:
    try:
        running = inspect(root, pid)
    except AuditError as error:
        return Replaced(error=str(error))
    upgraded = any(file.state == "replaced" or _has_successor(root, file.path) for file in running.stale)
    return Replaced(running.executable.path, running.stale, upgraded)


def _has_successor(root: Root, path: str) -> bool:
    """An upgrade deletes libcuda.so.550.54 and brings libcuda.so.560.35."""
    return any(".so" in name and family(name) == family(path) for name in root.listdir(os.path.dirname(path)))
