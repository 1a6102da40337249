"""The exit status of a report, and the sentence that sums it up."""

from __future__ import annotations

from collections.abc import Collection
from dataclasses import replace

from .records import Finding, NotChecked, Report
from .words import counted, listed

CLEAN, FAULT, INCOMPLETE = 0, 1, 2
TARGETS = "targets"
"""Stands for the probe in `not_checked`, where no probe could examine a target."""
CANARIES = "canaries"
"""Stands for the probe in `not_checked`, where the lab could not run a canary."""
UNFINISHED = "unfinished"
"""The subject of the gap that a probe leaves when the budget runs out, or at Ctrl-C."""
_EXCUSED = ("no-hardware", "excluded")
_FAILING = {"error": ("error",), "warning": ("error", "warning"), "never": ()}
_SEVERITIES = ("error", "warning", "info")
_VERDICTS = ("confirmed", "predicted", "suspected", "cleared")
_FIX = {
    "nothing": "No remedy was chosen, so nothing was changed",
    "planned": "Nothing was changed; the same command with --apply carries the plan out",
    "applied": "The fix is in place, and was checked",
    "rolled-back": "The fix did not hold, and was taken back",
}
_UNDO = {
    "nothing": "There is no fix to undo",
    "planned": "Nothing was changed",
    "undone": "The fix was undone",
}


def importance(finding: Finding) -> tuple[bool, int, int]:
    """A sort key that puts the finding which matters most first."""
    return not finding.is_fault, _SEVERITIES.index(finding.severity), _VERDICTS.index(finding.verdict)


def failing(report: Report, fail_on: str = "error") -> list[Finding]:
    """The findings that make a command exit with 1."""
    return [f for f in report.findings if f.is_fault and f.severity in _FAILING[fail_on]]


def unfinished(report: Report) -> list[NotChecked]:
    """The gaps that say that the scan was stopped early: the first of each probe that was still at work."""
    firsts: dict[str, NotChecked] = {}
    for gap in report.not_checked:
        if gap.subject == UNFINISHED:
            firsts.setdefault(gap.probe, gap)
    return list(firsts.values())


def unreliable_probes(report: Report) -> set[str]:
    """Those that raised or were stopped, so that their silence says nothing."""
    return {failure.probe for failure in report.failures} | {gap.probe for gap in unfinished(report)}


def unmet(report: Report, required: Collection[str]) -> list[str]:
    """The required probes that left something unchecked without a waiver, or that checked nothing."""
    gaps = {gap.probe for gap in report.not_checked if not gap.waiver}
    gaps |= {failure.probe for failure in report.failures}
    worked = {done.probe for done in report.stated} | {finding.probe for finding in report.findings}
    worked |= {gap.probe for gap in report.not_checked if gap.waiver}
    return [probe for probe in required if probe in gaps or TARGETS in gaps or probe not in worked]


def with_blockers(report: Report, required: Collection[str] = ()) -> Report:
    """The report as it is shown: each gap that blocks says so, and each unmet requirement has one."""
    blocking = blockers(report)
    gaps = [*blocking, *(gap for gap in report.not_checked if replace(gap, kind="blocked") not in blocking)]
    if not blocking:
        reasons = {
            probe: f"{probe} is required, and could not check everything" for probe in unmet(report, required)
        }
        gaps += (NotChecked(probe, reason, kind="blocked") for probe, reason in reasons.items())
    return replace(report, not_checked=tuple(dict.fromkeys(gaps)))


def blockers(report: Report) -> list[NotChecked]:
    """The gaps that keep a report from being a pass, each of the kind "blocked".

    Besides those that say so themselves, a gap blocks if nothing at all was checked of the scan or of its
    target, unless the hardware is absent or the user's options left the work out. A waiver lifts the block,
    except from a report in which nothing at all was checked.
    """
    if report.run:
        return []
    examined = _examined(report)
    gaps = [gap for gap in report.not_checked if gap.kind not in _EXCUSED and not (gap.waiver and examined)]
    if blocked := [gap for gap in gaps if gap.kind == "blocked"]:
        return blocked
    if examined:
        untouched = set(report.scope.targets) - examined
        return [replace(gap, kind="blocked") for gap in gaps if gap.target in untouched]
    if report.scope.probes and not (report.not_checked or report.failures):
        reason = f"there is nothing here for {listed(report.scope.probes)} to examine"
        gaps = [NotChecked(TARGETS, reason)]
    return [replace(gap, kind="blocked") for gap in gaps]


