"""A root with files added and removed, and its linker cache. The root itself is never written."""

from __future__ import annotations

import errno
import functools
import os
import re
import shutil
import stat
import struct
import subprocess
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from ..elf import ElfError, ElfFile
from ..host.root import Root
from ..linker import Linker

# Binding entries one by one always works, but takes time with the square of their number. overlayfs is
# quick, but needs bubblewrap 0.11, and refuses a folder with mounts below it, such as /etc in a container.
_MOST_BINDS = 300
_LIBRARY = re.compile(r"(lib|ld-).*\.so|ld(64)?\.so\.")
_MAGIC, _EXTENSION_MAGIC, _HWCAPS_SECTION = b"glibc-ld.so.cache1.1", 0xEAA42174, 1
_NAMED_HWCAP = 1 << 62


class Overlay(Root):
    """What is added lies in a private tree, under paths whose folders hold no links."""

    def __init__(self, base: Root, folder: Path) -> None:
        super().__init__(base.folder)
        self._base = base
        self._upper, self._whiteouts = f"{folder}/added", f"{folder}/removed"
        os.makedirs(self._upper)
        self._changes: dict[str, dict[str, bool]] = {}
        """For each folder: the names that differ from the base's, and whether each is there now."""
        self._folders: set[str] = set()
        """Those that the private tree has."""
        self._own: set[str] = set()
        """The paths for which only the private tree counts, whether or not it has them."""
        self._cut_off: tuple[str, ...] = ()
        """Links to folders that are gone, through which the root must no longer be reached."""

    @property
    def live(self) -> bool:
        return False

    def locate(self, real_path: str) -> str:
        own = real_path in self._own or real_path.startswith(self._cut_off)
        return self._upper + real_path if own else self._base.locate(real_path)

    def listdir(self, path: str) -> list[str]:
        """New names come last. Their real place in `readdir` order is up to the file system."""
        real = self.realpath(path)
        changes = self._changes.get(real, {})
        old = [name for name in super().listdir(path) if name not in changes]
        return old + [name for name, present in changes.items() if present]

    def entry(self, path: str) -> str:
        """The path with its folder resolved. Raises `OSError` for a link loop."""
        self.host_path(os.path.dirname(path))
        return super().entry(path)

    def remove(self, path: str) -> None:
        """Take a file or a link away. Folders stay."""
        real = self.entry(path)
        if (mode := self._mode(real)) is not None and not stat.S_ISDIR(mode):
            self._claim(real, present=False)

    def add(self, path: str, *, content: Path | None = None, link: str | None = None) -> str | None:
        """Lay a file or a link, and give its real path. None if a folder is in its way, and stays."""
        real = self.entry(path)
        if stat.S_ISDIR(self._mode(real) or 0):
            return None
        self._make_folder(os.path.dirname(real))
        self._claim(real, present=True)
        if content is not None:
            os.link(content, self._upper + real)
        elif link is not None:
            os.symlink(link, self._upper + real)
            self._forget_links()
        return real

    def _mode(self, real: str) -> int | None:
        try:
            return os.lstat(self.locate(real)).st_mode
        except (OSError, ValueError):
            return None

    def _make_folder(self, real: str) -> None:
        """Each step is known to be a folder before the next is made, so no link is ever followed."""
        missing = []
        while real != "/" and real not in self._folders:
            missing.append(real)
            real = os.path.dirname(real)
        for folder in reversed(missing):
            if (mode := self._mode(folder)) is None:
                if folder in self._own:
                    self._cut_off += (folder + "/",)
                self._claim(folder, present=True)
            elif not stat.S_ISDIR(mode):
                raise NotADirectoryError(errno.ENOTDIR, f"{folder} is not a folder")
            os.mkdir(self._upper + folder)
            os.chmod(self._upper + folder, 0o755)
            self._folders.add(folder)

    def _claim(self, real: str, *, present: bool) -> None:
        mode = self._mode(real)
        if mode is not None and real in self._own:
            os.unlink(self._upper + real)
        elif stat.S_ISLNK(mode or 0) and self._base.is_dir(real):
            self._cut_off += (real + "/",)
        self._own.add(real)
        self._changes.setdefault(os.path.dirname(real), {})[os.path.basename(real)] = present
        if stat.S_ISLNK(mode or 0):
            self._forget_links()

    def _forget_links(self) -> None:
        self._resolved = {"/": "/"}

    def mounts(self) -> list[str]:
        """The overlay as arguments for bubblewrap."""
        touched = {str(above) for folder in self._changes for above in (folder, *Path(folder).parents)}
        # The sandbox builds its top folder entry by entry, so new entries can simply be added there.
        new = [
            name for name in self._changes.get("/", {}) if not os.path.lexists(self._base.locate(f"/{name}"))
        ]
        added = (word for name in new for word in _bind(f"{self._upper}/{name}", f"/{name}"))
        return [*self._base.mounts(), *added, *self._below("/", touched)]

    def _below(self, folder: str, touched: set[str]) -> Iterator[str]:
        changes = self._changes.get(folder, {})
        for name in sorted(self._base.listdir(folder)):
            if (path := os.path.join(folder, name)) in touched and name not in changes:
                yield from self._merged(path, touched)

    def _merged(self, folder: str, touched: set[str]) -> Iterator[str]:
        """The arguments for a folder that is mounted as the base has it, and has changes in or below it."""
        changes, old, new = self._changes.get(folder, {}), self._base.locate(folder), f"{self._upper}{folder}"
        names = self._base.listdir(folder)
        in_place = all(_is_file(f"{old}/{name}") and _is_file(f"{new}/{name}") for name in changes)
        if not in_place and len(names) > _MOST_BINDS and self._has_overlayfs:
            for source in filter(os.path.isdir, (old, self._whiteout_layer(folder), new)):
                yield from ("--overlay-src", source)
            yield from ("--ro-overlay", folder)
            return
        if not in_place:
            yield from ("--tmpfs", folder)
            for name in sorted(set(names) - changes.keys()):
                yield from _bind(f"{old}/{name}", f"{folder}/{name}")
        for name in sorted(name for name, present in changes.items() if present):
            yield from _bind(f"{new}/{name}", f"{folder}/{name}")
        yield from self._below(folder, touched)

    def _whiteout_layer(self, top: str) -> str:
        """A layer that hides what was removed. Anyone may make these devices since Linux 5.8."""
        for folder, changes in self._changes.items():
            for name in changes if (folder + "/").startswith(top + "/") else ():
                if not changes[name]:
                    os.makedirs(f"{self._whiteouts}{folder}", exist_ok=True)
                    try:
                        os.mknod(f"{self._whiteouts}{folder}/{name}", stat.S_IFCHR, os.makedev(0, 0))
                    except FileExistsError:
                        continue
        return f"{self._whiteouts}{top}"

    @functools.cached_property
    def _has_overlayfs(self) -> bool:
        """Whether this machine's bubblewrap can mount an overlay."""
        bwrap = shutil.which("bwrap") or shutil.which("bwrap", path=os.defpath)
        usage = subprocess.run([bwrap, "--help"], capture_output=True, check=False).stdout if bwrap else b""
        return b"--ro-overlay" in usage


def _bind(source: str, path: str) -> tuple[str, ...]:
    if os.path.islink(source):
        return "--symlink", os.readlink(source), path
    return "--ro-bind-try", source, path


def _is_file(path: str) -> bool:
    return os.path.isfile(path) and not os.path.islink(path)


class Cached(NamedTuple):
    name: str
    machine: str
    path: str
    subfolder: str = ""
    """Its folder under `glibc-hwcaps`."""


class Ldconfig:
    """What `ldconfig` does after a transaction: links for SONAMEs, and a new cache (glibc's elf/ldconfig.c).

    It reads each file once, since the overlays share most files.
    """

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
