"""`ld.so.cache` (sysdeps/generic/dl-cache.h), and the `ld.so.conf` from which `ldconfig` builds it."""

from __future__ import annotations

import os
import re
from collections.abc import Mapping
from struct import Struct, error, unpack_from
from typing import NamedTuple

from ..host.root import Root

_OLD_MAGIC = b"ld.so-1.7.0"
_MAGIC = b"glibc-ld.so.cache1.1"
_EXTENSION_MAGIC, _HWCAPS_SECTION = 0xEAA42174, 1
_NAMED_HWCAP, _LEVEL_BITS = 1 << 30, 0x3FF
_LONGEST_PATH = 4096


class Entry(NamedTuple):
    path: str
    flags: int
    """The ABI: 0x0303 is x86-64."""
    subfolder: str | None = None
    """Its folder under `glibc-hwcaps`."""
    level: int = 0
    """The x86-64 level that ldconfig saw it ask for, less one. Only with a subfolder."""
    legacy: int = 0
    """The hardware bits of the scheme that glibc 2.37 dropped."""


Cache = Mapping[str, list[Entry]]


def parse_cache(data: bytes, order: str) -> Cache:
    """The entries of each name, in the file's order. A damaged cache is an empty one, as for the loader."""
    try:
        if not data.startswith(_OLD_MAGIC):
            return _parse_new(data, 0, order)
        (count,) = unpack_from(order + "I", data, 12)
        end = 16 + 12 * count
        if data.startswith(_MAGIC, aligned := end + -end % 8):
            return _parse_new(data, aligned, order)
        cache: dict[str, list[Entry]] = {}
        strings = data[end:]
        for flags, name, path in Struct(order + "iII").iter_unpack(data[16:end]):
            cache.setdefault(_string(strings, name), []).append(Entry(_string(strings, path), flags))
    except (error, ValueError, IndexError):
        return {}
    return cache


def _parse_new(file: bytes, start: int, order: str) -> Cache:
    data = file[start:]
    if not data.startswith(_MAGIC) or data[28] & 3 not in (0, 2 if order == "<" else 3):
        return {}
    count, extension = unpack_from(order + "I8xI", data, 20)
    if 48 + 24 * count > len(data):
        return {}
    subfolders = _subfolders(file, order, extension)
    cache: dict[str, list[Entry]] = {}
    for flags, name, path, hwcap in Struct(order + "iII4xQ").iter_unpack(data[48 : 48 + 24 * count]):
        if hwcap >> 32 & ~_LEVEL_BITS == _NAMED_HWCAP:
            entry = Entry(
                _string(data, path), flags, subfolders.get(hwcap & 0xFFFFFFFF, ""), hwcap >> 32 & _LEVEL_BITS
            )
        else:
            entry = Entry(_string(data, path), flags, None, 0, hwcap)
        cache.setdefault(_string(data, name), []).append(entry)
    return cache


def _subfolders(file: bytes, order: str, at: int) -> dict[int, str]:
    """The names of the `glibc-hwcaps` folders, by the index that entries carry."""
    # The loader counts these offsets from the start of the file, so after an old table no name matches.
    magic, count = unpack_from(order + "II", file, at) if at else (0, 0)
    if magic == _EXTENSION_MAGIC:
        for tag, offset, size in Struct(order + "I4xII").iter_unpack(file[at + 8 : at + 8 + 16 * count]):
            if tag == _HWCAPS_SECTION:
                names = Struct(order + "I").iter_unpack(file[offset : offset + size])
                return dict(enumerate(_string(file, name) for (name,) in names))
    return {}


def _string(data: bytes, at: int) -> str:
    return os.fsdecode(data[at : data.index(b"\0", at, at + _LONGEST_PATH)])


def configured_folders(root: Root, path: str = "/etc/ld.so.conf") -> dict[str, str]:
    """The folders that `ldconfig` would add to the cache, in order, each with the file that names it."""
    folders: dict[str, str] = {}
    _read_configuration(root, path, folders, set())
    return folders


def _read_configuration(root: Root, path: str, folders: dict[str, str], seen: set[str]) -> None:
    if root.realpath(path) in seen:
        return
    seen.add(root.realpath(path))
    for raw in (root.read_text(path) or "").splitlines():
        line = raw.partition("#")[0].strip()
        if re.match(r"include[ \t]", line):
            for pattern in line.split()[1:]:
                for included in root.glob(os.path.join(os.path.dirname(path), pattern)):
                    _read_configuration(root, included, folders, seen)
        elif line.startswith("/"):
            folders.setdefault(line.partition("=")[0].rstrip().rstrip("/") or "/", path)
