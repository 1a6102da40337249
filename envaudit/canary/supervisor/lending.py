"""Lending traced threads to LeakSanitizer, since a thread can have only one tracer.

To look for leaks, it clones a helper with `CLONE_UNTRACED`, which attaches to each thread of the process and
detaches again (compiler-rt, sanitizer_stoptheworld_linux_libcdep.cpp). That helper is traced all the same,
and is held at both calls while the thread changes hands. The thread that prints the report waits for the
helper, so it is back before it needs its tracer for a filtered call.

At the moment when the check starts, a second thread's write to standard error can still fail, and its
`dlopen` can end the process.
"""

from __future__ import annotations

import os

from . import calls, procfs, system

CALLS = (calls.UNTRACED_CLONE, calls.TRACING)


class Lending:
    def __init__(self, options: int) -> None:
        """`options` are those with which a thread is seized again."""
        self.refused: dict[bytes, None] = {}
        """The other programs that wanted to trace a member of the family, and could not."""
        self._options = options
        self._checked: set[int] = set()
        self._ended: set[int] = set()
        # The helper that waits for each thread, and the thread for which each helper is in a call.
        self._helpers: dict[int, int] = {}
        self._lent: dict[int, int] = {}

    def at_call(self, tid: int, kind: int, arguments: list[int]) -> int | None:
        """The request that resumes a thread which has stopped at one of `CALLS`. None if it has to wait."""
        if kind == calls.UNTRACED_CLONE:
            self._checked.add(procfs.process_of(tid))
            calls.set_first_argument(tid, arguments[0] & ~calls.CLONE_UNTRACED)
            return system.CONT
        request, thread = arguments[0], arguments[1] & 0xFFFFFFFF
        if request in (system.ATTACH, system.DETACH) and procfs.process_of(thread) in self._checked:
            self._lent[tid] = thread
            alive = thread not in self._ended
            if request == system.ATTACH and alive and system.ptrace(system.INTERRUPT, thread):
                self._helpers[thread] = tid
                return None
            return system.SYSCALL
        attaches = request in (system.ATTACH, system.SEIZE) and procfs.tracer_of(thread) == os.getpid()
        if attaches or request == system.TRACEME:
            self.refused[procfs.link(tid, "exe")] = None
        return system.CONT

    def after_call(self, tid: int) -> None:
        """Take a thread back at the end of a helper's call. That fails while the helper has the thread."""
        if thread := self._lent.pop(tid, None):
            system.ptrace(system.SEIZE, thread, 0, self._options)

    def hand_over(self, tid: int, event: int) -> bool:
        """Give a stopped thread to the helper that waits for it, if any. Call it at each stop.

        Gives whether the thread is gone, and so must not be resumed.
        """
        if event == system.EVENT_EXIT:
            self._ended.add(tid)
        else:
            self._ended.discard(tid)
        if tid not in self._helpers:
            return False
        if event not in (system.EVENT_STOP, system.EVENT_EXIT):
            # Any other stop uses the interruption up.
            system.ptrace(system.INTERRUPT, tid)
            return False
        detached = event == system.EVENT_STOP and system.ptrace(system.DETACH, tid)
        system.ptrace(system.SYSCALL, self._helpers.pop(tid))
        return detached
