"""The dynamic symbols of one file: its hash table, its symbol table, and lookups by name."""

from __future__ import annotations

import functools
import os
from array import array
from collections.abc import Iterable, Iterator, Mapping, Sequence, Set
from functools import cached_property
from itertools import compress, filterfalse, repeat
from struct import unpack
from typing import NamedTuple

from . import dynamic as dt
from .dynamic import HIDDEN, INDEX, Dynamic, Versions, decode_names, read_relocations
from .header import Header, Reader

# The hash tables, which give the number of symbols, and find one without decoding the others' names.

_HASH = "the hash table"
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
        at, _ = header.extent(reader, address, _HASH)
        buckets, self.first, words, self._shift = unpack(header.order + "4I", reader.read(at, 16, _HASH))
        self._bits, size = header.bits, words * header.bits // 8
        self._bloom = header.numbers(header.word, reader.read(at + 16, size, _HASH))
        at += 16 + size
        self.buckets = header.numbers("I", reader.read(at, 4 * buckets, _HASH))
        self.chain_at = at + 4 * buckets
        self.count = self._count(reader, header)
        """Of all symbols. Zero for a table with none in it, whose other fields are then arbitrary."""

    def candidates(self, names: Iterable[str]) -> list[str]:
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
            for word in header.numbers("I", reader.read(at, max(4, min(64, reader.size - at)), _HASH)):
                last, at = last + 1, at + 4
                if word & 1:
                    return last
        raise reader.error("damaged: the hash table has no end")


def count_without_gnu_hash(reader: Reader, header: Header, dynamic: Dynamic) -> int:
    """The number of dynamic symbols, from a hash table or else the relocations, since no tag states it."""
    if dt.DT_HASH in dynamic.tags:
        code, size = ("Q", 16) if header.machine == "s390x" else ("I", 8)
        return header.numbers(code, header.read_address(reader, dynamic.tags[dt.DT_HASH], size, _HASH))[1]
    return max((index for index, _ in read_relocations(reader, header, dynamic)), default=0) + 1


# The dynamic symbol table, held as columns so that whole tables are sifted without an object a symbol.

_BINDINGS = {0: "local", 1: "global", 2: "weak", 10: "unique"}
_KINDS = {0: "notype", 1: "object", 2: "function", 5: "object", 6: "tls", 10: "ifunc"}
_VISIBILITIES = ("default", "internal", "hidden", "protected")
_SHN_ABS, _STT_TLS, _STB_GLOBAL = 0xFFF1, 6, 1
# Which st_info and st_other values let a definition count (elf/dl-lookup.c).
_COUNTS = tuple(info >> 4 in (1, 2, 10) and info & 15 in _KINDS for info in range(256))
_UNIQUE = bytes(_BINDINGS.get(info >> 4) == "unique" for info in range(256))
_IS_ZERO = b"\1" + bytes(255)
_VISIBLE = tuple(other & 3 in (0, 3) for other in range(256))


class Symbol(NamedTuple):
    name: str
    version: str | None = None
    defined: bool = True
    binding: str = "global"
    """global, weak, unique or local."""
    kind: str = "function"
    """function, ifunc, object, tls or notype."""
    visibility: str = "default"
    default: bool = True
    """False for `name@version`, which only a reference to that version, or an unversioned one, can reach."""
    library: str | None = None
    """For a versioned reference, the library that had the version at link time."""
    address: int = 0
    size: int = 0

    @property
    def weak(self) -> bool:
        return self.binding == "weak"


class Reference(NamedTuple):
    """A symbol that a file looks up when it is loaded. The file may define it as well."""

    symbol: Symbol
    call: bool
    """Only called, through the PLT: under lazy binding it is not looked up before the first call."""
    copy: bool
    """A program's own copy of a library's variable, so the lookup skips the program."""


