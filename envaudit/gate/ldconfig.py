"""What `ldconfig` does after a transaction: links for SONAMEs, and a new cache (glibc's elf/ldconfig.c)."""

from __future__ import annotations

import os
import re
import struct
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from ..elf import ElfError, ElfFile
from ..linker import Linker
from .overlay import Overlay

_LIBRARY = re.compile(r"(lib|ld-).*\.so|ld(64)?\.so\.")
_MAGIC, _EXTENSION_MAGIC, _HWCAPS_SECTION = b"glibc-ld.so.cache1.1", 0xEAA42174, 1
_NAMED_HWCAP = 1 << 62


class Cached(NamedTuple):
    name: str
    machine: str
    path: str
    subfolder: str = ""
    """Its folder under `glibc-hwcaps`."""


class Ldconfig:
    """Rebuilds the linker cache of overlays. It reads each file once, since they share most files."""

    def __init__(self, scratch: Path, more_folders: Sequence[str] = ()) -> None:
        self._scratch, self._more = scratch, more_folders
        self._read: dict[str, ElfFile | None] = {}

    def run(self, root: Overlay) -> list[Cached]:
        """Update the overlay, and give the entries of its cache in the order of their folders."""
        linker = Linker(root)
        if (main := linker.loader()) is None:
            return []
        folders: dict[str, str] = {}
        for folder in (
            *linker.configured_folders,
            *main.folders,
            *_other_word_size(main.folders),
            *self._more,
        ):
            folders.setdefault(root.realpath(folder), folder)
        entries: list[Cached] = []
        for folder in folders.values():
            entries += self._search(root, folder, "")
            for subfolder in sorted(root.listdir(f"{folder}/glibc-hwcaps")):
                entries += self._search(root, f"{folder}/glibc-hwcaps/{subfolder}", subfolder)
        loaders = filter(None, map(linker.loader, {entry.machine for entry in entries}))
        flags = {loader.machine: loader.cache_flags[0] for loader in loaders if loader.cache_flags}
        cache = self._scratch / "ld.so.cache"
        cache.write_bytes(_cache([e for e in entries if e.machine in flags], flags, main.elf.header.order))
        cache.chmod(0o644)
        root.add(main.cache_path, content=cache)
        cache.unlink()
        return entries

    def _search(self, root: Overlay, folder: str, subfolder: str) -> Iterator[Cached]:
        # For each SONAME: whether its best file is no mere link, that file's rank, its name and its machine.
        best: dict[str, tuple[bool, list[tuple[int, int]], str, str]] = {}
        for name in filter(_LIBRARY.match, root.listdir(folder)):
            if (elf := self._library(root, f"{folder}/{name}")) is None:
                continue
            soname = elf.soname or name
            is_own_name = name == soname or (name.endswith(".so") and soname.startswith(name))
            link = is_own_name and root.readlink(f"{folder}/{name}") is not None
            key, candidate = name if link else soname, (not link, _rank(name), name, elf.machine)
            best[key] = max(candidate, best.get(key, candidate))
        for soname, (is_file, _, name, machine) in best.items():
            path = f"{folder}/{soname}"
            if "/" in soname or soname in (".", "..") or len(os.fsencode(soname)) > 255:
                continue
            linkable = root.readlink(path) is not None or not root.exists(path)
            is_linked = root.realpath(path) == root.realpath(f"{folder}/{name}")
            if is_file and linkable and not is_linked and not subfolder:
                root.add(path, link=name)
            yield Cached(soname, machine, f"{folder}/{name}" if subfolder else path, subfolder)

    def _library(self, root: Overlay, path: str) -> ElfFile | None:
        try:
            if (located := root.host_path(path)) not in self._read:
                self._read[located] = None
                self._read[located] = ElfFile(path, located)
        except (ElfError, OSError):
            return None
        elf = self._read[located]
        return elf if elf and elf.kind == "library" else None


def _other_word_size(folders: Sequence[str]) -> list[str]:
    """An ldconfig that is built for lib64 also takes the 32-bit folders (`add_system_dir`)."""
    return [folder.removesuffix("64") for folder in folders if folder.endswith("/lib64")]


def _rank(name: str) -> list[tuple[int, int]]:
    """The order of `_dl_cache_libcmp`: runs of digits count as numbers, and come after other characters."""
    parts = re.findall(rb"([0-9]{1,18})|(.)", os.fsencode(name), re.DOTALL)
    return [(1, int(digits)) if digits else (0, other[0]) for digits, other in parts]


def _cache(entries: list[Cached], flags: dict[str, int], order: str) -> bytes:
    """The bytes of ld.so.cache, sorted for the loader's bisection with the best entry of a name first."""
    entries = sorted(
        entries, key=lambda e: (_rank(e.name), flags[e.machine], bool(e.subfolder)), reverse=True
    )
    subfolders = sorted({entry.subfolder for entry in entries} - {""})
    start, strings, offsets = 48 + 24 * len(entries), bytearray(), {}
    for text in (*subfolders, *(text for entry in entries for text in (entry.name, entry.path))):
        offsets[text] = start + len(strings)
        strings += os.fsencode(text) + b"\0"
    strings += bytes(-len(strings) % 4)
    extension = start + len(strings)
    parts = [
        _MAGIC,
        struct.pack(order + "IIB3xI12x", len(entries), len(strings), 2 + (order == ">"), extension),
    ]
    for entry in entries:
        hwcap = _NAMED_HWCAP | subfolders.index(entry.subfolder) if entry.subfolder else 0
        parts.append(
            struct.pack(
                order + "iII4xQ", flags[entry.machine], offsets[entry.name], offsets[entry.path], hwcap
            )
        )
    section = (_EXTENSION_MAGIC, 1, _HWCAPS_SECTION, 0, extension + 24, 4 * len(subfolders))
    words = (*section, *(offsets[subfolder] for subfolder in subfolders))
    return b"".join([*parts, strings, struct.pack(f"{order}{len(words)}I", *words)])
