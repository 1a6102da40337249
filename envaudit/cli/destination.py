"""The file that `-o` names. It never takes the place of anything that the command reads."""

from __future__ import annotations

import contextlib
import os
import re
import stat
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from .. import files
from ..errors import AuditError
from ..host.state import hook_folder, state_folder

# Every other option and argument counts as the name of an input, so that a new one is safe from the start.
_NOT_FILES = frozenset({"output", "format_name", "fail_on", "via", "only", "skip", "require", "findings"})
# Which libraries a scan reads is not known beforehand, but no report begins as one of these does.
_NEVER_REPORTS = {
    b"\x7fELF": "a program or a library",
    b"#!": "a script",
    b"\xed\xab\xee\xdb": "a package",
    b"!<arch>\n": "a package or a library",
    b"PK\x03\x04": "a package or an archive",
}
_STANDARD_INPUT = "/dev/stdin"


class Destination:
    """A file that a report may be written to. Raises `AuditError` for one that cannot or must not be.

    `parameters` are all the options and arguments of the command, by name.
    """

    def __init__(self, name: str, parameters: Mapping[str, Any]) -> None:
        self.path = Path(name or ".")
        self._check_writable()
        self._inputs = list(_inputs(parameters))
        # A pipe or a terminal holds nothing to lose.
        if self.path.is_file() or not self.path.exists():
            self._refuse_inputs()
        if self.path.is_file():
            self._refuse_by_kind()
            files.watch(self.path)

    def refuse_if_read(self) -> None:
        """Raise `AuditError` if the command has come to read the file, as it may a manifest."""
        if files.was_read(self.path):
            raise self._refusal("this command reads it")

    def write(self, content: bytes) -> None:
        self.refuse_if_read()
        if not os.path.lexists(self.path):
            files.write_atomically(self.path, content, self._mode())
        elif stat.S_ISREG(self.path.lstat().st_mode) and os.access(self.path.parent, os.W_OK):
            files.write_atomically(self.path, content, keep_access=True)
        else:
            # A link, a pipe or /dev/null must stay what it is.
            self.path.write_bytes(content)

    def _mode(self) -> int | None:
        """The mode of a new file: private if an input is, and otherwise None, for the umask to decide."""
        modes = (os.stat(name).st_mode for name in self._inputs if os.path.isfile(name))
        return None if all(mode & stat.S_IROTH for mode in modes) else 0o600

    def _check_writable(self) -> None:
        path = self.path
        if os.path.isdir(path):
            raise AuditError(f"cannot write {path}: it is a folder")
        if not os.path.isdir(path.parent):
            raise AuditError(f"cannot write {path}: there is no folder {path.parent}")
        if not os.access(path if os.path.exists(path) else path.parent, os.W_OK):
            raise AuditError(f"cannot write {path}: permission denied")

    def _refuse_inputs(self) -> None:
        for name in self._inputs:
            if _is_same(name, self.path):
                label = "standard input" if name == _STANDARD_INPUT else name
                other_name = "" if Path(name) == self.path else f" as {label}"
                raise self._refusal(f"this command reads it{other_name}")

    def _refuse_by_kind(self) -> None:
        own = [hook_folder(os.environ)]
        with contextlib.suppress(AuditError):
            own.append(state_folder(os.environ))
        if any(self.path.resolve().is_relative_to(os.path.realpath(folder)) for folder in own):
            raise self._refusal("it is a saved report or another part of envaudit's state")
        with contextlib.suppress(OSError), self.path.open("rb") as file:
            start = file.read(max(map(len, _NEVER_REPORTS)))
            for magic, kind in _NEVER_REPORTS.items():
                if start.startswith(magic):
                    raise self._refusal(f"it is {kind}")

    def _refusal(self, reason: str) -> AuditError:
        return AuditError(f"-o would replace {self.path}, but {reason}; name another file")


def _inputs(parameters: Mapping[str, Any]) -> Iterator[str]:
    """The names that may be those of files which the command reads."""
    from ..audit.waivers import DEFAULT_FILE

    yield _STANDARD_INPUT
    if "config" in parameters:
        yield DEFAULT_FILE
    for name, value in parameters.items():
        if name not in _NOT_FILES:
            values = value if isinstance(value, list | tuple) else [value]
            yield from (text for text in values if isinstance(text, str) and text != "-")
    for word in parameters.get("words") or ():
        # The user's command may name a file in --option=FILE, or in the text of `sh -c`.
        yield from filter(None, re.split(r"[\s\"'=,;<>|&()]+", word))
    if reports := parameters.get("reports"):
        from ..history.fleet import report_files

        yield from map(str, report_files(list(reports)))


def _is_same(name: str, path: Path) -> bool:
    try:
        return os.path.samefile(name, path)
    except OSError:
        # The user's command may be about to write it.
        return os.path.realpath(name) == os.path.realpath(path)