class Table:
    """The columns of the symbol table, without the names."""

    def __init__(self, reader: Reader, header: Header, dynamic: Dynamic, versions: Versions) -> None:
        self._header, self._dynamic, self._versions = header, dynamic, versions
        tags, wide = dynamic.tags, header.bits == 64
        has_gnu_hash = dt.DT_SYMTAB in tags and dt.DT_GNU_HASH in tags
        self.gnu_hash = GnuHash(reader, header, tags[dt.DT_GNU_HASH]) if has_gnu_hash else None
        count = self.gnu_hash.count if self.gnu_hash else 0
        if dt.DT_SYMTAB in tags and not count:
            count = count_without_gnu_hash(reader, header, dynamic)
        self.count, size = count, 24 if wide else 16
        data = header.read_address(reader, tags.get(dt.DT_SYMTAB, 0), count * size, "the symbol table")
        self._data, self._row = data, size
        self._strings: bytes | None = None
        self._undefined: Sequence[int] | None = None
        section_at = 6 if wide else 14
        self._low_byte = section_at if header.order == "<" else section_at + 1
        self._offsets = header.column("I", data, 0, size)
        self._sections = header.column("H", data, section_at, size)
        self._infos = header.column("B", data, 4 if wide else 12, size)
        self._others = header.column("B", data, 5 if wide else 13, size)
        self._addresses = header.column(header.word, data, 8 if wide else 4, size)
        self._sizes = header.column(header.word, data, 16 if wide else 8, size)
        self.marks: Sequence[int]
        if dt.DT_VERSYM in tags and versions.names:
            marks = header.read_address(reader, tags[dt.DT_VERSYM], count * 2, "the table of symbol versions")
            self.marks = header.column("H", marks, 0, 2)
        else:
            self.marks = b"\1" * count

    def undefined(self) -> Sequence[int]:
        if self._undefined is None:
            # One byte of the section number rules out nearly all that are defined.
            flags = self._data[self._low_byte :: self._row].translate(_IS_ZERO).rstrip(b"\0")
            found = filterfalse(self._sections.__getitem__, compress(range(self.count), flags))
            self._undefined = array("I", found)[1:]
        return self._undefined

    def required(self) -> list[int]:
        """The undefined symbols that are not weak."""
        infos = self._infos
        return [index for index in self.undefined() if infos[index] >> 4 == _STB_GLOBAL]

    def unique(self) -> list[int]:
        return list(compress(range(self.count), bytes(self._infos).translate(_UNIQUE)))

    def unversioned(self, indices: Iterable[int]) -> list[int]:
        """Those of the entries that are not local and have no version."""
        marks, infos, versions = self.marks, self._infos, self._versions.names
        return [index for index in indices if marks[index] & INDEX not in versions and _COUNTS[infos[index]]]

    def exported(self) -> list[int]:
        """The definitions that a lookup can find."""
        if self.gnu_hash:
            return list(filter(self._counts, range(self.gnu_hash.first, self.gnu_hash.count)))
        return list(filter(self._counts, range(self.count))) if dt.DT_HASH in self._dynamic.tags else []

    def defines(self, index: int, strings: bytes, name: bytes) -> bool:
        """Whether this entry is a definition of the name, given with its final zero."""
        return strings.startswith(name, self._offsets[index]) and self._counts(index)

    def _counts(self, index: int) -> bool:
        section, info = self._sections[index], self._infos[index]
        placed = section and (self._addresses[index] or section == _SHN_ABS or info & 15 == _STT_TLS)
        return bool(placed) and _COUNTS[info] and _VISIBLE[self._others[index]]

    def read_chain(self, reader: Reader) -> Sequence[int]:
        table = self.gnu_hash
        size = 4 * (table.count - table.first) if table and table.count else 0
        return self._header.column("I", reader.read(table.chain_at, size) if table and size else b"", 0, 4)

    def name_offsets(self, indices: Iterable[int]) -> list[int]:
        return [*map(self._offsets.__getitem__, indices)]

    def names(self, reader: Reader, indices: Sequence[int]) -> list[str]:
        if not indices:
            return []
        if max(indices) >= self.count:
            raise reader.error("damaged: a relocation names a symbol beyond the symbol table")
        return decode_names(reader.path, self.strings(reader), self.name_offsets(indices))

    def starting(self, reader: Reader, indices: Sequence[int], starts: Iterable[str]) -> list[int]:
        """Those of the entries whose names begin in one of these ways. No name is decoded."""
        prefixes, offsets = repeat(tuple(map(os.fsencode, starts))), map(self._offsets.__getitem__, indices)
        return list(compress(indices, map(self.strings(reader).startswith, prefixes, offsets)))

    def strings(self, reader: Reader, *, keep: bool = False) -> bytes:
        """The string table. It is large, and so is read anew each time until a caller has it kept."""
        strings = self._strings or self._dynamic.read_strings(reader)
        if keep:
            self._strings = strings
        return strings

    def by_mark(self, indices: Iterable[int], names: Iterable[str]) -> dict[int, list[str]]:
        """Names by their entry in the version table."""
        groups: dict[int, list[str]] = {}
        for mark, name in zip(map(self.marks.__getitem__, indices), names, strict=True):
            try:
                groups[mark].append(name)
            except KeyError:
                groups[mark] = [name]
        return groups

    def symbols(self, reader: Reader, indices: Sequence[int]) -> list[Symbol]:
        return list(map(self.symbol, indices, self.names(reader, indices)))

    def symbol(self, index: int, name: str) -> Symbol:
        info, mark = self._infos[index], self.marks[index]
        return Symbol(
            name,
            self._versions.names.get(mark & INDEX),
            bool(self._sections[index]),
            _BINDINGS.get(info >> 4, "local"),
            _KINDS.get(info & 15, "notype"),
            _VISIBILITIES[self._others[index] & 3],
            not mark & HIDDEN,
            self._versions.libraries.get(mark & INDEX),
            self._addresses[index],
            self._sizes[index],
        )


