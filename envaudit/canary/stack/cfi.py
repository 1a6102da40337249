"""Call frame information: how to get from an address in a file to its caller's registers.

One entry is found by bisecting `.eh_frame_hdr`, so the size of the file does not matter. The formats are
those of the Linux Standard Base ("Exception Frames") and of DWARF 5, section 6.4.
"""

from __future__ import annotations

import bisect
import functools
import operator
import struct
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from enum import IntEnum
from typing import Literal, NamedTuple

from ...elf import ElfError, ElfFile
from ...elf.header import PT_GNU_EH_FRAME

# DWARF's number encodings, and as much of its expression language as unwinding needs.

MASK = (1 << 64) - 1
_FIXED = {
    0: (8, False),
    2: (2, False),
    3: (4, False),
    4: (8, False),
    10: (2, True),
    11: (4, True),
    12: (8, True),
}
_ULEB, _SLEB, _PC_RELATIVE = 0x01, 0x09, 0x10
_BINARY: dict[int, Callable[[int, int], int]] = {
    0x1A: operator.and_,
    0x1C: operator.sub,
    0x1E: operator.mul,
    0x21: operator.or_,
    0x22: operator.add,
    0x24: lambda value, by: value << min(by, 64),
    0x2A: operator.ge,
}


class UnwindError(Exception):
    """The tables or the stack do not lead to the caller."""


class Cursor:
    """Reads on through little-endian bytes that lie at `address`."""

    def __init__(self, data: bytes, address: int = 0) -> None:
        self._data, self._start, self._at = data, address, 0

    def __bool__(self) -> bool:
        return self._at < len(self._data)

    @property
    def address(self) -> int:
        return self._start + self._at

    def take(self, size: int) -> bytes:
        if size > len(self._data) - self._at:
            raise UnwindError("a table ends early")
        self._at += size
        return self._data[self._at - size : self._at]

    def part(self, size: int | None = None) -> Cursor:
        """The next `size` bytes, or all the rest, to be read apart."""
        address = self.address
        return Cursor(self.take(len(self._data) - self._at if size is None else size), address)

    def number(self, size: int, signed: bool = False) -> int:
        return int.from_bytes(self.take(size), "little", signed=signed)

    def leb(self, signed: bool = False) -> int:
        value = 0
        for shift in range(0, 70, 7):
            byte = self.number(1)
            value |= (byte & 0x7F) << shift
            if byte < 0x80:
                return value - (1 << shift + 7) if signed and byte & 0x40 else value
        raise UnwindError("a number is too long")

    def text(self) -> bytes:
        return b"".join(iter(lambda: self.take(1), b"\0"))

    def pointer(self, encoding: int) -> int:
        """A value in one of the `DW_EH_PE_*` encodings."""
        base, form = self.address if encoding & 0x70 == _PC_RELATIVE else 0, encoding & 0x0F
        if form in (_ULEB, _SLEB):
            return base + self.leb(form == _SLEB)
        if form not in _FIXED:
            raise UnwindError("an unknown pointer encoding")
        return base + self.number(*_FIXED[form])


