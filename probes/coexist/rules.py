"""The rule `coexist.conflict`."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import replace

from envaudit import Component, Finding, Remedy, Target, new_finding
from envaudit.toolkit import Conflict, ConflictCase, Explanation, Severity, Survey, failure_verb, listed

from .facts import Hazard

RULE = "coexist.conflict"


def conflict(
    target: Target,
    case: ConflictCase[Component],
    alike: Sequence[Conflict[Component]],
    why: Explanation,
    remedies: Iterable[Remedy | None],
    brought: Collection[Component],
    severity: Severity | None,
) -> Finding:
    """One finding for the `alike` conflicts, which have one cause. `case` is the best proved of them."""
    members = list(dict.fromkeys(member for each in alike for member in each.members))
    others = [e for each in alike if each is not case.conflict for e in each.proof.experiments if e.failures]
    proof = case.conflict.proof
    return new_finding(
        RULE,
        _subject(members),
        severity or _severity(members, brought),
        replace(proof, experiments=(*proof.experiments, *others)),
        _title([each.members for each in alike], failure_verb(case.outcome, plural=True)),
        target=target,
        cause=why.text,
        established=why.established,
        files=[*(file for member in members for file in member.files), *why.files],
        evidence=why.evidence,
        remedies=remedies,
    )


def suspicions(
    target: Target, hazards: Iterable[Hazard], brought: Collection[Component], why_not_tried: str
) -> Iterator[Finding]:
    """Where nothing can be run, what the files alone suggest."""
    groups: dict[frozenset[str], list[Hazard]] = {}
    for hazard in hazards:
        if hazard.strong:
            groups.setdefault(frozenset(hazard.files), []).append(hazard)
    for group in groups.values():
        members = list(dict.fromkeys(member for hazard in group for member in hazard.pair))
        yield new_finding(
            RULE,
            _subject(members),
            _severity(members, brought),
            "suspected",
            _title([hazard.pair for hazard in group], "may fail"),
            target=target,
            cause=group[0].reason,
            caveat=f"not tried: {why_not_tried}",
            files=[*(file for member in members for file in member.files), *group[0].files],
        )


def surveyor(members: Iterable[Component]) -> str | None:
    """The probe that tries all these components together itself, if there is one."""
    probes = {member.surveyed_by for member in members}
    return probes.pop() if len(probes) == 1 else None


def severity_at_start_up(survey: Survey[Component]) -> Severity:
    """ld.so runs constructors in an order of its own, so only what fails both ways is sure to strike."""
    return "error" if all(each.reverse and each.reverse.failed for each in survey.conflicts) else "warning"


def _severity(members: Iterable[Component], brought: Collection[Component]) -> Severity:
    """It concerns a target that brings one side. Two system stacks met only because envaudit made them."""
    return "warning" if any(member in brought for member in members) else "info"


def _subject(members: Iterable[Component]) -> str:
    return "+".join(sorted(member.name for member in members))


def _title(sets: Sequence[Sequence[Component]], what: str) -> str:
    """Such as "A and B crash in one process", or for several pairs, "A, and B or C, crash in one process"."""
    if len(sets) == 1:
        return f"{listed(member.label for member in sets[0])} {what} in one process"
    hub = max(sets[0], key=lambda member: sum(member in each for each in sets))
    facing = dict.fromkeys(member for each in sets if hub in each for member in each if member is not hub)
    beside = dict.fromkeys(member for each in sets for member in each if member not in facing)
    sides = (" or ".join(member.label for member in side) for side in (beside, facing))
    return f"{', and '.join(sides)}, {what} in one process"
