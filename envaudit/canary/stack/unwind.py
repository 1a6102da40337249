"""Walking a copy of a thread's stack, with the registers and the memory map of its process."""

from __future__ import annotations

import bisect
import contextlib
import functools
import os
import re
from collections.abc import Callable, Iterator, Mapping
from typing import NamedTuple

from ...elf import ElfError, ElfFile
from ...elf.header import PF_X, PT_LOAD
from ...files import identity
from ...host.root import Root
from ...lazy import dataclass
from ..supervisor.messages import Snapshot
from ..supervisor.system import word
from .cfi import MASK, Row, Rule, UnwindError, evaluate, row_at

# What unwinding needs to know of each processor. Registers go by their DWARF numbers.


@dataclass(frozen=True, slots=True)
class Machine:
    words: Mapping[int, int]
    """For each register, its place in the kernel's register set."""
    pc: int
    sp: int
    fp: int
    link: int | None
    """The register that receives the return address, where a call does not push it."""
    address_mask: int
    """Takes the signature off a return address."""
    saved_sp: int
    """How far into a signal frame the interrupted stack pointer lies. The program counter follows it."""
    ends_with_call: Callable[[bytes], bool]
    """Given the eight bytes before an address."""


def _x86_call(code: bytes) -> bool:
    indirect = (code[-size] == 0xFF and code[1 - size] & 0x38 == 0x10 for size in (2, 3, 4, 6, 7))
    return code[-5] == 0xE8 or any(indirect)


def _arm_call(code: bytes) -> bool:
    instruction = int.from_bytes(code[-4:], "little")
    return instruction >> 26 == 0b100101 or instruction & 0xFEFFF000 == 0xD63F0000


X86_64 = Machine(
    words=dict(enumerate((10, 12, 11, 5, 13, 14, 4, 19, 9, 8, 7, 6, 3, 2, 1, 0, 16))),
    pc=16,
    sp=7,
    fp=6,
    link=None,
    address_mask=(1 << 64) - 1,
    saved_sp=160,
    ends_with_call=_x86_call,
)
AARCH64 = Machine(
    words={number: number for number in range(33)},
    pc=32,
    sp=31,
    fp=29,
    link=30,
    address_mask=(1 << 48) - 1,
    saved_sp=560,
    ends_with_call=_arm_call,
)
BY_REGISTER_SET_SIZE = {216: X86_64, 272: AARCH64}


# A process's address space, from the text of /proc/PID/maps.

_CODE = re.compile(rb"^([0-9a-f]+)-([0-9a-f]+) ..x. ([0-9a-f]+) \S+ \d+ *(.*)$", re.MULTILINE)
_DELETED = " (deleted)"
# The largest page size in use. A mapping starts up to one page before its segment.
_PAGE = 64 << 10


class Region(NamedTuple):
    """An executable mapping."""

    start: int
    end: int
    offset: int
    path: str | None
    deleted: bool


class Place(NamedTuple):
    """Where an address of code lies."""

    path: str | None
    elf: ElfFile | None
    address: int
    """As the file numbers it."""


class AddressSpace:
    def __init__(self, maps: bytes, root: Root) -> None:
        self.root = root
        self._regions = sorted((_region(*fields) for fields in _CODE.findall(maps)), key=lambda r: r.start)
        self._files: dict[str, ElfFile | None] = {}

    @property
    def code_files(self) -> list[str]:
        """The programs and libraries, in about the order of loading, since mappings grow downwards."""
        regions = reversed(self._regions)
        return list(dict.fromkeys(r.path for r in regions if r.path and not r.deleted))

    def place(self, address: int) -> Place | None:
        """The mapped file that holds this address, or None if no code is mapped there."""
        index = bisect.bisect_right(self._regions, address, key=lambda region: region.start) - 1
        if index < 0 or address >= (region := self._regions[index]).end:
            return None
        if not region.path:
            return Place(None, None, address)
        offset = address - region.start + region.offset
        # A file that was replaced since is not the one that ran.
        elf = None if region.deleted else self._elf(region.path)
        for segment in elf.header.segments if elf else ():
            inside = segment.offset - _PAGE < offset < segment.offset + segment.file_size
            if segment.type == PT_LOAD and segment.flags & PF_X and inside:
                return Place(region.path, elf, offset - segment.offset + segment.address)
        return Place(region.path, None, offset)

    def _elf(self, path: str) -> ElfFile | None:
        if path not in self._files:
            try:
                host_path = self.root.host_path(path)
                self._files[path] = _read(path, host_path, identity(host_path))
            except (ElfError, OSError):
                self._files[path] = None
        return self._files[path]


@functools.lru_cache(256)
def _read(path: str, host_path: str, _cache_key: object) -> ElfFile:
    """One object for each file, so that what is worked out for one crash serves the next."""
    return ElfFile(path, host_path)


def _region(start: bytes, end: bytes, offset: bytes, name: bytes) -> Region:
    text = os.fsdecode(name).replace("\\012", "\n")
    path = text.removesuffix(_DELETED) if text.startswith("/") else None
    return Region(int(start, 16), int(end, 16), int(offset, 16), path, text.endswith(_DELETED))


# The walk.

MOST_FRAMES = 64
_MOST_SCANS = 8
_WORDS_SCANNED = 2048

Registers = dict[int, int]


class RawFrame(NamedTuple):
    pc: int
    sp: int
    returns: bool
    """`pc` is a return address, so the call lies just before it, perhaps in another function."""
    guess: bool
    ordinary: bool
    """Its tables show a plain function, and not the code to which a signal handler returns."""


