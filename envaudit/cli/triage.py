"""`envaudit triage`."""

from dataclasses import replace
from typing import Annotated

import typer

from .common import Reporting, RootedOptions
from .progress import progress


def command(
    log: Annotated[str, typer.Argument(metavar="LOG", help='A log or a backtrace; "-" is standard input.')],
    options: RootedOptions,
    output: Reporting,
    verify: Annotated[
        bool, typer.Option("--verify", help="Run the scans that settle the matches, on this machine.")
    ] = False,
    targets: Annotated[
        list[str] | None,
        typer.Option("--in", metavar="TARGET", help="With --verify: the program or environment that failed."),
    ] = None,
) -> None:
    """Name the known causes of the failure in a log or a backtrace."""
    from ..errors import AuditError
    from ..triage import match_log, triage_report
    from ..triage.reading import prompts, read_log

    if targets and not verify:
        raise AuditError("--in names what --verify scans; give --verify too")
    text = read_log(log)
    matches = match_log(text)
    if output.redact:
        output = replace(output, source=prompts(text))
    if not verify:
        output.deliver(triage_report(log, matches))
    from ..triage.verifying import verified_report

    with progress() as onlooker:
        report = verified_report(log, matches, replace(options, targets=tuple(targets or ())), onlooker)
    output.deliver(report)
