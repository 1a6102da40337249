"""The system calls that Python lacks: ptrace(2), prctl(2) and seccomp(2)."""

from __future__ import annotations

import ctypes
import struct

CONT, GETEVENTMSG, GETSIGINFO, GETREGSET, SEIZE, LISTEN = 7, 0x4201, 0x4202, 0x4204, 0x4206, 0x4208
POKEUSER, SINGLESTEP, SYSCALL = 6, 9, 24
TRACEME, ATTACH, DETACH, SETREGSET, INTERRUPT = 0, 16, 17, 0x4205, 0x4207
EVENT_EXEC, EVENT_EXIT, EVENT_SECCOMP, EVENT_STOP = 4, 6, 7, 128
FOLLOW_FAMILY = 0x02 | 0x04 | 0x08 | 0x10 | 0x40
"""PTRACE_O_TRACEFORK, TRACEVFORK, TRACECLONE, TRACEEXEC and TRACEEXIT."""
TRACE_SYSGOOD, TRACE_SECCOMP, EXIT_KILL = 0x01, 0x80, 0x100000
SYSCALL_STOP = 0x80 | 5
"""With TRACE_SYSGOOD, the signal number of a stop at a system call."""
WAIT_ALL = 0x40000000
SET_PDEATHSIG, SET_CHILD_SUBREAPER, SET_NO_NEW_PRIVS = 1, 36, 38

_NT_PRSTATUS = 1
# Which word is the stack pointer, by the size of the register set: x86-64 and AArch64.
_STACK_POINTER = {216: 19, 272: 31}

_libc = ctypes.CDLL(None)
_libc.ptrace.argtypes = [ctypes.c_long, ctypes.c_long, ctypes.c_void_p, ctypes.c_void_p]
_libc.ptrace.restype = ctypes.c_long
_libc.prctl.argtypes = [ctypes.c_int, *[ctypes.c_ulong] * 4]


def ptrace(request: int, tid: int, address: int = 0, data: int = 0) -> bool:
    """Make a ptrace request, and give whether it worked. It fails whenever the thread has been killed."""
    return bool(_libc.ptrace(request, tid, address, data) == 0)


def prctl(option: int, value: int) -> bool:
    return bool(_libc.prctl(option, value, 0, 0, 0) == 0)


def call(number: int, *arguments: int) -> bool:
    return bool(_libc.syscall(*map(ctypes.c_long, (number, *arguments))) == 0)


def event_message(tid: int) -> int:
    message = ctypes.c_ulong()
    ptrace(GETEVENTMSG, tid, 0, ctypes.addressof(message))
    return message.value


def signal_details(tid: int) -> tuple[int, int]:
    """`si_code` and `si_addr` of the signal at which the thread has stopped."""
    info = ctypes.create_string_buffer(128)
    ptrace(GETSIGINFO, tid, 0, ctypes.addressof(info))
    _, _, code, address = struct.unpack_from("iiiP", info)
    return code, address


def registers(tid: int) -> bytes:
    space = ctypes.create_string_buffer(1024)
    vector = (ctypes.c_size_t * 2)(ctypes.addressof(space), len(space))
    return space.raw[: vector[1]] if ptrace(GETREGSET, tid, _NT_PRSTATUS, ctypes.addressof(vector)) else b""


def set_word(tid: int, index: int, value: int) -> None:
    """Change one word of a stopped thread's register set."""
    if old := registers(tid):
        space = ctypes.create_string_buffer(old, len(old))
        struct.pack_into("Q", space, 8 * index, value)
        vector = (ctypes.c_size_t * 2)(ctypes.addressof(space), len(space))
        ptrace(SETREGSET, tid, _NT_PRSTATUS, ctypes.addressof(vector))


def word(register_set: bytes, index: int) -> int:
    return int(struct.unpack_from("Q", register_set, 8 * index)[0])


def stack_pointer(register_set: bytes) -> int | None:
    index = _STACK_POINTER.get(len(register_set))
    return None if index is None else word(register_set, index)
