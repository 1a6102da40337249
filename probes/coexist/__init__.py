"""Stacks that share a process: the components of all probes, together."""

from __future__ import annotations

from collections.abc import Iterator
from pathlib import Path

from envaudit import Audit, Checked, Component, Finding, NotChecked, Probe, Target
from envaudit.toolkit import ConflictCase, Result, Severity, Survey, counted, explain_conflict, side_by_side

from . import canaries, coverage, remedies, rules
from .facts import brought_by_target, gather, hazards


def examine(audit: Audit) -> Iterator[Result]:
    targets = [target for target in audit.targets if target.hosts_stacks]
    for results in side_by_side(lambda target: list(_examine(audit, target)), targets):
        yield from results


def _examine(audit: Audit, target: Target) -> Iterator[Result]:
    if start_up := canaries.survey_start_up(audit, target):
        yield from _conflicts(audit, target, start_up, rules.severity_at_start_up(start_up))
    facts, components = audit.facts(gather, target), audit.components(target)
    # An interpreter with no stack of its own would only repeat the host's survey.
    hosts = (other for other in audit.targets if other.kind == "host" and target.kind == "python")
    if any(set(components) <= set(audit.components(host)) for host in hosts):
        yield Checked("coexist", "it has no stack but the host's", target.name, relevant=False, implied=True)
        return
    if len(components) < 2:
        if facts.unmodelled:
            yield NotChecked(
                "coexist", f"which stacks it can load is not known: {facts.unmodelled}", target.name
            )
        else:
            summary = "there are no two stacks that could share a process"
            yield Checked("coexist", summary, target.name, relevant=False)
        return
    brought = brought_by_target(audit, facts, components)
    if target.kind == "python" and not (brought or audit.options.thorough):
        summary = "it brings no stack of its own; a scan of the host tries the host's together"
        yield Checked("coexist", summary, target.name, relevant=False)
        return
    likely = hazards(audit.linker, target.scenario, components)
    if closed := audit.lab.closed_because:
        yield from rules.suspicions(target, likely, brought, closed)
        reason = f"{counted(len(components), 'component')} not run together: {closed}"
        yield NotChecked("coexist", reason, target.name, "excluded")
        return
    survey = canaries.survey_components(audit, target, components, likely)
    yield from _conflicts(audit, target, survey)
    yield from coverage.of_survey(target, survey)


def _conflicts(
    audit: Audit, target: Target, survey: Survey[Component], severity: Severity | None = None
) -> list[Finding]:
    """One finding for each cause, however many pairs it breaks."""
    scanned = audit.probes
    brought = brought_by_target(audit, audit.facts(gather, target), survey.working)
    own = (conflict for conflict in survey.conflicts if rules.surveyor(conflict.members) not in scanned)
    cases = [ConflictCase(audit, survey, conflict, always_together=False) for conflict in own]
    cases.sort(key=lambda case: case.subject)
    explanations = side_by_side(explain_conflict, cases)
    groups: dict[object, list[int]] = {}
    for index, explanation in enumerate(explanations):
        groups.setdefault(frozenset(explanation.files) or cases[index].subject, []).append(index)

    def finding_of(group: list[int]) -> Finding:
        best = max(group, key=lambda index: cases[index].conflict.proof.verdict == "confirmed")
        case, explanation = cases[best], explanations[best]
        cures = remedies.for_conflict(case, explanation)
        alike = [cases[index].conflict for index in group]
        return rules.conflict(target, case, alike, explanation, cures, brought, severity)

    return side_by_side(finding_of, groups.values())


PROBE = Probe(
    name="coexist",
    summary="the stacks of all probes in one process, in both orders",
    examine=examine,
    pages=Path(__file__).with_name("pages"),
    gather=gather,
    libraries=("libOpenCL*", "libvulkan*", "libEGL*", "libtriton*", "libamd_comgr*", "libnvrtc*", "libLLVM*"),
)
