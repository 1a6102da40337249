"""Everything in a report that is drawn as a table, so that each format needs to know only tables."""

from __future__ import annotations

import itertools
import re
import shlex
from collections.abc import Iterable, Iterator, Sequence

from . import phrases
from .commands import users_command
from .fix import fix_tables
from .records import Cell, CommandRun, Comparison, Difference, Finding, Fleet, PackageChange, Report, Table
from .records.report import Suspicion
from .words import counted, listed


def all_tables(report: Report) -> Iterator[Table]:
    """Every table of the report, for the formats that programs read."""
    yield from triage_tables(report)
    if report.fleet:
        yield from fleet_tables(report.fleet)
    if report.run:
        yield from command_tables(report.run)
    yield from comparison_tables(report.comparison) if report.comparison else report.tables
    yield from fix_tables(report)


# The ranking of `envaudit triage`, as a table.

_MATCHES = {"specific": "specific", "general": "general", "hint": "a hint"}


def triage_tables(report: Report) -> Iterator[Table]:
    if not report.triage or not report.triage.suspicions:
        return
    rows = [
        (Cell(str(rank)), Cell(s.key.partition(":")[0]), Cell(_MATCHES[s.match]), _scan(s))
        for rank, s in enumerate(report.triage.suspicions, 1)
    ]
    verified = report.triage.suspicions[0].verified != "not-run"
    yield Table(
        "triage",
        "Known causes, the likeliest first",
        ("", "Cause", "Match", "On this machine" if verified else "Settled by"),
        tuple(rows),
        "" if verified else "--verify runs these scans here; --in names the program or environment.",
    )


def _scan(suspicion: Suspicion) -> Cell:
    if suspicion.verified == "faults":
        return Cell(f"found {', '.join(suspicion.faults)}", "bad")
    if suspicion.verified == "no-fault":
        return Cell(f"no fault found by `{suspicion.scan}`", "good")
    return Cell(
        suspicion.scan if suspicion.verified == "not-run" else f"not settled; it takes `{suspicion.scan}`"
    )


# A run of the user's command, as tables.


def command_tables(run: CommandRun) -> Iterator[Table]:
    """The facts of the run with its cause first, then any frames, then any libraries."""
    facts = {
        "Cause": run.conclusion,
        "Fault": run.meaning,
        "Loader": run.loader_error,
        "Bisect": run.bisection.summary if run.bisection else "",
        "Next": f"envaudit run --bisect -- {users_command(run.argv)}" if run.suspects else "",
        "Command": shlex.join(run.argv),
        "Program": run.program if run.program and run.program not in run.argv[:1] else "",
    }
    yield _pairs("run.command", "The run", (row for row in facts.items() if row[1]))
    if run.crash and run.crash.frames:
        frames = ((f"#{n}", frame) for n, frame in enumerate(phrases.backtrace(run.crash)))
        yield _pairs("run.frames", "Native frames, innermost first", frames)
    if run.failed_loads:
        loads = ((load.library, load.error.removeprefix(f"{load.library}: ")) for load in run.failed_loads)
        yield _pairs("run.failed-loads", "Libraries that could not be opened", loads)
    if run.libraries:
        libraries = ((library.path, phrases.culprit_owner(library)) for library in run.libraries)
        yield _pairs("run.libraries", "Libraries that were loaded", libraries)


def _pairs(name: str, title: str, rows: Iterable[tuple[str, str]]) -> Table:
    return Table(name, title, ("", ""), tuple((Cell(left), Cell(right)) for left, right in rows))


# A comparison of two reports, and the groups of many hosts, as tables.

# The JSON report has them all.
_MOST_ROWS, _MOST_ROWS_IF_BRIEF, _MOST_ROWS_OF_A_GROUP, _MOST_GROUPS = 40, 6, 12, 25
_KINDS = {"winner": "other copy"}
# A scan lists the libraries that are loaded, so it cannot tell whether another one is installed.
_KINDS_OF_LIBRARIES = {"vanished": "no longer loaded", "appeared": "now loaded"}


