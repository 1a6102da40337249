"""Running the user's command as a shell would have, while a second process traces it.

The command stays in this process group with these descriptors, so the terminal, Ctrl-C and job control
reach it directly. This module is on the path of every run, and imports nothing heavy.
"""

from __future__ import annotations

import contextlib
import marshal
import os
import shutil
import signal
import time
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from ..canary.supervisor.tracer import crashed, was_refused
from ..errors import AuditError
from ..startup import user_environment
from . import tracing
from .tracing import Trace


class Run(NamedTuple):
    argv: tuple[str, ...]
    env: dict[str, str]
    trace: Trace
    seconds: float

    @property
    def status(self) -> int:
        return shell_status(self.trace["status"])

    @property
    def uneventful(self) -> bool:
        """It succeeded, and none of its processes can have crashed or met a loader error."""
        suspicious = (
            crashed(death["status"]) or death["printed"] or any(s["handled"] for s in death["suspects"])
            for death in self.trace["deaths"]
            if death["status"]
        )
        calls = (call for death in self.trace["deaths"] for call in death["dlopens"])
        return not (self.status or self.trace["hindered"] or any(suspicious) or any(map(was_refused, calls)))


def shell_status(wait_status: int) -> int:
    code = os.waitstatus_to_exitcode(wait_status)
    return 128 - code if code < 0 else code


def follow(argv: Sequence[str], stdin: int | None = None, stdout: int | None = None) -> Run:
    """Call it before any thread is started. `stdin` and `stdout` take the place of this process's."""
    argv, env, started = _with_shell(argv), user_environment(), time.monotonic()
    (lifeline, requests), (answers, answer) = os.pipe(), os.pipe()
    mask = signal.pthread_sigmask(signal.SIG_BLOCK, tracing.HELD)
    try:
        pid = os.fork()
    except OSError as error:
        raise AuditError(f"{argv[0]} cannot be started: {error.strerror}") from None
    if not pid:
        try:
            os.close(requests)
            os.close(answers)
            tracing.trace_command(argv, env, stdin, stdout, mask, lifeline, answer)
        finally:
            os._exit(0)
    os.close(lifeline)
    os.close(answer)
    with _passing_signals_on(requests), open(answers, "rb") as file:
        signal.pthread_sigmask(signal.SIG_SETMASK, mask)
        try:
            trace: Trace = marshal.load(file)
        except (EOFError, ValueError):
            raise AuditError(
                "the process that traced the command was killed, and the command with it"
            ) from None
    os.close(requests)
    return Run(tuple(argv), env, trace, time.monotonic() - started)


def _with_shell(argv: Sequence[str]) -> Sequence[str]:
    """Shells and execvp(3) run a script that has no `#!` line, which the kernel refuses."""
    with contextlib.suppress(OSError):
        if (path := shutil.which(argv[0])) and os.path.isfile(path):
            with open(path, "rb") as file:
                head = file.read(128)
            if not head.startswith(b"#!") and b"\0" not in head:
                return ["/bin/sh", path, *argv[1:]]
    return argv


@contextlib.contextmanager
def _passing_signals_on(requests: int) -> Iterator[None]:
    """Python writes the number of each signal that it handles to the wakeup descriptor."""
    os.set_blocking(requests, False)
    signal.set_wakeup_fd(requests, warn_on_full_buffer=False)
    wanted = [number for number in tracing.PASSED_ON if signal.getsignal(number) != signal.SIG_IGN]
    before = {number: signal.signal(number, lambda *_: None) for number in wanted}
    try:
        yield
    finally:
        signal.set_wakeup_fd(-1)
        for number, handler in before.items():
            signal.signal(number, handler)
