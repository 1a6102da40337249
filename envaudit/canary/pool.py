"""The scan's supervisors. Each runs one job at a time, so every stray process has a known origin."""

from __future__ import annotations

import contextlib
import marshal
import os
import subprocess
import sys
import threading
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from ..report.records import GapKind
from ..startup import own_environment
from .supervisor.messages import WANTS_TURN, Job, Result, pack

_START = (
    "import sys; sys.path[:] = [*filter(None, sys.path), sys.argv[1]]; import supervisor.watch as w; w.main()"
)
_MOST_AT_ONCE = 16


class NotRunError(Exception):
    """A canary cannot be run. The message says why, and becomes the detail of an unavailable outcome."""

    def __init__(self, reason: str, gap: GapKind = "blocked") -> None:
        super().__init__(reason)
        self.gap = gap


class Supervisor:
    def __init__(self) -> None:
        jobs, writer = os.pipe()
        self._jobs = open(writer, "wb")  # noqa: SIM115
        self._lock = threading.Lock()
        try:
            # In a session of its own, neither Ctrl-C nor a kill of the scan's group reaches it.
            self._process = subprocess.Popen(
                [sys.executable, "-S", "-c", _START, str(Path(__file__).parent)],
                stdin=jobs,
                stdout=subprocess.PIPE,
                stderr=subprocess.DEVNULL,
                env=own_environment(),
                cwd="/",
                start_new_session=True,
            )
        except OSError:
            self._jobs.close()
            raise
        finally:
            os.close(jobs)
        assert self._process.stdout
        self._results = self._process.stdout

    @property
    def usable(self) -> bool:
        return not self._jobs.closed and self._process.poll() is None

    def run(self, job: Job, take_turn: Callable[[], bytes] = bytes) -> Result:
        """`take_turn` is called if the job asks for the GPU, and gives the path of the turn's note."""
        try:
            answer = self._ask(job)
            result: Result = self._ask(take_turn()) if answer == WANTS_TURN else answer
        except NotRunError:
            self.dismiss()
            self._results.close()
            raise
        if result["stuck"]:
            self.dismiss()
        return result

    def _ask(self, message: Job | bytes) -> Any:
        try:
            with self._lock:
                self._jobs.write(pack(message))
                self._jobs.flush()
            return marshal.load(self._results)
        except (OSError, EOFError, ValueError):
            raise NotRunError("its supervisor was stopped before it had finished") from None

    def dismiss(self) -> None:
        """Cut the lifeline, at which the supervisor ends its descendants and then itself."""
        with self._lock, contextlib.suppress(OSError):
            self._jobs.close()

    def wait(self) -> None:
        self._process.wait()
        self._results.close()


class Pool:
    def __init__(self) -> None:
        self._places = threading.Semaphore(min(max(len(os.sched_getaffinity(0)), 2), _MOST_AT_ONCE))
        self._lock = threading.Lock()
        self._all: list[Supervisor] = []
        self._idle: list[Supervisor] = []
        self._cancelled = False

    @contextlib.contextmanager
    def supervisor(self, *, at_once: bool = False) -> Iterator[Supervisor]:
        """Waits until a processor is free. A job in the GPU's queue starts `at_once`."""
        with contextlib.nullcontext() if at_once else self._places:
            supervisor = self._take()
            try:
                yield supervisor
            except (KeyboardInterrupt, SystemExit):
                supervisor.dismiss()
                raise
            finally:
                self._idle.append(supervisor)

    def cancel(self) -> None:
        with self._lock:
            self._cancelled = True
        for supervisor in self._all:
            supervisor.dismiss()

    def refuse_if_cancelled(self) -> None:
        if self._cancelled:
            raise NotRunError("the scan was stopped")

    def close(self) -> None:
        self.cancel()
        for supervisor in self._all:
            supervisor.wait()

    def _take(self) -> Supervisor:
        with self._lock:
            self.refuse_if_cancelled()
            while self._idle:
                if (supervisor := self._idle.pop()).usable:
                    return supervisor
            self._all.append(Supervisor())
            return self._all[-1]
