"""The dynamic section and its string table, found through the program headers as the loader finds them."""

from __future__ import annotations

import os
from collections.abc import Collection, Iterator, Mapping, Sequence
from itertools import compress, repeat
from struct import Struct, unpack
from typing import NamedTuple

from ..lazy import dataclass
from .header import PT_DYNAMIC, ElfError, Header, Reader

DT_NEEDED, DT_PLTRELSZ, DT_HASH, DT_STRTAB, DT_SYMTAB, DT_RELA, DT_RELASZ = 1, 2, 4, 5, 6, 7, 8
DT_STRSZ, DT_SONAME, DT_RPATH, DT_SYMBOLIC, DT_REL, DT_RELSZ, DT_PLTREL = 10, 14, 15, 16, 17, 18, 20
DT_DEBUG, DT_JMPREL, DT_BIND_NOW, DT_RUNPATH, DT_FLAGS = 21, 23, 24, 29, 30
DT_RELR = 36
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


# Symbol versions: those that a file defines, and those that it needs from others.

HIDDEN = 0x8000
INDEX = 0x7FFF
_BASE, _WEAK = 1, 2
_DEFINITION, _FILE, _NEED = (
    {o: Struct(o + fields) for o in "<>"} for fields in ("2xHH6xII", "4xIII", "4xHHII")
)


class VersionNeed(NamedTuple):
    library: str
    version: str
    weak: bool


@dataclass(frozen=True, slots=True)
class Versions:
    defined: tuple[str, ...]
    """In the file's order, which is mostly oldest first. The file's own name is not among them."""
    needed: tuple[VersionNeed, ...]
    names: Mapping[int, str]
    """By the index that symbols carry."""
    libraries: Mapping[int, str]
    """For the index of a needed version, the library that had it at link time."""
    base: str | None = None
    """The first definition, which names the file. None if there are no definitions at all."""


NO_VERSIONS = Versions((), (), {}, {})


def read_versions(reader: Reader, header: Header, dynamic: Dynamic) -> Versions:
    # All records are read before any name, since each lot lies together and then takes one system call.
    definitions, needs = _definitions(reader, header, dynamic), _needs(reader, header, dynamic)
    offsets = {*(name for _, _, name in definitions), *(at for need in needs for at in need[2:])}
    text = {offset: dynamic.string(reader, offset) for offset in sorted(offsets)}
    base = next((text[name] for flags, _, name in definitions if flags & _BASE), None)
    names = {index & INDEX: text[name] for flags, index, name in definitions if not flags & _BASE}
    defined = tuple(names.values())
    names.update({index & INDEX: text[name] for _, index, name, _ in needs})
    libraries = {index & INDEX: text[file] for _, index, _, file in needs}
    needed = tuple(
        [VersionNeed(text[file], text[name], bool(flags & _WEAK)) for flags, _, name, file in needs]
    )
    return Versions(defined, needed, names, libraries, base)


def _definitions(reader: Reader, header: Header, dynamic: Dynamic) -> list[tuple[int, int, int]]:
    """The flags, index and name offset of each version that the file defines."""
    if DT_VERDEF not in dynamic.tags:
        return []
    start, _ = header.extent(reader, dynamic.tags[DT_VERDEF], "the table of version definitions")
    return [
        (flags, index, unpack(header.order + "I", reader.read(at + first, 4, "a version"))[0])
        for at, (flags, index, first, _) in _chain(reader, start, _DEFINITION[header.order])
    ]


def _needs(reader: Reader, header: Header, dynamic: Dynamic) -> list[tuple[int, int, int, int]]:
    """The flags, index, name offset and library offset of each version that the file needs."""
    if DT_VERNEED not in dynamic.tags:
        return []
    start, _ = header.extent(reader, dynamic.tags[DT_VERNEED], "the table of needed versions")
    needs: list[tuple[int, int, int, int]] = []
    for at, (file, first, _) in _chain(reader, start, _FILE[header.order]):
        versions = _chain(reader, at + first, _NEED[header.order])
        needs += [(flags, index, name, file) for _, (flags, index, name, _) in versions]
        if len(needs) > INDEX:
            raise reader.error("damaged: too many symbol versions")
    return needs


