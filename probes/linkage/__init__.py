"""Probe `linkage`: would the dynamic linker load everything, and with the right copy of each library?"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path

from envaudit.audit.context import Audit
from envaudit.audit.probe import Probe, Result
from envaudit.canary.lab import side_by_side
from envaudit.report.records import Finding

from . import canaries, coverage, remedies, rules
from .facts import Facts, gather
from .facts.conflicts import Duplicate, Resized

# A tree that lacks half its packages has thousands of faults, and each costs several processes.
_MOST_TRIED = 50


def examine(audit: Audit) -> Iterator[Result]:
    for target in audit.targets:
        facts = audit.facts(gather, target)
        yield from side_by_side(partial(_fault, audit, facts), range(len(facts.faults)))
        yield from side_by_side(partial(_duplicate, audit), facts.duplicates.values())
        yield from side_by_side(partial(_resized, audit), facts.resized.values())
        yield from rules.stale_cache(facts.cache, remedies.LDCONFIG)
        yield from rules.replaced_files(target, facts.replaced)
        yield from coverage.inventory(target, facts)
        yield from coverage.checked(target, facts)


def _fault(audit: Audit, facts: Facts, number: int) -> Finding:
    fault = facts.faults[number]
    cures = remedies.predicted_cures(audit.linker, fault)
    offers = [remedies.placed(cure, fault.example.case, facts.wrapper_env) for cure in cures]
    suspicion = rules.load_failure(fault, [*offers, *remedies.lasting(fault.example, facts.owners)])
    if reason := audit.lab.closed_because:
        return replace(suspicion, caveat=f"not tried: {reason}")
    if number >= _MOST_TRIED:
        return replace(suspicion, caveat=f"not tried: only the first {_MOST_TRIED} faults of a target are")
    effects = {cure.changes: scenario for cure, scenario in cures.items()}
    return canaries.settle_fault(audit, suspicion, fault, effects)


def _duplicate(audit: Audit, found: list[Duplicate]) -> Finding:
    worst = max(found, key=lambda each: (each.alarming, bool(each.captures), each.case.starts))
    if not worst.captures:
        return rules.duplicate(worst, found, [])
    suspicion = rules.duplicate(worst, found, remedies.for_duplicate(audit.linker, worst))
    return canaries.settle_duplicate(audit, suspicion, worst)


def _resized(audit: Audit, found: list[Resized]) -> Finding:
    return canaries.settle_resized(audit, rules.resized(found), found[0])


PROBE = Probe(
    "linkage",
    "missing libraries, symbols and versions, and copies that hide better ones",
    examine,
    pages=Path(__file__).with_name("pages"),
    general=True,
    gather=gather,
)
