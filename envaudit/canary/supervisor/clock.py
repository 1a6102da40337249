"""Telling a hang from a machine that is slow or busy."""

from __future__ import annotations

import os
import time

from . import procfs
from .messages import Ending

# However slow the machine, a canary gets no more than this many times its limit.
HARD_CAP = 6
_LOOKS = 8
# Touching this many new pages in a second is work. A loop that spins or polls touches none.
_PAGES_OF_PROGRESS = 50
_MINOR_FAULTS, _MAJOR_FAULTS = 7, 9


class Clock:
    """A canary's time limit, which leaves out waiting for a processor, reading code and growing in memory."""

    def __init__(self, limit: float) -> None:
        self._limit = limit
        self._interval = min(limit / _LOOKS, 2.0)
        self._started = self._looked = time.monotonic()
        self._charged = self._queued = 0.0
        self._delays: dict[int, int] = {}
        self._faults: dict[int, tuple[int, int]] = {}

    @property
    def elapsed(self) -> float:
        return time.monotonic() - self._started

    @property
    def until_next_look(self) -> float:
        return max(self._looked + self._interval - time.monotonic(), 0.0)

    def verdict(self) -> Ending | None:
        """Why the canary must be ended now, if it must."""
        if self.until_next_look:
            return None
        now = time.monotonic()
        passed, self._looked = now - self._looked, now
        family = procfs.descendants()
        queued = min(self._waited_for_processor(family), passed)
        self._queued += queued
        if not self._progressed(family, passed - queued):
            # A long gap between looks means that this process, too, was stopped or starved.
            self._charged += min(passed - queued, 2 * self._interval)
        if self._charged >= self._limit:
            return "timeout"
        if self.elapsed >= self._limit * HARD_CAP:
            return "starved" if self.elapsed - self._queued < self._limit else "timeout"
        return None

    def _waited_for_processor(self, family: list[int]) -> float:
        """The longest that any one thread stood in a run queue since the last look.

        This process's own wait adds to that, since a traced thread that has stopped waits for its tracer.
        """
        before, self._delays = self._delays, {}
        for pid in (*family, os.getpid()):
            for tid in procfs.threads(pid):
                if fields := procfs.read(pid, f"task/{tid}/schedstat").split():
                    self._delays[tid] = int(fields[1])
        waits = {tid: max(delay - before.get(tid, 0), 0) for tid, delay in self._delays.items()}
        return (waits.pop(os.getpid(), 0) + max(waits.values(), default=0)) / 1e9

    def _progressed(self, family: list[int], seconds: float) -> bool:
        """Whether it read code from a disk, or grew as a compiler does."""
        before, self._faults = self._faults, {}
        for pid in family:
            if fields := procfs.stat_fields(pid):
                self._faults[pid] = int(fields[_MINOR_FAULTS]), int(fields[_MAJOR_FAULTS])
        known = [(now, before[pid]) for pid, now in self._faults.items() if pid in before]
        minor, major = (sum(now[kind] - then[kind] for now, then in known) for kind in (0, 1))
        return major > 0 or minor > max(_PAGES_OF_PROGRESS * seconds, 8)
