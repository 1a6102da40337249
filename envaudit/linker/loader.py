"""What was fixed when a loader was built, read from its own file: version, default folders and `$LIB`."""

from __future__ import annotations

import functools
import os
import re
from dataclasses import dataclass

from ..data import read_table
from ..elf import ElfError, ElfFile
from .files import Files

# The built-in folders are one array of strings that each end in a slash (trusted-dirs.h).
_FOLDERS = re.compile(rb"(?<![\w./+-])(?:/[\w./+-]*lib[\w./+-]*/\0)+")
_CACHE = re.compile(rb"\0(/[\w./+-]*/ld\.so\.cache)\0")
_RELEASE = re.compile(rb"release version (\d+)\.(\d+)")
# The release that brought each, and a string that shows it in an older one: RHEL 8's 2.28 has several.
_FEATURES = {
    "tls-tunables": ((2, 32), b"glibc.rtld.optional_static_tls"),
    "hwcaps": ((2, 33), b"glibc-hwcaps"),
    "isa-level": ((2, 33), b"CPU ISA level is lower"),
    "fixed-stack": ((2, 41), b"glibc.rtld.execstack"),
}
_LARGEST, _LARGEST_LIBC = 8 << 20, 32 << 20


@dataclass(frozen=True, slots=True, eq=False)
class Loader:
    path: str
    """As programs name it."""
    elf: ElfFile
    version: tuple[int, int]
    """Of glibc."""
    folders: tuple[str, ...]
    lib: str
    """What `$LIB` stands for."""
    cache_path: str
    cache_flags: tuple[int, ...]
    features: frozenset[str]
    """Those of `_FEATURES` that it has."""
    states_version: bool = False
    """False where `version` is only inferred."""

    @property
    def machine(self) -> str:
        return self.elf.machine


def is_glibc(elf: ElfFile) -> bool:
    return "GLIBC_PRIVATE" in elf.versions_defined


def is_loader(elf: ElfFile) -> bool:
    """Whether the file is glibc's loader, which alone among glibc's files needs no other."""
    return is_glibc(elf) and not elf.needed


def is_musl(elf: ElfFile) -> bool:
    """Whether a program or library was built for musl."""
    names = (os.path.basename(elf.interpreter or ""), *elf.needed)
    return any(name.startswith(("ld-musl-", "libc.musl-")) for name in names)


def read_loader(files: Files, path: str, elf: ElfFile) -> Loader:
    data = elf.read(0, min(elf.size, _LARGEST))
    arrays = [os.fsdecode(found).split("/\0")[:-1] for found in _FOLDERS.findall(data)]
    folders = max(
        arrays, key=len, default=["/lib64", "/usr/lib64"] if elf.bits == 64 else ["/lib", "/usr/lib"]
    )
    cache = _CACHE.search(data)
    stated = _stated_version(elf, data)
    version = stated or _inferred_version(files, elf)
    return Loader(
        path,
        elf,
        version,
        tuple(folders),
        _lib(folders[0], data),
        os.fsdecode(cache[1]) if cache else "/etc/ld.so.cache",
        tuple(read_table(__file__, "loaders.toml").get(elf.machine, {}).get("flags", ())),
        frozenset(name for name, (since, sign) in _FEATURES.items() if version >= since or sign in data),
        stated is not None,
    )


def standard_loaders(files: Files) -> dict[str, str]:
    """The root's glibc loader for each architecture that has one, the main architecture first."""
    table = read_table(__file__, "loaders.toml")
    shell = files.get("/bin/sh")
    main = shell.machine if isinstance(shell, ElfFile) else os.uname().machine
    found = {}
    if isinstance(shell, ElfFile) and shell.interpreter:
        # First, for the sake of systems such as NixOS, which keep the loader elsewhere.
        found[main] = shell.interpreter
    for machine in sorted(table, key=lambda name: name != main):
        for path in table[machine]["paths"]:
            if isinstance(elf := files.get(path), ElfFile) and elf.machine == machine:
                found.setdefault(machine, path)
    return found


@functools.lru_cache(16)
def release_of(libc: ElfFile) -> tuple[int, int] | None:
    """The release that a C library names in its banner. Raises `ElfError`."""
    return _stated_version(libc, libc.read(0, min(libc.size, _LARGEST_LIBC)))


def _stated_version(elf: ElfFile, data: bytes) -> tuple[int, int] | None:
    # The loader has named its release since 2.33; until then its file was called ld-2.28.so.
    stated = _RELEASE.search(data) or re.search(rb"/ld-(\d+)\.(\d+)[^/]*$", os.fsencode(elf.path))
    return (int(stated[1]), int(stated[2])) if stated else None


def _inferred_version(files: Files, elf: ElfFile) -> tuple[int, int]:
    libc = files.get(os.path.join(os.path.dirname(elf.path), "libc.so.6"))
    names = (elf if isinstance(libc, ElfError) else libc).versions_defined
    numbers = (re.match(r"GLIBC_(\d+)\.(\d+)", name) for name in names)
    return max(((int(n[1]), int(n[2])) for n in numbers if n), default=(2, 17))


def _lib(first_folder: str, data: bytes) -> str:
    """Upstream takes the last part of the first folder. Debian patches in all of it: lib/x86_64-linux-gnu."""
    parts = first_folder.strip("/").split("/")
    multiarch = "/".join(parts[-2:])
    return multiarch if "-linux-" in parts[-1] and b"\0%s\0" % os.fsencode(multiarch) in data else parts[-1]
