"""The supervisor's main loop: jobs come on standard input, and results go to standard output."""

from __future__ import annotations

import contextlib
import marshal
import os
import resource
import select
import signal
import sys
import time
from functools import partial
from typing import Any

from . import calls, guard, procfs, system, workdir
from .clock import Clock
from .launch import Launch
from .messages import WANTS_TURN, Ending, Job, Result, pack
from .scratch import remove
from .tracer import WATCHED_CALLS

_LIFELINE = 0


def main() -> None:
    system.prctl(system.SET_CHILD_SUBREAPER, 1)
    wakeup, writer = os.pipe2(os.O_NONBLOCK | os.O_CLOEXEC)
    signal.set_wakeup_fd(writer, warn_on_full_buffer=False)
    signal.pthread_sigmask(signal.SIG_SETMASK, ())
    for number in (signal.SIGCHLD, signal.SIGTERM, signal.SIGINT, signal.SIGHUP):
        signal.signal(number, lambda *_: None)
    scratch: list[bytes] = []
    try:
        with contextlib.suppress(EOFError, BrokenPipeError, AbandonedError):
            while True:
                job: Job = _receive(wakeup)
                scratch = job["scratch"]
                result = Watch(job, _LIFELINE, wakeup).run()
                _send(result)
                if result["stuck"]:
                    break
    finally:
        for path in scratch:
            remove(path)
    os._exit(0)


def _send(message: Result | str) -> None:
    sys.stdout.buffer.write(pack(message))
    sys.stdout.buffer.flush()


def _receive(wakeup: int) -> Any:
    while wakeup in select.select([_LIFELINE, wakeup], [], [])[0]:
        if set(os.read(wakeup, 4096)) - {signal.SIGCHLD}:
            raise AbandonedError
    return marshal.load(sys.stdin.buffer)


# One job, from its start until the last of its descendants is gone.

OUTPUT_LIMIT = 256 << 20
_OUTPUT_KEPT = 16 << 10
_REPLY_LIMIT = 16 << 20
_SECONDS_TO_DIE = 10.0
_AWAITS_GPU = b'\n{"awaits": "gpu"}\n'


class AbandonedError(Exception):
    """The scan has gone, or wants its canaries ended."""


