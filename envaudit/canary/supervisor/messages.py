"""What the scan and its supervisor say to each other. All is plain data, sent with `marshal`."""

from __future__ import annotations

import marshal
from typing import Any, Literal, TypedDict

Ending = Literal["ended", "timeout", "flood", "starved", "refused", "untraced"]
"""starved: it got too little of a processor or a disk. refused: it was not started, or not allowed to go on.
untraced: it needs the guard, which needs ptrace."""
Activity = Literal["storage", "running", "spinning", "outside", "polling", "deadlocked"]
"""What a job does, the most hopeful first.

storage: it waits for a file.
spinning: it runs, but touches no new page of memory and reads and writes nothing.
outside: it waits for a socket, a device or the end of one long sleep.
polling: it wakes only to sleep again.
deadlocked: every thread waits for another, with no time limit.
"""

WANTS_TURN = "turn"
"""Comes before a `Result` if the job waits for the GPU. The scan answers with the path of the turn's note."""


class Hang(TypedDict):
    """How a job spent the last `seconds` before it was ended."""

    stage: bytes
    activity: Activity
    seconds: float
    seen: bool
    """It was ended early, for being like one of the job's `hangs`."""


class Guard(TypedDict):
    """End the job before it runs a file that a user other than root can write."""

    imports: bool
    """Python code counts too."""
    own_code: str
    """The folder of envaudit's drivers. Whoever can write there already runs as root in the scan."""


class StandIn(TypedDict):
    """Work in a private stand-in for the job's `cwd`; see `workdir`."""

    top: bytes
    wanted: list[bytes]


class _OptionalJob(TypedDict, total=False):
    stand_in: StandIn
    hangs: list[Hang]
    """Those of earlier jobs. Only with this key is a job ever ended before its time limit."""
    lowered_limits: list[tuple[int, int]]
    """Resource limits, each with its new value."""
    gate_descriptor: int
    """The job reads from it to wait for its turn on the GPU, and gets one byte when that has come."""


class Job(_OptionalJob):
    argv: list[bytes]
    env: dict[bytes, bytes]
    cwd: bytes
    stdin: bytes
    user: tuple[int, int, tuple[int, ...]] | None
    """The uid, gid and groups to change to."""
    reply_descriptor: int | None
    guard: Guard | None
    log_syscalls: bool
    """Record what each process prints and loads, for its `Death`."""
    raised_limits: list[int]
    """The resource limits to raise to their hard values."""
    seconds: float
    scratch: list[bytes]
    """Files and folders to remove if the scan goes away."""


class Snapshot(TypedDict):
    """One thread at one moment."""

    signal: int
    """0 if it was exiting."""
    code: int
    address: int
    registers: bytes
    stack_start: int
    stack: bytes
    instruction: bytes
    """For SIGILL: the code at the address."""


class Suspect(TypedDict):
    """A thread that may have brought its process down."""

    last: Snapshot
    handled: list[Snapshot]
    """Its earlier hardware faults, oldest first. `last` may lie inside the handlers for them."""


class Dlopen(TypedDict):
    name: bytes
    flags: int
    caller: int
    """The address to which it returns."""
    error: bytes
    """As `dlerror` would give it. Empty if it succeeded."""


class Death(TypedDict):
    """The state of a process at its exit, before the kernel freed its memory."""

    pid: int
    status: int
    """As from `waitpid`."""
    executable: bytes
    cwd: bytes
    cmdline: bytes
    environ: bytes
    maps: bytes
    printed: bytes
    """The end of its standard error, under `log_syscalls`."""
    loaded: list[bytes]
    """Under `log_syscalls`: the libraries in the order of loading, with those that were unloaded again."""
    dlopens: list[Dlopen]
    suspects: list[Suspect]


class Result(TypedDict):
    ending: Ending
    reason: str
    pid: int
    status: int
    traced: bool
    replies: bytes
    output: bytes
    deaths: list[Death]
    seconds: float
    stuck: bool
    """Some process did not go even after SIGKILL, as happens inside a hung kernel driver."""
    hang: Hang | None


def pack(message: Any) -> bytes:
    """The message as bytes that `marshal.load` reads back."""
    return marshal.dumps(message)