class Stack:
    def __init__(self, snapshot: Snapshot, space: AddressSpace) -> None:
        """Raises `UnwindError` for a processor that is not known."""
        if len(snapshot["registers"]) not in BY_REGISTER_SET_SIZE:
            raise UnwindError("an unknown register set")
        self._machine = BY_REGISTER_SET_SIZE[len(snapshot["registers"])]
        self._snapshot, self._space = snapshot, space

    def frames(self) -> Iterator[RawFrame]:
        """The stack's frames, innermost first. All that follow a guessed frame count as guesses too."""
        machine = self._machine
        registers = {number: word(self._snapshot["registers"], at) for number, at in machine.words.items()}
        returns, scans = False, 0
        for _ in range(MOST_FRAMES):
            pc, sp = registers[machine.pc], registers[machine.sp]
            place = self._space.place(pc - 1 if returns else pc)
            row = row_at(place.elf, place.address) if place and place.elf else None
            yield RawFrame(pc, sp, returns, scans > 0, bool(row and not row.signal_frame))
            if row and row.rules.get(row.return_register) == Rule("undefined"):
                return
            try:
                caller = self._by_row(row, registers) if row else self._by_bad_call(registers, bool(place))
            except UnwindError:
                if (scans := scans + 1) > _MOST_SCANS or not (caller := self._by_scan(registers, returns)):
                    return
            if (caller[machine.pc], caller[machine.sp]) == (pc, sp):
                return
            registers, returns = caller, not (row and row.signal_frame)

    def is_handling(self, fault: Snapshot) -> bool:
        """Whether this stack is that of a signal handler which the fault set off.

        A signal that the handler raises again arrives once it has returned, at the place of the fault.
        """
        machine = self._machine
        if len(fault["registers"]) != len(self._snapshot["registers"]):
            return False
        interrupted = [word(fault["registers"], machine.words[n]) for n in (machine.sp, machine.pc)]
        for frame in self.frames():
            if [frame.sp, frame.pc] == interrupted and self._snapshot["code"] <= 0:
                return True
            # An ordinary frame may lie on what a handler left behind when it returned, long ago.
            if frame.ordinary:
                continue
            with contextlib.suppress(UnwindError):
                if [self._word(frame.sp + machine.saved_sp + step) for step in (0, 8)] == interrupted:
                    return True
        return False

    def _word(self, address: int) -> int:
        at = address - self._snapshot["stack_start"]
        if not 0 <= at <= len(self._snapshot["stack"]) - 8:
            raise UnwindError("beyond the copy of the stack")
        return int.from_bytes(self._snapshot["stack"][at : at + 8], "little")

    def _by_row(self, row: Row, registers: Registers) -> Registers:
        if row.base_expression:
            base = evaluate(row.base_expression, registers, self._word)
        elif row.base_register in registers:
            base = registers[row.base_register] + row.base_offset & MASK
        else:
            raise UnwindError("the frame's base register is lost")
        caller = {**registers, self._machine.sp: base}
        for number, rule in row.rules.items():
            try:
                caller[number] = self._value(rule, base, registers) & MASK
            except UnwindError:
                caller.pop(number, None)
        caller.setdefault(self._machine.sp, base)
        return self._returning_to(caller.get(row.return_register, 0), caller, row.signal_frame)

    def _value(self, rule: Rule, base: int, registers: Registers) -> int:
        if rule.kind == "register" and rule.number in registers:
            return registers[rule.number]
        if rule.kind in ("register", "undefined"):
            raise UnwindError("a register is lost")
        value = base + rule.number
        if rule.expression:
            value = evaluate(rule.expression, registers, self._word, base)
        return self._word(value) if rule.kind.startswith("at") else value

    def _by_bad_call(self, registers: Registers, in_code: bool) -> Registers:
        """Unwind a call through a bad pointer, whose return address is still where the call put it."""
        machine = self._machine
        if in_code:
            raise UnwindError("no call frame information")
        sp = registers[machine.sp]
        pc = self._word(sp) if machine.link is None else registers.get(machine.link, 0)
        if not self._follows_call(pc):
            raise UnwindError("it was no call")
        pushed = 8 if machine.link is None else 0
        return self._returning_to(pc, {**registers, machine.sp: sp + pushed})

    def _by_scan(self, registers: Registers, returns: bool) -> Registers:
        """The nearest word that looks like a return address. Empty if there is none."""
        machine = self._machine
        if machine.link and not returns and self._follows_call(link := registers.get(machine.link, 0)):
            return self._returning_to(link, registers)
        start = max(registers[machine.sp], self._snapshot["stack_start"])
        with contextlib.suppress(UnwindError):
            for at in range(start, start + 8 * _WORDS_SCANNED, 8):
                if self._follows_call(pc := self._word(at)):
                    caller = {**registers, machine.sp: at + 8}
                    if registers.get(machine.fp) == at - 8:
                        caller[machine.fp] = self._word(at - 8)
                    return self._returning_to(pc, caller)
        return {}

    def _returning_to(self, pc: int, caller: Registers, anywhere: bool = False) -> Registers:
        pc &= self._machine.address_mask
        if not anywhere and not self._space.place(pc):
            raise UnwindError("the return address is not code")
        return {**caller, self._machine.pc: pc}

    def _follows_call(self, address: int) -> bool:
        place = self._space.place(address & self._machine.address_mask)
        if not place or not place.elf:
            return False
        try:
            return self._machine.ends_with_call(place.elf.read_address(place.address - 8, 8))
        except ElfError:
            return False
