"""The outer structure of an ELF file: its headers, sections and notes, and the reader that fetches them."""

from __future__ import annotations

import os
import stat
import sys
from array import array
from collections.abc import Iterable, Iterator, Sequence
from struct import Struct, unpack_from
from typing import NamedTuple

from ..errors import AuditError
from ..lazy import dataclass

# Bounded reads from a file. `pread` and not `mmap`, since a mapped file that shrinks kills its reader.

_BLOCK = 4096
_LONGEST_STRING = 1 << 20
# The largest real tables have tens of megabytes. A damaged size in a huge file must not fill the memory.
_LARGEST_READ = 1 << 30


class ElfError(AuditError):
    """A file cannot be read as ELF."""

    def __init__(self, path: str, reason: str) -> None:
        super().__init__(f"{path}: {reason}")
        self.path = path
        self.reason = reason


class NotElfError(ElfError):
    """The file does not claim to be ELF: a script, a linker script, an empty file."""


class Source:
    """A regular file as it was when first seen. It holds no descriptor, so a scan can keep thousands."""

    __slots__ = ("host_path", "identity", "mode", "owner", "path", "size")

    def __init__(self, path: str, host_path: str) -> None:
        self.path = path
        self.host_path = host_path
        try:
            status = os.stat(host_path)
        except (OSError, ValueError) as error:
            raise ElfError(path, _reason(error)) from None
        # Opening a FIFO blocks and opening a device can act on it, so look first.
        if not stat.S_ISREG(status.st_mode):
            raise NotElfError(path, "not a regular file")
        self.identity = (status.st_dev, status.st_ino)
        self.size = status.st_size
        self.mode = status.st_mode
        self.owner = (status.st_uid, status.st_gid)

    def open(self) -> Reader:
        return Reader(self)


class Reader:
    """An open `Source`, for use in a `with` block. No read is sized by more than the file holds."""

    __slots__ = ("_block", "_block_at", "_descriptor", "path", "size")

    def __init__(self, source: Source) -> None:
        self.path = source.path
        self.size = source.size
        self._block = b""
        self._block_at = 0
        try:
            self._descriptor = os.open(source.host_path, os.O_RDONLY | os.O_NONBLOCK)
        except OSError as error:
            raise self.error(_reason(error)) from None
        now = os.fstat(self._descriptor)
        if ((now.st_dev, now.st_ino), now.st_size) != (source.identity, source.size):
            os.close(self._descriptor)
            raise self.error("it changed while it was being read")

    def __enter__(self) -> Reader:
        return self

    def __exit__(self, *_: object) -> None:
        os.close(self._descriptor)

    def error(self, reason: str) -> ElfError:
        return ElfError(self.path, reason)

    def read(self, offset: int, size: int, what: str = "the data") -> bytes:
        """Exactly these bytes. Small reads that lie together share one system call."""
        start = offset - self._block_at
        if start >= 0 and 0 <= size <= len(self._block) - start:
            return self._block[start : start + size]
        if offset < 0 or size < 0 or offset + size > self.size:
            raise self.error(f"truncated or damaged: {what} lies beyond the end of the file")
        if size > _LARGEST_READ:
            raise self.error(f"damaged: {what} claims {size} bytes")
        if size >= _BLOCK:
            return self._pread(offset, size)
        self._block, self._block_at = self._pread(offset, min(_BLOCK, self.size - offset)), offset
        return self._block[:size]

    def string(self, offset: int, limit: int) -> bytes | None:
        """The bytes before the first zero. None if there is no zero within `limit` bytes."""
        start = offset - self._block_at
        if start >= 0 and (end := self._block.find(0, start, start + max(limit, 0))) >= 0:
            return self._block[start:end]
        for size in (_BLOCK - 1, _LONGEST_STRING):
            text, zero, _ = self.read(offset, max(0, min(size, limit)), "a name").partition(b"\0")
            if zero:
                return text
        return None

    def skip_zeros(self, at: int, end: int, what: str) -> int:
        """The offset of the first byte from `at` on that is not zero, or else `end`."""
        while at < end:
            block = self.read(at, min(_BLOCK, end - at), what)
            if rest := block.lstrip(b"\0"):
                return at + len(block) - len(rest)
            at += len(block)
        return end

    def _pread(self, offset: int, size: int) -> bytes:
        try:
            data = os.pread(self._descriptor, size, offset)
            # A network file system may give less than is asked for.
            while len(data) < size:
                if not (more := os.pread(self._descriptor, size - len(data), offset + len(data))):
                    raise self.error("it changed while it was being read")
                data += more
        except OSError as error:
            raise self.error(_reason(error)) from None
        return data


def _reason(error: OSError | ValueError) -> str:
    return str(getattr(error, "strerror", None) or error)


# The file header and the program headers: all that the loader reads before it maps a file.

ELF_MAGIC = b"\x7fELF"
ET_REL, ET_EXEC, ET_DYN, ET_CORE = 1, 2, 3, 4
PT_LOAD, PT_DYNAMIC, PT_INTERP, PT_NOTE, PT_TLS = 1, 2, 3, 4, 7
PT_GNU_EH_FRAME, PT_GNU_STACK = 0x6474E550, 0x6474E551
PF_X, PF_W = 1, 2

