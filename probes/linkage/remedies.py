"""What would cure a fault. Each change is put to the model first, and then to the real loader."""

from __future__ import annotations

import os
import shlex
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from envaudit.audit.cause.copies import Copy
from envaudit.audit.context import Audit
from envaudit.audit.findings import advice, command, remedy
from envaudit.canary.spec import Canary
from envaudit.linker import Failure, Linker, Process
from envaudit.report.records import Change, Remedy
from envaudit.report.words import listed
from envaudit.scenario import Open, Scenario

from .cases import Case
from .causes import Symptom
from .faults import Fault
from .packages import package_remedies
from .trial import canary_for, words_of
from .upkeep import LDCONFIG

# How many of the files that a fault breaks, and of those that work, a change is predicted for.
_BROKEN_SAMPLE, _WORKING_SAMPLE = 12, 200
_ENTRIES_REMOVED = 8


@dataclass(frozen=True, slots=True)
class Candidate:
    remedy: Remedy
    like: tuple[Change, ...] = ()
    """For a change to the machine: variables that have the same effect on one process."""
    first: str | None = None
    """For a change to the load order: the library to open before all others."""

    def applied(self, case: Case) -> Case:
        scenario = case.scenario.changed((*self.remedy.changes, *self.like))
        return case.under(
            replace(scenario, opens=(Open(self.first), *scenario.opens)) if self.first else scenario
        )


def remedies_for(audit: Audit, fault: Fault, working: Sequence[Case]) -> tuple[list[Remedy], Canary | None]:
    """The remedies, and the canary of the first that passed its trial. `working` must stay unbroken."""
    found, control = [], None
    for candidate in _candidates(audit.linker, fault):
        if not _cures(audit.linker, candidate, fault) or _harms(audit.linker, candidate, working):
            continue
        tried, canary = _try(audit, candidate, fault)
        if tried:
            found.append(_placed(audit, fault.witness.case, tried))
            control = control or (canary if tried.tested else None)
    return [*found, *package_remedies(audit, fault)], control


def _placed(audit: Audit, case: Case, offer: Remedy) -> Remedy:
    """A variable that a wrapper script sets cannot be mended from outside that script."""
    env, target = case.scenario.env, case.target
    if target.kind == "folder":
        script, outside = f"the script that starts {case.label}", dict(target.scenario.env)
    elif target.name and audit.root.read_text(target.name, 2) == "#!":
        script, outside = target.name, dict(audit.env)
    else:
        return offer
    if all(env.get(change.subject) in (None, outside.get(change.subject)) for change in offer.changes):
        return offer
    return replace(offer, summary=f"{offer.summary}, by editing {script}", automatic=False)


def _try(audit: Audit, candidate: Candidate, fault: Fault) -> tuple[Remedy | None, Canary | None]:
    case, offer = candidate.applied(fault.witness.case), candidate.remedy
    masked = not case.starts and case.failures(case.predict(audit.linker))
    canary = canary_for(audit.linker, case, _control_label(fault.witness), about=words_of(fault.shown))
    if canary is None or masked or audit.lab.closed_because:
        return offer, None
    tried = audit.lab.try_remedy(replace(offer, changes=()), canary)
    return (replace(tried, changes=offer.changes) if tried else None), canary


def _control_label(symptom: Symptom) -> str:
    return f"{symptom.case.label} with {'the other copy' if symptom.good else 'the fix'}"


def _marks(failures: Sequence[Failure]) -> set[tuple[str, str, str | None]]:
    return {(failure.kind, failure.name, failure.version) for failure in failures}


def _cures(linker: Linker, candidate: Candidate, fault: Fault) -> bool:
    for symptom in fault.symptoms[:_BROKEN_SAMPLE]:
        case = candidate.applied(symptom.case)
        process = case.predict(linker)
        others = _marks(symptom.case.failures(symptom.process)) - _marks(symptom.failures)
        fresh = (failure for failure in case.failures(process) if not _marks([failure]) <= others)
        left = [failure for failure in fresh if not symptom.may_be_the_hosts(failure)]
        if left or len(process.ignored) > len(symptom.process.ignored):
            return False
        if _marks(process.start_failures) - _marks(symptom.process.start_failures):
            return False
    return True


