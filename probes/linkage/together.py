"""Extension modules that each load alone, and fail once another has been imported."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import replace

from envaudit.audit.cause.copies import Copies
from envaudit.elf import ElfError, ElfFile
from envaudit.linker import Linker, Process

from .cases import Case
from .causes import Symptom, symptoms_of
from .duplicates import identical


def symptoms_together(
    linker: Linker, copies: Copies, working: Sequence[tuple[Case, Process]]
) -> Iterator[Symptom]:
    try:
        yield from _taken_names(linker, copies, working)
        yield from _static_tls(linker, copies, [each for each in working if each[0].kind == "module"])
    except ElfError:
        return


def _taken_names(
    linker: Linker, copies: Copies, working: Sequence[tuple[Case, Process]]
) -> Iterator[Symptom]:
    """The first copy to be loaded under a SONAME serves the whole process."""
    users: dict[str, dict[ElfFile, list[Case]]] = {}
    for case, process in working:
        if case.kind == "module" or (case.edge and case.edge.manifest):
            for obj in case.objects(process)[1:]:
                users.setdefault(obj.elf.soname or obj.name, {}).setdefault(obj.elf, []).append(case)
    for by_copy in users.values():
        for taken, holders in by_copy.items():
            if not (first := next((case for case in holders if case.kind == "module"), None)):
                continue
            rivals = [other for other in by_copy if other is not taken and not identical(other, taken)]
            for case in (case for other in rivals for case in by_copy[other]):
                both = _after([first], case)
                for symptom in symptoms_of(linker, copies, both, both.predict(linker)):
                    if symptom.path == taken.path and symptom.good:
                        yield replace(symptom, rule="duplicate-library")


def _static_tls(linker: Linker, copies: Copies, modules: Sequence[tuple[Case, Process]]) -> Iterator[Symptom]:
    """The space that start-up leaves is shared by all that is imported later."""
    earlier: list[Case] = []
    counted: set[ElfFile] = set()
    for case, process in modules:
        takers = {
            o.elf for o in case.objects(process) if o.batch.open and o.elf.tls and "static-tls" in o.elf.flags
        }
        if takers - counted:
            both = _after(earlier, case)
            found = [
                s for s in symptoms_of(linker, copies, both, both.predict(linker)) if s.rule == "static-tls"
            ]
            if found:
                yield found[0]
                return
            counted |= takers
            earlier.append(case)


def _after(earlier: Sequence[Case], case: Case) -> Case:
    opens = tuple(dict.fromkeys(request for each in (*earlier, case) for request in each.scenario.opens))
    return replace(case, scenario=replace(case.scenario, opens=opens), after=tuple(earlier))
