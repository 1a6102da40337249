"""From the loader's failures to faults: the file to blame, and the copy that would have worked."""

from __future__ import annotations

import os
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from typing import get_args

from envaudit.toolkit import (
    Copies,
    Copy,
    ElfError,
    ElfFile,
    Failure,
    Linker,
    Loaded,
    Process,
    Severity,
    dataclass,
    namespace,
    release_of,
    supplies,
)

from .cases import Case, Kind
from .conflicts import identical
from .mismatches import Mismatch, wanted_build
from .toolkits import ToolkitGap

_FEW = 3
_RANK = {"error": 0, "warning": 1, "info": 2}


@dataclass(frozen=True, slots=True)
class Symptom:
    """The failures of one case that have one cause."""

    rule: str
    case: Case
    failures: tuple[Failure, ...]
    name: str
    """The library at fault, as it was asked for. With no library to blame, the file that lacks symbols."""
    path: str | None = None
    """The real path of the file at fault, if there is one."""
    loaded: Loaded | None = None
    """The copy that won, where it lacks symbols or versions."""
    good: Copy | None = None
    """The copy that would have worked."""
    certain: bool = True
    """False for undefined symbols that some unknown host may be meant to supply."""
    reported: Symptom | None = None
    """Where `loaded` cannot itself load: the fault as the loader reports it."""

    @property
    def requester(self) -> Loaded | None:
        return self.failures[0].requester

    @property
    def user(self) -> str:
        """The file that asks for what is missing."""
        return self.requester.path if self.requester else self.case.name

    @property
    def deferred(self) -> bool:
        return all(failure.deferred for failure in self.failures)

    @property
    def is_foreign_libc(self) -> bool:
        return self.failures[0].kind == "foreign-libc"

    @property
    def lacks_link(self) -> bool:
        """Whether the good copy answers to the name only by its SONAME, as after copying without links."""
        named = self.good is None or os.path.basename(self.good.path) == os.path.basename(self.name)
        return self.rule == "missing-library" and not named

    def is_cured_in(self, process: Process) -> bool:
        """Whether this other process of the case is free of these failures, and has no new one."""
        before = self.case.process
        if len(process.ignored) > len(before.ignored):
            return False
        if not _identities(process.start_failures) <= _identities(before.start_failures):
            return False
        left = replace(self.case, process=process).failures
        if self.case.kind == "library":
            # A plugin's undefined symbols come to light once its libraries are found, and are no new fault.
            own = {failure.name for failure in self.failures}
            left = tuple(f for f in left if f.kind != "missing-symbol" or f.version or f.name in own)
        return _identities(left) <= _identities(self.case.failures) - _identities(self.failures)


@dataclass(frozen=True, slots=True)
class Fault:
    """One cause, however many files it breaks."""

    severity: Severity
    symptoms: tuple[Symptom, ...]
    other_releases: tuple[ElfFile, ...] = ()
    """For a missing library: the same library under other SONAMEs."""
    mismatch: Mismatch | None = None
    toolkit: ToolkitGap | None = None
    parts: tuple[Fault, ...] = ()
    """The faults that were found to be this one, the gravest first."""

    @property
    def example(self) -> Symptom:
        """The symptom that shows the fault best."""
        return self.symptoms[0]


def library_names(symptoms: Sequence[Symptom]) -> list[str]:
    """The file name of the library at fault, or those of all that are missing."""
    named = symptoms[:1] if symptoms[0].path else symptoms
    return list(dict.fromkeys(os.path.basename(symptom.name) for symptom in named))


def _identities(failures: Iterable[Failure]) -> set[tuple[str | None, ...]]:
    """What stays the same of each failure when a library is replaced by another copy."""
    return {(f.kind, f.name, f.version, f.requester.name if f.requester else None) for f in failures}


