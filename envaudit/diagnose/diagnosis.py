"""From a finished run to its report."""

from __future__ import annotations

import contextlib
import os
import signal
import time
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import replace

from ..audit import reach, registry
from ..audit.cause.candidates import Candidate
from ..audit.context import Audit
from ..audit.options import DEFAULT_TIMEOUT, Options
from ..audit.probe_names import OTHER_RELEASE
from ..audit.progress import Progress
from ..audit.scanner import examine, open_audit
from ..audit.targets.wrapper import program_started
from ..host.root import Root
from ..linker import Linker
from ..report.records import Bisection, CommandRun, Culprit, Evidence, Finding, Report, Severity
from ..report.status import unfinished
from ..scenario import Cache, Environment, Scenario
from ..triage import known_causes
from . import wording
from .bisection import Bisector, candidates
from .caches import suspected_caches, with_caches
from .failure import Failure, failure_of, last_loader_message, without_loader_messages
from .follow import Run
from .instruction import missing_extension
from .loads import is_own_mistake
from .matching import breaks_its_stack, concerns_its_packages, link_between, may_be_the_trap, may_explain
from .rerun import Reruns, time_limit
from .success import failed_loads, plain_report, tracing_gaps
from .target import probes_for, target_of
from .workloads import failed_in, probes_with_workloads

_CPU_TOO_OLD = "triage.cpu-too-old"
_FROM_OUTSIDE = (signal.SIGHUP, signal.SIGINT, signal.SIGQUIT, signal.SIGKILL, signal.SIGTERM)


@contextlib.contextmanager
def diagnosed(
    run: Run,
    options: Options,
    replay: str | None = None,
    allowed: Collection[str] = (),
    progress: Progress | None = None,
) -> Iterator[tuple[Audit, Report]]:
    """The report on a run, with the audit of its failed process, which stays open during the block.

    With `replay`, the path from which reruns take their input, the command is also bisected. `allowed` names
    the user's own variables that a rerun may do without.
    """
    started, root = time.monotonic(), Root()
    start = start_of(root, run.env)
    failure = failure_of(run.trace, root)
    probes = probes_for(failure) if _may_be_the_environment(failure) else ()
    probes = tuple(dict.fromkeys([*probes, *probes_with_workloads(failure)]))
    target = target_of(failure, run.argv[0], start, Linker(root)) if probes or replay else None
    options = replace(options, only=probes)
    command = program_started(run.argv, start)
    targets = [replace(target, command=command, failed_in=failed_in(failure))] if target else []
    with open_audit(options, env=run.env, root=root, targets=targets, progress=progress) as audit:
        report = examine(audit) if target and probes else plain_report(run)
        findings, certain = _explaining(report, failure)
        notes = _left_out(report, findings)
        bisection = None
        if replay is not None and not audit.progress.budget.interrupted:
            seconds = time_limit(options.timeout, run.seconds)
            warm, used = with_caches(start, run.argv, failure, target)
            with Reruns(run.argv, warm, replay, seconds, progress) as reruns:
                bisection, blamed = _bisect(audit, failure, start, used, reruns, allowed)
            if blamed:
                findings = list(reach.check(audit, _with_bisected(findings, _with_packages(blamed, audit))))
                certain = True
        suspects = []
        if not (findings or bisection):
            suspects = [*suspected_caches(start, run.argv, failure, target), *_suspects(failure, start)]
        substitutes = [finding for finding in report.findings if suspects and finding.id == OTHER_RELEASE]
        # A finding that is proved says more: why such code was run at all.
        if not certain and (lacking := missing_extension(failure)):
            findings, certain = [_with_packages(lacking, audit)], True
        conclusion = wording.conclusion(
            failure, findings, suspects, certain=certain, bisected=bool(bisection)
        )
        if not findings and (stopped := unfinished(report)):
            conclusion = f"No cause had been found when {stopped[0].reason}."
        record = replace(
            _record(run, failure, audit),
            conclusion=conclusion,
            certain=certain
            and not failure.is_unrelated
            and bool(findings)
            and findings[0].verdict != "suspected",
            explained_by=() if failure.is_unrelated else tuple(finding.key for finding in findings),
            bisection=bisection,
            failed_loads=failed_loads(run, failure.load if findings or failure.is_native else None),
            suspects=tuple(candidate.setting for candidate in suspects),
            options=tuple(_options_given(options, bisection is not None, allowed)),
        )
        gaps = (*(unfinished(report) if findings else report.not_checked), *tracing_gaps(run))
        report = replace(
            report,
            command="run",
            run=record,
            findings=tuple(findings or [*substitutes, *_suspected(failure)]),
            not_checked=tuple(dict.fromkeys(gaps)),
            checked=(),
            tables=(),
            notes=(*report.notes, *notes),
            seconds=round(run.seconds + time.monotonic() - started, 3),
        )
        yield audit, report


