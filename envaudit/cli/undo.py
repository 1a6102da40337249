"""`envaudit undo`."""

import os
from typing import Annotated

import typer

from .common import Reporting
from .consent import Yes, dialogue, require_someone_to_ask


def command(
    output: Reporting,
    yes: Yes = False,
    keep_edited: Annotated[
        bool, typer.Option("--keep-edited", help="Leave files that were edited since, and undo the rest.")
    ] = False,
) -> None:
    """Take the last applied fix back."""
    from ..remedy.fixing import undo

    require_someone_to_ask(yes)
    output.deliver(undo(os.environ, dialogue(output, yes), keep_edited=keep_edited))