def symptoms_of(copies: Copies, case: Case) -> Iterator[Symptom]:
    unmet: dict[Loaded, list[Failure]] = {}
    unattributed: dict[Loaded, list[Failure]] = {}
    own = case.failures
    if mismatch := _foreign_libc(copies, case):
        yield mismatch
        own = tuple(failure for failure in own if failure not in mismatch.failures)
    for failure in own:
        if failure.kind not in ("missing-version", "missing-symbol") or failure.requester is None:
            yield _refusal(copies, case, failure)
            continue
        # A version names the library that should have had it.
        objects = (*failure.requester.needs.values(), *case.process.objects)
        if provider := next((obj for obj in objects if obj.path == failure.path), None):
            unmet.setdefault(provider, []).append(failure)
        else:
            unattributed.setdefault(failure.requester, []).append(failure)
    for requester, failures in unattributed.items():
        left = failures
        # Each dependency is to blame for the symbols that another copy of it has.
        for name, provider in requester.needs.items():
            for copy in copies.of(name, case.process, requester):
                if copy.elf is not provider.elf and (found := [f for f in left if supplies(copy.elf, [f])]):
                    unmet.setdefault(provider, []).extend(found)
                    left = [failure for failure in left if failure not in found]
        if left:
            likely = _likely_provider(requester, left)
            name, path = (likely.name, likely.path) if likely else (requester.name, None)
            yield Symptom("missing-symbol", case, tuple(left), name, path, likely, certain=False)
    for provider, failures in unmet.items():
        yield _too_old(copies, case, provider, tuple(failures))


def _foreign_libc(copies: Copies, case: Case) -> Symptom | None:
    """A C library of another release than the loader, with all the failures that follow from that."""
    first = next((failure for failure in case.failures if failure.kind == "foreign-libc"), None)
    if first is None:
        return None
    libc = case.process.names["libc.so.6"]
    following = [f for f in case.failures if f is not first and (f.path == libc.path or f.requester is libc)]
    others = copies.working("libc.so.6", case.process, libc.loaded_by)
    good = next((copy for copy in others if _is_accepted(copy.elf, first, case.process)), None)
    rule = "shadowed-library" if good and good.place else first.rule
    return Symptom(rule, case, (first, *following), libc.name, libc.path, libc, good)


def _likely_provider(requester: Loaded, failures: Sequence[Failure]) -> Loaded | None:
    """The dependency that these unversioned symbols seem to belong to."""
    try:
        return _with_their_prefix(requester, failures) or _only_unused(requester, failures)
    except ElfError:
        return None


def _with_their_prefix(requester: Loaded, failures: Sequence[Failure]) -> Loaded | None:
    """The dependency that supplies the requester's other symbols with the same prefixes."""
    missing = {failure.name for failure in failures}
    wanted = set(map(namespace, missing))
    if "" in wanted or len(wanted) > _FEW:
        return None
    names = [name for name in requester.elf.imported_names() - missing if namespace(name) in wanted]
    for provider in requester.needs.values():
        taken = [namespace(name) for name in names if provider.elf.defines(name)]
        # A release adds a few functions. A host that shares the library's prefix supplies most.
        if set(taken) == wanted and len(failures) <= 2 * len(taken):
            counts = Counter(map(namespace, provider.elf.exports))
            # The prefixes have to be the library's own. libc has a few symbols with any prefix.
            if 4 * sum(counts[prefix] for prefix in wanted) >= len(provider.elf.exports):
                return provider
    return None


def _only_unused(requester: Loaded, failures: Sequence[Failure]) -> Loaded | None:
    """The one dependency from which a library now takes nothing, though it was linked for something."""
    if len(failures) > _FEW or ".so." not in (requester.elf.soname or ""):
        return None
    names = requester.elf.imported_names()
    unused = [o for o in requester.needs.values() if o.elf.exports.lacking(names, None) == names]
    # Compilers add their own runtimes to every link.
    unused = [o for o in unused if not any(v.startswith(("GLIBC", "GCC_")) for v in o.elf.versions_defined)]
    return unused[0] if len(unused) == 1 else None


def _too_old(copies: Copies, case: Case, provider: Loaded, failures: tuple[Failure, ...]) -> Symptom:
    requester = failures[0].requester
    needs = requester.needs.items() if requester else ()
    name = next((name for name, needed in needs if needed is provider), provider.name)
    others = copies.working(name, case.process, requester, besides=provider.path)
    good = next((copy for copy in others if supplies(copy.elf, failures)), None)
    from_system = provider.place and provider.place.source in ("cache", "default")
    if good and good.place:
        rule = "shadowed-library"
    elif good and from_system and _ldconfig_finds(copies.linker, good):
        rule = "stale-cache"
    else:
        rule = "missing-version" if any(f.kind == "missing-version" for f in failures) else "missing-symbol"
    return Symptom(rule, case, failures, name, provider.path, provider, good)


