"""The `dlopen` calls of a traced process, each with the loader's own error if it failed.

Two breakpoints in glibc give them: `dlopen`, and `_dl_signal_exception`, through which `_dl_open` passes
every error on (elf/dl-open.c, since 2.26). Unlike `LD_AUDIT` or `LD_DEBUG`, they cost the process no static
TLS, no variable and no descriptor. Most processes never call `dlopen`, so only that one is set when the C
library is mapped, and the other at its first call. Both are for x86-64 alone.
"""

from __future__ import annotations

import os
import re
import struct
from typing import NamedTuple

from . import procfs, system
from .messages import Dlopen

DLOPEN, SIGNAL_EXCEPTION = b"dlopen", b"_dl_signal_exception"
_GLIBC = re.compile(rb"/lib(c|dl)(\.so\.[26]|-2\.\d+\.so)$")
_LOADER = re.compile(rb"/ld-(linux-x86-64\.so\.2|2\.\d+\.so)$")
_FILE_MAPPING = re.compile(rb"(?m)^(\w+)-(\w+) .*? (/.*)$")
_INT3 = b"\xcc"
_SHT_DYNSYM, _TRAP_TRACE = 11, 2
# Words of `struct user_regs_struct`.
_RAX, _RDX, _RSI, _RDI, _RIP, _RSP = 10, 12, 13, 14, 16, 19
_REGISTER_SET_SIZE = 216
_MOST_CALLS, _LONGEST_STRING = 2000, 4096


class _Breakpoint(NamedTuple):
    function: bytes
    code: bytes
    """The first bytes of the function, as the file has them."""


class _Call(NamedTuple):
    record: Dlopen
    stack_pointer: int
    return_address: bytes


