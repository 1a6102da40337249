"""What each process of the user's command printed on standard error, and which libraries it loaded.

The text is copied at the system call, so the command keeps its own terminal, file or pipe.
"""

from __future__ import annotations

import struct

from . import calls, procfs
from .dlopen_log import DlopenLog

CALLS = (calls.MAPPING, calls.PRINTING, calls.PRINTING_PARTS)
_KEPT = 16 << 10
_MOST_PARTS = 128


class SyscallLog:
    def __init__(self) -> None:
        self.dlopens = DlopenLog()
        self._processes: dict[int, int] = {}
        self._printed: dict[int, bytes] = {}
        self._loaded: dict[int, dict[bytes, None]] = {}

    def record(self, tid: int, kind: int | None, arguments: list[int]) -> bool:
        """Record the call at which the thread has stopped. Gives whether it must stop again at the end."""
        if kind not in CALLS:
            return False
        if not (pid := self._processes.get(tid)):
            pid = self._processes[tid] = procfs.process_of(tid)
        if kind == calls.MAPPING:
            path = calls.mapped_file(tid, arguments)
            self._loaded.setdefault(pid, {})[path] = None
            return self.dlopens.expects(tid, path, arguments[4] & 0xFFFFFFFF, arguments[5])
        _, start, size = arguments[:3]
        parts = [(start, size)]
        if kind == calls.PRINTING_PARTS:
            table = procfs.memory(tid, start, 16 * min(size, _MOST_PARTS))
            parts = list(struct.iter_unpack("QQ", table[: len(table) // 16 * 16]))
        text = b"".join(procfs.memory(tid, at + max(n - _KEPT, 0), min(n, _KEPT)) for at, n in parts)
        self._printed[pid] = (self._printed.get(pid, b"") + text)[-_KEPT:]
        return False

    def printed(self, pid: int) -> bytes:
        return self._printed.get(pid, b"")

    def loaded(self, pid: int) -> list[bytes]:
        return list(self._loaded.get(pid, ()))

    def forget(self, tid: int) -> None:
        """Drop the records of a thread that exits or starts another program."""
        for table in (self._processes, self._printed, self._loaded):
            table.pop(tid, None)
        self.dlopens.forget(tid)