def _may_be_the_environment(failure: Failure) -> bool:
    """Whether there is anything for the probes to explain."""
    if failure.is_native or failure.load:
        return True
    # The statuses in between stand for signals, and 255 is that of `exit(-1)`.
    return (0 < failure.status < 128 or failure.status == 255) and not is_own_mistake(failure.printed)


def _suspects(failure: Failure, start: Scenario) -> list[Candidate]:
    """The settings that could be the cause: a list entry that supplied a library, or a stack's variable."""
    if not failure.status or failure.status - 128 in _FROM_OUTSIDE or is_own_mistake(failure.printed):
        return []
    pool = candidates(start, (), (*failure.libraries, *failure.unloaded), ())
    # A variable such as OMP_NUM_THREADS can also bring down the program's own code.
    heeds_variables = failure.uses_a_stack or failure.is_native
    return [each for each in pool if each.files or (heeds_variables and each.setting.kind == "variable")]


def start_of(root: Root, env: Mapping[str, str]) -> Scenario:
    """How a command is started from this process's folder with these variables."""
    try:
        folder = os.getcwd()
    except OSError:
        folder = "/"
    return Scenario(root, None, Environment(env), cwd=folder)


def _options_given(options: Options, bisected: bool, allowed: Collection[str]) -> Iterator[str]:
    if bisected:
        yield "--bisect"
    for name in allowed:
        yield from ("--vary", name)
    if options.no_gpu:
        yield "--no-gpu"
    if options.timeout != DEFAULT_TIMEOUT:
        yield from ("--timeout", f"{options.timeout:g}")
    if options.budget is not None:
        yield from ("--budget", f"{options.budget:g}")


def _explaining(report: Report, failure: Failure) -> tuple[list[Finding], bool]:
    """The findings that explain the failure, and whether that is certain.

    Each is an error once it has brought the command down, and a warning if the command went on.
    """
    if not failure.death:
        return [finding for finding in report.findings if may_explain(finding, failure)], False
    severity: Severity = "warning" if failure.went_on else "error"
    linked = []
    for finding in report.findings:
        # A program that goes on without a library has not missed one that a scan thinks optional.
        optional = failure.went_on and finding.severity == "info"
        if not optional and (why := link_between(finding, failure)):
            note = Evidence("note", f"it explains this run: {why}")
            linked.append(replace(finding, severity=severity, evidence=(note, *finding.evidence)))
    if linked:
        return linked, not failure.inferred
    for may_be_why in (breaks_its_stack, concerns_its_packages):
        if likely := [finding for finding in report.findings if may_be_why(finding, failure)]:
            return likely, False
    caveat = "the program may also have made this very operation by its own mistake"
    traps = (finding for finding in report.findings if may_be_the_trap(finding, failure))
    return [replace(finding, verdict="suspected", caveat=caveat) for finding in traps], False


def _left_out(report: Report, explaining: list[Finding]) -> list[str]:
    keys = {finding.key for finding in explaining}
    return [
        f"Also found, but not tied to this failure: {finding.title} ({finding.id})."
        for finding in report.findings
        if finding.is_fault and finding.key not in keys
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
    if failure.crash and failure.crash.signal == "SIGILL":
        # A log has only the signal to go by. Here the instruction itself has been looked at.
        likely.discard(_CPU_TOO_OLD)
    return [f if f.id in likely else replace(f, severity="info") for f in findings]


def _bisect(
    audit: Audit,
    failure: Failure,
    start: Scenario,
    caches: Sequence[Cache],
    reruns: Reruns,
    allowed: Collection[str],
) -> tuple[Bisection, Finding | None]:
    if failure.succeeded:
        return Bisection("unsettled", "There is nothing to bisect: the command succeeded."), None
    if not failure.is_native and failure.status - 128 in _FROM_OUTSIDE:
        return Bisection("unsettled", "It was not run again, since it was ended from outside."), None
    offers = (p.plugins(audit, t) for t in audit.targets for p in registry.working() if p.plugins)
    plugins = [plugin for offer in offers for plugin in offer]
    loaded = (*failure.libraries, *failure.unloaded) if failure.death else [p.library for p in plugins]
    return Bisector(failure, start, candidates(start, plugins, loaded, allowed), caches, reruns).bisect()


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
    if not (failure.is_native or failure.load):
        return record
    owners = audit.owners.of(filter(None, (failure.program, *failure.libraries)))
    names = {path: f"{package.name} {package.version}" for path, package in owners.items() if package}
    if crash := failure.crash:
        frames = tuple(replace(frame, package=names.get(frame.library or "")) for frame in crash.frames)
        record = replace(record, crash=replace(crash, frames=frames), meaning=wording.meaning(crash))
    libraries = tuple(Culprit(path, owners[path]) for path in failure.libraries)
    return replace(record, program=failure.program, loader_error=failure.loader_error, libraries=libraries)
