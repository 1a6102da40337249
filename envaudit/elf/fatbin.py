"""NVIDIA's fat binaries: which GPUs a file holds code for.

The format is undocumented. The layout here agrees with what nvcc writes and cuobjdump lists. Only headers are
read, a few kilobytes for each megabyte of code, and nothing is decompressed.
"""

from __future__ import annotations

import re
from collections.abc import Iterator
from struct import Struct
from typing import Literal

from ..lazy import dataclass
from .file import ElfFile
from .header import Reader

JETSONS = (53, 62, 72, 87, 101)
"""Their machine code is not compatible with the rest of their generation (CUDA Programming Guide, 3.1.2)."""
_ORIN, _ORIN_JOINS_DESKTOPS = 87, (13, 2)
SECTION = ".nv_fatbin"
_MAGIC = 0xBA55ED50
# Magic, version, header size, size of the entries that follow.
_CONTAINER = Struct("<IHHQ")
# Kind, header size, padded payload size, ISA minor and major, architecture, flags.
_ENTRY = Struct("<H2xIQ8xHHI8xQ")
_ONE_ARCHITECTURE, _ONE_FAMILY = 1 << 20, 1 << 21
_RELEASE = re.compile(rb"Cuda compilation tools, release (\d{1,3})\.(\d{1,3})")
_RELEASE_WITHIN = 256 << 10

Kind = Literal["cubin", "ptx", "other"]
_KINDS: dict[int, Kind] = {1: "ptx", 2: "cubin", 0x10: "cubin"}


@dataclass(frozen=True, slots=True, order=True)
class Code:
    """One build of a translation unit."""

    kind: Kind
    """"other" is an intermediate form such as LTO-IR, which like PTX is compiled further on the machine."""
    sm: int
    suffix: Literal["", "a", "f"] = ""
    """"a" for code that is tied to one architecture, "f" to one family."""
    isa: tuple[int, int] | None = None
    """The version of PTX in which it is written."""

    def __str__(self) -> str:
        """The name that nvcc's `-gencode code=` gives this build."""
        prefix = {"cubin": "sm", "ptx": "compute", "other": "lto"}[self.kind]
        return f"{prefix}_{self.sm}{self.suffix}"

    def suits(self, sm: int, cuda: tuple[int, ...] = ()) -> bool:
        """Whether a GPU of this architecture can run it, given a driver that reads its PTX.

        `cuda` is the release of the driver, where that is known.
        """
        orin_as_desktop = sm == _ORIN and cuda >= _ORIN_JOINS_DESKTOPS
        on_jetson = self.kind == "cubin" and (self.sm in JETSONS or (sm in JETSONS and not orin_as_desktop))
        if self.suffix == "a" or on_jetson:
            return sm == self.sm
        same_family = sm // 10 == self.sm // 10
        return sm >= self.sm and (same_family or (self.kind != "cubin" and not self.suffix))


@dataclass(frozen=True, slots=True)
class Fatbin:
    """The builds of one translation unit, of which the driver picks one. `cuModuleLoadData` accepts it."""

    offset: int
    size: int
    codes: frozenset[Code]


def read_fatbins(elf: ElfFile) -> Iterator[Fatbin]:
    """The file's fat binaries that hold code, read one by one. Raises `ElfError` on reaching damage."""
    if section := elf.section(SECTION):
        with elf.source.open() as reader:
            found = _fatbins(reader, section.offset, section.offset + section.size)
            yield from (fatbin for fatbin in found if fatbin.codes)


def toolkit_release(elf: ElfFile, fatbin: Fatbin) -> tuple[int, int] | None:
    """The CUDA release that built it, which recent compilers note near the start of an uncompressed cubin."""
    match = _RELEASE.search(elf.read(fatbin.offset, min(fatbin.size, _RELEASE_WITHIN)))
    return (int(match[1]), int(match[2])) if match else None


def _fatbins(reader: Reader, at: int, end: int) -> Iterator[Fatbin]:
    while (at := reader.skip_zeros(at, end, "a fat binary")) < end:
        magic, _, header_size, size = _CONTAINER.unpack(reader.read(at, _CONTAINER.size, "a fat binary"))
        if magic != _MAGIC or header_size < _CONTAINER.size or at + header_size + size > end:
            raise reader.error(f"damaged or of an unknown format: the fat binary at offset {at:#x}")
        yield Fatbin(at, header_size + size, frozenset(_codes(reader, at + header_size, size)))
        at += header_size + size


def _codes(reader: Reader, at: int, size: int) -> Iterator[Code]:
    end = at + size
    while at < end:
        header = reader.read(at, _ENTRY.size, "a fat binary's entry")
        number, header_size, payload_size, minor, major, sm, flags = _ENTRY.unpack(header)
        if header_size < _ENTRY.size or at + header_size + payload_size > end:
            raise reader.error(f"damaged or of an unknown format: the fat binary's entry at offset {at:#x}")
        kind = _KINDS.get(number, "other")
        yield Code(
            kind,
            sm,
            "a" if flags & _ONE_ARCHITECTURE else "f" if flags & _ONE_FAMILY else "",
            (major, minor) if kind == "ptx" else None,
        )
        at += header_size + payload_size
