"""The `envaudit` command."""

import importlib
import os
import sys
import threading
from typing import Annotated

import typer

from ..errors import AuditError
from ..host.state import close_state
from ..version import VERSION
from .common import unbundled
from .output import STOPPED, complain, complain_of_defect

# Each is a module here, with a function `command` and, if it needs them, Click's `SETTINGS`.
COMMANDS = ("scan", "why", "run", "triage", "fix", "undo", "diff", "check", "report", "explain", "hook")
_COULD_NOT_AUDIT = 2


def _show_version(asked: bool) -> None:
    if asked:
        print(f"envaudit {VERSION}")
        raise typer.Exit


def _top(
    version: Annotated[
        bool,
        typer.Option("--version", callback=_show_version, is_eager=True, help="Show the version and exit."),
    ] = False,
) -> None:
    """Find conflicts in this machine's GPU and numeric libraries, prove them, and test the fixes.

    Exit status: 0 no fault, 1 a fault is confirmed or predicted, 2 the audit could not be done.
    """


def build_app(names: tuple[str, ...] = COMMANDS) -> typer.Typer:
    # Without Rich's help and tracebacks, `--help` does not have to import it.
    app = typer.Typer(
        callback=_top,
        no_args_is_help=True,
        rich_markup_mode=None,
        pretty_exceptions_enable=False,
        context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
    )
    for name in names:
        module = importlib.import_module(f"{__package__}.{name}")
        app.command(name, context_settings=getattr(module, "SETTINGS", None))(unbundled(module.command))
    return app


def _run(app: typer.Typer) -> None:
    try:
        app(prog_name="envaudit")
    except SystemExit as ending:
        # Python would wait for the pools of a probe that was left behind when the budget ended.
        if STOPPED.is_set() and threading.active_count() > 1 and isinstance(ending.code, int):
            os._exit(ending.code)
        raise


def main() -> None:
    # Starting a canary takes a hundred system calls, after each of which its thread may wait this long.
    sys.setswitchinterval(0.001)
    close_state(os.environ)
    named = tuple(name for name in COMMANDS if sys.argv[1:2] == [name])
    try:
        _run(build_app(named or COMMANDS))
    except AuditError as error:
        complain(str(error))
        sys.exit(_COULD_NOT_AUDIT)
    except MemoryError:
        complain("there is not enough memory; see whether `ulimit -v` or a job's limit is too low")
        sys.exit(_COULD_NOT_AUDIT)
    except Exception:
        # Python's own status for this is 1, which scripts would read as "a fault was found".
        complain_of_defect()
        sys.exit(_COULD_NOT_AUDIT)
