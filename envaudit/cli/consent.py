"""Asking before the machine is changed."""

from __future__ import annotations

import sys
from typing import TYPE_CHECKING, Annotated

import typer

from ..errors import AuditError
from .output import Output, complain, is_terminal
from .progress import progress

if TYPE_CHECKING:
    from ..remedy.fixing import Dialogue
    from ..report.records import Report

Yes = Annotated[bool, typer.Option("--yes", "-y", help="Do not ask.")]


def require_someone_to_ask(yes: bool) -> None:
    if not yes and not is_terminal(sys.stdin):
        raise AuditError("nothing was changed: there is no terminal to ask on; give --yes to go ahead")


def dialogue(output: Output, yes: bool) -> Dialogue:
    from ..remedy.fixing import Dialogue

    def agree(report: Report, question: str) -> bool:
        if output.destination:
            output.destination.refuse_if_read()
        if yes:
            return True
        # Standard output holds the final report alone.
        Output(verbose=output.verbose, fail_on=output.fail_on, waivers=output.waivers).show(
            report, sys.stderr
        )
        print(f"\n{question} [y/N] ", end="", file=sys.stderr, flush=True)
        return sys.stdin.buffer.readline().strip().lower() in (b"y", b"yes")

    return Dialogue(complain, agree, progress, output.waived)
