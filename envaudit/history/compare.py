"""Two reports to one, which holds the new findings and says what else has changed."""

from __future__ import annotations

import datetime
import os
from collections.abc import Sequence
from dataclasses import replace

from ..errors import AuditError
from ..host.packages import Owners
from ..host.root import Root
from ..linker import Linker
from ..report.credentials import without_credentials
from ..report.records import Comparison, Finding, Report, Transaction
from ..report.status import importance
from . import inventory
from .blame import Blame, ChangedFiles, versions
from .coverage import in_scope, would_have_found
from .dropped_symbols import dropped_symbols, with_dropped
from .transactions import between
from .worsening import worsening

_WEIGHT = {"info": 0, "warning": 1, "error": 2}


def compare(old: Report, new: Report) -> Report:
    for report in (old, new):
        if report.comparison or report.fleet:
            raise AuditError(f"the output of `envaudit {report.command}` is no scan, and cannot be compared")
    # A saved report's variables are masked, and a fresh one's must not differ by that alone.
    old, new = (replace(report, host=without_credentials(report.host)) for report in (old, new))
    transactions, notes = _transactions(old, new)
    since = _since(old, new)
    blame = Blame(old, new, transactions, None if since is None else ChangedFiles(new, since))
    # The hooks' reports hold their dropped symbols already.
    if since is not None and "hook" not in (old.command, new.command):
        old, new = _with_dropped_symbols(old, new, transactions, since)
    before, after = _by_key(old), _by_key(new)
    fresh, only_new = _worse(after, before, old, new, blame.installed)
    only_new += [finding for finding in fresh if finding.key in new.scope.first_look]
    fresh = [finding for finding in fresh if finding.key not in new.scope.first_look]
    resolved, only_old = _worse(before, after, new, old, blame.removed)
    # One that is only milder now has not gone.
    resolved = [f for f in resolved if f.key not in after or not after[f.key].is_fault]
    # Each finding as far as it has changed, so that files that were already broken draw no blame.
    changed = {finding.key: finding for finding in (*resolved, *fresh)}
    for key, finding in after.items():
        is_shared = key in before and key not in changed
        if is_shared and (more := worsening(before[key], finding, old, new, blame.installed)):
            fresh.append(replace(finding, title=f"{finding.title}; {more.summary}"))
            changed[key] = more.part
    fresh.sort(key=importance)
    causes = {
        key: blame.of_finding(part, _state(before.get(key)), _state(after.get(key)))
        for key, part in changed.items()
    }
    differences = (
        *causes.values(),
        *inventory.system_differences(old, new),
        *inventory.variable_differences(old, new),
        *map(blame.of_item, inventory.item_differences(old, new)),
    )
    moved = {finding.key for finding in (*fresh, *only_new, *resolved, *only_old)}
    comparison = Comparison(
        since=old.created,
        resolved=tuple(resolved),
        persisting=tuple(finding for key, finding in after.items() if key not in moved),
        only_old=tuple(only_old),
        only_new=tuple(only_new),
        differences=differences,
        transactions=blame.transactions,
    )
    findings = tuple(blame.explained(f, changed[f.key], causes[f.key]) for f in fresh)
    return replace(new, command="diff", findings=findings, comparison=comparison, notes=(*new.notes, *notes))


def _by_key(report: Report) -> dict[str, Finding]:
    return {finding.key: finding for finding in report.findings if finding.verdict != "cleared"}


def _weight(finding: Finding | None) -> tuple[bool, int]:
    """A key that sorts worse findings later. A waiver changes nothing on the machine, and is ignored."""
    if finding is None:
        return False, -1
    return replace(finding, waiver=None).is_fault, _WEIGHT[finding.severity]


def _worse(
    findings: dict[str, Finding], others: dict[str, Finding], other: Report, source: Report, arrived: set[str]
) -> tuple[list[Finding], list[Finding]]:
    """The findings of `source` that `other` lacks or has milder: those that it checked for, and the rest."""
    checked: list[Finding] = []
    unchecked: list[Finding] = []
    for key, finding in findings.items():
        counterpart = others.get(key)
        if _weight(finding) > _weight(counterpart):
            # A suspicion on the other side may have been this very fault.
            open_question = counterpart is not None and counterpart.verdict == "suspected" != finding.verdict
            sure = not open_question and would_have_found(other, finding, source, arrived)
            (checked if sure else unchecked).append(finding)
    return checked, unchecked


def _state(finding: Finding | None) -> str | None:
    return f"{finding.severity} · {finding.verdict}" if finding else None


def _transactions(old: Report, new: Report) -> tuple[list[Transaction], list[str]]:
    """Those between the reports, if they are of one system that can be read. Else a note on why not."""
    start, end = _time(old), _time(new)
    folder = new.scope.root
    if start is None or end is None:
        return [], ["A report has no valid time, so no transaction is named."]
    if start > end:
        return [], ["The first report is the later one, so what is called new is what has since gone."]
    if not _is_local(old, new):
        return [], ["Transactions and dropped symbols are traced only on the machine that made both reports."]
    found, problems = between(Root(folder), start, end)
    known = versions(old)

    def came_before(transaction: Transaction, later: list[Transaction]) -> bool:
        """Whether a transaction from the very second of the old report preceded that report.

        It did if the report shows its work, or if a later one changed the same package again.
        """
        again = {change.name for each in later for change in each.packages}
        return transaction.started == start.isoformat() and any(
            c.name in again or (c.name in known and c.old != c.new == known[c.name].version)
            for c in transaction.packages
        )

    return [each for n, each in enumerate(found, 1) if not came_before(each, found[n:])], problems


def _is_local(old: Report, new: Report) -> bool:
    """Whether both reports are of one system, whose files can be read here."""
    folder = new.scope.root
    here = new.host.name == os.uname().nodename if folder == "/" else os.path.isdir(folder)
    return here and (old.host.name, old.scope.root) == (new.host.name, folder)


def _since(old: Report, new: Report) -> float | None:
    """The time of the old report. None unless the files here can show what changed between the two."""
    start, end = _time(old), _time(new)
    return start.timestamp() if start and end and start <= end and _is_local(old, new) else None


def _with_dropped_symbols(
    old: Report, new: Report, transactions: Sequence[Transaction], since: float
) -> tuple[Report, Report]:
    """Each report with the faults that show only beside the other."""
    linker = Linker(Root(new.scope.root))
    touched = {change.name for transaction in transactions for change in transaction.packages}

    def unchanged(path: str) -> bool:
        status = linker.root.stat(path)
        # A report's time is cut down to the second, so within that second the transactions decide.
        if status is None or status.st_ctime >= since + 1:
            return False
        package = Owners(linker.root).of([path])[path] if status.st_ctime >= since else None
        return not (package and package.name in touched)

    def extended(report: Report, other: Report) -> Report:
        found = dropped_symbols(linker, other.inventory, report.inventory, since, unchanged)
        sure = (each for each in found if in_scope(other, each, report))
        return replace(report, findings=with_dropped(report.findings, sure))

    return extended(old, new), extended(new, old)


def _time(report: Report) -> datetime.datetime | None:
    try:
        return datetime.datetime.fromisoformat(report.created).astimezone(datetime.timezone.utc)
    except (ValueError, OverflowError):
        return None
