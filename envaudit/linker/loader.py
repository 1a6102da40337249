"""A root's ELF files, its loaders, and the processor as a loader sees it."""

from __future__ import annotations

import functools
import os
import re
from dataclasses import replace
from itertools import product

from ..data import read_table
from ..elf import ElfError, ElfFile
from ..host.root import Root
from ..lazy import dataclass


class Files:
    """A cache of a root's parsed ELF files. All threads get the same object for a file."""

    def __init__(self, root: Root) -> None:
        self.root = root
        self._read: dict[str, ElfFile | ElfError] = {}

    def get(self, path: str) -> ElfFile | ElfError:
        real = self.root.realpath(path)
        return self._read.get(real) or self._read.setdefault(real, self._open(real))

    def _open(self, real: str) -> ElfFile | ElfError:
        try:
            return ElfFile(real, self.root.host_path(real))
        except ElfError as error:
            return error.with_traceback(None)
        except OSError as error:
            return ElfError(real, os.strerror(error.errno or 0))


# What was fixed when a loader was built, read from its own file: version, default folders and `$LIB`.

# The built-in folders are one array of strings that each end in a slash (trusted-dirs.h).
# A pattern that starts with a literal is sought many times faster, so the look behind comes second.
_FOLDERS = re.compile(rb"/(?<![\w./+-]/)[\w./+-]*lib[\w./+-]*/\0(?:/[\w./+-]*lib[\w./+-]*/\0)*")
_CACHE = re.compile(rb"\0(/[\w./+-]*/ld\.so\.cache)\0")
_RELEASE = re.compile(rb"release version (\d+)\.(\d+)")
# The release that brought each, and a string that shows it in an older one: RHEL 8's 2.28 has several.
_FEATURES = {
    "tls-tunables": ((2, 32), b"glibc.rtld.optional_static_tls"),
    "hwcaps": ((2, 33), b"glibc-hwcaps"),
    "isa-level": ((2, 33), b"CPU ISA level is lower"),
    "relr": ((2, 36), b"DT_RELR without GLIBC_ABI_DT_RELR"),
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
    """What `$LIB` stands for in a loader with this first default folder and these contents."""
    # Upstream takes the last part of the folder. Debian patches in all of it: lib/x86_64-linux-gnu.
    parts = first_folder.strip("/").split("/")
    multiarch = "/".join(parts[-2:])
    return multiarch if "-linux-" in parts[-1] and b"\0%s\0" % os.fsencode(multiarch) in data else parts[-1]


# What the processor adds to a search: `$PLATFORM` and the folders for hardware capabilities.

# The x86-64 psABI's levels 2 to 4, in the names of /proc/cpuinfo (sysdeps/x86/get-isa-level.h).
_LEVELS = (
    frozenset({"cx16", "lahf_lm", "popcnt", "pni", "ssse3", "sse4_1", "sse4_2"}),
    frozenset({"avx", "avx2", "bmi1", "bmi2", "f16c", "fma", "abm", "movbe"}),
    frozenset({"avx512f", "avx512bw", "avx512cd", "avx512dq", "avx512vl"}),
)
_HASWELL = frozenset({"avx2", "fma", "bmi1", "bmi2", "abm", "movbe", "popcnt"})
_TUNABLE_NAMES = {"lzcnt": "abm"}
# The hardware bits of the linker cache, until glibc 2.36.
_TLS_BIT, _HASWELL_BIT, _I686_BIT, _ATOMICS_BIT = 1 << 63, 1 << 50, 1 << 49, 1 << 8
_SMALLEST_PAGE = 4096
_SSE2_BIT, _X86_64_BIT, _AVX512_BIT = 1, 2, 4


@dataclass(frozen=True, slots=True)
class Cpu:
    platform: str
    level: int | None = None
    """The x86-64 level. None for another architecture, or for a tree that this processor cannot run."""
    hwcaps: tuple[str, ...] = ()
    """The folders under `glibc-hwcaps` that it qualifies for, best first."""
    legacy: tuple[str, ...] = ()
    """The capability names that glibc searched until 2.36."""
    legacy_bits: int = _TLS_BIT
    page_size: int = _SMALLEST_PAGE
    """That of the running kernel. For a tree that this processor cannot run, the smallest that any has."""

    def subfolders(self, loader: Loader) -> tuple[str, ...]:
        """What this glibc tries below each folder of a search path, before the folder itself."""
        found = [f"glibc-hwcaps/{name}" for name in self.hwcaps] if "hwcaps" in loader.features else []
        if loader.version < (2, 37):
            choices = product(*((name, "") for name in ("tls", self.platform, *self.legacy)))
            found += ["/".join(filter(None, choice)) for choice in choices]
        return tuple(filter(None, dict.fromkeys(found)))


def cpu_for(machine: str, masked: str = "") -> Cpu:
    """This processor as programs of `machine` see it; a baseline one if they are foreign to it.

    `masked` is the tunable `glibc.cpu.hwcaps`, such as "-AVX2,-FMA".
    """
    native = os.uname().machine
    cpu = _capabilities(machine, native, masked)
    # A 64-bit Arm kernel also runs 32-bit programs, with its own pages.
    runs_here = machine == native or (machine, native) == ("arm", "aarch64")
    return replace(cpu, page_size=os.sysconf("SC_PAGESIZE")) if runs_here else cpu


def _capabilities(machine: str, native: str, masked: str) -> Cpu:
    if machine == native == "x86_64":
        return x86_cpu(_cpuinfo(), masked)
    if machine == native == "ppc64le" and (power := re.search(r"^cpu\s*: POWER(\d+)", _cpuinfo(), re.M)):
        generation = int(power[1])
        hwcaps = tuple(f"power{number}" for number in (11, 10, 9) if number <= generation)
        return Cpu(f"power{generation}", hwcaps=hwcaps, legacy=("altivec", "dfp"))
    if machine == native == "aarch64" and re.search(r"\batomics\b", _cpuinfo()):
        return Cpu(machine, legacy=("atomics",), legacy_bits=_TLS_BIT | _ATOMICS_BIT)
    if machine == "i386":
        return Cpu("i686", legacy=("sse2",), legacy_bits=_TLS_BIT | _I686_BIT | _SSE2_BIT)
    return Cpu("power8" if machine == "ppc64le" else machine)


def cpu_flags(cpuinfo: str | None = None) -> frozenset[str]:
    """An x86 processor's features, by default this machine's. Empty where they are not known."""
    listed = re.search(r"^flags\s*:(.*)", _cpuinfo() if cpuinfo is None else cpuinfo, re.M)
    return frozenset(listed[1].split() if listed else ())


def x86_cpu(cpuinfo: str, masked: str = "") -> Cpu:
    if not (flags := cpu_flags(cpuinfo)):
        return Cpu("x86_64", legacy=("x86_64",), legacy_bits=_TLS_BIT | _X86_64_BIT)
    off = (name[1:].lower() for name in masked.split(",") if name.startswith("-"))
    usable = flags - {_TUNABLE_NAMES.get(name, name) for name in off}
    hwcaps = tuple(f"x86-64-v{number}" for number in range(_level(usable), 1, -1))
    # Only Intel's processors get these names (sysdeps/x86/cpu-features.c).
    intel = "GenuineIntel" in cpuinfo
    haswell, avx512 = intel and usable >= _HASWELL, intel and usable >= _LEVELS[2]
    return Cpu(
        "haswell" if haswell else "x86_64",
        _level(flags),
        hwcaps,
        ("avx512_1", "x86_64") if avx512 else ("x86_64",),
        _TLS_BIT | _X86_64_BIT | (_AVX512_BIT if avx512 else 0) | (_HASWELL_BIT if haswell else 0),
    )


def _level(flags: frozenset[str]) -> int:
    return 1 + next((number for number, needed in enumerate(_LEVELS) if not needed <= flags), len(_LEVELS))


@functools.cache
def _cpuinfo() -> str:
    """The first processor's record. It is this machine's under any root, as it would be after `chroot`."""
    try:
        with open("/proc/cpuinfo", encoding="ascii", errors="replace") as file:
            return file.read(8192)
    except OSError:
        return ""
