"""`envaudit scan`."""

import os
from dataclasses import replace
from typing import TYPE_CHECKING, Annotated, NoReturn

import typer

from .common import Reporting, ScanOptions, Targets
from .output import Output
from .progress import progress

if TYPE_CHECKING:
    from ..report.records import Report

Save = Annotated[bool, typer.Option("--save", help="Keep this scan, for a later `envaudit diff`.")]


def command(
    options: ScanOptions,
    output: Reporting,
    targets: Targets = None,
    save: Save = False,
    reproducer: Annotated[
        str | None, typer.Option(metavar="DIR", help="Write a stand-alone script for each confirmed finding.")
    ] = None,
) -> None:
    """Find conflicts, prove them in child processes, and test fixes."""
    from ..audit.scanner import scan
    from ..remedy.journal import reminders

    folder = None
    if reproducer is not None:
        from ..canary.reproducer import prepare_folder, write_reproducers

        folder = prepare_folder(reproducer)
    with progress() as onlooker:
        report = scan(replace(options, targets=tuple(targets or ())), progress=onlooker)
    if report.scope.root == "/":
        report = replace(report, notes=(*report.notes, *reminders(os.environ)))
    if folder:
        written = write_reproducers(report, folder, options.timeout, redacted=output.redact)
        report = replace(report, notes=(*report.notes, *written))
    deliver_saved(output, report, report if save else None)


def deliver_saved(output: Output, report: "Report", scan: "Report | None") -> NoReturn:
    """Save the scan, if one is given, and deliver the report. That is shown even if the disk is full."""
    from ..report.status import unfinished

    if scan and unfinished(scan):
        note = "The scan was not saved: `diff` could not tell what is new by one that did not finish."
        report = replace(report, notes=(*report.notes, note))
    elif scan:
        from ..errors import AuditError
        from ..history.store import Store

        try:
            path = Store.of_user(os.environ).save(scan)
        except AuditError:
            output.show(report)
            raise
        report = replace(report, notes=(*report.notes, f"Saved as {path}"))
    output.deliver(report)
