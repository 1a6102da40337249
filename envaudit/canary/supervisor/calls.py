"""Stopping a traced process at a few system calls, with a seccomp filter. All others run at full speed.

A filter cannot be taken off again, and its calls fail once no tracer is left.
"""

from __future__ import annotations

import ctypes
import mmap
import os
import struct
from collections.abc import Collection
from typing import NamedTuple

from . import procfs, system

MAPPING, OPENING, PRINTING, PRINTING_PARTS, UNTRACED_CLONE, TRACING = range(6)
"""An executable `mmap` of a file, `openat`, `write` or `writev` on standard error, a `clone` with
`CLONE_UNTRACED`, and `ptrace`."""
CLONE_UNTRACED = 0x00800000


class _Machine(NamedTuple):
    audit_architecture: int
    numbers: tuple[int, ...]
    """Of each kind of call."""
    argument_words: tuple[int, ...]
    """Where the arguments are in the register set."""


_MACHINES = {
    "x86_64": _Machine(0xC000003E, (9, 257, 1, 20, 56, 101), (14, 13, 12, 7, 9, 8)),
    "aarch64": _Machine(0xC00000B7, (222, 56, 64, 66, 220, 117), (0, 1, 2, 3, 4, 5)),
}
_MACHINE = _MACHINES.get(os.uname().machine) if ctypes.sizeof(ctypes.c_void_p) == 8 else None

_LOAD, _IF_EQUAL, _IF_ANY_BIT, _RETURN = 0x20, 0x15, 0x45, 0x06
_ALLOW, _TRACE = 0x7FFF0000, 0x7FF00000
# Offsets in `struct seccomp_data`.
_NUMBER, _ARCHITECTURE, _ARGUMENTS = 0, 4, 16
_SECCOMP = {"x86_64": 317, "aarch64": 277}
# Without it, kernels before 5.16 slow a filtered process down with Spectre mitigations.
_SET_MODE_FILTER, _SPEC_ALLOW = 1, 4

Instruction = tuple[int, int, int, int]
"""The operation, how many instructions to skip if true and if false, and the operand."""


def _conditions(kind: int) -> list[Instruction]:
    """BPF that goes on to the next instruction if the call's arguments are of this kind, or else skips it."""
    if kind == MAPPING:
        return [
            (_LOAD, 0, 0, _ARGUMENTS + 8 * 2),
            (_IF_ANY_BIT, 0, 3, mmap.PROT_EXEC),
            (_LOAD, 0, 0, _ARGUMENTS + 8 * 3),
            (_IF_ANY_BIT, 1, 0, mmap.MAP_ANONYMOUS),
        ]
    if kind == UNTRACED_CLONE:
        return [(_LOAD, 0, 0, _ARGUMENTS), (_IF_ANY_BIT, 0, 1, CLONE_UNTRACED)]
    return [] if kind in (OPENING, TRACING) else [(_LOAD, 0, 0, _ARGUMENTS), (_IF_EQUAL, 0, 1, 2)]


def stop_at(kinds: Collection[int]) -> bool:
    """Make this process and its descendants stop at these calls. Gives whether the filter was installed."""
    if not _MACHINE:
        return False
    allow = (_RETURN, 0, 0, _ALLOW)
    program = [(_LOAD, 0, 0, _ARCHITECTURE), (_IF_EQUAL, 1, 0, _MACHINE.audit_architecture), allow]
    program.append((_LOAD, 0, 0, _NUMBER))
    for kind in kinds:
        branch = [*_conditions(kind), (_RETURN, 0, 0, _TRACE | kind), allow]
        program += [(_IF_EQUAL, 0, len(branch), _MACHINE.numbers[kind]), *branch]
    program.append(allow)
    code = ctypes.create_string_buffer(b"".join(struct.pack("HBBI", *line) for line in program))
    header = ctypes.create_string_buffer(struct.pack("HP", len(program), ctypes.addressof(code)))

    def install() -> bool:
        number = _SECCOMP[os.uname().machine]
        return any(
            system.call(number, _SET_MODE_FILTER, f, ctypes.addressof(header)) for f in (_SPEC_ALLOW, 0)
        )

    # Only a process with CAP_SYS_ADMIN may keep its right to gain privileges.
    return install() or (system.prctl(system.SET_NO_NEW_PRIVS, 1) and install())


def stopped_call(tid: int) -> tuple[int | None, list[int]]:
    """The kind and the arguments of the call at which the thread has stopped."""
    if not _MACHINE or not (registers := system.registers(tid)) or system.stack_pointer(registers) is None:
        return None, []
    return system.event_message(tid), [system.word(registers, at) for at in _MACHINE.argument_words]


def set_first_argument(tid: int, value: int) -> None:
    """Change the call at which the thread has stopped."""
    assert _MACHINE
    system.set_word(tid, _MACHINE.argument_words[0], value)


def mapped_file(tid: int, arguments: list[int]) -> bytes:
    return procfs.link(tid, f"fd/{arguments[4] & 0xFFFFFFFF}")
