"""A process's address space, from the text of /proc/PID/maps."""

from __future__ import annotations

import bisect
import os
import re
from typing import NamedTuple

from ...elf import ElfError, ElfFile
from ...elf.header import PF_X, PT_LOAD
from ...host.root import Root

_LINE = re.compile(rb"^([0-9a-f]+)-([0-9a-f]+) ..(.). ([0-9a-f]+) \S+ \d+ *(.*)$", re.MULTILINE)
_DELETED = " (deleted)"
# The largest page size in use. A mapping starts up to one page before its segment.
_PAGE = 64 << 10


class Region(NamedTuple):
    start: int
    end: int
    executable: bool
    offset: int
    path: str | None
    deleted: bool


class Place(NamedTuple):
    """Where an address of code lies."""

    path: str | None
    elf: ElfFile | None
    address: int
    """As the file numbers it."""


class AddressSpace:
    def __init__(self, maps: bytes, root: Root) -> None:
        self.root = root
        self._regions = sorted((_region(*fields) for fields in _LINE.findall(maps)), key=lambda r: r.start)
        self._files: dict[str, ElfFile | None] = {}

    @property
    def code_files(self) -> list[str]:
        """The programs and libraries, in about the order of loading, since mappings grow downwards."""
        regions = reversed(self._regions)
        return list(dict.fromkeys(r.path for r in regions if r.executable and r.path and not r.deleted))

    def place(self, address: int) -> Place | None:
        """The mapped file that holds this address, or None if no code is mapped there."""
        index = bisect.bisect_right(self._regions, address, key=lambda region: region.start) - 1
        if index < 0 or address >= (region := self._regions[index]).end or not region.executable:
            return None
        if not region.path:
            return Place(None, None, address)
        offset = address - region.start + region.offset
        # A file that was replaced since is not the one that ran.
        elf = None if region.deleted else self._elf(region.path)
        for segment in elf.header.segments if elf else ():
            inside = segment.offset - _PAGE < offset < segment.offset + segment.file_size
            if segment.type == PT_LOAD and segment.flags & PF_X and inside:
                return Place(region.path, elf, offset - segment.offset + segment.address)
        return Place(region.path, None, offset)

    def _elf(self, path: str) -> ElfFile | None:
        if path not in self._files:
            try:
                self._files[path] = ElfFile(path, self.root.host_path(path))
            except (ElfError, OSError):
                self._files[path] = None
        return self._files[path]


def _region(start: bytes, end: bytes, execute: bytes, offset: bytes, name: bytes) -> Region:
    text = os.fsdecode(name).replace("\\012", "\n")
    path = text.removesuffix(_DELETED) if text.startswith("/") else None
    return Region(
        int(start, 16), int(end, 16), execute == b"x", int(offset, 16), path, text.endswith(_DELETED)
    )
