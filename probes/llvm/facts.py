"""Every LLVM that a target can load, and whether the target generates GPU code with it."""

from __future__ import annotations

import glob
import os
import re
from collections.abc import Iterator
from dataclasses import replace

from envaudit import NotChecked, Open, Reader, Scenario, Target
from envaudit.toolkit import (
    PF_X,
    ElfError,
    ElfFile,
    Inventory,
    dataclass,
    exports_any,
    find_program,
    inventory_of,
    julia,
    llvm_version,
    read_table,
    stable,
    standin,
)

BACK_ENDS = ("NVPTX", "AMDGPU")
_INITIALISERS = {f"LLVMInitialize{name}Target": name for name in BACK_ENDS}
_EMIT, _LLVMLITE = "LLVMTargetMachineEmitToMemoryBuffer", "LLVMPY_TargetMachineEmitToMemory"
# What a file names when it initialises every back end, as clang does, and not a GPU's in particular.
_ANY_TARGET = ("LLVMInitializeSparcTarget", "LLVMInitializeMipsTarget", "LLVMInitializePowerPCTarget")
# This message of SelectionDAGISel.cpp marks a code generator that hides its symbols.
_SELECTOR = b"Cannot select: "
_LEAST_CODE = 12 << 20
_JULIA_PACKAGES = {"CUDA": "NVPTX", "AMDGPU": "AMDGPU"}
_ELSEWHERE = (
    "/opt/rocm/lib/llvm/lib",
    "/opt/rocm/llvm/lib",
    "/usr/lib64/rocm/llvm/lib",
    "/usr/lib64/llvm*/lib*",
)


@dataclass(frozen=True, slots=True)
class Case:
    """One row of int128.toml, for one back end."""

    back_end: str
    name: str
    column: str
    what: str
    cause: str
    around: str
    passes_from: int | None

    @property
    def stage(self) -> str:
        """Its name to the driver. With "-64" that is its control, and with "-around" the way round it."""
        return f"{self.back_end} {self.name}"


CASES = tuple(
    Case(end, row["name"], row["column"], row["what"], row["cause"], row["around"], row["passes"].get(end))
    for end in BACK_ENDS
    for row in read_table(__file__, "int128.toml")["case"]
)


@dataclass(frozen=True, slots=True)
class Llvm:
    elf: ElfFile
    scenario: Scenario | None
    """In which its API can be called. None if it has none."""
    llvmlite: str | None = None
    """The folder that holds the package, for an LLVM that is reached through llvmlite."""
    used_for: tuple[str, ...] = ()
    """The back ends for which the target generates code with it."""
    user: str = ""
    version: str | None = None
    """As the file states it. It is read only where no canary is likely to learn it."""

    @property
    def name(self) -> str:
        return "llvmlite" if self.llvmlite else self.elf.soname or os.path.basename(self.elf.path)

    @property
    def subject(self) -> str:
        return self.name if self.name.startswith(("libLLVM", "llvmlite")) else stable(self.name)


@dataclass(frozen=True, slots=True)
class Facts:
    llvms: tuple[Llvm, ...]
    gaps: tuple[NotChecked, ...]
    is_blind: bool
    """What the target loads is not known, so finding no LLVM says nothing."""


def gather(reader: Reader, target: Target) -> Facts:
    inventory = inventory_of(reader, target)
    found = {llvm.elf.path: llvm for llvm in in_use(inventory)}
    for elf in filter(None, map(reader.linker.readable, _within_reach(reader, target))):
        if elf.path not in found and elf.kind == "library" and exports_any(elf, [_EMIT]):
            found[elf.path] = Llvm(elf, standin.bare(target.scenario))
    if target.name != "/" and not reader.options.static:
        hidden = (elf for elf in inventory.files.values() if elf.path not in found and _hides_llvm(elf))
        found |= {elf.path: Llvm(elf, None) for elf in hidden}
    llvms = (_with_version(reader, _with_use(reader, inventory, llvm)) for llvm in found.values())
    return Facts(tuple(llvms), tuple(inventory.gaps("llvm")), inventory.is_blind)


def in_use(inventory: Inventory) -> list[Llvm]:
    """Those with an API that the target's own files load."""
    found = []
    for elf in inventory.exporting(_EMIT, _LLVMLITE):
        held = inventory.loaded(elf.path) if elf.kind == "library" else None
        site, inside, _ = elf.path.rpartition("/llvmlite/binding/")
        if held and elf.defines(_EMIT):
            scenario = standin.holding(inventory.linker, held[0], (), [held[1]])
            found.append(Llvm(elf, _alone(inventory, scenario, elf)))
        elif held and inside:
            # Where llvmlite links a shared LLVM, that one is found in its own right.
            if not any(name.startswith("libLLVM") for name in elf.needed):
                found.append(Llvm(elf, standin.bare(held[0].scenario), site))
        else:
            found.append(Llvm(elf, None))
    return found


