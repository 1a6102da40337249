"""The dynamic section and its string table, found through the program headers as the loader finds them."""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import repeat

from .header import PT_DYNAMIC, Header
from .source import ElfError, Reader

DT_NEEDED, DT_PLTRELSZ, DT_HASH, DT_STRTAB, DT_SYMTAB, DT_RELA, DT_RELASZ = 1, 2, 4, 5, 6, 7, 8
DT_STRSZ, DT_SONAME, DT_RPATH, DT_SYMBOLIC, DT_REL, DT_RELSZ, DT_PLTREL = 10, 14, 15, 16, 17, 18, 20
DT_DEBUG, DT_JMPREL, DT_BIND_NOW, DT_RUNPATH, DT_FLAGS = 21, 23, 24, 29, 30
DT_GNU_HASH, DT_VERSYM, DT_RELACOUNT, DT_RELCOUNT = 0x6FFFFEF5, 0x6FFFFFF0, 0x6FFFFFF9, 0x6FFFFFFA
DT_FLAGS_1, DT_VERDEF, DT_VERNEED = 0x6FFFFFFB, 0x6FFFFFFC, 0x6FFFFFFE
DT_AUXILIARY, DT_FILTER = 0x7FFFFFFD, 0x7FFFFFFF

_FLAGS = (
    (DT_FLAGS, 0x2, "symbolic"),
    (DT_FLAGS, 0x8, "now"),
    (DT_FLAGS, 0x10, "static-tls"),
    (DT_FLAGS_1, 0x1, "now"),
    (DT_FLAGS_1, 0x8, "nodelete"),
    (DT_FLAGS_1, 0x40, "noopen"),
    (DT_FLAGS_1, 0x800, "nodeflib"),
    (DT_FLAGS_1, 0x8000000, "pie"),
)
_FLAG_TAGS = ((DT_SYMBOLIC, "symbolic"), (DT_BIND_NOW, "now"))
# Linkers merge a name into the tail of a longer one, so names can outweigh their table, but not by this much.
_MOST_OVERLAP = 64
_BATCH = 1024
_LARGEST_SECTION = 1 << 20


@dataclass(frozen=True, slots=True)
class Dynamic:
    tags: Mapping[int, int]
    """The last value of each tag."""
    libraries: tuple[tuple[int, int], ...] = ()
    """The entries that name another library, in order."""
    strings_at: int = 0
    strings_size: int = 0

    def flags(self) -> frozenset[str]:
        named = [name for tag, bit, name in _FLAGS if self.tags.get(tag, 0) & bit]
        return frozenset(named + [name for tag, name in _FLAG_TAGS if tag in self.tags])

    def string(self, reader: Reader, offset: int) -> str:
        """One string, without reading a table that may hold megabytes."""
        left = self.strings_size - offset
        if left <= 0 or (text := reader.string(self.strings_at + offset, left)) is None:
            raise reader.error("damaged: a name lies outside the string table")
        return text.decode() if text.isascii() else os.fsdecode(text)

    def tag_string(self, reader: Reader, tag: int) -> str | None:
        return self.string(reader, self.tags[tag]) if tag in self.tags else None

    def read_strings(self, reader: Reader) -> bytes:
        return reader.read(self.strings_at, self.strings_size, "the string table")


def decode_names(path: str, strings: bytes, offsets: Sequence[int]) -> list[str]:
    """Many strings of a table, in batches that are each checked and decoded at once."""
    names: list[str] = []
    budget = _MOST_OVERLAP * len(strings) + 4096
    for at in range(0, len(offsets), _BATCH):
        starts = offsets[at : at + _BATCH]
        ends = list(map(strings.find, repeat(0), starts))
        if -1 in ends:
            raise ElfError(path, "damaged: a symbol name lies outside the string table")
        if (budget := budget - sum(ends) + sum(starts)) < 0:
            raise ElfError(path, "damaged: the symbol names overlap")
        pieces = [strings[start:end] for start, end in zip(starts, ends, strict=True)]
        names += os.fsdecode(b"\0".join(pieces)).split("\0")
    return names


def read_dynamic(reader: Reader, header: Header) -> Dynamic | None:
    """The dynamic section, or None for a static program, an object file or separated debug information."""
    segment = header.segment(PT_DYNAMIC)
    if segment is None or not segment.file_size:
        return None
    offset, room = header.extent(reader, segment.address, "the dynamic section")
    words = header.numbers(header.word, reader.read(offset, min(segment.file_size, room, _LARGEST_SECTION)))
    kinds = words[0::2].tolist()
    entries = list(zip(kinds[: kinds.index(0)] if 0 in kinds else kinds, words[1::2], strict=False))
    tags = dict(entries)
    libraries = tuple([entry for entry in entries if entry[0] in (DT_NEEDED, DT_FILTER, DT_AUXILIARY)])
    if DT_STRTAB not in tags:
        return Dynamic(tags, libraries)
    strings_at, room = header.extent(reader, tags[DT_STRTAB], "the string table")
    return Dynamic(tags, libraries, strings_at, min(tags.get(DT_STRSZ, room), room))
