"""Whether one scan checked for what another found. If it did not, the finding is neither new nor resolved."""

from __future__ import annotations

import os
from collections.abc import Collection

from ..report.records import Finding, NotChecked, Report
from ..report.status import TARGETS

# Each of its faults follows from the files, so a scan that runs nothing sees them too.
_STATIC_PROBE = "linkage"


def would_have_found(report: Report, finding: Finding, source: Report, arrived: Collection[str] = ()) -> bool:
    """Whether `report` would hold this finding of `source`, had the fault been there.

    `arrived` names the packages that `source` had and `report` did not: a fault of theirs cannot have been.
    """
    if not in_scope(report, finding, source):
        return False
    if any(culprit.package and culprit.package.name in arrived for culprit in finding.culprits):
        return True
    needed_a_run = bool(finding.experiments) and finding.probe != _STATIC_PROBE
    gaps = _gaps_of_its_own(report, source, finding)
    if any(_mentions(gap, finding) for gap in gaps):
        return False
    if needed_a_run:
        return not _ran_less(report, source) and (not gaps or _exercised(report, source, finding))
    # A fault that is predicted for a GPU cannot be seen without one.
    return not gaps or (
        _looked(report, finding) and bool(_devices(report, finding) or not _devices(source, finding))
    )


def in_scope(report: Report, finding: Finding, source: Report) -> bool:
    scope = report.scope
    if finding.probe not in scope.probes or any(each.probe == finding.probe for each in report.failures):
        return False
    if any(gap.probe == TARGETS and gap.target == finding.target != "/" for gap in report.not_checked):
        return False
    if finding.target is None and not scope.with_host:
        # The kernel's faults have no target, and are found for any target that uses the GPU.
        return sorted(scope.targets) == sorted(source.scope.targets)
    return covers(report, finding.target)


def covers(report: Report, target: str | None) -> bool:
    return report.scope.with_host if target is None else target in report.scope.targets


def _ran_less(report: Report, source: Report) -> bool:
    mine, theirs = report.scope, source.scope
    runs_nothing = mine.static or (mine.root != "/" and not mine.execute)
    return runs_nothing or (mine.no_gpu and not theirs.no_gpu) or (theirs.thorough and not mine.thorough)


def _gaps_of_its_own(report: Report, source: Report, finding: Finding) -> list[NotChecked]:
    """A gap that both scans have cannot be what hid the finding from one."""
    shared = set(map(_gist, source.not_checked))
    gaps = (gap for gap in report.not_checked if gap.probe == finding.probe and _gist(gap) not in shared)
    return [gap for gap in gaps if gap.target in (None, finding.target)]


def _gist(gap: NotChecked) -> tuple[str, str]:
    """Equal for the same gap in two scans. A device that is absent is so in any wording."""
    return gap.probe, gap.kind if gap.kind == "no-hardware" else gap.reason


def _mentions(gap: NotChecked, finding: Finding) -> bool:
    # Reports of the first release give some files only by name.
    return any(c.path in gap.files or os.path.basename(c.path) in gap.files for c in finding.culprits)


def _looked(report: Report, finding: Finding) -> bool:
    return finding.probe in {done.probe for done in report.checked} | {f.probe for f in report.findings}


def _exercised(report: Report, source: Report, finding: Finding) -> bool:
    """Whether it ran every canary of that probe which ended badly in `source`."""
    ran = {
        i.name
        for i in report.inventory
        if i.kind == "canary" and i.probe == finding.probe and i.state != "unavailable"
    }
    canaries = [i for i in source.inventory if i.kind == "canary" and i.probe == finding.probe]
    failed = {i.name for i in canaries if i.state not in ("passed", "unavailable")}
    return bool(canaries) and (failed or {i.name for i in canaries if i.state == "passed"}) <= ran


def _devices(report: Report, finding: Finding) -> list[str]:
    return [item.name for item in report.inventory if item.kind == "device" and item.probe == finding.probe]