def _ldconfig_finds(linker: Linker, copy: Copy) -> bool:
    loader = linker.loader(copy.elf.machine)
    folders = map(linker.root.realpath, (*linker.configured_folders, *(loader.folders if loader else ())))
    named = copy.elf.soname and os.path.basename(copy.path).startswith(copy.elf.soname)
    return bool(named) and linker.root.realpath(copy.folder) in folders


def _refusal(copies: Copies, case: Case, failure: Failure) -> Symptom:
    """A library that the loader cannot find, or finds and refuses."""
    rule, name, requester, process = failure.rule, failure.name, failure.requester, case.process
    if failure in process.ignored:
        return Symptom("ignored-preload", case, (failure,), name, failure.path)
    # A file that is opened by its path has no other copy that the loader could take.
    if os.path.isabs(name) and rule != "missing-library":
        return Symptom(rule, case, (failure,), name, failure.path)
    others = copies.working(name, process, requester, besides=failure.path)
    good = next((copy for copy in others if _is_accepted(copy.elf, failure, process)), None)
    if rule == "missing-library" and "/" not in name:
        if not good or os.path.basename(good.path) != name:
            good = copies.unlinked(name, process, requester) or good
        if (
            good
            and _ldconfig_finds(copies.linker, good)
            and not (requester and "nodeflib" in requester.elf.flags)
        ):
            rule = "stale-cache"
    return Symptom(rule, case, (failure,), name, failure.path, good=good)


def _is_accepted(elf: ElfFile, failure: Failure, process: Process) -> bool:
    """Whether this copy is free of what the loader refused in the other."""
    try:
        if failure.kind == "foreign-libc":
            return process.loader is not None and release_of(elf) == process.loader.version
        if failure.kind == "isa-level":
            return process.searcher is not None and elf.x86_level <= (process.searcher.cpu.level or 1)
        if failure.kind == "execstack":
            return not elf.wants_executable_stack
        return failure.kind != "static-tls" or not any(required for _, required in elf.static_tls_uses)
    except ElfError:
        return False


def blaming_overrides(copies: Copies, symptom: Symptom) -> Iterator[Symptom]:
    """The symptom, with a new one in place of the failures that come with a copy which hides a good one.

    The loader complains of what such a copy needs, but the copy is at fault.
    """
    explained = symptom.is_foreign_libc or (symptom.good and symptom.good.can_be_used)
    if explained or symptom.rule == "ignored-preload":
        yield symptom
        return
    left, case = symptom.failures, symptom.case
    for requester in dict.fromkeys(failure.requester for failure in left):
        part = replace(symptom, failures=tuple(f for f in left if f.requester is requester))
        for obj in reversed(requester.chain) if requester else ():
            if good := copies.hidden_by(obj, case.process, case.machine, part.is_cured_in):
                left = tuple(failure for failure in left if failure.requester is not requester)
                shadowed = Symptom("shadowed-library", case, part.failures, obj.name, obj.path, obj, good)
                yield replace(shadowed, reported=part)
                break
    if left:
        yield replace(symptom, failures=left)


def symptoms_together(copies: Copies, working: Sequence[Case]) -> Iterator[Symptom]:
    """Those of extension modules that each load alone, and fail once another has been imported."""
    try:
        yield from _taken_sonames(copies, working)
        yield from _static_tls(copies, [case for case in working if case.kind == "module"])
    except ElfError:
        return