def comparison_tables(comparison: Comparison, *, brief: bool = False) -> Iterator[Table]:
    causes = {each.subject: each for each in comparison.differences if each.kind == "finding"}
    rows = [
        (_kind(each), _subject(each), _before_and_after(each) + _because(each))
        for each in comparison.differences
        if each.kind != "finding"
    ]
    if rows:
        most = _MOST_ROWS_IF_BRIEF if brief else _MOST_ROWS
        yield _table("diff.changes", f"Changed since {comparison.since}", ("", "", ""), rows, most)
    for transaction in comparison.transactions[-_MOST_GROUPS:]:
        facts = {
            "Command": transaction.command,
            "Packages": listed(map(package_change, transaction.packages), 6),
            "Undo": phrases.NO_UNDO[transaction.no_undo] if transaction.no_undo else transaction.undo,
        }
        title = f"{transaction.tool} transaction {transaction.id}"
        yield _table("diff.transaction", title, ("", ""), [row for row in facts.items() if row[1]])
    for name, title, findings in (
        ("resolved", "Resolved", comparison.resolved),
        ("persisting", "Still there, and not new", comparison.persisting),
        ("only-old", "Found before, and not checked this time", comparison.only_old),
        ("only-new", "Found now, and not checked before", comparison.only_new),
    ):
        if findings:
            yield _table(f"diff.{name}", title, ("", "", ""), [_row(f, causes.get(f.key)) for f in findings])


def _row(finding: Finding, cause: Difference | None) -> tuple[str, ...]:
    return (
        f"{finding.severity} · {finding.verdict}",
        finding.id,
        finding.title + (_because(cause) if cause else ""),
    )


def fleet_tables(fleet: Fleet) -> Iterator[Table]:
    groups = list(enumerate(fleet.groups, 1))
    if groups:
        rows = [(str(n), str(len(group.hosts)), group.summary, host_list(group.hosts)) for n, group in groups]
        title = (
            f"{counted(sum(len(g.hosts) for g in fleet.groups), 'host')} in {counted(len(groups), 'group')}"
        )
        yield _table("hosts.groups", title, ("Group", "Hosts", "Result", "Names"), rows, most=len(rows))
    for number, group in groups[1:_MOST_GROUPS]:
        lines = [(_subject(each), each.old or "–", each.new or "–") for each in group.differences]
        title = f"How group {number} ({host_list(group.hosts)}) differs"
        yield _table(
            "hosts.difference", title, ("", "Group 1", f"Group {number}"), lines, _MOST_ROWS_OF_A_GROUP
        )
    if fleet.failed:
        failures = [(failure.host, failure.reason) for failure in fleet.failed]
        yield _table("hosts.failed", "Hosts without a report", ("", ""), failures, most=len(failures))


def host_list(hosts: Iterable[str]) -> str:
    """In Slurm's notation, which its commands and pdsh accept: `gpu[01-16,20],login`."""
    series: dict[tuple[str, int, str], list[int]] = {}
    for host in hosts:
        match = re.fullmatch(r"([^.]*?)([0-9]{1,9})((?:\.\D.*)?)", host)
        key = (match[1], len(match[2]), match[3]) if match else (host, 0, "")
        series.setdefault(key, []).extend([int(match[2])] if match else [])
    return ",".join(
        f"{start}{_ranges(numbers, width)}{end}" for (start, width, end), numbers in series.items()
    )


def _ranges(numbers: list[int], width: int) -> str:
    runs = itertools.groupby(enumerate(sorted(set(numbers))), lambda pair: pair[1] - pair[0])
    spans = ([f"{number:0{width}}" for _, number in run] for _, run in runs)
    text = ",".join("-".join(dict.fromkeys((span[0], span[-1]))) for span in spans)
    return f"[{text}]" if len(set(numbers)) > 1 else text


def package_change(change: PackageChange) -> str:
    if change.old is None or change.new is None:
        return f"{change.name} {change.old or change.new} {'removed' if change.old else 'installed'}"
    return f"{change.name} {change.old} {'reinstalled' if change.old == change.new else f'-> {change.new}'}"


def _kind(difference: Difference) -> str:
    words = _KINDS_OF_LIBRARIES if difference.item_kind == "library" else _KINDS
    return words.get(difference.kind, difference.kind)


def _subject(difference: Difference) -> str:
    return difference.subject + (f" [{difference.target}]" if difference.target else "")


def _before_and_after(difference: Difference) -> str:
    if difference.kind in ("vanished", "appeared"):
        return difference.old or difference.new or ""
    return " -> ".join("unset" if side is None else side for side in (difference.old, difference.new))


def _because(difference: Difference) -> str:
    parts = [listed(map(package_change, difference.packages), 3)]
    parts += [f"transaction {listed(difference.transactions, 3)}"] if difference.transactions else []
    return f" ({'; '.join(filter(None, parts))})" if any(parts) else ""


def _table(
    name: str, title: str, columns: tuple[str, ...], rows: Sequence[tuple[str, ...]], most: int = _MOST_ROWS
) -> Table:
    note = f"and {len(rows) - most} more, which --format json lists" if len(rows) > most else ""
    return Table(name, title, columns, tuple(tuple(map(Cell, row)) for row in rows[:most]), note)