def evaluate(code: bytes, registers: Mapping[int, int], word_at: Callable[[int], int], *stack: int) -> int:
    """The value of a DWARF expression, as used for realigned stacks, the PLT and signal frames."""
    cursor, values = Cursor(code), list(stack)
    try:
        while cursor:
            opcode = cursor.number(1)
            if 0x30 <= opcode <= 0x4F:  # DW_OP_lit
                value = opcode - 0x30
            elif 0x70 <= opcode <= 0x8F:  # DW_OP_breg
                value = registers[opcode - 0x70] + cursor.leb(signed=True)
            elif 0x08 <= opcode <= 0x0F:  # DW_OP_const1u to DW_OP_const8s
                value = cursor.number(1 << (opcode - 0x08) // 2, signed=bool(opcode & 1))
            elif opcode == 0x06:  # DW_OP_deref
                value = word_at(values.pop())
            elif opcode == 0x23:  # DW_OP_plus_uconst
                value = values.pop() + cursor.leb()
            else:
                value = _BINARY[opcode](values.pop(-2), values.pop())
            values.append(value & MASK)
        return values[-1]
    except LookupError:
        raise UnwindError("an expression cannot be followed") from None


# The entries of `.eh_frame`, and their instructions.

_TABLE_OF_INT32 = 0x3B
_LONGEST_ENTRY = 1 << 20
_FORMAT_BITS = 0x0F
"""Of a pointer encoding: how the number is stored, without what it is relative to."""
_OPERAND_BITS = 0x3F
_MOST_REMEMBERED = 64


class _Op(IntEnum):
    """The `DW_CFA_*` opcodes. The last three hold an operand in their `_OPERAND_BITS`."""

    NOP = 0x00
    SET_LOC = 0x01
    ADVANCE_LOC1 = 0x02
    ADVANCE_LOC2 = 0x03
    ADVANCE_LOC4 = 0x04
    OFFSET_EXTENDED = 0x05
    RESTORE_EXTENDED = 0x06
    UNDEFINED = 0x07
    SAME_VALUE = 0x08
    REGISTER = 0x09
    REMEMBER_STATE = 0x0A
    RESTORE_STATE = 0x0B
    DEF_CFA = 0x0C
    DEF_CFA_REGISTER = 0x0D
    DEF_CFA_OFFSET = 0x0E
    DEF_CFA_EXPRESSION = 0x0F
    EXPRESSION = 0x10
    OFFSET_EXTENDED_SF = 0x11
    DEF_CFA_SF = 0x12
    DEF_CFA_OFFSET_SF = 0x13
    VAL_OFFSET = 0x14
    VAL_OFFSET_SF = 0x15
    VAL_EXPRESSION = 0x16
    AARCH64_NEGATE_RA_STATE = 0x2D
    GNU_ARGS_SIZE = 0x2E
    ADVANCE_LOC = 0x40
    OFFSET = 0x80
    RESTORE = 0xC0


_ADVANCE_SIZES: dict[int, int] = {_Op.ADVANCE_LOC1: 1, _Op.ADVANCE_LOC2: 2, _Op.ADVANCE_LOC4: 4}
_BASE_OPS = (
    _Op.DEF_CFA,
    _Op.DEF_CFA_REGISTER,
    _Op.DEF_CFA_OFFSET,
    _Op.DEF_CFA_EXPRESSION,
    _Op.DEF_CFA_SF,
    _Op.DEF_CFA_OFFSET_SF,
)
_REGISTER_OPS = (
    _Op.OFFSET_EXTENDED,
    _Op.UNDEFINED,
    _Op.REGISTER,
    _Op.EXPRESSION,
    _Op.OFFSET_EXTENDED_SF,
    _Op.VAL_OFFSET,
    _Op.VAL_OFFSET_SF,
    _Op.VAL_EXPRESSION,
)


class Rule(NamedTuple):
    """Where a value is. `number` is an offset from the frame address, or a register."""

    kind: Literal["undefined", "at", "is", "register", "at-expression", "is-expression"]
    number: int = 0
    expression: bytes = b""


@dataclass
class Row:
    """The rules at one address. A register with no rule keeps its value."""

    return_register: int
    signal_frame: bool
    base_register: int = -1
    base_offset: int = 0
    base_expression: bytes = b""
    rules: dict[int, Rule] = field(default_factory=dict)

    def copy(self) -> Row:
        return replace(self, rules=dict(self.rules))


class _Cie(NamedTuple):
    """A CIE: what the entries of many functions share."""

    code_unit: int
    data_unit: int
    return_register: int
    augmentation: bytes
    encoding: int
    instructions: Cursor


@functools.lru_cache(1024)
def row_at(elf: ElfFile, address: int) -> Row | None:
    """The unwind rules at an address, or None if the file has no usable entry. Callers must not change it."""
    try:
        entry = _entry(elf, _find(elf, address))
        cie = _read_cie(_entry(elf, entry.address - entry.number(4)))
        start, size = entry.pointer(cie.encoding), entry.pointer(cie.encoding & _FORMAT_BITS)
        if not start <= address < start + size:
            return None
        if cie.augmentation.startswith(b"z"):
            entry.take(entry.leb())
        interpreter = _Interpreter(cie, start)
        interpreter.run(cie.instructions, address)
        interpreter.initial = interpreter.row.copy()
        interpreter.run(entry, address)
    except (UnwindError, ElfError):
        return None
    return interpreter.row


def _find(elf: ElfFile, address: int) -> int:
    segment = next((s for s in elf.header.segments if s.type == PT_GNU_EH_FRAME), None)
    if not segment:
        raise UnwindError("no .eh_frame_hdr")
    head = Cursor(elf.read(segment.offset, min(segment.file_size, 32)), segment.address)
    _, pointer_encoding, count_encoding, table_encoding = head.take(4)
    if table_encoding != _TABLE_OF_INT32:
        raise UnwindError("no search table")
    head.pointer(pointer_encoding)
    count = max(min(head.pointer(count_encoding), elf.size // 8), 0)
    table = segment.offset + head.address - segment.address
    with elf.source.open() as reader:

        def pair(index: int) -> list[int]:
            return [segment.address + n for n in struct.unpack("<ii", reader.read(table + 8 * index, 8))]

        if not (after := bisect.bisect_right(range(count), address, key=lambda index: pair(index)[0])):
            raise UnwindError("no entry")
        return pair(after - 1)[1]


def _entry(elf: ElfFile, address: int) -> Cursor:
    size = int.from_bytes(elf.read_address(address, 4), "little")
    if size > _LONGEST_ENTRY:
        raise UnwindError("an entry is too long")
    return Cursor(elf.read_address(address + 4, size), address + 4)


def _read_cie(entry: Cursor) -> _Cie:
    entry.take(4)
    version, augmentation = entry.number(1), entry.text()
    code_unit, data_unit = entry.leb(), entry.leb(signed=True)
    return_register = entry.number(1) if version == 1 else entry.leb()
    encoding = 0
    if augmentation.startswith(b"z"):
        data = entry.part(entry.leb())
        for letter in augmentation.decode("latin-1"):
            if letter == "R":
                encoding = data.number(1)
            elif letter == "L":
                data.take(1)
            elif letter == "P":
                data.pointer(data.number(1))
    return _Cie(code_unit, data_unit, return_register, augmentation, encoding, entry.part())


class _Interpreter:
    """Carries out `DW_CFA_*` instructions up to an address."""

    def __init__(self, cie: _Cie, location: int) -> None:
        self._cie, self._location = cie, location
        self.row = Row(cie.return_register, b"S" in cie.augmentation)
        self.initial = self.row.copy()
        self._remembered: list[Row] = []

    def run(self, code: Cursor, address: int) -> None:
        while code and self._location <= address:
            opcode = code.number(1)
            primary, operand = opcode & ~_OPERAND_BITS, opcode & _OPERAND_BITS
            if primary == _Op.ADVANCE_LOC:
                self._location += operand * self._cie.code_unit
            elif primary == _Op.OFFSET:
                self.row.rules[operand] = Rule("at", code.leb() * self._cie.data_unit)
            elif primary == _Op.RESTORE:
                self._restore(operand)
            elif opcode in _ADVANCE_SIZES:
                self._location += code.number(_ADVANCE_SIZES[opcode]) * self._cie.code_unit
            elif opcode in _BASE_OPS:
                self._define_base(opcode, code)
            elif opcode in _REGISTER_OPS:
                register = code.leb()
                self.row.rules[register] = self._rule(opcode, code)
            else:
                self._other(opcode, code)

    def _define_base(self, opcode: int, code: Cursor) -> None:
        if opcode in (_Op.DEF_CFA, _Op.DEF_CFA_REGISTER, _Op.DEF_CFA_SF):
            self.row.base_register, self.row.base_expression = code.leb(), b""
        if opcode in (_Op.DEF_CFA, _Op.DEF_CFA_OFFSET):
            self.row.base_offset = code.leb()
        elif opcode in (_Op.DEF_CFA_SF, _Op.DEF_CFA_OFFSET_SF):
            self.row.base_offset = code.leb(signed=True) * self._cie.data_unit
        elif opcode == _Op.DEF_CFA_EXPRESSION:
            self.row.base_expression = code.take(code.leb())

    def _rule(self, opcode: int, code: Cursor) -> Rule:
        if opcode == _Op.UNDEFINED:
            return Rule("undefined")
        if opcode == _Op.REGISTER:
            return Rule("register", code.leb())
        if opcode in (_Op.EXPRESSION, _Op.VAL_EXPRESSION):
            expression = code.take(code.leb())
            return Rule("at-expression" if opcode == _Op.EXPRESSION else "is-expression", 0, expression)
        signed = opcode in (_Op.OFFSET_EXTENDED_SF, _Op.VAL_OFFSET_SF)
        offset = code.leb(signed=signed) * self._cie.data_unit
        return Rule("at" if opcode in (_Op.OFFSET_EXTENDED, _Op.OFFSET_EXTENDED_SF) else "is", offset)

    def _other(self, opcode: int, code: Cursor) -> None:
        if opcode == _Op.SET_LOC:
            self._location = code.pointer(self._cie.encoding)
        elif opcode == _Op.RESTORE_EXTENDED:
            self._restore(code.leb())
        elif opcode == _Op.SAME_VALUE:
            self.row.rules.pop(code.leb(), None)
        elif opcode == _Op.REMEMBER_STATE and len(self._remembered) < _MOST_REMEMBERED:
            self._remembered.append(self.row.copy())
        elif opcode == _Op.RESTORE_STATE and self._remembered:
            self.row = self._remembered.pop()
        elif opcode == _Op.GNU_ARGS_SIZE:
            code.leb()
        elif opcode not in (_Op.NOP, _Op.AARCH64_NEGATE_RA_STATE):
            raise UnwindError(f"the instruction {opcode:#x} is not known")

    def _restore(self, register: int) -> None:
        self.row.rules.pop(register, None)
        if register in self.initial.rules:
            self.row.rules[register] = self.initial.rules[register]
