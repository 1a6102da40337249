"""Following a process, its threads and its children with ptrace, to see how each one dies.

Every signal is passed on unchanged. Runtimes such as the JVM and Julia take faults in their stride, so a
fault is only remembered, and counts once the process is dead.
"""

from __future__ import annotations

import errno
import os
import signal
import sys

from . import calls, lending, procfs, setuid, syscall_log, system
from .messages import Death, Dlopen, Snapshot, Suspect
from .syscall_log import SyscallLog

FAULTS = frozenset(
    {
        signal.SIGSEGV,
        signal.SIGBUS,
        signal.SIGFPE,
        signal.SIGILL,
        signal.SIGABRT,
        signal.SIGTRAP,
        signal.SIGSYS,
    }
)
WATCHED_CALLS = (*syscall_log.CALLS, *lending.CALLS)
"""What the filter of a user's command stops at."""
_JOB_CONTROL = frozenset({signal.SIGSTOP, signal.SIGTSTP, signal.SIGTTIN, signal.SIGTTOU})
_STACK_BYTES = 256 << 10
_RED_ZONE = 128
_PAGE = 4096
# How many crashes, and how many failing exits, are remembered. The latest are kept.
_KEPT = 16
_NESTED = 4
_LONGEST_INSTRUCTION = 15


def crashed(status: int) -> bool:
    return os.WIFSIGNALED(status) and os.WTERMSIG(status) in FAULTS


def was_refused(call: Dlopen) -> bool:
    """Whether the library was there and could not be loaded. Looking for one that is absent is routine."""
    absent = call["name"] + b": cannot open shared object file: " + os.strerror(errno.ENOENT).encode()
    # Loaders are shown the drivers of both word sizes, and pass over those of the other one.
    return call["error"] not in (b"", absent) and not call["error"].endswith(b"wrong ELF class: ELFCLASS32")


def _kind(death: Death) -> tuple[bool, bool, bool]:
    """Deaths of one kind push each other out of the record, so the many harmless ones push out no other."""
    return crashed(death["status"]), bool(death["status"]), any(map(was_refused, death["dlopens"]))


