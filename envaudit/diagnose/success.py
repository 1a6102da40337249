"""The report on a command that simply worked, for which the engine need not even be imported."""

from __future__ import annotations

import os
from dataclasses import replace

from ..host.machine import describe
from ..host.root import Root
from ..report.records import CommandRun, FailedLoad, NotChecked, Report
from ..report.stamp import new_report
from .follow import Run
from .loads import Load, loads_of


def plain_report(run: Run) -> Report:
    return replace(
        new_report("run"),
        run=CommandRun(run.argv, run.status, "succeeded", failed_loads=failed_loads(run)),
        not_checked=tracing_gaps(run),
        host=describe(Root(), run.env),
        seconds=round(run.seconds, 3),
    )


def tracing_gaps(run: Run) -> tuple[NotChecked, ...]:
    if reason := run.trace["untraced"]:
        return (NotChecked("run", f"{reason}, so frames, libraries and children were not seen"),)
    names = (os.path.basename(os.fsdecode(path)) for path in run.trace["hindered"])
    return tuple(
        NotChecked(
            "run", f"{name} could not use ptrace under `envaudit run`, which may have changed the outcome"
        )
        for name in names
    )


def failed_loads(run: Run, mattered: Load | None = None) -> tuple[FailedLoad, ...]:
    """Every failed `dlopen` of the processes whose end was recorded, each once."""
    records = (
        FailedLoad(os.fsdecode(death["executable"]), load.open.name, load.error, load == mattered)
        for death in run.trace["deaths"]
        for load in loads_of(death)
        if load.error
    )
    return tuple(dict.fromkeys(records))
