"""Walking a copy of a thread's stack."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator
from typing import NamedTuple

from ...elf import ElfError
from ..supervisor.messages import Snapshot
from ..supervisor.system import word
from .cfi import Row, Rule, row_at
from .dwarf import MASK, UnwindError, evaluate
from .machines import BY_REGISTER_SET_SIZE
from .space import AddressSpace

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
            place = self._space.place(pc - returns)
            row = row_at(place.elf, place.address) if place and place.elf else None
            yield RawFrame(pc, sp, returns, scans > 0, bool(row and not row.signal_frame))
            if row and row.rules.get(row.return_register) == Rule("undefined"):
                return
            try:
                caller = self._by_row(row, registers) if row else self._by_stray_call(registers, bool(place))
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
        value = (
            evaluate(rule.expression, registers, self._word, base) if rule.expression else base + rule.number
        )
        return self._word(value) if rule.kind.startswith("at") else value

    def _by_stray_call(self, registers: Registers, in_code: bool) -> Registers:
        """Unwind a call through a bad pointer, whose return address is still where the call put it."""
        machine = self._machine
        if in_code:
            raise UnwindError("no call frame information")
        sp = registers[machine.sp]
        pc = self._word(sp) if machine.link is None else registers.get(machine.link, 0)
        if not self._follows_call(pc):
            raise UnwindError("it was no call")
        return self._returning_to(pc, {**registers, machine.sp: sp + 8 * (machine.link is None)})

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
