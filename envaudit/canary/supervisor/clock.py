"""Telling a hang from a canary that is slow, and from a machine that is busy."""

from __future__ import annotations

import contextlib
import os
import time
from collections.abc import Callable, Iterator

from . import procfs, waits
from .messages import Activity, Ending, Hang

# However slow the machine, a canary gets no more than this many times its limit.
HARD_CAP = 6
_LOOKS = 8
# Touching this many new pages in a second is work. A loop that spins or polls touches none.
_PAGES_OF_PROGRESS = 50
_MINOR_FAULTS, _MAJOR_FAULTS = 7, 9
# The share of the limit for which a canary may stay so, at one stage. For all else it has the whole limit.
_SHARES: dict[Activity, float] = {"deadlocked": 1 / 6, "spinning": 1 / 3, "polling": 1 / 3}
_SHARE_IF_SEEN = 1 / 15
_LEAST_SECONDS, _LEAST_IF_SEEN = 3.0, 1.0
# A loop that polls uses less of a processor than this.
_WORKING_SHARE = 0.02


class Clock:
    """A canary's time limit, which leaves out waiting for a processor, reading code and growing in memory."""

    def __init__(self, limit: float, hangs: list[Hang] | None, stage: Callable[[], bytes]) -> None:
        """`hangs` is as in `Job`. `stage` gives the step at which the canary is."""
        self.hang: Hang | None = None
        """After the verdict "timeout", how it hung."""
        self._limit, self._hangs, self._stage = limit, hangs, stage
        self._interval = min(limit / _LOOKS, 0.5 if hangs else 1.0)
        self._started = self._looked = time.monotonic()
        self._charged = self._excused = self._unchanged = 0.0
        self._state: tuple[bytes, Activity] = b"", "running"
        self._times: dict[int, tuple[int, int]] = {}
        self._signs: list[bytes] = []
        self._faults: dict[int, tuple[int, int]] = {}

    @property
    def elapsed(self) -> float:
        return time.monotonic() - self._started

    @property
    def until_next_look(self) -> float:
        return max(self._looked + self._interval - time.monotonic(), 0.0)

    @contextlib.contextmanager
    def stopped(self) -> Iterator[None]:
        """The time in this block does not count."""
        began = time.monotonic()
        yield
        waited = time.monotonic() - began
        self._started += waited
        self._looked += waited

    def verdict(self) -> Ending | None:
        """Why the canary must be ended now, if it must."""
        if self.until_next_look:
            return None
        self._look()
        stage, activity = self._state
        out_of_time = self.elapsed >= self._limit * HARD_CAP
        if out_of_time and self.elapsed - self._excused < self._limit:
            return "starved"
        seconds, seen = self._patience()
        if out_of_time or self._charged >= self._limit:
            seconds, seen = self._limit, False
        elif self._unchanged < seconds:
            return None
        self.hang = Hang(stage=stage, activity=activity, seconds=seconds, seen=seen)
        return "timeout"

    def _look(self) -> None:
        now = time.monotonic()
        passed, self._looked = now - self._looked, now
        family = procfs.descendants()
        used, queued = self._processor_times(family)
        activity: Activity = "running"
        if self._hangs is not None and used < _WORKING_SHARE * passed:
            activity = waits.activity_of(family, self._limit)
        signs, self._signs = self._signs, _signs_of_work(family)
        if activity == "running" and self._hangs is not None and signs == self._signs:
            activity = "spinning"
        excused = passed if activity == "storage" else min(queued, passed)
        self._excused += excused
        # A long gap between looks means that this process, too, was stopped or starved.
        wasted = min(passed - excused, 2 * self._interval)
        before, self._state = self._state, (self._stage(), activity)
        if self._progressed(family, passed - excused):
            self._unchanged = 0.0
        else:
            self._charged += wasted
            self._unchanged = self._unchanged + wasted if self._state == before else 0.0

    def _patience(self) -> tuple[float, bool]:
        """How long the canary may stay as it is, and whether that is so short because another hung so."""
        if any((hang["stage"], hang["activity"]) == self._state for hang in self._hangs or ()):
            return max(self._limit * _SHARE_IF_SEEN, _LEAST_IF_SEEN), True
        return max(self._limit * _SHARES.get(self._state[1], 1), _LEAST_SECONDS), False

    def _processor_times(self, family: list[int]) -> tuple[float, float]:
        """Since the last look: how long the family ran, and the longest that a thread stood in a run queue.

        This process's own wait adds to that, since a traced thread that has stopped waits for its tracer.
        """
        before, self._times = self._times, {}
        for pid in (*family, os.getpid()):
            for tid in procfs.threads(pid):
                if fields := procfs.read(pid, f"task/{tid}/schedstat").split():
                    self._times[tid] = int(fields[0]), int(fields[1])
        ran, waited = (
            {tid: max(now[kind] - before.get(tid, (0, 0))[kind], 0) for tid, now in self._times.items()}
            for kind in (0, 1)
        )
        ran.pop(os.getpid(), 0)
        return sum(ran.values()) / 1e9, (waited.pop(os.getpid(), 0) + max(waited.values(), default=0)) / 1e9

    def _progressed(self, family: list[int], seconds: float) -> bool:
        """Whether it read code from a disk, or grew as a compiler does."""
        before, self._faults = self._faults, {}
        for pid in family:
            if fields := procfs.stat_fields(pid):
                self._faults[pid] = int(fields[_MINOR_FAULTS]), int(fields[_MAJOR_FAULTS])
        known = [(now, before[pid]) for pid, now in self._faults.items() if pid in before]
        minor, major = (sum(now[kind] - then[kind] for now, then in known) for kind in (0, 1))
        return major > 0 or minor > max(_PAGES_OF_PROGRESS * seconds, 8)


def _signs_of_work(family: list[int]) -> list[bytes]:
    """Counters that move when a process begins, ends, touches a new page, reads or writes."""
    signs = []
    for pid in sorted(family):
        signs += [*procfs.stat_fields(pid)[_MINOR_FAULTS : _MAJOR_FAULTS + 1], procfs.read(pid, "io")]
    return signs
