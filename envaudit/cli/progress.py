"""The line on a terminal that shows what a scan is doing."""

from __future__ import annotations

import contextlib
import itertools
import sys
from collections.abc import Callable, Iterator

from ..report.words import printable
from .output import is_terminal, plain_wanted


@contextlib.contextmanager
def progress() -> Iterator[Callable[[str], None] | None]:
    """A callback for `scan`. It is None, and nothing is drawn, unless standard error is a terminal."""
    if not is_terminal(sys.stderr) or plain_wanted():
        yield None
        return
    import logging

    if logging.getLogger("envaudit").isEnabledFor(logging.DEBUG):
        # The log shows the same, and the two would write over each other.
        yield None
        return
    from rich.console import Console
    from rich.text import Text

    from ..report.credentials import mask

    numbers = itertools.count(1)
    console = Console(stderr=True)
    with console.status(Text("Reading libraries")) as status:
        # Rich hides the cursor, and a signal that kills or stops the process would leave it hidden.
        console.show_cursor(True)
        yield lambda label: status.update(
            Text(f"Canary {next(numbers)}: {printable(mask(label))}", no_wrap=True)
        )