class Watch:
    def __init__(self, job: Job, lifeline: int, wakeup: int) -> None:
        """`lifeline` becomes readable when the scan goes, and `wakeup` holds the numbers of our signals."""
        self._job, self._lifeline, self._wakeup = job, lifeline, wakeup
        self._output, output = os.pipe()
        self._replies, replies = os.pipe()
        self._received = {self._output: bytearray(), self._replies: bytearray()}
        self._open = set(self._received)
        self._printed = 0
        self._status: int | None = None
        self._refusal = ""
        self._gate = os.pipe()
        self._needs_turn = "gate_descriptor" in job
        prepare = partial(_prepare, job, output, replies, self._gate[0])
        self._launch = Launch(job["argv"], job["env"], prepare, log_syscalls=job["log_syscalls"])
        os.close(output)
        os.close(replies)

    def run(self) -> Result:
        clock, tracer = Clock(self._job["seconds"], self._job.get("hangs"), self._stage), self._launch.tracer
        try:
            ending = "untraced" if self._job["guard"] and not tracer.attached else self._wait(clock)
            seconds = clock.elapsed
        finally:
            gone = self._end_all()
        for descriptor in self._gate:
            os.close(descriptor)
        for descriptor in self._received:
            os.set_blocking(descriptor, False)
            while descriptor in self._open and self._read(descriptor):
                pass
            os.close(descriptor)
        if gone and (error := self._launch.close()):
            self._refusal = f"{os.fsdecode(self._job['argv'][0])} cannot be started: {error.strerror}"
        return Result(
            ending="refused" if self._refusal else ending,
            reason=self._refusal,
            pid=tracer.pid,
            status=self._status or 0,
            traced=tracer.attached,
            replies=bytes(self._received[self._replies]),
            output=bytes(self._received[self._output]),
            deaths=tracer.deaths,
            seconds=seconds,
            stuck=not gone,
            hang=clock.hang,
        )

    def _stage(self) -> bytes:
        """The reply with which the canary began its present stage."""
        return bytes(self._received[self._replies].rpartition(b'\n{"stage": ')[2].partition(b"\n")[0])

    def _wait(self, clock: Clock) -> Ending:
        self._launch.release()
        while self._status is None and not self._refusal:
            if self._printed > OUTPUT_LIMIT or len(self._received[self._replies]) > _REPLY_LIMIT:
                return "flood"
            if verdict := clock.verdict():
                return verdict
            watched = [self._lifeline, self._wakeup, *self._open]
            ready, _, _ = select.select(watched, [], [], clock.until_next_look)
            if self._lifeline in ready:
                raise AbandonedError
            for descriptor in self._open.intersection(ready):
                self._read(descriptor)
            if self._wakeup in ready:
                if set(os.read(self._wakeup, 4096)) - {signal.SIGCHLD}:
                    raise AbandonedError
                self._reap()
            if self._needs_turn and _AWAITS_GPU in self._received[self._replies]:
                with clock.stopped():
                    self._take_turn()
        return "ended"

    def _take_turn(self) -> None:
        self._needs_turn = False
        _send(WANTS_TURN)
        self._job["scratch"].append(_receive(self._wakeup))
        # The wait has swallowed the news of any child that stopped meanwhile.
        signal.raise_signal(signal.SIGCHLD)
        os.write(self._gate[1], b"1")

    def _read(self, descriptor: int) -> bool:
        try:
            data = os.read(descriptor, 1 << 16)
        except BlockingIOError:
            return False
        if not data:
            self._open.remove(descriptor)
        self._received[descriptor] += data
        if descriptor == self._output:
            self._printed += len(data)
            del self._received[descriptor][:-_OUTPUT_KEPT]
        return bool(data)

    def _reap(self) -> bool:
        """Deal with the children that have stopped or ended. False if there are no children left."""
        # A busy family has news without end, and the clock and the lifeline need their turn.
        for _ in range(256):
            try:
                tid, status = os.waitpid(-1, os.WNOHANG | system.WAIT_ALL)
            except ChildProcessError:
                return False
            if not tid:
                return True
            if os.WIFSTOPPED(status):
                rules = self._job["guard"]
                if rules and (objection := guard.objection_at(tid, status >> 16, rules["own_code"])):
                    self._refusal = self._refusal or objection
                    os.kill(tid, signal.SIGKILL)
                self._launch.tracer.resume(tid, status)
            elif tid == self._launch.pid:
                self._status = status
        signal.raise_signal(signal.SIGCHLD)
        return True

    def _end_all(self) -> bool:
        deadline = time.monotonic() + _SECONDS_TO_DIE
        while self._reap():
            if time.monotonic() > deadline:
                return False
            for pid in procfs.descendants():
                with contextlib.suppress(OSError):
                    os.kill(pid, signal.SIGKILL)
            if select.select([self._wakeup], [], [], 0.05)[0]:
                os.read(self._wakeup, 4096)
        return True


def _prepare(job: Job, output: int, replies: int, gate: int, traced: bool) -> None:
    """Set up the child's session, descriptors, limits, user, folder and filters, just before exec."""
    os.setsid()
    os.dup2(os.open(job["stdin"], os.O_RDONLY), 0)
    os.dup2(output, 1)
    os.dup2(output, 2)
    if job["reply_descriptor"] is not None:
        os.dup2(replies, job["reply_descriptor"])
    if "gate_descriptor" in job:
        os.dup2(gate, job["gate_descriptor"])
    # A limit of 0 does not stop a core that is piped to a handler. The kernel takes 1 to mean none at all.
    no_core = 1 if resource.getrlimit(resource.RLIMIT_CORE)[1] else 0
    resource.setrlimit(resource.RLIMIT_CORE, (no_core, no_core))
    for number in job["raised_limits"]:
        hard = resource.getrlimit(number)[1]
        resource.setrlimit(number, (hard, hard))
    for number, value in job.get("lowered_limits", ()):
        hard = resource.getrlimit(number)[1]
        lowered = value if hard == resource.RLIM_INFINITY else min(value, hard)
        resource.setrlimit(number, (lowered, lowered))
    if job["user"]:
        uid, gid, groups = job["user"]
        os.setgroups(groups)
        os.setgid(gid)
        os.setuid(uid)
    system.prctl(system.SET_PDEATHSIG, signal.SIGKILL)
    _change_folder(job)
    if job["guard"]:
        guard.install(job["guard"]["imports"])
    if job["log_syscalls"] and traced:
        calls.stop_at(WATCHED_CALLS)


def _change_folder(job: Job) -> None:
    """Enter the job's folder. Call it as the job's user, so that nothing else is readable in a stand-in."""
    if stand_in := job.get("stand_in"):
        wanted = map(os.fsdecode, stand_in["wanted"])
        workdir.enter(os.fsdecode(stand_in["top"]), os.fsdecode(job["cwd"]), wanted)
        return
    try:
        os.chdir(job["cwd"])
    except OSError:
        os.chdir("/")
