"""From a finished run to its report."""

from __future__ import annotations

import os
import signal
import time
from collections.abc import Collection
from dataclasses import replace

from ..audit import registry
from ..audit.context import Audit
from ..audit.options import Options
from ..audit.scanner import Progress, examine, open_audit
from ..host.root import Root
from ..linker import Linker
from ..report.records import Bisection, CommandRun, Culprit, Evidence, Finding, Report
from ..scenario import Environment, Scenario
from ..triage import known_causes
from . import wording
from .bisection import Bisector, candidates
from .failure import Failure, failure_of, last_loader_message, without_loader_messages
from .follow import Run
from .matching import link_between, may_be_the_trap, may_explain
from .rerun import Reruns
from .success import plain_report, tracing_gaps
from .target import probes_for, target_of

# A rerun that lasts this many times as long as the failure took has got past it.
_PATIENCE = 4
_FROM_OUTSIDE = (signal.SIGHUP, signal.SIGINT, signal.SIGQUIT, signal.SIGKILL, signal.SIGTERM)


def diagnose(
    run: Run,
    options: Options,
    replay: str | None = None,
    allowed: Collection[str] = (),
    progress: Progress | None = None,
) -> Report:
    """With `replay`, the path from which reruns take their input, the command is also bisected.

    `allowed` names the user's own variables that a rerun may do without.
    """
    started, root, trace = time.monotonic(), Root(), run.trace
    start = Scenario(root, None, Environment(run.env), cwd=_working_folder())
    failure = failure_of(trace["pid"], trace["status"], trace["deaths"], root)
    doubtful = failure.is_native or (failure.status and not failure.death)
    target = target_of(failure, run.argv[0], start, Linker(root)) if doubtful else None
    options = replace(options, only=probes_for(failure))
    with open_audit(
        options, env=run.env, root=root, targets=[target] if target else [], progress=progress
    ) as audit:
        report = examine(audit) if target else plain_report(run)
        findings = _explaining(report, failure)
        bisection = None
        if replay is not None:
            seconds = max(options.timeout, _PATIENCE * run.seconds)
            with Reruns(run.argv, start, replay, seconds, progress) as reruns:
                bisection, blamed = _bisect(audit, failure, start, reruns, allowed)
            findings = _with_bisected(findings, _with_packages(blamed, audit)) if blamed else findings
        record = _record(run, failure, audit)
    hint = (
        ""
        if bisection or not failure.is_native
        else " `envaudit run --bisect` tests the environment directly."
    )
    conclusion = _conclusion(findings, failure) or (wording.unexplained(failure) + hint)
    record = replace(
        record, conclusion=conclusion, explained_by=tuple(f.key for f in findings), bisection=bisection
    )
    return replace(
        report,
        command="run",
        run=record,
        findings=tuple(findings or _suspected(failure)),
        not_checked=tracing_gaps(run)
        if findings
        else tuple(dict.fromkeys((*report.not_checked, *tracing_gaps(run)))),
        checked=(),
        tables=(),
        notes=(*report.notes, *_left_out(report, failure)),
        seconds=round(run.seconds + time.monotonic() - started, 3),
    )


def _working_folder() -> str:
    try:
        return os.getcwd()
    except OSError:
        return "/"


def _explaining(report: Report, failure: Failure) -> list[Finding]:
    """The findings that explain the failure. Each is an error, since it has brought the command down."""
    if not failure.death:
        return [finding for finding in report.findings if may_explain(finding, failure)]
    tied = [
        replace(f, severity="error", evidence=(Evidence("note", f"it explains this run: {why}"), *f.evidence))
        for f in report.findings
        if (why := link_between(f, failure))
    ]
    caveat = "the program may also have made this very operation by its own mistake"
    return tied or [
        replace(finding, verdict="suspected", caveat=caveat)
        for finding in report.findings
        if may_be_the_trap(finding, failure)
    ]


