"""The process that starts the user's command and traces it."""

from __future__ import annotations

import contextlib
import errno
import os
import shutil
import signal
import stat
import threading
from collections.abc import Iterable, Mapping, Sequence
from typing import TypedDict

from ..canary.supervisor import calls, system
from ..canary.supervisor.launch import Launch
from ..canary.supervisor.messages import Death, pack
from ..canary.supervisor.tracer import WATCHED_CALLS, Tracer

PASSED_ON = (
    signal.SIGHUP,
    signal.SIGINT,
    signal.SIGQUIT,
    signal.SIGTERM,
    signal.SIGUSR1,
    signal.SIGUSR2,
    signal.SIGALRM,
)
"""Sent to envaudit, these are meant for the command."""
HELD = (*PASSED_ON, signal.SIGTSTP, signal.SIGTTIN, signal.SIGTTOU)
"""Blocked in the tracer, which must keep working while its group is interrupted or stopped."""
NOT_FOUND, NOT_RUNNABLE = 127, 126
_DEBUGGERS = ("gdb", "cuda-gdb", "rocgdb", "lldb", "strace", "ltrace", "rr")


class Trace(TypedDict):
    pid: int
    status: int
    """As from `waitpid`."""
    not_started: str
    untraced: str
    """Why it could not be traced."""
    deaths: list[Death]
    hindered: list[bytes]
    """The programs that could not use ptrace, because it was traced."""


def trace_command(
    argv: Sequence[str],
    env: Mapping[str, str],
    stdin: int | None,
    stdout: int | None,
    mask: Iterable[int],
    lifeline: int,
    answer: int,
) -> None:
    """Send a `Trace` to `answer` when the command ends, and stay as long as any of its descendants."""

    def prepare(traced: bool) -> None:
        if stdin is not None:
            os.dup2(stdin, 0)
        if stdout is not None:
            os.dup2(stdout, 1)
        system.prctl(system.SET_PDEATHSIG, signal.SIGKILL)
        if traced:
            calls.stop_at(WATCHED_CALLS)
        signal.signal(signal.SIGCHLD, children_before)
        if signal.getsignal(signal.SIGINT) != signal.SIG_IGN:
            signal.signal(signal.SIGINT, signal.SIG_DFL)
        signal.pthread_sigmask(signal.SIG_SETMASK, mask)

    children_before = signal.signal(signal.SIGCHLD, signal.SIG_DFL)
    objection = _why_not_to_trace(argv[0])
    variables = {os.fsencode(name): os.fsencode(value) for name, value in env.items()}
    launch = Launch([os.fsencode(word) for word in argv], variables, prepare, trace=not objection)
    ended = threading.Event()
    threading.Thread(target=_forward_signals, args=(lifeline, launch.pid, ended), daemon=True).start()
    launch.release()
    status = _wait(launch.tracer, until=launch.pid)
    ended.set()
    deaths, hindered = launch.tracer.deaths, list(launch.tracer.lending.refused)
    trace = Trace(
        pid=launch.pid, status=status, not_started="", untraced="", deaths=deaths, hindered=hindered
    )
    if error := launch.close():
        code = NOT_FOUND if error.errno == errno.ENOENT else NOT_RUNNABLE
        trace.update({"status": code << 8, "not_started": error.strerror or "", "deaths": []})
    elif not launch.tracer.attached:
        trace["untraced"] = objection or "ptrace is not allowed here"
    with open(answer, "wb") as file:
        file.write(pack(trace))
    # What the command left running cannot do without its tracer, which must hold nobody's pipe open.
    os.setsid()
    os.chdir("/")
    os.closerange(0, os.sysconf("SC_OPEN_MAX"))
    with contextlib.suppress(ChildProcessError):
        _wait(launch.tracer, until=None)


def _wait(tracer: Tracer, until: int | None) -> int:
    while True:
        tid, status = os.waitpid(-1, system.WAIT_ALL)
        if os.WIFSTOPPED(status):
            tracer.resume(tid, status)
        elif tid == until:
            return status


def _forward_signals(lifeline: int, pid: int, ended: threading.Event) -> None:
    """Pass envaudit's signals on, and take the command down if envaudit is killed."""
    with contextlib.suppress(OSError):
        while (request := os.read(lifeline, 1)) and not ended.is_set():
            # One that is pending here too went to the whole group, so the command has had it.
            to_group = signal.sigtimedwait([request[0]], 0.05)
            with contextlib.suppress(OSError):
                if not ended.is_set() and not (to_group and os.getpgid(pid) == os.getpgrp()):
                    os.kill(pid, request[0])
    if not ended.is_set():
        os._exit(0)


def _why_not_to_trace(name: str) -> str:
    """Why tracing would change what this program does. Empty if it would not."""
    if os.path.basename(name) in _DEBUGGERS:
        return "it needs ptrace itself"
    path = shutil.which(name)
    # The kernel withholds privileges from a program that an ordinary user traces.
    if os.geteuid() and path and os.stat(path).st_mode & (stat.S_ISUID | stat.S_ISGID):
        return "it is set-user-ID or set-group-ID"
    return ""
