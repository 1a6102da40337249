"""`envaudit check`."""

from dataclasses import replace
from typing import Annotated

import typer

from ..errors import AuditError
from .common import ProbeOptions, Reporting, exit_on_termination
from .progress import progress


def command(
    options: ProbeOptions,
    output: Reporting,
    packages: Annotated[
        list[str] | None,
        typer.Argument(
            metavar="[PACKAGE...]",
            help="An .rpm, .deb, .whl or conda package, a folder of them, or a build root.",
            show_default=False,
        ),
    ] = None,
    against: Annotated[
        list[str] | None,
        typer.Option(metavar="OLD", help="Take this older build as installed. It can be repeated."),
    ] = None,
    pending: Annotated[
        bool, typer.Option("--pending", help="Take the upgrade that dnf or apt has downloaded.")
    ] = False,
    remove: Annotated[
        list[str] | None,
        typer.Option(metavar="NAME", help="Take this installed package away. It can be repeated."),
    ] = None,
    root: Annotated[
        str, typer.Option(metavar="DIR", help="Lay the packages over another root file system.")
    ] = "/",
    max_size: Annotated[
        float, typer.Option(metavar="GIB", help="Refuse packages that unpack to more than this in all.")
    ] = 8,
) -> None:
    """Show what packages, a removal or an upgrade would break. Nothing is changed."""
    from ..gate.checker import check

    if against and (remove or not packages):
        raise AuditError("--against compares two builds: give it as --against OLD NEW, without --remove")
    if not (packages or pending or remove):
        raise AuditError("name the packages to check, or give --pending or --remove NAME")
    if packages and pending:
        raise AuditError("--pending takes its packages from dnf or apt, so no others can be named")
    options = replace(options, root=root, max_size=max_size)
    exit_on_termination()
    with progress() as onlooker:
        report = check(
            packages or (),
            options,
            limit=options.max_bytes,
            pending=pending,
            remove=remove or (),
            against=against or (),
            required=output.required,
            progress=onlooker,
        )
    output.deliver(report)
