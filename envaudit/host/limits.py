"""The resource limits of this process that are low enough to make a healthy driver fail."""

from __future__ import annotations

import os
import resource
from collections.abc import Iterator
from typing import NamedTuple

from ..lazy import dataclass
from .root import Root

_MIB, _GIB = 1 << 20, 1 << 30
# Drivers start several threads for each processor, and a scan runs several canaries at once.
_FEW_TASKS = 512 + 16 * (os.cpu_count() or 1)
_LITTLE_MEMORY = 2 * _GIB


class _Rlimit(NamedTuple):
    number: int
    flag: str
    subject: str
    in_bytes: bool
    tight_below: float


# GPU drivers and LLVM reserve far more address space than they use, so no limit on that is known to be safe.
_RLIMITS = (
    _Rlimit(resource.RLIMIT_AS, "-v", "address space", True, float("inf")),
    _Rlimit(resource.RLIMIT_DATA, "-d", "data", True, 16 * _GIB),
    _Rlimit(resource.RLIMIT_STACK, "-s", "stack size", True, 2 * _MIB),
    _Rlimit(resource.RLIMIT_FSIZE, "-f", "file size", True, _GIB),
    _Rlimit(resource.RLIMIT_NPROC, "-u", "processes", False, _FEW_TASKS),
    _Rlimit(resource.RLIMIT_NOFILE, "-n", "open files", False, 256),
)
# The controller in cgroup v1 ("" is v2), its file, what it limits, in bytes or not, and what counts as tight.
_CGROUP_LIMITS = (
    ("", "memory.max", "memory", True, _LITTLE_MEMORY),
    ("memory", "memory.limit_in_bytes", "memory", True, _LITTLE_MEMORY),
    ("", "pids.max", "processes", False, _FEW_TASKS),
    ("pids", "pids.max", "processes", False, _FEW_TASKS),
)


@dataclass(frozen=True, slots=True)
class Limit:
    name: str
    """How it is set: "ulimit -v", or a cgroup's file such as "pids.max"."""
    description: str
    """Such as "the limit of 700 MB on address space (ulimit -v)"."""
    rlimit: int | None = None
    """Its `RLIMIT_*` number, if the hard limit is higher, so that a process can raise it by itself."""
    raised: bool = False
    """The process starts with it raised to the hard limit."""
    imposed: int | None = None
    """For a limit that a service has and this process has not: the value that canaries are given."""

    @property
    def command(self) -> str:
        """What raises an rlimit to its hard value, in any POSIX shell. For a service, the setting."""
        if self.imposed is not None:
            return f"{self.name}=infinity"
        flag = self.name.removeprefix("ulimit ")
        return f'ulimit -S {flag} "$(ulimit -H {flag})"'


def tight_limits(root: Root) -> tuple[Limit, ...]:
    """`root` is the one in which /proc and /sys show this process."""
    return (*_tight_rlimits(), *_tight_cgroup_limits(root))


def of_service(setting: str, value: int) -> Limit | None:
    """The limit for a setting such as `LimitAS`, if it is tight and holds for a single process."""
    number = getattr(resource, setting.replace("Limit", "RLIMIT_"), None)
    for row in _RLIMITS:
        if row.number == number != resource.RLIMIT_NPROC and value < min(row.tight_below, 1 << 63):
            description = _described(value, row.in_bytes, row.subject, f"{setting}=")
            return Limit(setting, description, row.number, imposed=value)
    return None


def _tight_rlimits() -> Iterator[Limit]:
    for row in _RLIMITS:
        soft, hard = resource.getrlimit(row.number)
        if soft != resource.RLIM_INFINITY and soft < row.tight_below:
            name = f"ulimit {row.flag}"
            description = _described(soft, row.in_bytes, row.subject, name)
            yield Limit(name, description, row.number if hard != soft else None)


def _tight_cgroup_limits(root: Root) -> Iterator[Limit]:
    groups = {}
    for line in (root.read_text("/proc/self/cgroup") or "").splitlines():
        _, controllers, path = line.split(":", 2)
        groups.update(dict.fromkeys(controllers.split(","), path))
    for controller, file, subject, in_bytes, tight_below in _CGROUP_LIMITS:
        if controller not in groups:
            continue
        # A cgroup is also bound by each one above it.
        parts = groups[controller].split("/")
        folders = ["/".join(parts[:depth]) for depth in range(1, len(parts) + 1)]
        texts = (root.read_text(f"/sys/fs/cgroup/{controller}{folder}/{file}") or "" for folder in folders)
        lowest = min((int(text) for text in texts if text.strip().isdigit()), default=tight_below)
        if lowest < tight_below:
            yield Limit(file, _described(lowest, in_bytes, subject, f"the cgroup's {file}"))


def _described(value: int, in_bytes: bool, subject: str, origin: str) -> str:
    amount = f"{value:,}"
    if in_bytes:
        amount = f"{value // 10**6:,} MB" if value >= 10**6 else f"{value:,} bytes"
    return f"the limit of {amount} on {subject} ({origin})"