def _alone(inventory: Inventory, scenario: Scenario, elf: ElfFile) -> Scenario:
    """The library by itself where it loads so, which lets targets share its canaries."""
    bare = standin.bare(scenario)
    opened = inventory.linker.load(bare.opening(Open(elf.path, lazy=True))).opened[-1]
    return bare if opened.object else scenario


def _within_reach(reader: Reader, target: Target) -> Iterator[str]:
    """Shared LLVMs that nothing names in its dynamic section, but that are there to be opened."""
    root, linker, program = reader.root, reader.linker, target.scenario.executable
    is_environment = target.kind == "python" and target.name not in target.files
    own_prefix = is_environment and target.prefix not in (None, "/", "/usr")
    folders = [glob.escape(f"{target.prefix}/lib")] if own_prefix else []
    if target.kind == "host":
        yield from filter(None, (linker.locate(name, target.scenario) for name in linker.cached("libLLVM*")))
        folders += [*map(glob.escape, target.scenario.env.entries("LD_LIBRARY_PATH")), *_ELSEWHERE]
        program = find_program("julia", target.scenario)
    # Julia opens its code generator, and with it LLVM, from a folder of its own.
    if program and os.path.basename(program).startswith("julia"):
        home = glob.escape(os.path.dirname(os.path.dirname(root.realpath(program))))
        folders += [f"{home}/lib*/julia", f"{home}/lib/*-linux-gnu/julia"]
    for folder in filter(os.path.isabs, folders):
        yield from root.glob(f"{folder}/libLLVM*.so*")


def _hides_llvm(elf: ElfFile) -> bool:
    code = sum(segment.file_size for segment in elf.header.segments if segment.flags & PF_X)
    try:
        return code >= _LEAST_CODE and elf.contains(_SELECTOR)
    except ElfError:
        return False


def _with_version(reader: Reader, llvm: Llvm) -> Llvm:
    left_to_canary = reader.options.static or llvm.llvmlite or exports_any(llvm.elf, ["LLVMGetVersion"])
    if llvm.scenario and (llvm.used_for or not left_to_canary):
        return replace(llvm, version=llvm_version(llvm.elf))
    return llvm


def _with_use(reader: Reader, inventory: Inventory, llvm: Llvm) -> Llvm:
    target = inventory.target
    if target.kind in ("host", "folder") or llvm.scenario is None:
        return llvm
    is_one_file = inventory.single or target.name in target.files
    named = [reader.root.realpath(path) for path in target.files[:1] if is_one_file]
    if llvm.elf.path in named:
        return replace(llvm, used_for=BACK_ENDS, user="It is the target.")
    is_julias = re.search(r"jl(\.so)?$|/julia/libLLVM", llvm.elf.path)
    if is_julias and (packages := _julia_packages(target.scenario)):
        used = tuple(_JULIA_PACKAGES[name] for name in packages)
        return replace(llvm, used_for=used, user=f"Julia compiles the kernels of {packages[0]}.jl with it.")
    for elf in inventory.importing(*_INITIALISERS):
        # A graphics driver that the target happens to load compiles shaders, which have no 128-bit integers.
        own = elf.path in named or (elf.path in inventory.roots and not inventory.single)
        is_targets = own or not reader.owners.of([elf.path])[elf.path]
        if is_targets and (used := _initialised_by(inventory, elf, llvm)):
            user = f"{os.path.basename(elf.path)} generates {used[0]} code with it."
            return replace(llvm, used_for=used, user=user)
    return llvm


def _initialised_by(inventory: Inventory, elf: ElfFile, llvm: Llvm) -> tuple[str, ...]:
    """The GPU back ends of this LLVM that the file initialises in particular."""
    if elf.imports.keys() & _ANY_TARGET or (held := inventory.loaded(elf.path)) is None:
        return ()
    process, caller = held
    providers = {end: process.provider(caller, n) for n, end in _INITIALISERS.items() if n in elf.imports}
    return tuple(end for end, provider in providers.items() if provider and provider.path == llvm.elf.path)


def _julia_packages(scenario: Scenario) -> list[str]:
    depots = julia.depots(scenario.env)
    return [n for n in _JULIA_PACKAGES if any(scenario.root.is_dir(f"{d}/packages/{n}") for d in depots)]
