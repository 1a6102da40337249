"""The hash tables, which give the number of symbols, and find one without decoding the others' names."""

from __future__ import annotations

import functools
import os
from collections.abc import Iterable
from struct import unpack

from .dynamic import DT_GNU_HASH, DT_HASH, Dynamic
from .header import Header
from .relocations import read_relocations
from .source import Reader

_WHAT = "the hash table"
# `int` refuses longer strings of digits on newer Pythons, and is quadratic on older ones.
_MOST_DIGITS = 600
_WORD = 0xFFFFFFFF


@functools.lru_cache(1 << 17)
def hashed(name: str) -> tuple[int, bytes]:
    """The name's GNU hash, and the name as a string table holds it."""
    data = name.encode() if name.isascii() else os.fsencode(name)
    if len(data) > _MOST_DIGITS:
        return functools.reduce(lambda value, byte: (value * 33 + byte) & _WORD, data, 5381), data + b"\0"
    # The bytes are digits of base 33 that follow 5381, or "4v2". `int` reads their halves in one go each.
    halves = data.hex()
    return (16 * int("0" + halves[::2], 33) + int("4v2" + halves[1::2], 33)) & _WORD, data + b"\0"


class GnuHash:
    """`DT_GNU_HASH`. Symbols from `first` on are sorted by bucket, and `chain` has the hash of each."""

    def __init__(self, reader: Reader, header: Header, address: int) -> None:
        at, _ = header.extent(reader, address, _WHAT)
        buckets, self.first, words, self._shift = unpack(header.order + "4I", reader.read(at, 16, _WHAT))
        self._bits, size = header.bits, words * header.bits // 8
        self._bloom = header.numbers(header.word, reader.read(at + 16, size, _WHAT))
        at += 16 + size
        self.buckets = header.numbers("I", reader.read(at, 4 * buckets, _WHAT))
        self.chain_at = at + 4 * buckets
        self.count = self._count(reader, header)
        """Of all symbols. Zero for a table with none in it, whose other fields are then arbitrary."""

    def sift(self, names: Iterable[str]) -> list[str]:
        """The names that the Bloom filter lets through."""
        bloom, bits, shift, mask = self._bloom, self._bits, self._shift % 32, len(self._bloom) - 1
        return [
            name
            for name in (names if bloom else ())
            if (word := bloom[(value := hashed(name)[0]) // bits & mask]) >> value % bits & 1
            and word >> (value >> shift) % bits & 1
        ]

    def _count(self, reader: Reader, header: Header) -> int:
        last = max(self.buckets, default=0)
        if last < max(self.first, 1):
            return 0
        at = self.chain_at + 4 * (last - self.first)
        # No linker makes a chain this long, and a sparse file could be followed for hours.
        for _ in range(1 << 14):
            for word in header.numbers("I", reader.read(at, max(4, min(64, reader.size - at)), _WHAT)):
                last, at = last + 1, at + 4
                if word & 1:
                    return last
        raise reader.error("damaged: the hash table has no end")


def count_without_gnu_hash(reader: Reader, header: Header, dynamic: Dynamic) -> int:
    """The number of dynamic symbols, from a hash table or else the relocations, since no tag states it."""
    if DT_HASH in dynamic.tags:
        code, size = ("Q", 16) if header.machine == "s390x" else ("I", 8)
        return header.numbers(code, header.read_address(reader, dynamic.tags[DT_HASH], size, _WHAT))[1]
    return max((index for index, _ in read_relocations(reader, header, dynamic)), default=0) + 1


def read_gnu_hash(reader: Reader, header: Header, dynamic: Dynamic) -> GnuHash | None:
    return GnuHash(reader, header, dynamic.tags[DT_GNU_HASH]) if DT_GNU_HASH in dynamic.tags else None
