"""The report on a log, and checking its suspicions against this machine."""

from __future__ import annotations

import os
import re
from collections.abc import Iterator, Sequence
from dataclasses import replace

from ..audit import registry
from ..audit.merge import merge
from ..audit.options import Options
from ..audit.scanner import Progress, scan
from ..errors import AuditError
from ..report.records import Report
from ..report.records.report import Suspicion, Triage
from ..report.stamp import new_report
from .causes import Match

# The file that the loader was working on, at the start of its message.
_NAMED = re.compile(
    r"(?<!\S)(\.{0,2}/[^\s:]+): (?:error while loading|symbol lookup error|undefined symbol|\S+: version )"
)
_MOST_NAMED = 4
_NONE = "no known cause; `envaudit run -- COMMAND` diagnoses a failure that can be repeated on this machine"


def triage_report(log: str, matches: Sequence[Match]) -> Report:
    findings = tuple(match.finding() for match in matches)
    suspicions = (Suspicion(f.key, m.closeness, m.scan) for f, m in zip(findings, matches, strict=True))
    triage = Triage(log, tuple(suspicions))
    return replace(new_report("triage"), findings=findings, triage=triage, notes=() if matches else (_NONE,))


def verified_report(
    log: str, matches: Sequence[Match], options: Options, progress: Progress | None
) -> Report:
    """Run the scans that settle the matches. Their findings come first; a match stays suspected."""
    registry.check_names([*options.only, *options.skip], registry.installed())
    report = triage_report(log, matches)
    wanted = dict.fromkeys(probe for match in matches for probe in match.cause.probes)
    probes = tuple(p for p in wanted if p not in options.skip and p in (options.only or wanted))
    if not probes or not report.triage:
        return report
    options = replace(options, only=probes)
    scanned = scan(options, progress=progress)
    for named in _scans_of_named_files(matches, options):
        scanned = replace(
            scanned,
            findings=tuple(merge(scanned.findings + named.findings)),
            checked=scanned.checked + named.checked,
            failures=scanned.failures + named.failures,
        )
    pairs = zip(report.triage.suspicions, matches, strict=True)
    return replace(
        scanned,
        command="triage",
        findings=scanned.findings + report.findings,
        triage=Triage(log, tuple(_settled(suspicion, match, scanned) for suspicion, match in pairs)),
    )


def _scans_of_named_files(matches: Sequence[Match], options: Options) -> Iterator[Report]:
    """A log may be a stranger's, so the files that it names are only read, never loaded."""
    if options.targets or options.root != "/" or "linkage" not in options.only:
        return
    paths = dict.fromkeys(path for match in matches for line in match.lines for path in _NAMED.findall(line))
    for path in list(filter(os.path.isfile, paths))[:_MOST_NAMED]:
        try:
            yield scan(replace(options, targets=(path,), only=("linkage",), static=True))
        except AuditError:
            # The same name may be any kind of file on this machine.
            continue


def _settled(suspicion: Suspicion, match: Match, scanned: Report) -> Suspicion:
    probes = match.cause.probes
    if faults := tuple(f.key for f in scanned.findings if f.is_fault and f.probe in probes):
        return replace(suspicion, verified="faults", faults=faults)
    looked = [done for done in scanned.checked if done.probe == probes[0]]
    gaps = {gap.probe for gap in scanned.not_checked} | {failure.probe for failure in scanned.failures}
    # A clean host says nothing about a program or an environment that was never scanned.
    settled = any(done.target or not match.cause.target for done in looked) and probes[0] not in gaps
    return replace(suspicion, verified="no-fault" if settled else "not-checked")
