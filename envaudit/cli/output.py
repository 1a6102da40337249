"""Delivering a report: to standard output or a file, and as an exit status."""

from __future__ import annotations

import os
import shutil
import sys
import threading
from typing import TYPE_CHECKING, NoReturn, TextIO

import typer

from ..errors import AuditError
from ..lazy import dataclass
from ..report.render import Style, render
from ..report.words import listed, printable

if TYPE_CHECKING:
    from ..audit.waivers import Entry
    from ..report.records import Report
    from .destination import Destination

# For a terminal whose encoding has no room for the marks.
_ASCII = str.maketrans(
    {"✓": "+", "✗": "x", "–": "-", "·": "-", "×": "x", "│": "|", "├": "|", "└": "`", "─": "-"}
)
STOPPED = threading.Event()
"""A scan was stopped before it had finished."""
INTERRUPTED = threading.Event()
"""It was Ctrl-C that stopped it. The report is shown, and then the command ends as an interrupted one."""


@dataclass(frozen=True, slots=True)
class Output:
    format: str = "text"
    file: str | None = None
    verbose: bool = False
    fail_on: str = "error"
    required: tuple[str, ...] = ()
    waivers: tuple[Entry, ...] = ()
    redact: bool = False
    only: tuple[str, ...] = ()
    source: str = ""
    """Text that is not in the report, and tells which of its words are names to redact."""
    destination: Destination | None = None
    """Where `file` is written, unless that is standard output."""

    @classmethod
    def of(cls, context: typer.Context, format_name: str, file: str | None, verbose: bool) -> Output:
        """The output that the options ask for. Raises `AuditError` for a file that must not be written."""
        if file is None or file == "-":
            return cls(format_name, file, verbose)
        from .destination import Destination

        return cls(format_name, file, verbose, destination=Destination(file, context.params))

    def __post_init__(self) -> None:
        """Refuse a bad option before the work, not after it."""
        if self.required:
            from ..audit import registry

            registry.check_names(self.required, registry.installed())

    def style(self, stream: TextIO | None = None) -> Style:
        terminal = not self.destination and is_terminal(stream or sys.stdout)
        colour = terminal and not plain_wanted()
        width = shutil.get_terminal_size().columns if terminal else None
        return Style(colour, width, self.verbose, self.fail_on, self.only)

    def write(self, text: str, stream: TextIO | None = None) -> None:
        """Write to the file, or else to `stream`, which defaults to standard output."""
        try:
            if self.destination:
                self.destination.write(text.encode(errors="backslashreplace"))
            else:
                _write_stream(stream or sys.stdout, text, utf8=self.format != "text")
        except OSError as error:
            raise AuditError(f"cannot write {self.file or 'the report'}: {error.strerror}") from error

    def waived(self, report: Report) -> Report:
        """The report with the user's waivers on its findings. Doing so twice changes nothing."""
        from ..audit.waivers import waive

        return waive(report, self.waivers)

    def show(self, report: Report, stream: TextIO | None = None) -> None:
        report = self.waived(report)
        if self.redact:
            from ..report.credentials import without_credentials
            from ..report.redact import redact

            # Credentials go first, since one that holds a user's name would no longer be recognised.
            report = redact(without_credentials(report), self.source)
        self.write(render(report, self.format, self.style(stream)), stream)

    def deliver(self, report: Report) -> NoReturn:
        """Show the report, and exit with its status."""
        from ..report.status import exit_status, unmet, with_blockers

        report = self.waived(report)
        self.show(with_blockers(report, self.required))
        if names := unmet(report, self.required):
            complain(f"--require: {listed(names)} could not check everything")
        if INTERRUPTED.is_set():
            raise KeyboardInterrupt
        if STOPPED.is_set():
            complain("the scan did not finish; --budget SECONDS gives it more time")
        raise typer.Exit(exit_status(report, self.fail_on, self.required))


def complain(message: str) -> None:
    """A line on standard error, which is where all but the report goes."""
    from ..report.credentials import mask

    _write_stream(sys.stderr, f"envaudit: {printable(mask(message))}\n", utf8=False)


def complain_of_defect() -> None:
    """Show the exception that is being handled, which is envaudit's own fault."""
    import traceback

    from ..report.credentials import mask

    _write_stream(sys.stderr, mask(traceback.format_exc()), utf8=False)
    complain("internal error; please report it with the lines above")


def is_terminal(stream: TextIO | None) -> bool:
    return stream is not None and stream.isatty()


def plain_wanted() -> bool:
    return bool(os.environ.get("NO_COLOR")) or os.environ.get("TERM") == "dumb"


def in_encoding(text: str, encoding: str) -> str:
    """The text, with plain marks unless the encoding is one of Unicode's."""
    return text if encoding.lower().startswith("utf") else text.translate(_ASCII)


def _write_stream(stream: TextIO | None, text: str, *, utf8: bool) -> None:
    if stream is None:
        return
    encoding = "utf-8" if utf8 else stream.encoding
    try:
        stream.buffer.write(in_encoding(text, encoding).encode(encoding, "backslashreplace"))
        stream.buffer.flush()
    except OSError as error:
        # Otherwise the interpreter tries the rest again as it exits, and changes the exit status.
        os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())
        if not isinstance(error, BrokenPipeError):
            raise