def _taken_sonames(copies: Copies, working: Sequence[Case]) -> Iterator[Symptom]:
    """The first copy to be loaded under a SONAME serves the whole process."""
    users: dict[str, dict[ElfFile, list[Case]]] = {}
    for case in working:
        if case.kind == "module" or (case.edge and case.edge.manifest):
            for obj in case.objects[1:]:
                users.setdefault(obj.elf.soname or obj.name, {}).setdefault(obj.elf, []).append(case)
    for by_copy in users.values():
        for taken, holders in by_copy.items():
            if not (first := next((case for case in holders if case.kind == "module"), None)):
                continue
            rivals = [other for other in by_copy if other is not taken and not identical(other, taken)]
            for case in (case for other in rivals for case in by_copy[other]):
                for symptom in symptoms_of(copies, _after(copies.linker, [first], case)):
                    if symptom.path == taken.path and symptom.good:
                        yield replace(symptom, rule="duplicate-library")


def _static_tls(copies: Copies, modules: Sequence[Case]) -> Iterator[Symptom]:
    """The space that start-up leaves is shared by all that is imported later."""
    earlier: list[Case] = []
    counted: set[ElfFile] = set()
    for case in modules:
        takers = {o.elf for o in case.objects if o.batch.open and o.elf.tls and "static-tls" in o.elf.flags}
        if takers - counted:
            for symptom in symptoms_of(copies, _after(copies.linker, earlier, case)):
                if symptom.rule == "static-tls":
                    yield symptom
                    return
            counted |= takers
            earlier.append(case)


def _after(linker: Linker, earlier: Sequence[Case], case: Case) -> Case:
    opens = tuple(dict.fromkeys(request for each in (*earlier, case) for request in each.scenario.opens))
    return replace(case.under(linker, replace(case.scenario, opens=opens)), after=tuple(earlier))


def group(graded: Iterable[tuple[Symptom, Severity]]) -> list[Fault]:
    """One fault for the symptoms of each cause, the gravest first."""
    causes: dict[tuple[object, ...], list[tuple[Symptom, Severity]]] = {}
    for symptom, severity in graded:
        causes.setdefault(_cause(symptom), []).append((symptom, severity))
    faults: list[Fault] = []
    optional: dict[str, list[Symptom]] = {}
    for members in causes.values():
        members.sort(key=lambda member: (_RANK[member[1]], _clarity(member[0])))
        fault = Fault(members[0][1], tuple(symptom for symptom, _ in members))
        if (fault.severity, fault.example.rule) == ("info", "missing-library"):
            # The optional parts of an application often lack a dozen libraries, and one note says as much.
            optional.setdefault(os.path.dirname(fault.example.case.name), []).extend(fault.symptoms)
        else:
            faults.append(fault)
    faults += (Fault("info", tuple(sorted(symptoms, key=_clarity))) for symptoms in optional.values())
    return sorted(faults, key=lambda fault: _RANK[fault.severity])


def _cause(symptom: Symptom) -> tuple[object, ...]:
    if symptom.rule == "stale-cache":
        return (symptom.rule,)
    if build := wanted_build(symptom):
        return symptom.rule, *build
    if symptom.rule == "missing-library" and symptom.good:
        # However many libraries lie in a folder that is not searched, the one fault is that it is not.
        return symptom.rule, symptom.good.folder
    if symptom.rule == "missing-library" and _is_opened_plugin(symptom.case):
        # The loader names only the first library that a plugin lacks, and its user needs to hear of all.
        return symptom.rule, symptom.case.name, symptom.case.kind
    if symptom.reported and symptom.loaded and (place := symptom.loaded.place) and place.entry:
        # A folder from another system is one mistake, however many of its libraries are picked up.
        return symptom.rule, place.folder
    if symptom.loaded or symptom.rule == "damaged-library":
        return (symptom.path,)
    return symptom.rule, symptom.name if symptom.rule.startswith("missing") else symptom.path or symptom.name


def _is_opened_plugin(case: Case) -> bool:
    """Whether a watched process opened the file, or a library is known to open it as a part of itself."""
    own_part = case.edge is not None and case.edge.source == "table" and os.path.isabs(case.name)
    return own_part or case.scenario == case.target.refused


def _clarity(symptom: Symptom) -> tuple[object, ...]:
    """Sorts the best trial first. The loader stops at the first fault, so that is a case with no other."""
    has_others = len(symptom.case.failures) > len(symptom.failures)
    kind = get_args(Kind).index(symptom.case.kind)
    return symptom.good is None, has_others, symptom.deferred, kind, symptom.name