# The definitions that a lookup can find in one file (elf/dl-lookup.c).

# Linkers keep chains to a few entries. A file with longer ones is served faster by decoding it.
_LONGEST_CHAIN = 64
# The modules of one host ask each of its libraries for the same names. Memory bounds how many are noted.
_MOST_ABSENT = 2048


class Exports(Mapping[str, tuple[Symbol, ...]]):
    """Each exported name with its definitions, one for each version.

    A name is looked up in the file's hash table, as the loader does it. Only listing them decodes them all.
    """

    def __init__(self, reader: Reader, table: Table, versions: Versions) -> None:
        self._path, self._table, self._version_names = reader.path, table, versions.names
        self._strings = table.strings(reader, keep=True)
        self._hash = table.gnu_hash if table.gnu_hash and table.gnu_hash.count else None
        self._chain = table.read_chain(reader)
        self._supplied: dict[str | None, set[str]] = {}
        self._absent: set[str] = set()

    def __getitem__(self, name: str) -> tuple[Symbol, ...]:
        if not (indices := self._indices(name)):
            raise KeyError(name)
        return tuple([self._table.symbol(index, name) for index in indices])

    def __contains__(self, name: object) -> bool:
        return isinstance(name, str) and bool(self._indices(name))

    def __iter__(self) -> Iterator[str]:
        return iter(self._decoded)

    def __len__(self) -> int:
        return len(self._decoded)

    def find(self, name: str, version: str | None = None, *, newest: bool = False) -> Symbol | None:
        """The definition that a reference would take from this file. `newest` asks as `dlsym` does."""
        indices = self._indices(name)
        index = self._match(indices, version, 2 if newest else 3) if indices else None
        return None if index is None else self._table.symbol(index, name)

    def among(self, names: Iterable[str]) -> set[str]:
        """Those of the names that it has, in any version. It decodes none of its own."""
        return set(filter(self._indices, self._hash.candidates(names) if self._hash else names))

    def known(self, version: str | None) -> Set[str]:
        """The names that `lacking` has found here so far."""
        return self._supplied.get(version, frozenset())

    def lacking(self, names: Iterable[str], version: str | None, *, expected: bool = False) -> set[str]:
        """Those of the names that this file does not define. Answers are cached.

        `expected` says that it most likely has them all, so that no time goes into ruling names out.
        """
        supplied = self._supplied.setdefault(version, set())
        if left := set(names) - supplied:
            for name in list(left) if expected else self._candidates(left):
                if (indices := self._indices(name)) and self._match(indices, version, 3) is not None:
                    supplied.add(name)
                    left.remove(name)
        return left

    def _candidates(self, names: set[str]) -> list[str]:
        if (table := self._hash) is None:
            return list(names)
        unknown = names - self._absent
        passed = table.candidates(unknown)
        if len(self._absent) < _MOST_ABSENT:
            self._absent |= unknown.difference(passed)
        return passed

    def _indices(self, name: str) -> Sequence[int]:
        if (table := self._hash) is None:
            return self._decoded.get(name, ())
        value, encoded = hashed(name)
        index = table.buckets[value % len(table.buckets)]
        if not index or index < table.first:
            return ()
        found, value, at = [], value | 1, index - table.first
        for word in self._chain[at : at + _LONGEST_CHAIN]:
            if word | 1 == value and self._table.defines(index, self._strings, encoded):
                found.append(index)
            if word & 1:
                return found
            index += 1
        return self._decoded.get(name, ())

    @cached_property
    def _decoded(self) -> dict[str, tuple[int, ...]]:
        indices = self._table.exported()
        names = decode_names(self._path, self._strings, self._table.name_offsets(indices))
        found: dict[str, tuple[int, ...]] = dict(zip(names, zip(indices), strict=True))
        if len(found) < len(names):
            versions: dict[str, list[int]] = {}
            for name, index in zip(names, indices, strict=True):
                if found[name][0] != index:
                    versions.setdefault(name, []).append(index)
            found.update({name: (*earlier, *found[name]) for name, earlier in versions.items()})
        self._hash = None
        return found

    def _match(self, indices: Sequence[int], version: str | None, first_versioned: int) -> int | None:
        """The definition that suits the reference, by the rules of glibc's `check_match`."""
        defaults = []
        for index in indices:
            mark = self._table.marks[index]
            if version is not None:
                own = self._version_names.get(mark & INDEX)
                if own == version or (own is None and not mark & HIDDEN):
                    return index
            elif mark & INDEX < first_versioned:
                return index
            elif not mark & HIDDEN:
                defaults.append(index)
        return defaults[0] if len(defaults) == 1 else None
