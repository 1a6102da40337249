"""Remedies for the one who builds the package, in place of those for the one who runs it."""

from __future__ import annotations

import fnmatch
from dataclasses import replace
from typing import Any

from ..audit.findings import remedy
from ..data import read_table
from ..host.packages.metadata import Manager
from ..report.records import Change, Finding


def advised(finding: Finding, manager: Manager, *, breaks_installed: bool) -> Finding:
    """The finding with the packager's advice first. Beside advice, only tested workarounds are kept."""
    if finding.verdict == "cleared":
        return finding
    steps = _steps(finding, manager, "installed" if breaks_installed else "own")
    remedies = [remedy(step, Change("advice", step)) for step in steps]
    for workaround in finding.remedies:
        if not steps:
            remedies.append(replace(workaround, automatic=False))
        elif workaround.tested:
            summary = f"Until then, for users: {workaround.summary}"
            remedies.append(replace(workaround, summary=summary, automatic=False))
    return replace(finding, remedies=tuple(remedies))


def _steps(finding: Finding, manager: Manager, side: str) -> list[str]:
    """The advice in the first row that fits the finding, worded for this package manager."""
    for row in read_table(__file__, "advice.toml")["advice"]:
        if _fits(row, finding, side):
            steps = (s if isinstance(s, str) else s.get(manager, s["other"]) for s in row["steps"])
            return [step.replace("<key>", finding.key) for step in steps]
    return []


def _fits(row: dict[str, Any], finding: Finding, side: str) -> bool:
    if row.get("side", side) != side or row.get("variant", finding.variant) != finding.variant:
        return False
    return any(fnmatch.fnmatchcase(finding.id, pattern) for pattern in row["rules"])
