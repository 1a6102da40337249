"""From a failure of the loader to its cause: the file at fault, and the copy that would have worked."""

from __future__ import annotations

import os
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from envaudit.audit.cause.copies import Copies, Copy, supplies
from envaudit.audit.names import namespace, stable
from envaudit.elf import ElfError, ElfFile
from envaudit.linker import Failure, Linker, Loaded, Process
from envaudit.linker.loader import release_of

from .cases import Case

_FEW = 3


@dataclass(frozen=True, slots=True)
class Symptom:
    """The failures of one case that have one cause."""

    rule: str
    case: Case
    process: Process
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
    seeming: Symptom | None = None
    """Where `loaded` is a stray copy that cannot itself load: the fault as the loader tells it."""

    @property
    def subject(self) -> str:
        return stable(self.name)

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

    def may_be_the_hosts(self, failure: Failure) -> bool:
        """A plugin's undefined symbols come to light once its libraries are found, and are no new fault."""
        loose = self.case.kind == "library" and failure.kind == "missing-symbol" and not failure.version
        return loose and failure.name not in {known.name for known in self.failures}


def symptoms_of(linker: Linker, copies: Copies, case: Case, process: Process) -> Iterator[Symptom]:
    unmet: dict[Loaded, list[Failure]] = {}
    loose: dict[Loaded, list[Failure]] = {}
    own = case.failures(process)
    if mismatch := _foreign_libc(copies, case, process):
        yield mismatch
        own = tuple(failure for failure in own if failure not in mismatch.failures)
    for failure in own:
        if failure.kind not in ("missing-version", "missing-symbol") or failure.requester is None:
            yield _refusal(linker, copies, case, process, failure)
        elif provider := _named_provider(process, failure.requester, failure):
            unmet.setdefault(provider, []).append(failure)
        else:
            loose.setdefault(failure.requester, []).append(failure)
    for requester, failures in loose.items():
        left = _share_out(copies, process, requester, failures, unmet)
        if left:
            kin = _kin(requester, left) or _emptied(requester, left)
            name, path = (kin.name, kin.path) if kin else (requester.name, None)
            yield Symptom("missing-symbol", case, process, tuple(left), name, path, kin, certain=False)
    for provider, failures in unmet.items():
        yield _too_old(linker, copies, Symptom("", case, process, tuple(failures), provider.name), provider)


def _foreign_libc(copies: Copies, case: Case, process: Process) -> Symptom | None:
    """Whatever else such a C library lacks, or asks of the loader, follows from that."""
    failures = case.failures(process)
    if not (first := next((f for f in failures if f.kind == "foreign-libc"), None)) or not process.loader:
        return None
    libc = process.names["libc.so.6"]
    following = [f for f in failures if f is not first and (f.path == libc.path or f.requester is libc)]
    others = copies.working("libc.so.6", process, libc.loaded_by)
    good = next((copy for copy in others if _is_of_release(copy.elf, process.loader.version)), None)
    rule = "shadowed-library" if good and good.place else first.rule
    return Symptom(rule, case, process, (first, *following), libc.name, libc.path, libc, good)


def _is_of_release(libc: ElfFile, release: tuple[int, int]) -> bool:
    try:
        return release_of(libc) == release
    except ElfError:
        return False


def _named_provider(process: Process, requester: Loaded, failure: Failure) -> Loaded | None:
    """A version names the library that should have had it."""
    objects = (*requester.needs.values(), *process.objects)
    return next((obj for obj in objects if obj.path == failure.path), None)


def _share_out(
    copies: Copies,
    process: Process,
    requester: Loaded,
    failures: list[Failure],
    unmet: dict[Loaded, list[Failure]],
) -> list[Failure]:
    """Blame each dependency for the symbols that another copy of it has. Returns the rest."""
    for name, provider in requester.needs.items():
        for copy in copies.of(name, process, requester):
            if copy.elf is not provider.elf and (
                supplied := [f for f in failures if supplies(copy.elf, [f])]
            ):
                unmet.setdefault(provider, []).extend(supplied)
                failures = [failure for failure in failures if failure not in supplied]
    return failures