def _left_out(report: Report, failure: Failure) -> list[str]:
    tied = {finding.key for finding in _explaining(report, failure)}
    return [
        f"Also found, but not tied to this failure: {finding.title} ({finding.id})."
        for finding in report.findings
        if finding.is_fault and finding.key not in tied
    ]


def _suspected(failure: Failure) -> list[Finding]:
    """The known causes that its output and frames match, as `triage` would give them."""
    matches = [] if failure.succeeded else known_causes(failure.printed, failure.crash)
    findings = [match.finding() for match in matches if match.closeness != "hint"]
    likely = {finding.id for finding in findings}
    if failure.in_own_code:
        # A program's own mistake is far likelier there than any known cause.
        likely = set()
    elif not failure.loader_error and last_loader_message(failure.printed):
        rest = known_causes(without_loader_messages(failure.printed), failure.crash)
        likely = {match.finding().id for match in rest}
    return [f if f.id in likely else replace(f, severity="info") for f in findings]


def _conclusion(findings: list[Finding], failure: Failure) -> str:
    if not findings:
        return ""
    sure = findings[0].verdict != "suspected" and (failure.death or findings[0].probe == "run")
    return f"{'' if sure else 'Probably: '}{findings[0].title} ({findings[0].id})."


def _bisect(
    audit: Audit, failure: Failure, start: Scenario, reruns: Reruns, allowed: Collection[str]
) -> tuple[Bisection, Finding | None]:
    if failure.succeeded:
        return Bisection("unsettled", "There is nothing to bisect: the command succeeded."), None
    if not failure.is_native and failure.status - 128 in _FROM_OUTSIDE:
        return Bisection("unsettled", "It was not run again, since it was ended from outside."), None
    offers = (p.plugins(audit, t) for t in audit.targets for p in registry.working() if p.plugins)
    plugins = [plugin for offer in offers for plugin in offer]
    loaded = (*failure.libraries, *failure.unloaded) if failure.death else [p.library for p in plugins]
    return Bisector(failure, start, candidates(start, plugins, loaded, allowed), reruns).bisect()


def _with_bisected(findings: list[Finding], blamed: Finding) -> list[Finding]:
    """The findings with that of the bisection first, or merged into one that blames the same files."""
    paths, proved = {culprit.path for culprit in blamed.culprits}, blamed.verdict == "confirmed"
    for index, old in enumerate(findings):
        if old.is_fault and paths & {culprit.path for culprit in old.culprits}:
            known = {remedy.changes for remedy in old.remedies if remedy.tested}
            fresh = tuple(remedy for remedy in blamed.remedies if remedy.changes not in known)
            joined = replace(
                old,
                verdict="confirmed" if proved else old.verdict,
                caveat="" if proved else old.caveat,
                evidence=old.evidence + blamed.evidence,
                experiments=old.experiments + blamed.experiments,
                remedies=tuple(sorted(old.remedies + fresh, key=lambda remedy: not remedy.tested)),
            )
            return [joined, *findings[:index], *findings[index + 1 :]]
    return [blamed, *findings]


def _with_packages(finding: Finding, audit: Audit) -> Finding:
    owners = audit.owners.of(audit.root.realpath(culprit.path) for culprit in finding.culprits)
    return replace(finding, culprits=tuple(Culprit(*pair) for pair in owners.items()))


def _record(run: Run, failure: Failure, audit: Audit) -> CommandRun:
    reason = run.trace["not_started"]
    record = CommandRun(
        run.argv, run.status, f"cannot be started: {reason}" if reason else wording.ending(failure)
    )
    if not failure.is_native:
        return record
    owners = audit.owners.of(filter(None, (failure.program, *failure.libraries)))
    names = {path: f"{package.name} {package.version}" for path, package in owners.items() if package}
    if crash := failure.crash:
        frames = tuple(replace(frame, package=names.get(frame.library or "")) for frame in crash.frames)
        record = replace(record, crash=replace(crash, frames=frames), meaning=wording.meaning(crash))
    libraries = tuple(Culprit(path, owners[path]) for path in failure.libraries)
    return replace(record, program=failure.program, loader_error=failure.loader_error, libraries=libraries)
