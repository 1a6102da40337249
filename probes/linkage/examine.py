"""The course of the probe for each target: predict, weigh, prove, and say what was covered."""

from __future__ import annotations

import os
from collections.abc import Iterator
from dataclasses import replace

from envaudit.audit.cause.copies import Copies
from envaudit.audit.context import Audit
from envaudit.audit.findings import finding
from envaudit.audit.probe import Result
from envaudit.audit.target import Target
from envaudit.canary.lab import Lab, NoRunner, side_by_side
from envaudit.report.records import Checked, Finding, NotChecked, Severity
from envaudit.report.words import counted, listed

from . import inventory, wording
from .cases import Case, cases_of
from .causes import Symptom, symptoms_of
from .duplicates import duplicate_finding
from .faults import Fault, group
from .remedies import remedies_for
from .resized import resized_finding
from .running import replaced_files
from .strays import with_strays_blamed
from .survey import Survey
from .together import symptoms_together
from .trial import prove
from .upkeep import stale_cache
from .weigh import Scales, Unknown

# A tree that lacks half its packages has thousands of faults, and each costs several processes.
_TRIED = 50


def examine(audit: Audit) -> Iterator[Result]:
    for target in audit.targets:
        yield from _examine(audit, target)


def _examine(audit: Audit, target: Target) -> Iterator[Result]:
    copies, survey = Copies(audit.linker, target), Survey()
    for case, process in cases_of(audit.linker, target):
        survey.take(case, process)
    faults = group(_weighed(audit, target, copies, survey))
    untried = replace(audit, lab=Lab(NoRunner(f"only the first {_TRIED} faults of a target are")))
    work = [
        (audit if number < _TRIED or audit.lab.closed_because else untried, fault)
        for number, fault in enumerate(faults)
    ]
    yield from side_by_side(lambda each: _finding(*each, copies, survey.working), work)
    yield from side_by_side(lambda found: duplicate_finding(audit, found), survey.duplicates.values())
    yield from side_by_side(lambda found: resized_finding(audit, found), survey.resized.values())
    if target.kind == "host":
        yield from stale_cache(audit.linker)
    if target.pid is not None:
        yield from replaced_files(audit.root, target, target.pid)
    yield from inventory.items(target.name, copies, survey.libraries.values())
    yield from inventory.loose_ends(target.name, survey.loose)
    yield from _coverage(target, survey)


def _weighed(
    audit: Audit, target: Target, copies: Copies, survey: Survey
) -> Iterator[tuple[Symptom, Severity]]:
    scales = Scales(audit.linker, target, copies, survey)
    for case, process in survey.failing:
        for symptom in symptoms_of(audit.linker, copies, case, process):
            if not symptom.certain and case.kind == "library":
                survey.loose.append(symptom)
            weight = scales.weigh(symptom)
            if isinstance(weight, Unknown):
                survey.unknown.setdefault(weight.reason, []).append(case.name)
            elif weight == "info":
                yield symptom, weight
            elif weight:
                yield from ((each, weight) for each in with_strays_blamed(audit.linker, copies, symptom))
    for symptom in symptoms_together(audit.linker, copies, survey.imported):
        yield symptom, "warning"


def _finding(audit: Audit, fault: Fault, copies: Copies, working: list[Case]) -> Finding:
    symptom = fault.witness
    remedies, control = remedies_for(audit, fault, working)
    releases = []
    if symptom.rule == "missing-library" and not symptom.good:
        releases = copies.other_releases(symptom.name, symptom.process, symptom.failures[0].requester)
    found = finding(
        f"linkage.{symptom.rule}",
        min(each.subject for each in fault.symptoms),
        fault.severity,
        prove(audit, symptom.case, fault.shown, control),
        wording.title(fault),
        target=symptom.case.target,
        cause=wording.cause(fault, releases),
        files=wording.files(fault, releases),
        evidence=dict.fromkeys(wording.evidence(fault)),
        remedies=remedies,
    )
    return replace(found, broken_file_count=wording.broken_file_count(fault))


def _coverage(target: Target, survey: Survey) -> Iterator[Result]:
    cases = [*survey.working, *(case for case, _ in survey.failing)]
    nouns = {
        "program": ("start", "program"),
        "extension module": ("module",),
        "library": ("library", "plugin"),
        "compute library": ("stack", "later"),
    }
    named = {("library" if case.by_hand else case.kind, case.name) for case in cases if case.name}
    counts = {noun: len({name for kind, name in named if kind in kinds}) for noun, kinds in nouns.items()}
    parts = [counted(n, noun, noun.replace("library", "librarie") + "s") for noun, n in counts.items() if n]
    if cases and (parts or not survey.unknown):
        what = listed(parts) if parts else "the start of any program"
        yield Checked("linkage", f"libraries, versions and symbols for {what}", target.name)
    for reason, paths in survey.unknown.items():
        names = list(dict.fromkeys(paths))
        examples = listed(dict.fromkeys(map(os.path.basename, names)), 3)
        some = f"{counted(len(names), 'file')} {reason}: {examples}"
        what = some if examples else f"the start of any program, {reason}"
        yield NotChecked("linkage", what, target.name, files=tuple(filter(None, names)))
