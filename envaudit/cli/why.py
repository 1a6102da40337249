"""`envaudit why`."""

import math
from enum import Enum
from typing import Annotated

import typer

from ..audit.options import Options
from ..errors import AuditError
from .common import OutputFile, RootOrImage
from .output import Output


class Format(str, Enum):
    TEXT = "text"
    JSON = "json"


def command(
    context: typer.Context,
    name: Annotated[
        str,
        typer.Argument(metavar="NAME", help="A library such as libstdc++.so.6, or a symbol, mangled or not."),
    ],
    target: Annotated[
        str | None,
        typer.Option(
            "--in",
            metavar="TARGET",
            help="A program, library, folder, venv or conda prefix. Without one: an ordinary program.",
        ),
    ] = None,
    pid: Annotated[int | None, typer.Option(metavar="N", help="Ask about a running process.")] = None,
    root: RootOrImage = "/",
    format_name: Annotated[
        Format, typer.Option("--format", case_sensitive=False, help="The answer's format.")
    ] = Format.TEXT,
    output: OutputFile = None,
    verbose: Annotated[bool, typer.Option("--verbose", "-v", help="List every file of a scope.")] = False,
) -> None:
    """Show which file supplies a library or a symbol, and why that one.

    Nothing is run. The status is 1 if the target needs it and nothing supplies it.
    """
    import json

    from ..report.codec import encode
    from ..report.credentials import without_credentials
    from ..why import answer

    if target is not None and pid is not None:
        raise AuditError("--in cannot be combined with --pid")
    out = Output.of(context, format_name.value, output, verbose)
    targets = () if target is None else (target,)
    found = answer(name, Options(targets=targets, pid=pid, root=root, budget=math.inf))
    found = without_credentials(found)
    if format_name is Format.JSON:
        out.write(json.dumps(encode(found), indent=1) + "\n")
    else:
        from ..report.render.why import render

        out.write(render(found, out.style()))
    raise typer.Exit(any(lookup.fails for lookup in found.lookups))