def _harms(linker: Linker, candidate: Candidate, working: Sequence[Case]) -> bool:
    sample = working[:: len(working) // _WORKING_SAMPLE + 1]
    cases = (candidate.applied(case) for case in sample if not candidate.first)
    return any(case.failures(case.predict(linker)) for case in cases)


def _candidates(linker: Linker, fault: Fault) -> Iterator[Candidate]:
    """From the narrowest change to the widest."""
    symptom = fault.witness
    scenario, good = symptom.case.scenario, symptom.good
    if symptom.rule == "stale-cache" and good:
        yield Candidate(
            LDCONFIG, tuple(dict.fromkeys(_as_if_cached(s.good, s.name) for s in fault.symptoms if s.good))
        )
    if symptom.rule == "ignored-preload" and symptom.name in scenario.env.entries("LD_PRELOAD"):
        change = Change("remove-entry", "LD_PRELOAD", symptom.name)
        yield Candidate(remedy(f"Remove {symptom.name} from LD_PRELOAD", change))
    if symptom.case.after:
        sentence = (
            f"Import {symptom.case.label} before {listed((case.label for case in symptom.case.after), 2)}"
        )
        yield Candidate(advice(sentence), first=symptom.case.name)
    yield from _removals(linker, symptom)
    if symptom.rule == "execstack":
        yield _tunable(scenario, "glibc.rtld.execstack=2", loses="the stack becomes executable")
    if symptom.rule == "static-tls" and symptom.path:
        yield Candidate(remedy(f"Preload {symptom.path} (LD_PRELOAD)", _preload(symptom.path)))
        elf = linker.readable(symptom.path)
        size = 1 << max(12, (2 * elf.tls.memory_size).bit_length() if elf and elf.tls else 0)
        yield _tunable(scenario, f"glibc.rtld.optional_static_tls={size}")
    if good and good.place and symptom.lacks_link:
        unlinked = {s.name: s.good for s in fault.symptoms if s.good and s.lacks_link}
        line = " && ".join(_link(copy, name) for name, copy in unlinked.items())
        like = tuple(_preload(copy.path) for copy in unlinked.values())
        yield Candidate(command(f"Restore the link: {line}", line), like)
    if good and good.can_be_used:
        yield from _other_copy(linker, symptom)


def _link(copy: Copy, name: str) -> str:
    return shlex.join(["ln", "-sfn", os.path.basename(copy.path), os.path.normpath(f"{copy.folder}/{name}")])


def _other_copy(linker: Linker, symptom: Symptom) -> Iterator[Candidate]:
    assert symptom.good
    good, loader = symptom.good, symptom.process.loader
    system = loader is not None and linker.root.realpath(good.folder) in map(
        linker.root.realpath, loader.folders
    )
    by_path = Candidate(remedy(f"Put {good.folder} first in LD_LIBRARY_PATH", _library_path(good.folder)))
    if not system:
        yield by_path
    if symptom.path:
        too_old = symptom.loaded and not (symptom.seeming or symptom.is_foreign_libc)
        change = replace(_preload(good.path), while_older=symptom.path if too_old else None)
        yield Candidate(remedy(f"Preload {good.path} (LD_PRELOAD)", change))
    if system and symptom.path:
        yield by_path
    if (
        symptom.loaded
        and symptom.case.kind == "module"
        and symptom.loaded.batch.open
        and not symptom.case.after
    ):
        sentence = f'Load the good copy before any import: ctypes.CDLL("{good.path}")'
        yield Candidate(advice(sentence), first=good.path)
    if symptom.path and good.place and _is_unowned_local(symptom):
        line = f"sudo mv {shlex.quote(symptom.path)} /var/tmp/ && sudo ldconfig"
        yield Candidate(
            command(f"Move {symptom.path} away, and run ldconfig", line), (_library_path(good.folder),)
        )


def _is_unowned_local(symptom: Symptom) -> bool:
    place = symptom.loaded.place if symptom.loaded else None
    return bool(place and place.source == "cache" and (symptom.path or "").startswith("/usr/local/"))


def _removals(linker: Linker, symptom: Symptom) -> Iterator[Candidate]:
    """Take out the entries that lead to a bad copy, one after another, since the next may lead to another."""
    case, changes = symptom.case, list[Change]()
    process: Process = symptom.process
    for _ in range(_ENTRIES_REMOVED):
        if not (change := _entry_at_fault(case, process, symptom.name)):
            return
        changes.append(change)
        case = case.under(case.scenario.changed([change]))
        process = case.predict(linker)
        if not _marks(case.failures(process)) & _marks(symptom.failures):
            entries = " and ".join(change.value or "the empty entry" for change in changes)
            yield Candidate(remedy(f"Remove {entries} from {changes[0].subject}", *changes))
            return


def _entry_at_fault(case: Case, process: Process, name: str) -> Change | None:
    obj = process.names.get(name) or next((o for o in case.objects(process) if o.name == name), None)
    if obj and obj.role == "preload" and obj.name in case.scenario.env.entries("LD_PRELOAD"):
        return Change("remove-entry", "LD_PRELOAD", obj.name)
    searches = [obj.search] if obj else [f.search for f in case.failures(process) if f.name == name]
    for search in filter(None, searches):
        last = search.attempts[-1]
        if last.place.source == "LD_LIBRARY_PATH" and last.result in ("found", "bad-file"):
            return Change("remove-entry", "LD_LIBRARY_PATH", last.place.entry)
    return None


def _tunable(scenario: Scenario, setting: str, loses: str = "") -> Candidate:
    """The last value of a tunable counts, so an earlier one has to go."""
    name = setting.partition("=")[0]
    old = [entry for entry in scenario.env.entries("GLIBC_TUNABLES") if entry.startswith(f"{name}=")]
    changes = [Change("remove-entry", "GLIBC_TUNABLES", entry) for entry in old]
    changes.append(Change("prepend-entry", "GLIBC_TUNABLES", setting))
    return Candidate(remedy(f"Set GLIBC_TUNABLES={setting}", *changes, loses=loses))


def _as_if_cached(copy: Copy, name: str) -> Change:
    """`ldconfig` also makes a missing link."""
    return _library_path(copy.folder) if os.path.basename(copy.path) == name else _preload(copy.path)


def _preload(path: str) -> Change:
    return Change("prepend-entry", "LD_PRELOAD", os.path.normpath(path))


def _library_path(folder: str) -> Change:
    return Change("prepend-entry", "LD_LIBRARY_PATH", folder)
