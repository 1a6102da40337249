"""The report on a command that simply worked, for which the engine need not even be imported."""

from __future__ import annotations

from dataclasses import replace

from ..host.machine import describe
from ..host.root import Root
from ..report.records import CommandRun, NotChecked, Report
from ..report.stamp import new_report
from .follow import Run


def plain_report(run: Run) -> Report:
    return replace(
        new_report("run"),
        run=CommandRun(run.argv, run.status, "succeeded"),
        not_checked=tracing_gaps(run),
        host=describe(Root(), run.env),
        seconds=round(run.seconds, 3),
    )


def tracing_gaps(run: Run) -> tuple[NotChecked, ...]:
    reason = run.trace["untraced"]
    return (
        (NotChecked("run", f"{reason}, so frames, libraries and children were not seen"),) if reason else ()
    )