_MACHINES = {
    3: "i386",
    8: "mips",
    20: "ppc",
    21: "ppc64",
    22: "s390",
    40: "arm",
    62: "x86_64",
    183: "aarch64",
    190: "cuda",
    224: "amdgpu",
    243: "riscv",
    247: "bpf",
    258: "loongarch",
}
_VARIANTS = {
    ("x86_64", 32, "<"): "x32",
    ("ppc64", 64, "<"): "ppc64le",
    ("s390", 64, ">"): "s390x",
    ("aarch64", 64, ">"): "aarch64_be",
    ("arm", 32, ">"): "armeb",
    ("riscv", 64, "<"): "riscv64",
    ("loongarch", 64, "<"): "loongarch64",
}
_FORMATS = {
    (bits, order): (Struct(order + header), Struct(order + segment))
    for bits, header, segment in ((32, "HHIIIIIHHHHHH", "8I"), (64, "HHIQQQIHHHHHH", "II6Q"))
    for order in "<>"
}
_NATIVE_ORDER = "<" if sys.byteorder == "little" else ">"


class Segment(NamedTuple):
    type: int
    flags: int
    offset: int
    address: int
    file_size: int
    memory_size: int
    align: int


@dataclass(frozen=True, slots=True)
class Header:
    bits: int
    order: str
    """The byte order, as `struct` writes it."""
    os_abi: int
    type: int
    machine: str
    flags: int
    segments: tuple[Segment, ...]
    section_table: tuple[int, int, int, int]
    """Offset, entry size, count, and the index of the section that holds the names."""
    standard: bool
    """Both version fields are 1 and the padding is zero. ld.so insists on that, and the kernel does not."""

    @property
    def word(self) -> str:
        """The `array` and `struct` code of an address."""
        return "Q" if self.bits == 64 else "I"

    def numbers(self, code: str, data: bytes) -> array[int]:
        """A table of integers in this file's byte order. A partial last entry is dropped."""
        table = array(code)
        table.frombytes(memoryview(data)[: len(data) - len(data) % table.itemsize])
        if self.order != _NATIVE_ORDER:
            table.byteswap()
        return table

    def column(self, code: str, table: bytes, offset: int, row_size: int) -> Sequence[int]:
        """One field of every row. In this machine's byte order nothing is copied."""
        size = array(code).itemsize
        native = self.order == _NATIVE_ORDER
        numbers = memoryview(table).cast(code) if native else self.numbers(code, table)  # type: ignore[call-overload]
        return numbers[offset // size :: row_size // size]

    def segment(self, kind: int) -> Segment | None:
        """The last segment of this type, which is the one that the loader keeps."""
        for segment in reversed(self.segments):
            if segment.type == kind:
                return segment
        return None

    def extent(self, reader: Reader, address: int, what: str) -> tuple[int, int]:
        """The file offset of an address, and how many bytes of its segment follow."""
        for kind, _, offset, start, size, _, _ in self.segments:
            if kind == PT_LOAD and start <= address < start + size:
                return offset + address - start, start + size - address
        raise reader.error(f"damaged: {what} lies outside the loaded segments")

    def read_address(self, reader: Reader, address: int, size: int, what: str) -> bytes:
        if size == 0:
            return b""
        offset, room = self.extent(reader, address, what)
        if size > room:
            raise reader.error(f"damaged: {what} runs past the end of its segment")
        return reader.read(offset, size, what)


def read_header(reader: Reader) -> Header:
    start = reader.read(0, min(reader.size, 64))
    if not start.startswith(ELF_MAGIC):
        raise NotElfError(reader.path, "not an ELF file" if start else "the file is empty")
    if len(start) < (52 if start[4:5] == b"\1" else 64):
        raise reader.error("truncated: the file ends inside the ELF header")
    if start[4] not in (1, 2) or start[5] not in (1, 2):
        raise reader.error("damaged: unknown ELF class or byte order")
    bits, order = 32 * start[4], "<" if start[5] == 1 else ">"
    layout, entry = _FORMATS[bits, order]
    kind, number, version, _, table, *rest = layout.unpack_from(start, 16)
    sections, flags, _, entry_size, count, *shape = rest
    standard = version == start[6] == 1 and not any(start[9:16])
    if count and entry_size != entry.size:
        raise reader.error("damaged: the program headers have the wrong size")
    rows = entry.iter_unpack(
        reader.read(table, count * entry.size, "the program header table") if count else b""
    )
    if bits == 64:
        segments = tuple([Segment(t, f, o, a, fs, ms, al) for t, f, o, a, _, fs, ms, al in rows])
    else:
        segments = tuple([Segment(t, f, o, a, fs, ms, al) for t, o, a, _, fs, ms, f, al in rows])
    machine = _MACHINES.get(number) or f"machine {number}"
    machine = _VARIANTS.get((machine, bits, order), machine)
    return Header(bits, order, start[7], kind, machine, flags, segments, (sections, *shape), standard)


def check_complete(reader: Reader, header: Header) -> None:
    """Refuse a file that was cut short. The loader maps one all the same, and dies of SIGBUS."""
    needed = max(
        (s.offset + s.file_size for s in header.segments if s.type == PT_LOAD and s.file_size), default=0
    )
    if needed > reader.size:
        raise reader.error(f"truncated: it has {reader.size} bytes, and its segments need {needed}")


# Section headers. The loader never reads them, and a file may have none.

SHT_NOTE, SHT_NOBITS = 7, 8
_SHN_XINDEX = 0xFFFF
_LONGEST_NAME = 4096


class Section(NamedTuple):
    name: str
    type: int
    address: int
    offset: int
    size: int
    """In the file, so zero for a section such as `.bss`."""
    align: int


def read_sections(reader: Reader, header: Header, named: str | None = None) -> tuple[Section, ...]:
    """All of them, or only those with this name."""
    table, entry_size, count, names_index = header.section_table
    if not table:
        return ()
    what = "the section header table"
    layout = Struct(header.order + ("IIQQQQIIQQ" if header.bits == 64 else "10I"))
    if entry_size != layout.size:
        raise reader.error("damaged: the section headers have the wrong size")
    # Numbers too large for the file header are kept in section zero.
    zero = layout.unpack(reader.read(table, layout.size, what))
    rows = list(layout.iter_unpack(reader.read(table, (count or zero[5]) * layout.size, what)))
    names_index = zero[6] if names_index == _SHN_XINDEX else names_index
    at, length = rows[names_index][4:6] if 0 < names_index < len(rows) else (0, 0)
    names = reader.read(at, length, "the section names")
    if named is not None:
        wanted = os.fsencode(named) + b"\0"
        rows = [row for row in rows if names.startswith(wanted, row[0])]
    sections = []
    for start, kind, _, address, offset, size, _, _, align, _ in rows:
        name = os.fsdecode(names[start : start + _LONGEST_NAME].partition(b"\0")[0])
        sections.append(Section(name, kind, address, offset, 0 if kind == SHT_NOBITS else size, align))
    return tuple(sections)


# ELF notes: the build id, x86 feature properties, and whatever else a file carries.

NT_GNU_BUILD_ID, NT_GNU_PROPERTY = 3, 5
_X86_ISA_NEEDED = 0xC0008002
NoteAreas = list[tuple[bytes, int]]
"""The contents of each place that holds notes, with its alignment."""


class Note(NamedTuple):
    owner: str
    type: int
    data: bytes


def parse_notes(data: bytes, order: str, align: int) -> Iterator[Note]:
    """The notes of one segment or section. As in the loader, a broken one ends the list and is no error."""
    align, at = 8 if align == 8 else 4, 0
    while at + 12 <= len(data):
        name_size, size, kind = unpack_from(order + "III", data, at)
        start = round_up(at + 12 + name_size, align)
        if start + size > len(data):
            return
        owner = data[at + 12 : at + 12 + name_size].partition(b"\0")[0].decode("latin-1")
        yield Note(owner, kind, data[start : start + size])
        at = round_up(start + size, align)


def read_note_areas(reader: Reader, header: Header) -> NoteAreas:
    """The segments that hold notes, or for a file with no segments, the sections."""
    if header.segments:
        places = [(s.offset, s.file_size, s.align) for s in header.segments if s.type == PT_NOTE]
    else:
        places = [(s.offset, s.size, s.align) for s in read_sections(reader, header) if s.type == SHT_NOTE]
    areas, left = [], reader.size
    for offset, size, align in places:
        # Tools that move notes leave stale headers behind, and the loader does not mind.
        if offset + size <= reader.size and (left := left - size) >= 0:
            areas.append((reader.read(offset, size), align))
    return areas


def nearby_notes(reader: Reader, header: Header) -> NoteAreas | None:
    """`read_note_areas`, if they lie in the block that was read for the headers, as they mostly do."""
    notes = [segment for segment in header.segments if segment.type == PT_NOTE]
    is_near = all(segment.offset + segment.file_size <= _BLOCK for segment in notes)
    return read_note_areas(reader, header) if header.segments and is_near else None


def may_state_x86_level(areas: NoteAreas | None) -> bool:
    """False only if these are all of a file's notes, and none does."""
    return areas is None or any(_X86_ISA_NEEDED.to_bytes(4, "little") in data for data, _ in areas)


def x86_level(notes: Iterable[Note], bits: int) -> int:
    """The x86-64 level that the notes demand, from 1 (baseline) to 4. Zero if they do not say."""
    for owner, kind, data in notes:
        at = 0
        while (owner, kind) == ("GNU", NT_GNU_PROPERTY) and at + 12 <= len(data):
            name, size, value = unpack_from("<III", data, at)
            if name == _X86_ISA_NEEDED and size == 4:
                return int(value).bit_length()
            at += 8 + round_up(size, bits // 8)
    return 0


def round_up(value: int, align: int) -> int:
    return -(-value // align) * align