def obstacles(report: Report) -> list[str]:
    """A clause for each reason why the audit could not be done. With any, the status is not 0."""
    blocking = blockers(report)
    clauses = [gap.reason for gap in blocking if gap.subject == UNFINISHED][:1]
    clauses += [gap.reason for gap in blocking if gap.subject != UNFINISHED]
    clauses += [f"the {failure.probe} probe failed" for failure in report.failures]
    if not report.run:
        clauses += [f"{label} fails in some runs only" for label in _intermittent_failures(report)]
    if report.fleet and report.fleet.failed:
        clauses.append(f"{counted(len(report.fleet.failed), 'host')} without a report")
    return list(dict.fromkeys(clauses))


def _intermittent_failures(report: Report) -> list[str]:
    """The labels of the trials that failed, but not steadily enough for a verdict. That is no pass."""
    errors = (f for f in report.findings if (f.severity, f.verdict, f.waiver) == ("error", "suspected", None))
    trials = (each for finding in errors for each in finding.experiments if each.role == "trial")
    return [trial.label for trial in trials if trial.intermittent]


def _examined(report: Report) -> set[str | None]:
    """The targets of which something was checked. None stands for the host."""
    from_log = {suspicion.key for suspicion in report.triage.suspicions} if report.triage else set()
    findings = [f for f in report.findings if f.is_fault or f.key not in from_log]
    if report.comparison:
        findings += (*report.comparison.persisting, *report.comparison.only_new)
    return {done.target for done in report.stated} | {finding.target for finding in findings}


def exit_status(report: Report, fail_on: str = "error", required: Collection[str] = ()) -> int:
    if failing(report, fail_on) or (report.fix and report.fix.state == "rolled-back" and _FAILING[fail_on]):
        return FAULT
    return INCOMPLETE if obstacles(report) or unmet(report, required) else CLEAN


def summary(report: Report) -> str:
    """The verdict in one line, such as "1 error, 2 warnings, 1 suspected; 3 things not checked"."""
    if report.run:
        found = _found(report)
        doubt = ", probably the cause" if report.run.explained_by and not report.run.certain else ""
        return f"The command {report.run.summary}" + (f"; {found}{doubt}" if found else "")
    if report.triage and not report.findings:
        return "The log shows no known cause"
    if report.triage and not report.scope.probes:
        leads = report.triage.suspicions
        weak = sum(lead.match == "hint" for lead in leads)
        if weak == len(leads):
            return f"The log shows no known cause, only {counted(weak, 'weak lead')}"
        besides = f", and gives {counted(weak, 'weak lead')}" if weak else ""
        return f"The log matches {counted(len(leads) - weak, 'known cause')}{besides}"
    if report.fix and report.command == "undo":
        return _UNDO[report.fix.state]
    if report.fix and (report.fix.state != "nothing" or report.fix.offers):
        return f"{_FIX[report.fix.state]}. {_counts(report)}"
    if report.comparison and (old := sum(finding.is_fault for finding in report.comparison.persisting)):
        return f"{_counts(report)}; {counted(old, 'fault')} from before"
    return _counts(report)


def _counts(report: Report) -> str:
    found, examined = _found(report), _examined(report)
    if reasons := obstacles(report):
        why = reasons[0] + (f" (and {len(reasons) - 1} more)" if reasons[1:] else "")
        if found:
            return f"{found}; the audit is incomplete: {why}"
        return f"{'The audit is incomplete' if examined else 'Nothing was checked'}: {why}"
    if report.not_checked and not (found or examined):
        return f"Nothing was checked: {report.not_checked[0].reason}"
    new = "new " if report.comparison else ""
    verdict = found or f"No {new}errors and no {new}warnings"
    if report.not_checked:
        return f"{verdict}; {counted(len(report.not_checked), 'thing')} not checked"
    return verdict


def _found(report: Report) -> str:
    """Such as "1 error, 1 suspected". Empty if no finding is an error or a warning."""
    new = "new " if report.comparison else ""
    faults = [finding.severity for finding in report.findings if finding.is_fault]
    parts = [counted(faults.count(level), new + level) for level in ("error", "warning") if level in faults]
    others = [finding for finding in report.findings if finding.severity != "info" and not finding.is_fault]
    if suspected := sum(not finding.waiver for finding in others):
        parts.append(f"{suspected} suspected")
    if waived := len(others) - suspected:
        parts.append(f"{waived} waived")
    return ", ".join(parts)


def is_clean(report: Report) -> bool:
    """Whether the report may be drawn as a pass: something was checked, and nothing is amiss."""
    quiet = all(finding.severity == "info" for finding in report.findings)
    return bool(report.stated) and quiet and not obstacles(report)