class Tracer:
    def __init__(self, pid: int, attach: bool, log_syscalls: bool) -> None:
        """Once attached, the whole family is killed if this process ends.

        Without `log_syscalls`, it passes over the stops that root's guard asks for, and sets no breakpoint.
        """
        self.pid, self._logs = pid, log_syscalls
        options = system.FOLLOW_FAMILY | system.TRACE_SYSGOOD | system.TRACE_SECCOMP | system.EXIT_KILL
        self.attached = attach and system.ptrace(system.SEIZE, pid, 0, options)
        self.lending = lending.Lending(options)
        self._syscall_log = SyscallLog()
        self._deaths: dict[int, Death] = {}
        self._handled: dict[int, list[Snapshot]] = {}
        self._signalled: dict[int, Suspect] = {}

    @property
    def deaths(self) -> list[Death]:
        """The first process, and those that crashed, failed or missed a library, as they ended."""
        return list(self._deaths.values())

    def resume(self, tid: int, status: int) -> None:
        """Take note of a stop that `waitpid` reported, and let the thread go on."""
        event, number = status >> 16, os.WSTOPSIG(status)
        dlopens = self._syscall_log.dlopens
        dlopens.end_step(tid)
        if self.lending.hand_over(tid, event):
            return
        request: int | None = system.CONT
        passed_on = 0
        if event == system.EVENT_STOP and number in _JOB_CONTROL:
            request = system.LISTEN
        elif event == system.EVENT_EXIT:
            self._note_exit(tid, system.event_message(tid))
            self._syscall_log.forget(tid)
        elif event == system.EVENT_SECCOMP:
            request = self._at_call(tid) if self._logs else request
        elif event == system.EVENT_EXEC:
            self._syscall_log.forget(tid)
            self._handled.pop(tid, None)
            self._signalled.pop(tid, None)
            setuid.run_helper_untraced(tid)
        elif number == system.SYSCALL_STOP:
            dlopens.mapped(tid)
            self.lending.after_call(tid)
        elif event or (number == signal.SIGTRAP and dlopens.is_end_of_step(tid)):
            pass
        elif number == signal.SIGTRAP and dlopens.hit(tid):
            request = system.SINGLESTEP
        else:
            passed_on = number
            self._note_signal(tid, number)
        if request is not None:
            system.ptrace(request, tid, 0, passed_on)

    def _at_call(self, tid: int) -> int | None:
        """The request that resumes a thread which the filter has stopped. None if it has to wait."""
        kind, arguments = calls.stopped_call(tid)
        if kind in lending.CALLS:
            return self.lending.at_call(tid, kind, arguments)
        return system.SYSCALL if self._syscall_log.record(tid, kind, arguments) else system.CONT

    def _note_signal(self, tid: int, number: int) -> None:
        if number not in FAULTS:
            return
        snapshot = _snapshot(tid, number, *system.signal_details(tid))
        earlier = self._handled.get(tid, [])
        self._signalled[tid] = Suspect(last=snapshot, handled=earlier)
        if snapshot["code"] > 0:
            # The JVM's handler probes memory while it reports a fault, and so has faults of its own.
            outer = [fault for fault in earlier if _may_enclose(fault, snapshot)]
            self._handled[tid] = [*outer[:_NESTED], snapshot]

    def _note_exit(self, tid: int, status: int) -> None:
        handled, signalled = self._handled.pop(tid, []), self._signalled.pop(tid, None)
        failed_loads = any(call["error"] for call in self._syscall_log.dlopens.calls(tid))
        if not status and tid != self.pid and not failed_loads:
            return
        pid = procfs.process_of(tid)
        if pid not in self._deaths or self._deaths[pid]["status"] != status:
            self._remember(_death(pid, tid, status, self._syscall_log))
        suspects = self._deaths[pid]["suspects"]
        if not crashed(status):
            if handled or tid == pid:
                suspects.insert(
                    0 if tid == pid else len(suspects), Suspect(last=_snapshot(tid), handled=handled)
                )
        elif signalled and signalled["last"]["signal"] == os.WTERMSIG(status):
            # The thread that took the fatal signal has not moved since. Others only handled the same one.
            fatal = system.stack_pointer(system.registers(tid)) == system.stack_pointer(
                signalled["last"]["registers"]
            )
            suspects.insert(0 if fatal else len(suspects), signalled)

    def _remember(self, death: Death) -> None:
        self._deaths.pop(death["pid"], None)
        alike = [
            pid for pid, other in self._deaths.items() if pid != self.pid and _kind(other) == _kind(death)
        ]
        if len(alike) >= _KEPT:
            del self._deaths[alike[0]]
        self._deaths[death["pid"]] = death


def _may_enclose(earlier: Snapshot, later: Snapshot) -> bool:
    """Whether `later` may lie in the handler for `earlier`, whose stack pointer the kernel saves there."""
    pointer = system.stack_pointer(earlier["registers"])
    if pointer is None or pointer == system.stack_pointer(later["registers"]):
        return False
    return pointer.to_bytes(8, sys.byteorder) in later["stack"]


def _death(pid: int, tid: int, status: int, syscall_log: SyscallLog) -> Death:
    return Death(
        pid=pid,
        status=status,
        executable=procfs.link(tid, "exe"),
        cwd=procfs.link(tid, "cwd"),
        cmdline=procfs.read(tid, "cmdline"),
        environ=procfs.read(tid, "environ"),
        maps=procfs.read(tid, "maps"),
        printed=syscall_log.printed(pid),
        loaded=syscall_log.loaded(pid),
        dlopens=syscall_log.dlopens.calls(pid),
        suspects=[],
    )


def _snapshot(tid: int, number: int = 0, code: int = 0, address: int = 0) -> Snapshot:
    registers = system.registers(tid)
    start, stack = 0, b""
    if (pointer := system.stack_pointer(registers)) is not None:
        # After a stack overflow the pointer lies below the stack, by up to the size of one frame.
        for start in (pointer - _RED_ZONE, *range(pointer & -_PAGE, pointer + _STACK_BYTES, _PAGE)):
            if stack := procfs.memory(tid, start, _STACK_BYTES):
                break
    refused = number == signal.SIGILL and code > 0
    instruction = procfs.memory(tid, address, _LONGEST_INSTRUCTION) if refused else b""
    return Snapshot(
        signal=number,
        code=code,
        address=address,
        registers=registers,
        stack_start=start,
        stack=stack,
        instruction=instruction,
    )
