"""Every LLVM that a target can load, and whether the target generates GPU code with it."""

from __future__ import annotations

import glob
import os
import re
from collections.abc import Iterator
from dataclasses import dataclass, replace

from envaudit.audit import standin
from envaudit.audit.context import Audit
from envaudit.audit.inventory import Inventory
from envaudit.audit.names import stable
from envaudit.audit.targets.wrapper import find_program
from envaudit.elf import ElfError, ElfFile
from envaudit.elf.header import PF_X
from envaudit.report.records import Step
from envaudit.scenario import Open, Scenario

BACK_ENDS = ("NVPTX", "AMDGPU")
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
class Llvm:
    elf: ElfFile
    scenario: Scenario | None
    """In which its API can be called. None if it has none."""
    llvmlite: str | None = None
    """The folder that holds the package, for an LLVM that is reached through llvmlite."""
    used_for: tuple[str, ...] = ()
    """The back ends for which the target generates code with it."""
    user: str = ""

    @property
    def name(self) -> str:
        return "llvmlite" if self.llvmlite else self.elf.soname or os.path.basename(self.elf.path)

    @property
    def subject(self) -> str:
        return self.name if self.name.startswith(("libLLVM", "llvmlite")) else stable(self.name)

    def step(self, cases: list[str]) -> Step:
        way = {"llvmlite": self.llvmlite} if self.llvmlite else {"library": self.elf.path}
        return Step("llvm", {**way, "cases": cases})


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


def discover(audit: Audit, inventory: Inventory) -> list[Llvm]:
    found = {llvm.elf.path: llvm for llvm in in_use(inventory)}
    start = standin.bare(inventory.target.scenario)
    for path in _within_reach(audit, inventory):
        if (elf := audit.linker.readable(path)) and elf.path not in found and _has(elf, _EMIT):
            found[elf.path] = Llvm(elf, start)
    if inventory.target.name != "/" and not audit.options.static:
        hidden = (elf for elf in inventory.files.values() if elf.path not in found and _hides_llvm(elf))
        found |= {elf.path: Llvm(elf, None) for elf in hidden}
    return [_with_use(audit, inventory, llvm) for llvm in found.values()]


def _alone(inventory: Inventory, scenario: Scenario, elf: ElfFile) -> Scenario:
    """The library by itself where it loads so, which lets targets share its canaries."""
    bare = standin.bare(scenario)
    return (
        bare if inventory.linker.load(bare.opening(Open(elf.path, lazy=True))).opened[-1].object else scenario
    )


def _within_reach(audit: Audit, inventory: Inventory) -> Iterator[str]:
    """Shared LLVMs that nothing names in its dynamic section, but that are there to be opened."""
    target, root = inventory.target, audit.root
    folders = [glob.escape(f"{target.prefix}/lib")] if target.prefix and target.kind == "python" else []
    if target.prefix in ("/", "/usr") or target.name in target.files:
        folders = []
    julia = target.scenario.executable
    if target.kind == "host":
        yield from filter(
            None, (audit.linker.locate(n, target.scenario) for n in audit.linker.cached("libLLVM*"))
        )
        folders += [*map(glob.escape, target.scenario.env.entries("LD_LIBRARY_PATH")), *_ELSEWHERE]
        julia = find_program("julia", target.scenario)
    # Julia opens its code generator, and with it LLVM, from a folder of its own.
    if julia and os.path.basename(julia).startswith("julia"):
        home = glob.escape(os.path.dirname(os.path.dirname(root.realpath(julia))))
        folders += [f"{home}/lib*/julia", f"{home}/lib/*-linux-gnu/julia"]
    for folder in filter(os.path.isabs, folders):
        yield from root.glob(f"{folder}/libLLVM*.so*")


def _has(elf: ElfFile, name: str) -> bool:
    try:
        return elf.kind == "library" and bool(elf.mentioned([name])) and elf.defines(name)
    except ElfError:
        return False


def _hides_llvm(elf: ElfFile) -> bool:
    code = sum(segment.file_size for segment in elf.header.segments if segment.flags & PF_X)
    try:
        return code >= _LEAST_CODE and elf.contains(_SELECTOR)
    except ElfError:
        return False


def _with_use(audit: Audit, inventory: Inventory, llvm: Llvm) -> Llvm:
    target = inventory.target
    if target.kind in ("host", "folder") or llvm.scenario is None:
        return llvm
    named = (
        set(map(audit.root.realpath, target.files[:1]))
        if inventory.single or target.name in target.files
        else set()
    )
    if llvm.elf.path in named:
        return replace(llvm, used_for=BACK_ENDS, user="It is the target.")
    if re.search(r"jl(\.so)?$|/julia/libLLVM", llvm.elf.path) and (
        packages := _julia_packages(target.scenario)
    ):
        used = tuple(_JULIA_PACKAGES[name] for name in packages)
        return replace(llvm, used_for=used, user=f"Julia compiles the kernels of {packages[0]}.jl with it.")
    for elf in inventory.importing(*(f"LLVMInitialize{name}Target" for name in BACK_ENDS)):
        # A graphics driver that the target happens to load compiles shaders, which have no 128-bit integers.
        own = (
            elf.path in named
            or (elf.path in inventory.roots and not inventory.single)
            or not audit.owners.of([elf.path])[elf.path]
        )
        held = inventory.loaded(elf.path) if own and not elf.imports.keys() & _ANY_TARGET else None
        used = tuple(
            name
            for name in BACK_ENDS
            if held
            and f"LLVMInitialize{name}Target" in elf.imports
            and (provider := held[0].provider(held[1], f"LLVMInitialize{name}Target"))
            and provider.path == llvm.elf.path
        )
        if used:
            return replace(
                llvm, used_for=used, user=f"{os.path.basename(elf.path)} generates {used[0]} code with it."
            )
    return llvm


def _julia_packages(scenario: Scenario) -> list[str]:
    default = f"{scenario.env.get('HOME', '')}/.julia"
    depots = [entry or default for entry in scenario.env.entries("JULIA_DEPOT_PATH")] or [default]
    return [n for n in _JULIA_PACKAGES if any(scenario.root.is_dir(f"{d}/packages/{n}") for d in depots)]
