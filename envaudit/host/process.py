"""A running process, as /proc shows it. Nothing here attaches to it or disturbs it."""

from __future__ import annotations

import os
import sys
from collections.abc import Iterable, Mapping
from dataclasses import field
from pathlib import Path
from typing import Literal

from ..errors import AuditError
from ..lazy import dataclass
from .root import Root

_DELETED = " (deleted)"
# Code that never had a file of its own: shared memory, and what JIT compilers write.
_FILELESS = ("/memfd:", "/dev/", "/SYSV", "/[", "/anon_hugepage")


@dataclass(frozen=True, slots=True)
class MappedFile:
    path: str
    """Its real path in the process's root."""
    state: Literal["current", "deleted", "replaced"]
    """Whether that path still holds the file that is mapped, nothing, or another file."""


@dataclass(frozen=True, slots=True)
class RunningProcess:
    pid: int
    executable: MappedFile
    libraries: tuple[MappedFile, ...]
    """The other files with code mapped. Highest address first, which is close to the order of loading."""
    cwd: str
    arguments: tuple[str, ...]
    env: Mapping[str, str] = field(repr=False, compare=False)
    """As it was at the start, which is when the loader read it."""

    @property
    def stale(self) -> tuple[MappedFile, ...]:
        """The files that were deleted or replaced while it ran."""
        return tuple(file for file in (self.executable, *self.libraries) if file.state != "current")


class ProcessRoot(Root):
    """The files as a process in a container sees them."""

    def __init__(self, pid: int) -> None:
        super().__init__()
        # The link reads "/" and yet leads into the other mount namespace, so it must stay unresolved.
        self.folder = self.name = f"/proc/{pid}/root"


def root_of(pid: int) -> Root:
    """The root that the process's paths refer to: this machine's, unless it runs in a container or chroot."""
    # These are the same for a service with only a private /tmp, and differ in a container.
    folders = filter(os.path.isdir, ("/", "/usr"))
    try:
        shared = all(os.path.samefile(f"/proc/{pid}/root{path}", path) for path in folders)
    except FileNotFoundError:
        shared = not os.path.exists(f"/proc/{pid}/root")
    except OSError as error:
        raise _unreadable(pid, denied=isinstance(error, PermissionError)) from None
    return Root() if shared else ProcessRoot(pid)


def inspect(root: Root, pid: int) -> RunningProcess:
    """Raises `AuditError` if there is no such process, or it may not be read."""
    import psutil

    folder = Path(f"/proc/{pid}")
    try:
        # The kernel writes the paths of a chrooted process as they are seen from outside.
        outside = os.readlink(folder / "root").rstrip("/")
        # psutil drops the mark of a deleted file, and splits a lone argument at its spaces.
        executable = _file(root, os.readlink(folder / "exe").removeprefix(outside))
        maps = os.fsdecode((folder / "maps").read_bytes())
        cmdline = os.fsdecode((folder / "cmdline").read_bytes())
        process = psutil.Process(pid)
        cwd = process.cwd().removeprefix(outside) or "/"
        env = process.environ()
    except (OSError, psutil.Error) as error:
        raise _unreadable(pid, denied=isinstance(error, PermissionError | psutil.AccessDenied)) from None
    files = (_file(root, path.removeprefix(outside)) for path in code_files(maps))
    return RunningProcess(
        pid=pid,
        executable=executable,
        libraries=tuple(file for file in files if file != executable),
        cwd=cwd,
        arguments=tuple(cmdline.rstrip("\0").split("\0")),
        env=env,
    )


def pointed_at(pid: int, path: str, offsets: Iterable[int]) -> set[str]:
    """The files that the pointers at these offsets from the start of the mapped file `path` lead into.

    Raises `OSError` without the right to trace the process.
    """
    outside = os.readlink(f"/proc/{pid}/root").rstrip("/")
    spans = []
    for line in os.fsdecode(Path(f"/proc/{pid}/maps").read_bytes()).split("\n"):
        addresses, *columns = line.split(None, 5) or [""]
        if len(columns) == 5:
            start, end = (int(bound, 16) for bound in addresses.split("-"))
            spans.append((range(start, end), columns[-1].removeprefix(outside)))
    starts = [span.start for span, file in spans if file == path][:1]
    with open(f"/proc/{pid}/mem", "rb", buffering=0) as memory:
        words = [os.pread(memory.fileno(), 8, start + offset) for start in starts for offset in offsets]
    pointers = [int.from_bytes(word, sys.byteorder) for word in words]
    return {file for span, file in spans if any(pointer in span for pointer in pointers)}


def code_files(maps: str) -> list[str]:
    """The files with an executable mapping in the text of /proc/PID/maps, highest address first."""
    rows = (line.split(None, 5) for line in reversed(maps.split("\n")))
    paths = (row[5].replace("\\012", "\n") for row in rows if len(row) == 6 and "x" in row[1])
    return list(dict.fromkeys(path for path in paths if path.startswith("/") and not _is_fileless(path)))


def _is_fileless(path: str) -> bool:
    return path.startswith(_FILELESS) and (path.endswith(_DELETED) or not path.startswith("/dev/shm/"))


def _file(root: Root, shown: str) -> MappedFile:
    if not shown.endswith(_DELETED) or root.exists(shown):
        return MappedFile(shown, "current")
    path = shown.removesuffix(_DELETED)
    return MappedFile(path, "replaced" if root.exists(path) else "deleted")


def _unreadable(pid: int, *, denied: bool) -> AuditError:
    if not os.path.isdir(f"/proc/{pid}"):
        return AuditError(f"there is no process {pid}")
    if denied:
        return AuditError(f"process {pid} may not be read: run envaudit as its user, or with sudo")
    return AuditError(f"process {pid} runs no program: it has ended, or it is a kernel thread")
