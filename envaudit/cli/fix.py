"""`envaudit fix`."""

import os
from dataclasses import replace
from enum import Enum
from typing import Annotated

import typer

from ..errors import AuditError
from .common import Reporting, ScanOptions, Targets
from .consent import Yes, dialogue, require_someone_to_ask
from .scan import Save, deliver_saved


class Via(str, Enum):
    MACHINE = "machine"
    ACTIVATION = "activation"
    LAUNCHER = "launcher"
    ENVIRONMENT = "environment"
    INTERPRETER = "interpreter"


def command(
    options: ScanOptions,
    output: Reporting,
    targets: Targets = None,
    apply: Annotated[
        bool, typer.Option("--apply", help="Ask, then make the changes and check them.")
    ] = False,
    yes: Yes = False,
    findings: Annotated[
        list[str] | None, typer.Option("--finding", metavar="KEY", help="Fix only this finding.")
    ] = None,
    remedies: Annotated[
        list[int] | None,
        typer.Option("--remedy", metavar="N", min=1, help="The remedy to use, for each --finding in turn."),
    ] = None,
    via: Annotated[
        Via | None,
        typer.Option(case_sensitive=False, help="Change only the manifests, such a script, or a .pth file."),
    ] = None,
    save: Save = False,
) -> None:
    """Show tested remedies as exact changes; with --apply, make them."""
    from ..remedy import fixing
    from ..remedy.plan import Selection

    if len(remedies or ()) > len(findings or ()):
        raise AuditError("each --remedy needs a --finding; `envaudit fix` lists both")
    if apply:
        require_someone_to_ask(yes)
    selection = Selection(tuple(findings or ()), tuple(remedies or ()), via.value if via else None)
    act = fixing.apply if apply else fixing.plan_only
    report = act(replace(options, targets=tuple(targets or ())), selection, os.environ, dialogue(output, yes))
    deliver_saved(output, report, replace(report, command="scan", fix=None) if save else None)
