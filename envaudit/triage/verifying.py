"""`triage --verify`: putting the leads of a log to the test on this machine."""

from __future__ import annotations

import os
import re
from collections.abc import Iterator, Sequence
from dataclasses import replace

from ..audit import registry
from ..audit.cause.diagnosis import Diagnosis, diagnose
from ..audit.context import Audit
from ..audit.merge import merge
from ..audit.options import Options
from ..audit.probe_names import LINKAGE
from ..audit.progress import Progress
from ..audit.scanner import examine, open_audit, scan
from ..audit.standin import stand_in
from ..audit.trial import Trial
from ..canary.spec import Canary
from ..errors import AuditError
from ..report.records import Finding, Report
from ..report.records.report import Suspicion, Triage
from ..scenario import Open
from . import Match, triage_report

# The file that the loader was working on, at the start of its message.
_NAMED = re.compile(
    r"(?<!\S)(\.{0,2}/[^\s:]+): (?:error while loading|symbol lookup error|undefined symbol|\S+: version )"
)
_PROGRAM = re.compile(r"([^\s:/]+): (?:error while loading|symbol lookup error|\S+: version )")
# A bare name, which can only lead to a library on this machine's own search path.
_OPENED = re.compile(r"(?<![\w/.+-])(lib[\w+.-]{1,80}\.so[\d.]{0,20}): cannot open shared object")
_MOST_NAMED = 4


def verified_report(
    log: str, matches: Sequence[Match], options: Options, progress: Progress | None
) -> Report:
    """Run the scans and trials that settle the matches. Their findings come first."""
    registry.check_names([*options.only, *options.skip], registry.installed())
    report = triage_report(log, matches)
    wanted = dict.fromkeys(probe for match in matches for probe in match.cause.probes)
    probes = tuple(p for p in wanted if p not in options.skip and p in (options.only or wanted))
    if not probes or not report.triage:
        return report
    options = replace(options, only=probes)
    with open_audit(options, progress=progress) as audit:
        scanned = examine(audit)
        trials = [list(_trials(audit, match, scanned)) for match in matches]
    for named in _scans_of_named_files(matches, options):
        scanned = replace(
            scanned,
            findings=tuple(merge(scanned.findings + named.findings)),
            checked=scanned.checked + named.checked,
            failures=scanned.failures + named.failures,
        )
    suspicions = (
        _settled(suspicion, match, scanned, tried, options)
        for suspicion, match, tried in zip(report.triage.suspicions, matches, trials, strict=True)
    )
    repeated = (finding for tried in trials for finding in tried if finding.verdict == "confirmed")
    return replace(
        scanned,
        command="triage",
        findings=(*scanned.findings, *repeated, *report.findings),
        triage=Triage(log, tuple(suspicions)),
    )


def _trials(audit: Audit, match: Match, scanned: Report) -> Iterator[Finding]:
    """Open each library that the log's program could not, and hand a failure to the cause search.

    No file lists what a program opens with `dlopen`, so a scan knows nothing of these.
    """
    if LINKAGE not in audit.probes or audit.lab.closed_because:
        return
    opens = (line for line in match.lines if not _PROGRAM.search(line))
    names = dict.fromkeys(name for line in opens for name in _OPENED.findall(line))
    known = {key.partition(":")[2] for f in scanned.findings if f.is_fault for key in (f.key, *f.explains)}
    target = audit.targets[-1]
    for name in [name for name in names if name not in known][:_MOST_NAMED]:
        scenario = replace(stand_in(audit, target), opens=(Open(name),))
        lead = replace(
            match.finding(),
            key=f"{match.cause.id}:{name}",
            title=f"{name} cannot be opened by its name",
            cause="The log's program could not open it, so it was opened again in a fresh process here.",
            evidence=(),
            remedies=(),
            # A caller with a RUNPATH of its own may still find it.
            severity="warning",
            caveat="",
            target=target.name,
        )
        settled = audit.settle(lead, Trial.of(Canary(scenario, label=f"opening {name}")))
        found = diagnose(audit, settled)
        yield found.finding if isinstance(found, Diagnosis) else lead


def _scans_of_named_files(matches: Sequence[Match], options: Options) -> Iterator[Report]:
    """A log may be a stranger's, so the files that it names are only read."""
    if LINKAGE not in options.only or options.targets:
        return
    paths = dict.fromkeys(path for match in matches for line in match.lines for path in _NAMED.findall(line))
    for path in list(filter(os.path.isfile, paths))[:_MOST_NAMED]:
        try:
            yield scan(replace(options, targets=(path,), only=(LINKAGE,), static=True))
        except AuditError:
            # The same name may be any kind of file on this machine.
            continue


def _settled(
    suspicion: Suspicion, match: Match, scanned: Report, tried: Sequence[Finding], options: Options
) -> Suspicion:
    found = [f for f in scanned.findings if f.is_fault and f.probe in match.cause.probes]
    # Those of the cause's own rules come first.
    found.sort(key=lambda finding: finding.id not in match.cause.rules)
    if faults := tuple(f.key for f in (*(f for f in tried if f.verdict == "confirmed"), *found)):
        return replace(suspicion, verified="faults", faults=faults)
    if tried:
        cleared = all(finding.verdict == "cleared" for finding in tried)
    else:
        cleared = not options.static and _was_tested(match, scanned)
    return replace(suspicion, verified="no-fault" if cleared else "not-checked")


def _was_tested(match: Match, scanned: Report) -> bool:
    """Whether the scan would have met this fault, if it were there."""
    cause = match.cause
    gaps = {gap.probe for gap in scanned.not_checked} | {failure.probe for failure in scanned.failures}
    # A canary that does not crash says little of a program that did.
    if not cause.rules or gaps & set(cause.probes) or any(s.in_crash for s in match.signatures):
        return False
    # A clean host says nothing about a program or an environment that was never scanned.
    looked = [done for done in scanned.stated if done.target or not cause.target]
    if not {done.probe for done in looked}.issuperset(cause.probes):
        return False
    if cause.probes[0] != LINKAGE:
        return True
    targets = [done.target for done in looked if done.target]
    programs = {name for line in match.lines for name in _PROGRAM.findall(line)}
    files = {path for line in match.lines for path in _NAMED.findall(line)}
    return not programs.isdisjoint(map(os.path.basename, targets)) or not files.isdisjoint(targets)
