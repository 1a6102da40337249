"""RPM files: a lead, two headers and a cpio archive (rpm's docs/manual/format_v4.md and format_v6.md)."""

from __future__ import annotations

import os
import stat
import struct
from collections import Counter
from collections.abc import Iterator
from typing import IO, NamedTuple

from ...host.packages.metadata import PackageInfo
from ...host.packages.rpmheader import FILE_FLAGS, GHOST, Header, package_info
from ..store import BadArchiveError, Member, SourcePackageError, Store
from .stream import Stream

MAGIC = b"\xed\xab\xee\xdb"
_LEAD, _HEADER_MAGIC, _LARGEST_HEADER = 96, b"\x8e\xad\xe8\x01", 256 << 20
# Tags, from rpm's include/rpm/rpmtag.h.
_SOURCE_RPM, _PAYLOAD_FORMAT = 1044, 1124
_SIZES, _LONG_SIZES, _MODES, _INODES = 1028, 5008, 1030, 1096


class _Entry(NamedTuple):
    name: str
    mode: int
    size: int
    inode: int
    shared: bool
    """It has other names, and only the last of them comes with the contents."""


def read(file: IO[bytes], store: Store) -> tuple[PackageInfo, list[Member]]:
    file.seek(_LEAD)
    _read_header(file)
    file.seek(-file.tell() % 8, os.SEEK_CUR)
    header = _read_header(file)
    if not header.strings(_SOURCE_RPM):
        raise SourcePackageError("a source package; check the binary packages that are built from it")
    if header.strings(_PAYLOAD_FORMAT) not in ([], ["cpio"]):
        raise BadArchiveError("a delta package; check the whole one")
    files = _files(header)
    store.expect(sum({entry.inode: entry.size for entry in files if entry}.values()))
    stream = Stream(file, os.fstat(file.fileno()).st_size, store.limit)
    members = list(_members(stream, files, store))
    stream.finish()
    return package_info(header), members


def _read_header(file: IO[bytes]) -> Header:
    start = file.read(16)
    if len(start) < 16 or not start.startswith(_HEADER_MAGIC):
        raise BadArchiveError("it is damaged or cut short: a header is missing")
    count, size = struct.unpack(">II", start[8:])
    if (length := 16 * count + size) > min(_LARGEST_HEADER, os.fstat(file.fileno()).st_size):
        raise BadArchiveError("it is damaged or cut short: a header is longer than the file")
    return Header(start[8:] + file.read(length))


def _files(header: Header) -> list[_Entry | None]:
    """In the header's order, with None for a file that is owned but not shipped."""
    sizes = header.numbers(_LONG_SIZES) or header.numbers(_SIZES)
    columns = (
        header.paths(),
        header.numbers(_MODES),
        sizes,
        header.numbers(_INODES),
        header.numbers(FILE_FLAGS),
    )
    rows = list(zip(*columns, strict=True))
    names = Counter(inode for _, _, _, inode, flags in rows if not flags & GHOST)
    return [
        None if flags & GHOST else _Entry(path, mode, size, inode, names[inode] > 1)
        for path, mode, size, inode, flags in rows
    ]


def _members(stream: Stream, files: list[_Entry | None], store: Store) -> Iterator[Member]:
    names_left = Counter(entry.inode for entry in files if entry)
    waiting: dict[int, list[_Entry]] = {}
    while entry := _next_entry(stream, files, names_left):
        end = stream.tell() + entry.size
        if stat.S_ISLNK(entry.mode):
            yield store.link(entry.name, os.fsdecode(stream.exactly(entry.size)))
        elif stat.S_ISREG(entry.mode) and entry.shared and not entry.size:
            waiting.setdefault(entry.inode, []).append(entry)
        elif stat.S_ISREG(entry.mode):
            yield (member := store.file(entry.name, stream, entry.size, entry.mode))
            yield from (store.alias(other.name, member) for other in waiting.pop(entry.inode, ()))
        stream.seek(end + -end % 4)
    yield from (
        store.file(empty.name, stream, 0, empty.mode) for group in waiting.values() for empty in group
    )


def _next_entry(stream: Stream, files: list[_Entry | None], names_left: Counter[int]) -> _Entry | None:
    magic = stream.exactly(6)
    if magic == b"07070X":
        # Packages with a file of 4 GiB, and all of format 6, give only an index into the header.
        index = int(stream.exactly(10)[:8], 16)
        if not 0 <= index < len(files) or (entry := files[index]) is None:
            raise BadArchiveError("it is damaged: the payload has a file that the header lacks")
        names_left[entry.inode] -= 1
        has_contents = stat.S_ISLNK(entry.mode) or (stat.S_ISREG(entry.mode) and not names_left[entry.inode])
        return entry if has_contents else entry._replace(size=0)
    if magic not in (b"070701", b"070702"):
        raise BadArchiveError("it is damaged: the payload is no cpio archive")
    inode, mode, _, _, links, _, size, *_, name_size, _ = struct.unpack(
        ">13I", bytes.fromhex(stream.exactly(104).decode())
    )
    name = os.fsdecode(stream.exactly(name_size).rstrip(b"\0"))
    stream.exactly(-stream.tell() % 4)
    return None if name == "TRAILER!!!" else _Entry(name, mode, size, inode, links > 1)
