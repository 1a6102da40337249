"""The `.pth` file that makes a Python environment's interpreter open a library before any import.

Python runs the lines of such a file that begin with `import`, at every start
(https://docs.python.org/3/library/site.html). A comment holds the same facts as JSON, so that a scan can
tell what the interpreter will open without running it.
"""

from __future__ import annotations

import fnmatch
import json
import os
import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import asdict

from ..files import checksum
from ..lazy import dataclass
from ..report.records import Open
from .root import Root

# site.py reads the files in the order of their names, and another one may import a package.
_NAME = "00-envaudit-{}.pth"
_RECORD = re.compile(r"^# (\{.*\})\nimport ", re.MULTILINE)
_MOST_BYTES = 1 << 28
_OPEN = """\
import os
try:
    applies = True{check}
    if applies:
        import ctypes
        ctypes.CDLL({library!a}, os.{scope})
except (ImportError, OSError):
    pass"""
_CHECK = """
    info = os.stat({old_copy!a})
    if (info.st_size, int(info.st_mtime)) != ({old_size}, {old_mtime}):
        with open({old_copy!a}, 'rb') as file:
            content = file.read()
        applies = any(version.encode() + bytes(1) not in content for version in {missing_versions!a})"""


@dataclass(frozen=True, slots=True)
class LoadFirst:
    """A library to open at start-up. If it cannot be opened, the interpreter starts as it did before."""

    library: str
    global_scope: bool = False
    old_copy: str = ""
    """The copy that it stands in for, if any. It is opened only while that one is unchanged or too old."""
    old_size: int = 0
    old_mtime: int = 0
    missing_versions: Sequence[str] = ()
    """The symbol versions that the old copy lacks. Empty where versions do not tell the two apart."""

    @property
    def file_name(self) -> str:
        return _NAME.format(checksum(os.fsencode(self.library))[:8])

    def text(self) -> str:
        """The contents of its `.pth` file, in ASCII."""
        scope = "RTLD_GLOBAL" if self.global_scope else "RTLD_LOCAL"
        check = _CHECK.format(**asdict(self)) if self.old_copy else ""
        program = _OPEN.format(check=check, library=self.library, scope=scope)
        return (
            "# Added by `envaudit fix`; `envaudit undo` takes it out.\n"
            f"# {json.dumps(asdict(self))}\n"
            f"import builtins; builtins.exec({program!a}, {{}})\n"
        )

    def applies(self, root: Root) -> bool:
        """Whether the interpreter would open the library now. It mirrors `_CHECK`."""
        if not root.is_file(self.library):
            return False
        if not self.old_copy:
            return True
        if (info := root.stat(self.old_copy)) is None:
            return False
        if (info.st_size, int(info.st_mtime)) == (self.old_size, self.old_mtime):
            return True
        content = root.read_bytes(self.old_copy, _MOST_BYTES)
        return any(f"{version}\0".encode() not in content for version in self.missing_versions)


def first_opens(root: Root, sites: Iterable[str]) -> tuple[Open, ...]:
    """What envaudit's `.pth` files in these site-packages folders make the interpreter open, in order."""
    return tuple(Open(each.library, global_scope=each.global_scope) for each in _in_force(root, sites))


def _in_force(root: Root, sites: Iterable[str]) -> Iterator[LoadFirst]:
    for site in sites:
        for name in sorted(fnmatch.filter(root.listdir(site), _NAME.format("*"))):
            record = _RECORD.search(root.read_text(f"{site}/{name}") or "")
            try:
                if record and (found := LoadFirst(**json.loads(record[1]))).applies(root):
                    yield found
            except (OSError, TypeError, ValueError):
                # What an edited file does is as unknown as what any other `.pth` file does.
                continue
