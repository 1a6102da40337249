"""Clang offload bundles: which AMD GPUs a HIP program or library holds code for.

The format is in clang.llvm.org/docs/ClangOffloadBundler.html. Only the table at the head of each bundle is
read, and of a compressed one only as much is unpacked as that table takes.
"""

from __future__ import annotations

import struct
import zlib
from collections.abc import Callable, Iterator

import zstandard

from ..lazy import dataclass
from .file import ElfFile
from .header import Reader

SECTION = ".hip_fatbin"
# github.com/ROCm/rocm-kpack blanks the bundles, and leaves this section to say where they went.
_MOVED_TO_ARCHIVES = ".rocm_kpack_ref"
_PLAIN, _COMPRESSED = b"__CLANG_OFFLOAD_BUNDLE__", b"CCOB"
_ZLIB, _ZSTD = 0, 1
# By format version: the header's size, and how the size of the whole is stored. Version 1 has none.
_HEADERS = {1: (20, None), 2: (24, "<I"), 3: (32, "<Q")}
_MOST_ENTRIES, _LONGEST_ID = 1024, 512
_CHUNK = 1 << 16
# Bundles are packed with long-range matching. The decoder reserves a window, but touches only what it fills.
_LARGEST_WINDOW = 1 << 31


@dataclass(frozen=True, slots=True)
class Bundle:
    """The device code of one translation unit."""

    offset: int
    size: int
    """As it lies in the file."""
    compressed: bool
    ids: tuple[str, ...]
    """As `clang-offload-bundler --list` prints them, such as `hipv4-amdgcn-amd-amdhsa--gfx90a:xnack-`."""

    @property
    def targets(self) -> tuple[str, ...]:
        """The GPU targets that it has code for, such as "gfx90a:xnack-", "gfx11-generic" or "amdgcnspirv"."""
        return tuple(filter(None, map(_target, self.ids)))


def bundles(elf: ElfFile) -> tuple[Bundle, ...]:
    """The file's offload bundles, in order; none if it has no HIP code.

    Raises `ElfError` if one is damaged, or if they have been moved out of the file.
    """
    section = elf.section(SECTION)
    if section is None:
        return ()
    with elf.source.open() as reader:
        if elf.section(_MOVED_TO_ARCHIVES):
            raise reader.error("its kernels lie in kpack archives, which envaudit does not read")
        return tuple(_walk(reader, section.offset, section.offset + section.size))


def _target(entry_id: str) -> str | None:
    """The GPU target in a bundle id. It follows the triple, whose empty last part older compilers omit."""
    kind, _, rest = entry_id.partition("-")
    return None if kind == "host" else rest.partition("-amdhsa-")[2].lstrip("-").removeprefix("unknown-")


def _walk(reader: Reader, at: int, end: int) -> Iterator[Bundle]:
    while (at := reader.skip_zeros(at, end, SECTION)) < end:
        head = reader.read(at, min(32, end - at), "an offload bundle")
        if head.startswith(_PLAIN):
            ids, size = _table(reader, _Slice(reader, at, end).read)
            bundle = Bundle(at, size, False, ids)
        elif head.startswith(_COMPRESSED) and len(head) == 32:
            bundle = _compressed(reader, head, at, end)
        else:
            raise reader.error(f"{SECTION} holds something other than an offload bundle at {at:#x}")
        if at + bundle.size > end:
            raise reader.error(f"damaged: the offload bundle at {at:#x} runs past the end of {SECTION}")
        yield bundle
        at += bundle.size


def _table(reader: Reader, read: Callable[[int], bytes]) -> tuple[tuple[str, ...], int]:
    """The ids in a plain bundle, and its size."""

    def take(size: int) -> bytes:
        if len(data := read(size)) < size:
            raise reader.error("damaged: an offload bundle ends within its table")
        return data

    magic, count = struct.unpack("<24sQ", take(32))
    if magic != _PLAIN or count > _MOST_ENTRIES:
        raise reader.error("damaged: an offload bundle has no valid table")
    ids, table_end, code_end = [], 32, 0
    for _ in range(count):
        offset, size, length = struct.unpack("<QQQ", take(24))
        if length > _LONGEST_ID:
            raise reader.error("damaged: an offload bundle has no valid table")
        ids.append(take(length).decode("ascii", "replace"))
        table_end += 24 + length
        code_end = max(code_end, offset + size if size else 0)
    return tuple(ids), max(table_end, code_end)


def _compressed(reader: Reader, head: bytes, at: int, end: int) -> Bundle:
    version, method = struct.unpack_from("<HH", head, 4)
    if version not in _HEADERS or method not in (_ZLIB, _ZSTD):
        raise reader.error(f"an offload bundle is compressed in an unknown way ({version}, {method})")
    header_size, total = _HEADERS[version]
    start = at + header_size
    try:
        if total:
            size = struct.unpack_from(total, head, 8)[0]
        else:
            size = (_zstd_end if method == _ZSTD else _zlib_end)(reader, start, end) - at
        packed = _Slice(reader, start, min(at + size, end))
        ids, _ = _table(reader, _zstd_stream(packed) if method == _ZSTD else _Inflater(packed).read)
    except (zlib.error, zstandard.ZstdError) as error:
        raise reader.error(f"damaged: the offload bundle at {at:#x} cannot be unpacked ({error})") from None
    return Bundle(at, size, True, ids)


class _Slice:
    """A part of the file, as a stream."""

    def __init__(self, reader: Reader, at: int, end: int) -> None:
        self._reader = reader
        self.at = at
        self._end = end

    def read(self, size: int) -> bytes:
        data = self._reader.read(self.at, max(min(size, self._end - self.at), 0), "an offload bundle")
        self.at += len(data)
        return data


class _Inflater:
    def __init__(self, packed: _Slice) -> None:
        self._packed = packed
        self.state = zlib.decompressobj()

    def read(self, size: int) -> bytes:
        data = b""
        while len(data) < size and not self.state.eof:
            source = self.state.unconsumed_tail or self._packed.read(_CHUNK)
            more = self.state.decompress(source, size - len(data))
            if not (source or more):
                break
            data += more
        return data


def _zstd_stream(packed: _Slice) -> Callable[[int], bytes]:
    decoder = zstandard.ZstdDecompressor(max_window_size=_LARGEST_WINDOW)
    return decoder.stream_reader(packed, read_size=_CHUNK).read  # type: ignore[arg-type]


def _zlib_end(reader: Reader, start: int, end: int) -> int:
    """The offset at which a deflate stream ends, found by unpacking it."""
    packed = _Slice(reader, start, end)
    inflater = _Inflater(packed)
    while inflater.read(_CHUNK):
        pass
    return packed.at - len(inflater.state.unused_data)


def _zstd_end(reader: Reader, start: int, end: int) -> int:
    """Steps over the blocks of a frame without unpacking them (RFC 8878, section 3.1.1)."""
    head = reader.read(start, min(18, end - start), "an offload bundle")
    at = start + zstandard.frame_header_size(head)
    while at + 3 <= end:
        block = int.from_bytes(reader.read(at, 3, "an offload bundle"), "little")
        last, repeats_one_byte, size = block & 1, block >> 1 & 3 == 1, block >> 3
        at += 3 + (1 if repeats_one_byte else size)
        if last:
            break
    return at + 4 if zstandard.get_frame_parameters(head).has_checksum else at