def _kin(requester: Loaded, failures: Sequence[Failure]) -> Loaded | None:
    """The dependency that all these symbols seem to belong to, by the prefix of those that it does supply."""
    missing = {failure.name for failure in failures}
    wanted = set(map(namespace, missing))
    if "" in wanted or len(wanted) > _FEW:
        return None
    try:
        names = [name for name in requester.elf.imported_names() - missing if namespace(name) in wanted]
        for provider in requester.needs.values():
            taken = [namespace(name) for name in names if provider.elf.defines(name)]
            # A release adds a few functions. A host that shares the library's prefix supplies most.
            if set(taken) == wanted and len(failures) <= 2 * len(taken) and _mostly(provider.elf, wanted):
                return provider
    except ElfError:
        return None
    return None


def _emptied(requester: Loaded, failures: Sequence[Failure]) -> Loaded | None:
    """The one dependency from which a library now takes nothing, though it was linked for something."""
    if len(failures) > _FEW or ".so." not in (requester.elf.soname or ""):
        return None
    try:
        names = requester.elf.imported_names()
        idle = [o for o in requester.needs.values() if o.elf.exports.lacking(names, None) == names]
    except ElfError:
        return None
    # Compilers add their own runtimes to every link.
    idle = [o for o in idle if not any(v.startswith(("GLIBC", "GCC_")) for v in o.elf.versions_defined)]
    return idle[0] if len(idle) == 1 else None


def _mostly(elf: ElfFile, prefixes: set[str]) -> bool:
    """Whether these prefixes are the library's own, and not those of a few strays, as libc has of any."""
    counts = Counter(map(namespace, elf.exports))
    return 4 * sum(counts[prefix] for prefix in prefixes) >= len(elf.exports)


def _too_old(linker: Linker, copies: Copies, symptom: Symptom, provider: Loaded) -> Symptom:
    failures, process = symptom.failures, symptom.process
    requester = failures[0].requester
    needs = requester.needs.items() if requester else ()
    name = next((name for name, needed in needs if needed is provider), provider.name)
    others = [copy for copy in copies.working(name, process, requester) if copy.elf is not provider.elf]
    good = next((copy for copy in others if supplies(copy.elf, failures)), None)
    if good and good.place:
        rule = "shadowed-library"
    elif (
        good and provider.place and provider.place.source in ("cache", "default") and _uncached(linker, good)
    ):
        rule = "stale-cache"
    else:
        rule = "missing-version" if any(f.kind == "missing-version" for f in failures) else "missing-symbol"
    return replace(symptom, rule=rule, name=name, path=provider.path, loaded=provider, good=good)


def _uncached(linker: Linker, copy: Copy) -> bool:
    """Whether `ldconfig` would put this copy on the search path, where it is not now."""
    loader = linker.loader(copy.elf.machine)
    folders = map(linker.root.realpath, (*linker.configured_folders, *(loader.folders if loader else ())))
    named = copy.elf.soname and os.path.basename(copy.path).startswith(copy.elf.soname)
    return bool(named) and not copy.place and linker.root.realpath(copy.folder) in folders


def _refusal(linker: Linker, copies: Copies, case: Case, process: Process, failure: Failure) -> Symptom:
    rule, name = failure.rule, failure.name
    others = [c for c in copies.working(name, process, failure.requester) if c.elf.path != failure.path]
    good = next((copy for copy in others if _escapes(copy.elf, failure, process)), None)
    if failure in process.ignored:
        return Symptom("ignored-preload", case, process, (failure,), name, failure.path)
    if rule == "missing-library" and "/" not in name:
        if not good or os.path.basename(good.path) != name:
            good = copies.unlinked(name, process, failure.requester) or good
        if good and _uncached(linker, good._replace(place=None)) and not _bars_defaults(failure):
            rule = "stale-cache"
    # A file that is opened by its path has no other copy that the loader could take.
    by_path = os.path.isabs(name) and rule != "missing-library"
    return Symptom(rule, case, process, (failure,), name, failure.path, good=None if by_path else good)


def _escapes(elf: ElfFile, failure: Failure, process: Process) -> bool:
    """Whether this copy is free of what the loader refused in the other."""
    try:
        if failure.kind == "isa-level":
            return process.searcher is not None and elf.x86_level <= (process.searcher.cpu.level or 1)
        if failure.kind == "execstack":
            return not elf.wants_executable_stack
        return failure.kind != "static-tls" or not any(required for _, required in elf.static_tls_uses)
    except ElfError:
        return False


def _bars_defaults(failure: Failure) -> bool:
    return failure.requester is not None and "nodeflib" in failure.requester.elf.flags
