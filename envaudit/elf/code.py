"""Finding functions in a stripped file: those that run on load, where each ends, and what it calls."""

from __future__ import annotations

import re
from bisect import bisect_right
from collections.abc import Callable, Iterator
from itertools import chain
from struct import Struct

from . import dynamic as dt
from .header import PF_X, PT_GNU_EH_FRAME, PT_LOAD, Header, Reader
from .symbols import Table

_DT_INIT, _DT_INIT_ARRAY, _DT_INIT_ARRAYSZ = 12, 25, 27
# Version 1, a 4-byte pointer, a 4-byte count, and 4-byte offsets from the header: all that linkers write.
_SORTED_TABLE = b"\x01\x1b\x03\x3b"
_LONGEST_FUNCTION, _WITHOUT_TABLE, _LARGEST_TABLE = 1 << 13, 128, 1 << 26
_ENTRIES_AT_ONCE = 2048
# x86-64: a call or jump, straight or through a slot. `re` skips ahead only to plain first bytes.
BRANCH = re.compile(rb"(\xe8|\xe9|\xff[\x15\x25])(?=(....))", re.DOTALL)
# A stub of the PLT: perhaps endbr64, perhaps the push of mold's layout, then a jump through a slot.
STUB = re.compile(rb"(?:\xf3\x0f\x1e\xfa)?(?:\x41\xbb....)?\xf2?\xff\x25(....)", re.DOTALL)


def read_initialisers(
    reader: Reader, header: Header, dynamic: dt.Dynamic, table: Callable[[], Table]
) -> tuple[int, ...]:
    tags, width = dynamic.tags, header.bits // 8
    start, size = tags.get(_DT_INIT_ARRAY, 0), tags.get(_DT_INIT_ARRAYSZ, 0)
    array = header.numbers(header.word, header.read_address(reader, start, size, "the list of initialisers"))
    slots = {start + width * number: value for number, value in enumerate(array)}
    # Some linkers leave the slots empty, and write the addresses only into the relocations.
    if not all(slots.values()) and dt.DT_RELA in tags:
        left, named = len(slots), {}
        for place, info, addend in _relocations(reader, header, dynamic):
            if place in slots:
                slots[place] = addend
                if index := info >> (32 if width == 8 else 8):
                    named[place] = index
                if not (left := left - 1):
                    break
        if named:
            symbols = table().symbols(reader, list(named.values()))
            slots.update(zip(named, (symbol.address for symbol in symbols), strict=True))
    return tuple(filter(None, [tags.get(_DT_INIT), *slots.values()]))


def _relocations(reader: Reader, header: Header, dynamic: dt.Dynamic) -> Iterator[tuple[int, int, int]]:
    """The entries of `DT_RELA`, read in parts, since those for initialisers tend to come early."""
    entry = Struct(header.order + 3 * header.word)
    start, size = dynamic.tags[dt.DT_RELA], dynamic.tags.get(dt.DT_RELASZ, 0)
    size, step = size - size % entry.size, entry.size * _ENTRIES_AT_ONCE
    parts = ((start + at, min(step, size - at)) for at in range(0, size, step))
    tables = (header.read_address(reader, *part, "a relocation table") for part in parts)
    return chain.from_iterable(map(entry.iter_unpack, tables))


class Functions:
    """The unwind table, which `strip` leaves, lists where functions start."""

    def __init__(self, reader: Reader, header: Header) -> None:
        self._reader, self._header = reader, header
        self._code = [s for s in header.segments if s.type == PT_LOAD and s.flags & PF_X]
        self._callees: dict[int, tuple[int, bool] | None] = {}
        self._base, data = 0, b""
        if (segment := header.segment(PT_GNU_EH_FRAME)) and 12 < segment.file_size < _LARGEST_TABLE:
            self._base = segment.address
            data = header.read_address(reader, segment.address, segment.file_size, "the unwind table")
        self._starts = header.numbers("i", data[12:] if data.startswith(_SORTED_TABLE) else b"")[::2]

    def starts_at(self, address: int) -> bool:
        after = bisect_right(self._starts, address - self._base)
        return after > 0 and self._starts[after - 1] == address - self._base

    def body(self, address: int) -> bytes:
        """The code up to the next function, or its beginning if it is long. Empty if there is no code."""
        size = _LONGEST_FUNCTION if self.starts_at(address) else _WITHOUT_TABLE
        if (after := bisect_right(self._starts, address - self._base)) < len(self._starts):
            size = min(size, self._base + self._starts[after] - address)
        return self._read(address, max(size, 0))

    def calls(self, address: int, body: bytes, *, slots: bool = True) -> Iterator[tuple[int, int, bool]]:
        """On x86-64, what looks like a call: its offset, where it leads, and whether that is a slot.

        Without `slots`, those that lead to one may be left out, which saves a read for each.
        """
        for branch in BRANCH.finditer(body):
            to = address + branch.end(2) + int.from_bytes(branch[2], "little", signed=True)
            if not (slots or self.starts_at(to)):
                continue
            if len(branch[1]) == 2:
                yield branch.start(), to, True
            elif callee := self._callee(to):
                yield branch.start(), *callee

    def _callee(self, address: int) -> tuple[int, bool] | None:
        """The slot behind the stub at this address, or else the function there; and whether it is a slot."""
        if address not in self._callees:
            if stub := STUB.match(self._read(address, 16)):
                slot = address + stub.end() + int.from_bytes(stub[1], "little", signed=True)
                self._callees[address] = slot, True
            else:
                self._callees[address] = (address, False) if self.starts_at(address) else None
        return self._callees[address]

    def _read(self, address: int, size: int) -> bytes:
        for segment in self._code:
            if 0 <= (offset := address - segment.address) < segment.file_size:
                return self._reader.read(segment.offset + offset, min(size, segment.file_size - offset))
        return b""
