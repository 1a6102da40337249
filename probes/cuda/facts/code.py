"""Facts about a target's GPU code, and the runtimes and compilers that bring it to the driver."""

from __future__ import annotations

import contextlib
import os
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import replace
from functools import partial

from envaudit import Reader, Target
from envaudit.toolkit import (
    Code,
    ElfError,
    ElfFile,
    Fatbin,
    Linker,
    copy_loaded,
    dataclass,
    read_fatbins,
    toolkit_release,
)

from . import libraries, releases
from .driver import DISABLE_JIT, FORCE_JIT
from .libraries import DRIVER, Stack, Use, copies_of, has_gpu_code

# NVIDIA's libraries for recent GPUs, which frameworks link and use only where they can.
_OPTIONAL = ("libcusparseLt", "libnvshmem", "libcutensor")
_BUILTINS = rb"(nvrtc-builtins[\w.-]{0,16}?\.so\.\d{1,3}\.\d{1,3})"


@dataclass(frozen=True, slots=True)
class Runtime:
    path: str
    major: int
    chosen: bool
    static: bool = False
    """It is linked into the target at `path`, so no canary can load it."""


@dataclass(frozen=True, slots=True)
class Compiler:
    """NVRTC or nvJitLink."""

    use: Use
    builtins: str = ""
    """The SONAME of the library that NVRTC opens for each compilation."""
    preloaded: str | None = None
    """The path of that library, where the caller brings it and NVRTC would not find it alone."""
    elsewhere: tuple[str, ...] | None = None
    """Its copies, if it is not found. None if it is."""

    @property
    def label(self) -> str:
        version = libraries.suffix_of(self.builtins) or libraries.version_of(self.use.path)
        return f"{self.use.family.label} {version or libraries.suffix_of(self.use.name)}"


@dataclass(frozen=True, slots=True)
class Capability:
    """What one GPU can run, under one driver and the JIT variables that are set."""

    sm: int
    ptx: releases.Version = ()
    """The newest PTX that the driver reads. Empty if that is not known."""
    variables: tuple[str, ...] = ()
    cuda: releases.Version = ()
    """The newest CUDA that the driver supports."""

    def runs(self, code: Code) -> bool:
        if (FORCE_JIT if code.kind == "cubin" else DISABLE_JIT) in self.variables:
            return False
        return code.suits(self.sm, self.cuda) and not (code.isa and self.ptx and code.isa > self.ptx)


@dataclass(frozen=True, slots=True)
class Unrunnable:
    """A file none of whose code runs."""

    path: str
    codes: frozenset[Code]
    sample: Fatbin
    """A small unit that fails as the file does."""


def unrunnable(elf: ElfFile, gpu: Capability) -> Unrunnable | None:
    """None if any unit of the file runs on this GPU. Raises `ElfError` for a damaged one.

    This is the one reading that follows `gather`: it stops at the first unit that suits, and only the
    driver may know the GPU's architecture.
    """
    seen = []
    for fatbin in read_fatbins(elf):
        if any(map(gpu.runs, fatbin.codes)):
            return None
        seen.append(fatbin)
    if not seen:
        return None
    sample = min(seen, key=lambda unit: (not any(code.suits(gpu.sm) for code in unit.codes), unit.size))
    return Unrunnable(elf.path, frozenset(code for fatbin in seen for code in fatbin.codes), sample)


def needs_jit(elf: ElfFile, gpu: Capability) -> bool:
    """Whether none of the file's machine code runs on this GPU. Raises `ElfError` for a damaged file."""
    return unrunnable(elf, replace(gpu, variables=(*gpu.variables, DISABLE_JIT))) is not None


def architectures(codes: Iterable[Code]) -> list[str]:
    return list(dict.fromkeys(map(str, sorted(codes, key=lambda code: (code.kind, code.sm, code.suffix)))))


def own_architectures(linker: Linker, target: Target) -> list[str]:
    if target.kind in ("program", "library"):
        with contextlib.suppress(ElfError):
            return architectures(c for unit in read_fatbins(linker.elf(target.files[0])) for c in unit.codes)
    return []


def files_with_code(linker: Linker, stack: Stack) -> dict[str, list[ElfFile]]:
    """The files with GPU code, by what stands or falls together: a program, a package or a folder."""
    target = stack.target
    files = {obj.path: obj.elf for each in stack.processes for obj in linker.load(each).attempted}
    named = {linker.root.realpath(path) for path in target.files} if target.kind == "library" else set()
    chosen = {use.path for use in stack.uses if use.chosen and use.family.kernels}
    sites = [linker.root.realpath(site) + "/" for site in target.site_packages]
    groups = defaultdict(list)
    for path, elf in files.items():
        if target.kind == "host" or elf.soname == DRIVER or not has_gpu_code(elf):
            continue
        site = next((site for site in sites if path.startswith(site)), None)
        package = path.removeprefix(site).partition("/")[0].partition(".")[0] if site else None
        stem = os.path.basename(path).partition(".so")[0]
        if path in named or path in chosen or elf.kind != "library":
            groups[stem].append(elf)
        elif package != "nvidia" and not libraries.family_of(elf.soname) and not stem.startswith(_OPTIONAL):
            groups[package or os.path.basename(os.path.dirname(path))].append(elf)
    return dict(groups)


def runtimes_of(linker: Linker, stack: Stack) -> list[Runtime]:
    majors = ((use, releases.parse(libraries.suffix_of(use.name))) for use in stack.of("cudart"))
    found = [Runtime(use.path, version[0], use.chosen) for use, version in majors if version]
    if not found and stack.target.kind in ("program", "library"):
        with contextlib.suppress(ElfError):
            elf = linker.elf(stack.target.files[0])
            found += [
                Runtime(elf.path, major, chosen=True, static=True) for major in _static_release(elf)[:1]
            ]
    return found


def _static_release(elf: ElfFile) -> releases.Version:
    """That of the runtime which nvcc has linked in statically, as it does by default. Empty if none."""
    first = next(read_fatbins(elf), None)
    if not first or DRIVER in elf.needed or not elf.contains(b"cudaDriverGetVersion"):
        return ()
    isa = max((code.isa for code in first.codes if code.isa), default=None)
    branch = releases.first_branch_with_ptx(isa) if isa else None
    return toolkit_release(elf, first) or (branch.cuda if branch else ())


def compilers_of(reader: Reader, stack: Stack) -> list[Compiler]:
    return [*map(Compiler, stack.of("nvjitlink")), *(_nvrtc(reader, stack, use) for use in stack.of("nvrtc"))]


def _nvrtc(reader: Reader, stack: Stack, use: Use) -> Compiler:
    search = partial(libraries.search_data, use.loaded.elf, _BUILTINS)
    if not (stem := reader.once(("cuda.builtins", use.path), search)):
        return Compiler(use)
    name = f"lib{stem}"
    if found := copy_loaded(reader.linker, use.scenario, name, use.path):
        # A program's RPATH serves its libraries too, and a canary has none.
        by_itself = found.place and found.place.owner in (None, use.path)
        return Compiler(use, name, preloaded=None if by_itself else found.opened_as)
    # CUDA 13's NVRTC has no RUNPATH, so frameworks that open it by its path open its builtins too.
    beside = f"{os.path.dirname(use.path)}/{name}"
    by_path = stack.target.kind in ("python", "folder") or "/" in use.loaded.name
    if by_path and reader.root.is_file(beside):
        return Compiler(use, name, preloaded=beside)
    copies = [reader.linker.readable(beside), *copies_of(reader.linker, stack, name, use.scenario)]
    return Compiler(use, name, elsewhere=tuple(elf.path for elf in copies if elf))