def _chain(reader: Reader, at: int, layout: Struct) -> list[tuple[int, tuple[int, ...]]]:
    """The offset and fields of each record in a list, whose last field is the distance to the next."""
    # The loader ignores the counts of these records, and so do we.
    size, records = layout.size, list[tuple[int, tuple[int, ...]]]()
    while len(records) < INDEX:
        record = layout.unpack(reader.read(at, size, "a version"))
        records.append((at, record))
        if not record[-1]:
            return records
        at += record[-1]
    raise reader.error("damaged: too many symbol versions")


# Which symbols the dynamic relocations name. Only these are looked up, and so can be captured.


class Kinds(NamedTuple):
    """Relocation type numbers, from each architecture's ABI (glibc's elf.h)."""

    copy: int = -1
    jump_slot: int = -1
    static_tls: tuple[int, ...] = ()
    tls_descriptor: int = -1


_KINDS = {
    "x86_64": Kinds(5, 7, (18,), 36),
    "x32": Kinds(5, 7, (18,), 36),
    "i386": Kinds(5, 7, (14, 37), 41),
    "aarch64": Kinds(1024, 1026, (1030,), 1031),
    "arm": Kinds(20, 22, (19,), 13),
    "ppc64": Kinds(19, 21, (73,)),
    "ppc64le": Kinds(19, 21, (73,)),
    "s390x": Kinds(9, 11, (56,)),
    "riscv64": Kinds(4, 5, (11,), 12),
    "loongarch64": Kinds(4, 5, (11,), 14),
}


def kinds_of(header: Header) -> Kinds:
    return _KINDS.get(header.machine, Kinds())


def read_relocations(reader: Reader, header: Header, dynamic: Dynamic) -> set[tuple[int, int]]:
    """The distinct pairs of symbol index and relocation type."""
    shift = 32 if header.bits == 64 else 8
    mask, infos = (1 << shift) - 1, set[int]()
    for address, size, words in _relocation_tables(header, dynamic):
        data = header.read_address(reader, address, size, "a relocation table")
        infos.update(header.numbers(header.word, data)[1::words])
    return {(info >> shift, info & mask) for info in infos}


def read_relocations_of(
    reader: Reader, header: Header, dynamic: Dynamic, kinds: Collection[int]
) -> list[tuple[int, int]]:
    """Those of `read_relocations` that have one of these types, sorted, at a fraction of the cost."""
    shift, width = 32 if header.bits == 64 else 8, header.bits // 8
    mask, infos = (1 << shift) - 1, set[int]()
    # The last byte of the type rules out nearly all, and a whole column of them is sifted at once.
    last_byte, likely = width if header.order == "<" else 2 * width - 1, bytearray(256)
    for kind in kinds:
        likely[kind & 0xFF] = 1
    for address, size, words in _relocation_tables(header, dynamic):
        data = header.read_address(reader, address, size, "a relocation table")
        if flags := data[last_byte :: words * width].translate(likely).rstrip(b"\0"):
            infos.update(compress(header.numbers(header.word, data)[1::words], flags))
    return sorted((info >> shift, info & mask) for info in infos if info & mask in kinds)


def read_slots(reader: Reader, header: Header, dynamic: Dynamic, symbol: int) -> Iterator[int]:
    """The addresses at which the loader writes that of the symbol with this index."""
    shift = 32 if header.bits == 64 else 8
    for address, size, words in _relocation_tables(header, dynamic):
        numbers = header.numbers(
            header.word, header.read_address(reader, address, size, "a relocation table")
        )
        pairs = zip(numbers[::words], numbers[1::words], strict=False)
        yield from (slot for slot, info in pairs if info >> shift == symbol)


def _relocation_tables(header: Header, dynamic: Dynamic) -> Iterator[tuple[int, int, int]]:
    tags = dynamic.tags
    for table, size, relative, words in (
        (DT_RELA, DT_RELASZ, DT_RELACOUNT, 3),
        (DT_REL, DT_RELSZ, DT_RELCOUNT, 2),
    ):
        if table in tags:
            # The relative ones come first, name no symbol, and are most of the table.
            skipped = min(tags.get(relative, 0) * words * header.bits // 8, tags.get(size, 0))
            yield tags[table] + skipped, tags.get(size, 0) - skipped, words
    if DT_JMPREL in tags:
        yield tags[DT_JMPREL], tags.get(DT_PLTRELSZ, 0), 2 if tags.get(DT_PLTREL) == DT_REL else 3
