"""Delivering a report: to standard output or a file, and as an exit status."""

from __future__ import annotations

import os
import shutil
import stat
import sys
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, NoReturn, TextIO

import typer

from ..errors import AuditError
from ..report.render import Style, render
from ..report.words import listed, printable

if TYPE_CHECKING:
    from ..audit.waivers import Entry
    from ..report.records import Report

# For a terminal whose encoding has no room for the marks.
_ASCII = str.maketrans(
    {"✓": "+", "✗": "x", "–": "-", "·": "-", "×": "x", "│": "|", "├": "|", "└": "`", "─": "-"}
)


@dataclass(frozen=True)
class Output:
    format: str = "text"
    file: str | None = None
    verbose: bool = False
    fail_on: str = "error"
    required: tuple[str, ...] = ()
    waivers: tuple[Entry, ...] = ()
    redact: bool = False
    source: str = ""
    """Text that is not in the report, and tells which of its words are names to redact."""

    def __post_init__(self) -> None:
        """Refuse a bad option before the work, not after it."""
        if self.required:
            from ..audit import registry

            registry.check_names(self.required, registry.installed())
        if self.file not in (None, "-"):
            _check_writable(Path(self.file or "."))

    def style(self, stream: TextIO | None = None) -> Style:
        terminal = self.file in (None, "-") and is_terminal(stream or sys.stdout)
        colour = terminal and not plain_wanted()
        width = shutil.get_terminal_size().columns if terminal else None
        return Style(colour, width, self.verbose, self.fail_on)

    def write(self, text: str, stream: TextIO | None = None) -> None:
        """Write to the file, or else to `stream`, which defaults to standard output."""
        try:
            if self.file in (None, "-"):
                _write_stream(stream or sys.stdout, text, utf8=self.format != "text")
            else:
                _write_file(Path(self.file or "."), text.encode(errors="backslashreplace"))
        except OSError as error:
            raise AuditError(f"cannot write {self.file or 'the report'}: {error.strerror}") from error

    def waived(self, report: Report) -> Report:
        """The report with the user's waivers on its findings. Doing so twice changes nothing."""
        from ..audit.waivers import waive

        return waive(report, self.waivers)

    def show(self, report: Report, stream: TextIO | None = None) -> None:
        report = self.waived(report)
        if self.redact:
            from ..report.redact import redact

            report = redact(report, self.source)
        self.write(render(report, self.format, self.style(stream)), stream)

    def deliver(self, report: Report) -> NoReturn:
        """Show the report, and exit with its status."""
        from ..report.status import exit_status, unmet, with_blockers

        self.show(with_blockers(report, self.required))
        if names := unmet(report, self.required):
            complain(f"--require: {listed(names)} could not check everything")
        raise typer.Exit(exit_status(self.waived(report), self.fail_on, self.required))


def complain(message: str) -> None:
    """A line on standard error, which is where all but the report goes."""
    _write_stream(sys.stderr, f"envaudit: {printable(message)}\n", utf8=False)


def is_terminal(stream: TextIO | None) -> bool:
    return stream is not None and stream.isatty()


def plain_wanted() -> bool:
    return bool(os.environ.get("NO_COLOR")) or os.environ.get("TERM") == "dumb"


def _check_writable(path: Path) -> None:
    if os.path.isdir(path):
        raise AuditError(f"cannot write {path}: it is a folder")
    if not os.path.isdir(path.parent):
        raise AuditError(f"cannot write {path}: there is no folder {path.parent}")
    if not os.access(path if os.path.exists(path) else path.parent, os.W_OK):
        raise AuditError(f"cannot write {path}: permission denied")


def _write_file(path: Path, content: bytes) -> None:
    from ..files import write_atomically

    mode = os.lstat(path).st_mode if os.path.lexists(path) else None
    if (mode is None or stat.S_ISREG(mode)) and os.access(path.parent, os.W_OK):
        write_atomically(path, content, mode and stat.S_IMODE(mode))
    else:
        # A link, a pipe or /dev/null must stay what it is.
        path.write_bytes(content)


def _write_stream(stream: TextIO | None, text: str, *, utf8: bool) -> None:
    if stream is None:
        return
    encoding = "utf-8" if utf8 else stream.encoding
    if not encoding.lower().startswith("utf"):
        text = text.translate(_ASCII)
    try:
        stream.buffer.write(text.encode(encoding, "backslashreplace"))
        stream.buffer.flush()
    except OSError as error:
        # Otherwise the interpreter tries the rest again as it exits, and changes the exit status.
        os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())
        if not isinstance(error, BrokenPipeError):
            raise
