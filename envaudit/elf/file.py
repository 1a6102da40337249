"""`ElfFile`: the headers are read at once, and every table on first use."""

from __future__ import annotations

import os
from collections.abc import Collection, Container, Iterable, Iterator, Mapping, Sequence
from functools import cached_property
from typing import Literal

from . import dynamic as dt
from . import header as ph
from .code import read_initialisers
from .header import (
    NT_GNU_BUILD_ID,
    Note,
    Reader,
    Section,
    Source,
    parse_notes,
    read_sections,
    x86_level,
)
from .symbols import Exports, Reference, Symbol, Table

Kind = Literal["program", "library", "static", "object", "other"]
_CHUNK = 4 << 20
# In a larger string table, a search for a few names takes longer than a look at those that the file imports.
_QUICKLY_SEARCHED = 1 << 18
_NO_DYNAMIC = dt.Dynamic({})
# Where a file with no PT_GNU_STACK is taken to want an executable stack (DEFAULT_STACK_PERMS in glibc).
_EXECUTABLE_BY_DEFAULT = ("x86_64", "x32", "i386", "arm", "s390x")


class ElfFile:
    """One file, of either class and byte order. Anything wrong with it raises `ElfError`, now or on use.

    `path` names it in messages and results; `host_path` is where to open it, if that differs.
    """

    def __init__(self, path: str, host_path: str | None = None) -> None:
        self.path = path
        self.source = Source(path, host_path or path)
        with self.source.open() as reader:
            self.header = header = ph.read_header(reader)
            ph.check_complete(reader, header)
            self.interpreter = _interpreter(reader, header)
            self._note_areas = ph.nearby_notes(reader, header)
            self._dynamic = dynamic = dt.read_dynamic(reader, header) or _NO_DYNAMIC
            libraries = [(tag, dynamic.string(reader, at)) for tag, at in dynamic.libraries]
            self.soname = dynamic.tag_string(reader, dt.DT_SONAME)
            rpath, runpath = (dynamic.tag_string(reader, tag) for tag in (dt.DT_RPATH, dt.DT_RUNPATH))
            self._versions = dt.read_versions(reader, header, dynamic) if dynamic.tags else dt.NO_VERSIONS
        self._symbols: Table | None = None
        self._sections: dict[str, Section | None] = {}
        self.bits = header.bits
        self.machine = header.machine
        """As `uname -m` has it: x86_64, i386, aarch64, ppc64le; also amdgpu and cuda."""
        self.size = self.source.size
        self.needed = tuple([name for tag, name in libraries if tag == dt.DT_NEEDED])
        self.filters = tuple([(name, tag == dt.DT_FILTER) for tag, name in libraries if tag != dt.DT_NEEDED])
        """The libraries that supply symbols in this one's place, and whether each must exist."""
        self.has_runpath = runpath is not None
        self.runpath = tuple(runpath.split(":")) if runpath else ()
        self.rpath = tuple(rpath.split(":")) if rpath and runpath is None else ()
        """Empty beside a RUNPATH, since the loader then discards it."""
        self.flags = dynamic.flags()
        """Any of: symbolic, now, static-tls, nodelete, noopen, nodeflib, pie."""

    def __repr__(self) -> str:
        return f"ElfFile({self.path!r})"

    @property
    def kind(self) -> Kind:
        """A "static" program needs no loader. "other" covers core files and separated debug information."""
        if self.header.type not in (ph.ET_EXEC, ph.ET_DYN):
            return "object" if self.header.type == ph.ET_REL else "other"
        dynamic = self._dynamic is not _NO_DYNAMIC
        if not dynamic and self.header.segment(ph.PT_DYNAMIC):
            return "other"
        # Older linkers set no PIE flag. libc has an interpreter too, but only programs have DT_DEBUG.
        old_pie = self.interpreter and dt.DT_DEBUG in self._dynamic.tags
        if self.header.type == ph.ET_EXEC or "pie" in self.flags or old_pie:
            return "program" if self.interpreter and dynamic else "static"
        return "library" if dynamic else "other"

    @property
    def wants_executable_stack(self) -> bool:
        stack = self.header.segment(ph.PT_GNU_STACK)
        return bool(stack.flags & ph.PF_X) if stack else self.machine in _EXECUTABLE_BY_DEFAULT

    @property
    def packs_relocations(self) -> bool:
        """Whether it has a `DT_RELR` table."""
        return dt.DT_RELR in self._dynamic.tags

    @cached_property
    def tls(self) -> ph.Segment | None:
        """Its block of thread-local variables."""
        segment = self.header.segment(ph.PT_TLS)
        return segment if segment and segment.memory_size else None

    # Versions and symbols

    @property
    def versions_defined(self) -> tuple[str, ...]:
        return self._versions.defined

    @property
    def versions_needed(self) -> tuple[dt.VersionNeed, ...]:
        return self._versions.needed

    @cached_property
    def version_names(self) -> frozenset[str]:
        """What a needed version is checked against: the versions defined, and the file's own name."""
        base = self._versions.base
        return frozenset(self._versions.defined) | ({base} if base is not None else set())

    @cached_property
    def exports(self) -> Exports:
        """A mapping from each name that a lookup can find here to its definitions."""
        with self.source.open() as reader:
            return Exports(reader, self._table(reader), self._versions)

    @cached_property
    def unique_names(self) -> frozenset[str]:
        """Its symbols of which a process holds one copy, whatever the scopes (`STB_GNU_UNIQUE`)."""
        with self.source.open() as reader:
            table = self._table(reader)
            return frozenset(table.names(reader, table.unique()))

    def defines(self, name: str, version: str | None = None) -> bool:
        """Whether it exports the name: in any version, or so that a reference to `version` would take it."""
        return name in self.exports if version is None else self.exports.find(name, version) is not None

    @cached_property
    def imports(self) -> Mapping[str, Symbol]:
        """Its undefined symbols by name, weak ones included."""
        with self.source.open() as reader:
            table = self._table(reader)
            return {symbol.name: symbol for symbol in table.symbols(reader, table.undefined())}

    def imported_names(self) -> set[str]:
        """The keys of `imports`, at a fraction of the cost."""
        with self.source.open() as reader:
            table = self._table(reader)
            return set(table.names(reader, table.undefined()))

    def required_names(self) -> list[tuple[str | None, str | None, Sequence[str]]]:
        """The names that other files must supply, in groups: version, its library at link time, names."""
        with self.source.open() as reader:
            table = self._table(reader)
            indices = table.required()
            indices += self._copied_indices
            groups = table.by_mark(indices, table.names(reader, indices))
        names, libraries = self._versions.names, self._versions.libraries
        return [
            (names.get(mark & dt.INDEX), libraries.get(mark & dt.INDEX), group)
            for mark, group in groups.items()
        ]

    @cached_property
    def copied(self) -> tuple[Symbol, ...]:
        """The libraries' variables of which a program holds its own copy."""
        if not self._copied_indices:
            return ()
        with self.source.open() as reader:
            return tuple(self._table(reader).symbols(reader, self._copied_indices))

    @cached_property
    def _copied_indices(self) -> list[int]:
        if self.kind != "program":
            return []
        copy = dt.kinds_of(self.header).copy
        with self.source.open() as reader:
            copies = dt.read_relocations_of(reader, self.header, self._dynamic, [copy])
        return [index for index, _ in copies if index]

    @cached_property
    def references(self) -> tuple[Reference, ...]:
        """The symbols that its relocations name, its own included."""
        return self.references_to(None)

    def references_to(self, names: Container[str] | None) -> tuple[Reference, ...]:
        """Those of `references` that have one of these names, at a fraction of the cost."""
        kinds = dt.kinds_of(self.header)
        with self.source.open() as reader:
            relocations, table = self._relocations(reader), self._table(reader)
            indices = sorted({index for index, _ in relocations if index})
            named = zip(indices, table.names(reader, indices), strict=True)
        not_only_called = {index for index, kind in relocations if kind != kinds.jump_slot}
        found = []
        for index, name in named:
            if (names is None or name in names) and (symbol := table.symbol(index, name)).binding != "local":
                copy = (index, kinds.copy) in relocations
                found.append(Reference(symbol, index not in not_only_called, copy))
        return tuple(found)

    def unversioned_references(self, prefixes: Collection[str] = ("",)) -> list[str]:
        """The names of those `references` that ask for no version, and have one of these prefixes."""
        with self.source.open() as reader:
            table = self._table(reader)
            indices = table.unversioned(table.starting(reader, range(1, table.count), prefixes))
            referenced = {index for index, _ in self._relocations(reader)} if indices else set()
            return table.names(reader, [index for index in indices if index in referenced])

    @cached_property
    def referenced(self) -> Mapping[str, Reference]:
        """`references` by name."""
        return {reference.symbol.name: reference for reference in self.references}

    def mentioned(self, words: Iterable[str]) -> frozenset[str]:
        """Those of the names that end a string in the string table: a quick filter that parses no symbols."""
        with self.source.open() as reader:
            names = self._dynamic.read_strings(reader)
        return frozenset(word for word in words if f"{word}\0".encode() in names)

    def exported_among(self, names: Iterable[str]) -> set[str]:
        """Those of the names that it defines. It keeps no tables for a file that does not mention them."""
        if "exports" not in vars(self):
            names = self.mentioned(names)
        return self.exports.among(names) if names else set()

    def imported_among(self, names: Iterable[str]) -> set[str]:
        """Those of the names that it imports."""
        if self._dynamic.strings_size < _QUICKLY_SEARCHED and not (names := self.mentioned(names)):
            return set()
        with self.source.open() as reader:
            table = self._table(reader)
            whole = (f"{name}\0" for name in names)
            return set(table.names(reader, table.starting(reader, table.undefined(), whole)))

    @cached_property
    def initialisers(self) -> tuple[int, ...]:
        """The addresses of the functions that the loader calls, in order."""
        with self.source.open() as reader:
            return read_initialisers(reader, self.header, self._dynamic, lambda: self._table(reader))

    def slots(self, name: str) -> frozenset[int]:
        """The addresses through which its code reaches an imported symbol."""
        with self.source.open() as reader:
            table = self._table(reader)
            indices = table.undefined()
            named = (i for i, own in zip(indices, table.names(reader, indices), strict=True) if own == name)
            return frozenset(at for i in named for at in dt.read_slots(reader, self.header, self._dynamic, i))

    @cached_property
    def static_tls_uses(self) -> tuple[tuple[Symbol | None, bool], ...]:
        """The thread-local variables that it wants at a fixed offset (None for a private one of its own),
        each with whether it cannot do without: a TLS descriptor takes static space only if there is some."""
        kinds = dt.kinds_of(self.header)
        with self.source.open() as reader:
            wanted = (*kinds.static_tls, kinds.tls_descriptor)
            uses = dt.read_relocations_of(reader, self.header, self._dynamic, wanted)
            if not uses:
                return ()
            symbols = self._table(reader).symbols(reader, [index for index, _ in uses])
        pairs = zip(symbols, uses, strict=True)
        return tuple(
            [(None if s.binding == "local" else s, kind in kinds.static_tls) for s, (_, kind) in pairs]
        )

    # Notes, sections and raw bytes

    @cached_property
    def notes(self) -> tuple[Note, ...]:
        """Those in the program headers, or for a file with no segments, those in its sections."""
        if (areas := self._note_areas) is None:
            with self.source.open() as reader:
                areas = ph.read_note_areas(reader, self.header)
        return tuple([note for data, align in areas for note in parse_notes(data, self.header.order, align)])

    @property
    def build_id(self) -> str | None:
        return next((n.data.hex() for n in self.notes if (n.owner, n.type) == ("GNU", NT_GNU_BUILD_ID)), None)

    @cached_property
    def x86_level(self) -> int:
        """The x86-64 level that it says it needs, from 1 (baseline) to 4. Zero if it does not say."""
        is_x86 = self.machine in ("x86_64", "x32", "i386")
        return x86_level(self.notes, self.bits) if is_x86 and ph.may_state_x86_level(self._note_areas) else 0

    @cached_property
    def sections(self) -> tuple[Section, ...]:
        with self.source.open() as reader:
            return read_sections(reader, self.header)

    def section(self, name: str) -> Section | None:
        if name not in self._sections:
            with self.source.open() as reader:
                self._sections[name] = next(iter(read_sections(reader, self.header, name)), None)
        return self._sections[name]

    def read(self, offset: int, size: int) -> bytes:
        with self.source.open() as reader:
            return reader.read(offset, size)

    def read_address(self, address: int, size: int) -> bytes:
        """The bytes at a virtual address, as they are in the file: before relocation."""
        with self.source.open() as reader:
            return self.header.read_address(reader, address, size, f"the address {address:#x}")

    def contains(self, needle: bytes) -> bool:
        """Whether its read-only data holds these bytes."""
        return any(needle in chunk for chunk in self.read_only_data(overlap=len(needle)))

    def read_only_data(self, overlap: int = 0) -> Iterator[bytes]:
        """`.rodata` in pieces that share `overlap` bytes; without that section, the read-only segments."""
        if rodata := self.section(".rodata"):
            areas = [(rodata.offset, rodata.size)]
        else:
            loads = (s for s in self.header.segments if s.type == ph.PT_LOAD and not s.flags & ph.PF_W)
            areas = [(s.offset, s.file_size) for s in loads]
        with self.source.open() as reader:
            for offset, size in areas:
                for at in range(0, size, _CHUNK):
                    yield reader.read(offset + at, min(_CHUNK + overlap, size - at))

    def _table(self, reader: Reader) -> Table:
        self._symbols = self._symbols or Table(reader, self.header, self._dynamic, self._versions)
        return self._symbols

    def _relocations(self, reader: Reader) -> set[tuple[int, int]]:
        return dt.read_relocations(reader, self.header, self._dynamic)


def _interpreter(reader: Reader, header: ph.Header) -> str | None:
    segment = header.segment(ph.PT_INTERP)
    if segment is None or not segment.file_size:
        return None
    text = reader.read(segment.offset, min(segment.file_size, 4096), "the interpreter's name")
    return os.fsdecode(text.partition(b"\0")[0]) or None
