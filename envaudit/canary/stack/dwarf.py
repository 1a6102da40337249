"""DWARF's number encodings, and as much of its expression language as unwinding needs."""

from __future__ import annotations

import operator
from collections.abc import Callable, Mapping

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
