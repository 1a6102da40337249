"""Names and source lines for addresses: from the file, its MiniDebugInfo, or an installed debug file."""

from __future__ import annotations

import bisect
import contextlib
import io
import itertools
import lzma
import os
import struct
from collections.abc import Collection, Iterator
from functools import lru_cache
from typing import Any, BinaryIO, NamedTuple

from elftools.common.utils import struct_parse
from elftools.elf.elffile import ELFFile

from ...elf import ElfError, ElfFile
from ...files import identity
from ...host.root import Root

_SYMBOL = struct.Struct("<IBBHQQ")
_CODE_TYPES = (0, 2, 10)  # STT_NOTYPE, as in hand-written assembly; STT_FUNC; STT_GNU_IFUNC
# How far back to look for a function that encloses others, or has aliases.
_MOST_NESTED = 16
_LARGEST_TABLE = 256 << 20
# pyelftools reads debug sections whole, and decodes about a megabyte of them in a second.
_LARGEST_DEBUG_INFO = 16 << 20


class _Table(NamedTuple):
    symbols: bytes
    starts: list[int]
    order: list[int]
    """The indices of the symbols, by their `starts`."""
    names: bytes

    def functions_up_to(self, address: int) -> Iterator[tuple[int, int, int]]:
        """The start, size and name offset of each function that starts no later, the nearest first."""
        for position in reversed(
            range(bisect.bisect_right(self.order, address, key=self.starts.__getitem__))
        ):
            row = _SYMBOL.unpack_from(self.symbols, _SYMBOL.size * self.order[position])
            name, info, _, home, start, size = row
            if home and size and info & 0xF in _CODE_TYPES:
                yield start, size, name


@lru_cache(maxsize=1024)
def symbol_at(root: Root, elf: ElfFile, address: int) -> tuple[str, int] | None:
    """The function that holds the address, and its start. Never the mere nearest one."""
    found = []
    for path in _files(root, elf):
        for table in _tables(path, identity(path)):
            names = table.names
            for start, size, at in sorted(itertools.islice(table.functions_up_to(address), _MOST_NESTED)):
                if address < start + size and (name := names[at : names.find(b"\0", at)].partition(b"@")[0]):
                    found.append((os.fsdecode(name), start))
    # Of several names for one function, the public one has the fewest underscores.
    return min(found, key=lambda f: (-f[1], len(f[0]) - len(f[0].lstrip("_")), len(f[0])), default=None)


def lines_at(elf: ElfFile, addresses: Collection[int]) -> dict[int, str]:
    """`file:line` for those addresses that the file's own debug information covers."""
    # pyelftools raises all sorts on a damaged file, and a frame is still good without its line.
    with contextlib.suppress(Exception):
        size = sum(section.size for section in elf.sections if section.name.startswith(".debug_"))
        if elf.section(".debug_line") and size <= _LARGEST_DEBUG_INFO:
            return _lines_in(elf.source.host_path, identity(elf.source.host_path), frozenset(addresses))
    return {}


@lru_cache(maxsize=64)
def _lines_in(host_path: str, _cache_key: object, addresses: frozenset[int]) -> dict[int, str]:
    with open(host_path, "rb") as file:
        return dict(_lines(ELFFile(file).get_dwarf_info(follow_links=False), addresses))


def _files(root: Root, elf: ElfFile) -> Iterator[str]:
    yield elf.source.host_path
    with contextlib.suppress(ElfError):
        name = elf.build_id or ""
        path = f"/usr/lib/debug/.build-id/{name[:2]}/{name[2:]}.debug"
        if name and root.is_file(path):
            yield root.host_path(path)


@lru_cache(maxsize=32)
def _tables(host_path: str, _cache_key: object) -> list[_Table]:
    tables: list[_Table] = []
    with contextlib.suppress(Exception), open(host_path, "rb") as file:
        tables.extend(_read_tables(file))
    return tables


def _read_tables(file: BinaryIO, nested: bool = False) -> Iterator[_Table]:
    size = file.seek(0, os.SEEK_END)
    elf: Any = ELFFile(file)

    def data(section: Any) -> bytes:
        file.seek(section["sh_offset"])
        return file.read(min(section["sh_size"], size, _LARGEST_TABLE))

    for index in range(min(elf.num_sections(), size // 64)):
        # pyelftools parses a hash table as soon as its section is asked for, so the headers are read alone.
        header = struct_parse(elf.structs.Elf_Shdr, file, elf["e_shoff"] + index * elf["e_shentsize"])
        if header["sh_type"] not in ("SHT_SYMTAB", "SHT_DYNSYM", "SHT_PROGBITS"):
            continue
        section = elf.get_section(index)
        if section["sh_type"] in ("SHT_SYMTAB", "SHT_DYNSYM"):
            # Only the table's place comes from pyelftools: an object for each symbol would take seconds.
            symbols = data(section)
            starts = list(struct.unpack(f"<{len(symbols) // 8}Q", symbols)[1::3])
            order = sorted(range(len(symbols) // _SYMBOL.size), key=starts.__getitem__)
            yield _Table(symbols, starts, order, data(section.stringtable))
        elif section.name == ".gnu_debugdata" and not nested:
            inner = lzma.LZMADecompressor(memlimit=_LARGEST_TABLE).decompress(data(section), _LARGEST_TABLE)
            yield from _read_tables(io.BytesIO(inner), nested=True)


def _lines(dwarf: Any, addresses: Collection[int]) -> Iterator[tuple[int, str]]:
    if ranges := dwarf.get_aranges():
        units = [dwarf.get_CU_at(at) for at in {ranges.cu_offset_at_addr(a) for a in addresses} - {None}]
    else:
        units = dwarf.iter_CUs()
    for unit in units:
        program = dwarf.line_program_for_CU(unit)
        states = [entry.state for entry in program.get_entries() if entry.state]
        for state, following in itertools.pairwise(states):
            for address in addresses:
                if not state.end_sequence and state.line and state.address <= address < following.address:
                    first_file = 1 if program["version"] < 5 else 0
                    name = program["file_entry"][state.file - first_file].name
                    yield address, f"{os.path.basename(os.fsdecode(name))}:{state.line}"
