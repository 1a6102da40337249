"""Keeping a report of every installed file up to date, by examining only what a transaction touched."""

from __future__ import annotations

import math
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

from ...audit.context import Audit
from ...audit.merge import merge
from ...audit.scanner import examine
from ...audit.target import Target
from ...report.records import Checked, Finding, Item, NotChecked, ProbeFailure, Report
from ...report.words import counted
from ...scenario import Scenario
from ..dropped_symbols import dropped_symbols, undefined_in, with_dropped, with_undefined_symbols
from ..worsening import with_first_examined
from . import index as indexes
from .impact import Impact
from .index import Index

EVERYTHING, _PROBE = "/", "linkage"
# The first batch is examined however late it is, so that a slow machine does not miss the plain cases.
_BATCH = 48


@dataclass(frozen=True, slots=True)
class _Examined:
    files: set[str]
    findings: list[Finding]
    failures: list[ProbeFailure]
    items: list[Item]


def update_report(
    audit: Audit, previous: Report | None, old: Index, scan_stacks: Callable[[], Report], deadline: float
) -> tuple[Report, Index]:
    """The report of the host's stacks, with the linkage of all files as far as it is known by now."""
    new = indexes.refreshed(old, audit.linker, deadline, every_file=deadline == math.inf)
    impact = Impact(audit.linker, old, new)
    exists = impact.binaries.__contains__
    unseen = list(filter(exists, dict.fromkeys([*impact.discovered, *old.unseen])))
    due = list(filter(exists, dict.fromkeys([*impact.likely_broken(), *impact.affected(), *old.due])))
    earlier = [finding for finding in previous.findings if finding.target == EVERYTHING] if previous else []
    touched = {*due, *impact.gone}
    stale = [finding for finding in earlier if not touched.isdisjoint(_files(finding))]
    to_recheck = [path for finding in stale for path in _files(finding) if exists(path)]

    examined = _examine(audit, impact, to_recheck, list(dict.fromkeys([*due, *unseen])), deadline)

    new.due, new.unseen = ([path for path in paths if path not in examined.files] for paths in (due, unseen))
    new.interfaces = _interfaces(audit, impact, old, examined.files)
    old_but_unseen = set(unseen) - set(impact.changed)
    undefined_before = [item for item in previous.inventory if item.target == EVERYTHING] if previous else []
    undefined = with_undefined_symbols(
        [*(i for i in undefined_before if exists(i.name) and i.name not in examined.files), *examined.items]
    )
    still = {(path, symbol) for path, item in undefined.items() for symbol in item.undefined}
    # After a failure of the probe, that a fault was not found again says nothing.
    kept = [f for f in earlier if f not in stale or examined.failures or undefined_in(f) & still]
    unchanged = examined.files - old_but_unseen - set(impact.changed)
    # A file that was left waiting is examined some transactions after the one that broke it.
    since = 0 if old.due else old.made / 1e9
    dropped = dropped_symbols(audit.linker, undefined_before, examined.items, since, unchanged.__contains__)
    known = {finding.key for finding in previous.findings} if previous else set()
    first_look = {f.key for f in examined.findings if f.key not in known and _importers(f) <= old_but_unseen}

    stacks = scan_stacks()
    findings = merge([*stacks.findings, *examined.findings, *kept], general=[_PROBE])
    findings = [
        with_first_examined(f, old_but_unseen & examined.files) if f.key in known else f for f in findings
    ]
    report = replace(
        stacks,
        command="hook",
        findings=with_dropped(findings, dropped),
        failures=(*stacks.failures, *examined.failures[:1]),
        inventory=(*stacks.inventory, *undefined.values()),
        scope=replace(stacks.scope, targets=(EVERYTHING,), all=True, first_look=tuple(sorted(first_look))),
    )
    return _with_coverage(report, new, len(impact.binaries)), new


def _examine(
    audit: Audit, impact: Impact, first: Sequence[str], queue: Sequence[str], deadline: float
) -> _Examined:
    done = _Examined(set(), [], [], [])
    options = replace(audit.options, only=(_PROBE,))
    at = 0
    while (first or at < len(queue)) and (at == 0 or time.monotonic() < deadline):
        files = impact.with_users([*first, *queue[at : at + _BATCH]])
        target = Target("folder", EVERYTHING, Scenario(audit.root, env=audit.env), files)
        report = examine(replace(audit, options=options, targets=(target,)))
        done.findings.extend(report.findings)
        done.failures.extend(report.failures)
        done.items.extend(report.inventory)
        done.files.update(() if report.failures else files)
        first, at = (), at + _BATCH
    return done


def _interfaces(audit: Audit, impact: Impact, old: Index, examined: set[str]) -> dict[str, str]:
    gone = set(impact.gone)
    found = {path: packed for path, packed in old.interfaces.items() if path not in gone}
    for path in examined - found.keys():
        if impact.binaries[path].name in impact.users:
            found[path] = indexes.interface(audit.linker.readable(path))
    return found


def _files(finding: Finding) -> list[str]:
    return [culprit.path for culprit in finding.culprits]


def _importers(finding: Finding) -> set[str]:
    """The files whose imports fail, or else all of the finding's files."""
    sources = {evidence.source for evidence in finding.evidence if evidence.bad and evidence.source}
    return sources or set(_files(finding))


def _with_coverage(report: Report, index: Index, total: int) -> Report:
    waiting = len({*index.due, *index.unseen})
    checked = Checked(
        _PROBE,
        f"libraries, versions and symbols for {counted(total - waiting, 'installed file')}",
        EVERYTHING,
    )
    gaps = []
    if waiting or not index.complete:
        what = counted(waiting, "installed file") + ("" if index.complete else " and some folders")
        gaps.append(NotChecked(_PROBE, f"{what}, which the next transaction or boot takes up", EVERYTHING))
    return replace(report, checked=(*report.checked, checked), not_checked=(*report.not_checked, *gaps))
