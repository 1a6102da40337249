"""`envaudit hook`."""

import contextlib
import os
import time
from typing import Annotated

import typer

from ..files import write_atomically
from ..host.state import hook_folder
from .output import complain

_ERROR_LOG = "last-error.txt"


def command(
    boot: Annotated[bool, typer.Option("--boot", help="Examine every file, then run the full scan.")] = False,
    root: Annotated[
        str,
        typer.Option(metavar="DIR", envvar="ENVAUDIT_HOOK_ROOT", help="Examine another root file system."),
    ] = "/",
    seconds: Annotated[
        float,
        typer.Option(
            min=0, envvar="ENVAUDIT_HOOK_SECONDS", help="Leave for later the files not reached in this time."
        ),
    ] = 1.8,
) -> None:
    """Check a package transaction. The hooks run this: it prints only new faults, and always exits with 0."""

    from ..report.credentials import mask

    started, folder = time.monotonic(), hook_folder(os.environ)
    try:
        from ..history.hook import after_boot, after_transaction
        from ..report.words import printable

        root = os.path.abspath(root)
        os.chdir("/")
        for line in after_boot(folder, root) if boot else after_transaction(folder, root, started + seconds):
            text = printable(mask(line)).encode("ascii", "backslashreplace").decode()
            print(f"envaudit: {text}", flush=True)
        (folder / _ERROR_LOG).unlink(missing_ok=True)
    except Exception as error:
        import traceback

        # A transaction is no place for a traceback.
        complain(f"the hook failed: {error}; see {folder / _ERROR_LOG}")
        with contextlib.suppress(OSError):
            details = mask(traceback.format_exc())
            write_atomically(folder / _ERROR_LOG, details.encode(errors="backslashreplace"), 0o600)
