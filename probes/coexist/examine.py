"""Which processes to try, and the course of each survey."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from envaudit.audit.components import together
from envaudit.audit.context import Audit
from envaudit.audit.probe import Component, Result
from envaudit.audit.standin import stand_in
from envaudit.audit.target import Target
from envaudit.canary.lab import side_by_side
from envaudit.canary.survey import Survey
from envaudit.report.records import Checked, NotChecked
from envaudit.report.words import counted, listed

from .findings import conflicts, suspicions
from .likely import hazards
from .matrix import matrix
from .startup import startup_conflicts


def examine(audit: Audit) -> Iterator[Result]:
    targets = [target for target in audit.targets if target.hosts_stacks]
    for results in side_by_side(lambda target: list(_examine(audit, target)), targets):
        yield from results


def _examine(audit: Audit, target: Target) -> Iterator[Result]:
    yield from startup_conflicts(audit, target)
    components = audit.components(target)
    if _adds_nothing(audit, target, components):
        return
    if len(components) < 2:
        if why := audit.linker.load(target.scenario).unmodelled:
            yield NotChecked("coexist", f"which stacks it can load is not known: {why}", target.name)
        else:
            yield Checked("coexist", "there are no two stacks that could share a process", target.name)
        return
    likely = hazards(audit.linker, target.scenario, components)
    if reason := audit.lab.closed_because:
        yield from suspicions(audit, target, likely, reason)
        yield NotChecked(
            "coexist",
            f"{counted(len(components), 'component')} not run together: {reason}",
            target.name,
            "excluded",
        )
        return
    scenario = stand_in(audit, target)
    survey = Survey(audit.lab, components, lambda members: together(scenario, members))
    # The cap keeps the runs of a healthy machine linear in its components.
    first = [hazard.pair for hazard in likely][: len(components)]
    survey.explore(likely=first, every_pair=audit.options.thorough)
    yield from conflicts(audit, target, survey)
    yield from _coverage(target, survey)


def _adds_nothing(audit: Audit, target: Target, components: Sequence[Component]) -> bool:
    """An interpreter with no stack of its own would only repeat the host's survey."""
    hosts = (other for other in audit.targets if other.kind == "host" and target.kind == "python")
    return any(set(components) <= set(audit.components(host)) for host in hosts)


def _coverage(target: Target, survey: Survey[Component]) -> Iterator[Result]:
    left_out: dict[str, list[str]] = {}
    for component, outcome in survey.alone.items():
        if not outcome.passed:
            left_out.setdefault("not working alone" if outcome.failed else outcome.detail, []).append(
                component.label
            )
    for reason, labels in left_out.items():
        yield NotChecked("coexist", f"{listed(labels)} left out: {reason}", target.name)
    yield from (NotChecked("coexist", f"a combination: {gap}", target.name) for gap in survey.gaps)
    if len(survey.working) > 1:
        yield matrix(target, survey)
    if survey.passed or survey.conflicts:
        yield Checked(
            "coexist", f"{counted(len(survey.working), 'component')} together, in both orders", target.name
        )