class DlopenLog:
    def __init__(self) -> None:
        # A forked child inherits its parent's breakpoints, so they are known by their addresses alone.
        self._breakpoints: dict[int, _Breakpoint] = {}
        self._functions: dict[tuple[int, int], dict[bytes, tuple[int, bytes]]] = {}
        self._mapping: dict[int, tuple[str, int]] = {}
        self._stepping: dict[int, int] = {}
        self._stepped: set[int] = set()
        self._loaders: dict[int, range] = {}
        self._active: dict[int, list[_Call]] = {}
        self._calls: dict[int, dict[tuple[bytes, bytes], Dlopen]] = {}

    def calls(self, pid: int) -> list[Dlopen]:
        """In order. A call that is repeated keeps its place, unless it had failed."""
        return list(self._calls.get(pid, {}).values())

    def forget(self, tid: int) -> None:
        """Drop the records of a thread that exits or starts another program."""
        for table in (self._calls, self._loaders, self._active, self._stepping, self._mapping):
            table.pop(tid, None)
        self._stepped.discard(tid)

    def expects(self, tid: int, path: bytes, descriptor: int, offset: int) -> bool:
        """Whether the thread is about to map glibc's code, and so has to stop again for `mapped`."""
        if os.uname().machine != "x86_64" or not _GLIBC.search(path):
            return False
        self._mapping[tid] = f"/proc/{tid}/fd/{descriptor}", offset
        return True

    def mapped(self, tid: int) -> None:
        """Set the breakpoints, at the end of the `mmap` that `expects` has announced."""
        registers = system.registers(tid)
        if tid not in self._mapping or len(registers) != _REGISTER_SET_SIZE:
            return
        file, offset = self._mapping.pop(tid)
        self._set(tid, DLOPEN, file, system.word(registers, _RAX) - offset)

    def hit(self, tid: int) -> bool:
        """Whether this SIGTRAP is a breakpoint's. If so it is recorded, and the thread must make one step."""
        registers = system.registers(tid)
        address = system.word(registers, _RIP) - 1 if len(registers) == _REGISTER_SET_SIZE else 0
        breakpoint_ = self._breakpoints.get(address)
        if not breakpoint_ or procfs.memory(tid, address + 1, 7) != breakpoint_.code[1:]:
            return False
        if system.signal_details(tid)[0] <= 0:
            # A process has sent it, just as the thread had made its step.
            return False
        if breakpoint_.function == DLOPEN:
            self._note_call(tid, registers)
        else:
            self._note_error(tid, registers)
        procfs.write_memory(tid, address, breakpoint_.code[:1])
        system.ptrace(system.POKEUSER, tid, 8 * _RIP, address)
        self._stepping[tid] = address
        self._stepped.add(tid)
        return True

    def end_step(self, tid: int) -> None:
        """Set the breakpoint again that the thread was stepping over, if any. Call it at each stop."""
        if (address := self._stepping.pop(tid, None)) is not None:
            procfs.write_memory(tid, address, _INT3)

    def is_end_of_step(self, tid: int) -> bool:
        """Whether this SIGTRAP ends the step after `hit`. Another stop may have come in between."""
        if tid not in self._stepped or system.signal_details(tid)[0] != _TRAP_TRACE:
            return False
        self._stepped.remove(tid)
        return True

    def _set(self, tid: int, function: bytes, file: str, base: int) -> None:
        try:
            status = os.stat(file)
            if (key := (status.st_dev, status.st_ino)) not in self._functions:
                self._functions[key] = _functions_in(file)
        except (OSError, ValueError, struct.error):
            return
        offset, code = self._functions[key].get(function, (0, b""))
        # This also rules out a failed `mmap`, and a file whose addresses are not its offsets.
        if code and procfs.memory(tid, base + offset, len(code)) == code:
            self._breakpoints[base + offset] = _Breakpoint(function, code)
            procfs.write_memory(tid, base + offset, _INT3)

    def _watch_errors(self, tid: int) -> range:
        """Set the second breakpoint, which is in libc or in ld.so by the release. Gives ld.so's addresses."""
        spans: dict[bytes, range] = {}
        for start, end, path in _FILE_MAPPING.findall(procfs.read(tid, "maps")):
            if _GLIBC.search(path) or _LOADER.search(path):
                spans[path] = range(spans[path].start if path in spans else int(start, 16), int(end, 16))
        for path, span in spans.items():
            # The path is one of the process's own root, or else of this one's, as after a `chroot`.
            own = f"/proc/{tid}/root{os.fsdecode(path)}"
            self._set(tid, SIGNAL_EXCEPTION, own if os.path.exists(own) else os.fsdecode(path), span.start)
        return next((span for path, span in spans.items() if _LOADER.search(path)), range(0))

    def _note_call(self, tid: int, registers: bytes) -> None:
        pointer = system.word(registers, _RSP)
        return_address = procfs.memory(tid, pointer, 8)
        name = _string(tid, system.word(registers, _RDI))
        flags = system.word(registers, _RSI) & 0xFFFFFFFF
        record = Dlopen(name=name, flags=flags, caller=int.from_bytes(return_address, "little"), error=b"")
        outer = [call for call in self._active.get(tid, ()) if call.stack_pointer > pointer]
        self._active[tid] = [*outer, _Call(record, pointer, return_address)]
        pid = procfs.process_of(tid)
        if pid not in self._loaders:
            self._loaders[pid] = self._watch_errors(tid)
        calls = self._calls.setdefault(pid, {})
        if (earlier := calls.get((name, return_address))) and earlier["error"]:
            del calls[name, return_address]
        if name and len(calls) < _MOST_CALLS:
            calls[name, return_address] = record

    def _note_error(self, tid: int, registers: bytes) -> None:
        """`_dl_signal_exception(errno, exception, occasion)`. An error of `dlsym` comes by here too."""
        pointer = system.word(registers, _RSP)
        caller = int.from_bytes(procfs.memory(tid, pointer, 8), "little")
        exception = procfs.memory(tid, system.word(registers, _RSI), 16)
        loader = self._loaders.get(procfs.process_of(tid), ())
        if system.word(registers, _RDX) or caller not in loader or len(exception) < 16:
            return
        # glibc opens its own modules without `dlopen`, so the last call may have returned long ago.
        for call in reversed(self._active.get(tid, ())):
            if (
                call.stack_pointer > pointer
                and procfs.memory(tid, call.stack_pointer, 8) == call.return_address
            ):
                parts = [_string(tid, address) for address in struct.unpack("QQ", exception)]
                if number := system.word(registers, _RDI) & 0xFFFF:
                    parts.append(os.strerror(number).encode())
                call.record["error"] = b": ".join(filter(None, parts))
                return


def _string(tid: int, address: int) -> bytes:
    return procfs.memory(tid, address, _LONGEST_STRING).partition(b"\0")[0] if address else b""


def _functions_in(file: str) -> dict[bytes, tuple[int, bytes]]:
    """The address and first bytes of each function of interest that a 64-bit library defines.

    The supervisor uses the standard library alone, and so cannot use `envaudit.elf`.
    """
    with open(file, "rb") as stream:

        def read(offset: int, size: int) -> bytes:
            return os.pread(stream.fileno(), min(size, 1 << 24), offset)

        table, count = struct.unpack("<40xQ12xH2x", read(0, 64))
        sections = list(struct.iter_unpack("<4xI16xQQI20x", read(table, 64 * count)))
        found = {}
        for kind, offset, size, link in sections:
            if kind == _SHT_DYNSYM and link < count:
                strings = read(*sections[link][1:3])
                for name, section, address in struct.iter_unpack("<I2xHQ8x", read(offset, size)):
                    if section and strings.startswith((DLOPEN + b"\0", SIGNAL_EXCEPTION + b"\0"), name):
                        found[strings[name : strings.index(0, name)]] = address, read(address, 8)
        return found
