"""The device libraries (bitcode) that hipcc's clang links into every kernel, and the rules on them.

comgr carries a copy of its own, which the compile canaries try.
"""

from __future__ import annotations

import glob
import os
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

from envaudit.audit.context import Audit
from envaudit.audit.findings import advice, finding, remedy
from envaudit.audit.probe import Result
from envaudit.audit.target import Target
from envaudit.canary.spec import Canary
from envaudit.elf import bitcode
from envaudit.host.root import Root
from envaudit.report.records import Change, Checked, Finding, Item, NotChecked, Remedy, Step

from .trials import with_proof

_VARIABLES = ("DEVICE_LIB_PATH", "HIP_DEVICE_LIB_PATH")
_ALWAYS_LINKED = ("ocml.bc", "ockl.bc")
# Below hipcc's prefix: AMD's packages, then Fedora's, Debian's and conda's.
_COMPILERS = ("llvm/bin/clang", "lib/llvm/bin/clang", "lib64/rocm/llvm/bin/clang", "bin/clang")
_FOLDERS = ("amdgcn/bitcode", "lib/amdgcn/bitcode", "lib64/amdgcn/bitcode", "lib/*-linux-gnu/amdgcn/bitcode")
# Below the compiler's own prefix.
_RESOURCES = ("lib/clang/{llvm}*/amdgcn/bitcode", "lib/clang/{llvm}*/lib/amdgcn/bitcode")


@dataclass(frozen=True, slots=True)
class Toolchain:
    compiler: str
    llvm: int | None
    variable: str | None
    """The one that names the folder."""
    folder: str | None
    installed: tuple[str, ...]
    """The folders that hold device libraries and belong to this compiler."""


def check(audit: Audit, target: Target, env: Mapping[str, str], processor: str) -> Iterator[Result]:
    if (chain := _toolchain(audit, target, env)) is None:
        return
    writer = _producer(audit.root, chain.folder)
    if writer:
        yield Item("rocm", "library", "device libraries", target.name, f"{chain.folder}/ocml.bc", writer)
    suspicion = _missing(audit.root, chain, processor) or _too_new(chain, writer)
    trial = _canary(target, chain, processor, chain.folder)
    outcome = audit.lab.run(trial)
    if suspicion is None and outcome.failed and "Producer:" in outcome.detail:
        suspicion = _too_new(replace(chain, llvm=0), writer)
    if suspicion is None:
        if outcome.failed or not (outcome.passed or (chain.llvm and writer)):
            yield NotChecked(
                "rocm",
                f"the device libraries of {chain.compiler}: {outcome.detail}",
                target.name,
                outcome.gap,
            )
        else:
            yield Checked("rocm", f"the device libraries suit {chain.compiler}", target.name)
        return
    control = replace(_canary(target, chain, processor, None, link=False), label="without device libraries")
    proof = audit.lab.prove(trial, control, otherwise=suspicion.verdict)
    fixes = [
        audit.lab.try_remedy(fix, _canary(target, chain, processor, folder))
        for fix, folder in _other_folders(audit.root, chain, processor)
    ]
    remedies = (*filter(None, fixes), *suspicion.remedies)
    yield with_proof(replace(suspicion, target=target.name, remedies=remedies), proof)


def _missing(root: Root, chain: Toolchain, processor: str) -> Finding | None:
    if not (absent := _absent(root, chain.folder, processor)):
        return None
    where = f"{chain.folder}{f', which {chain.variable} names,' if chain.variable else ''}"
    return finding(
        "rocm.bitcode-missing",
        chain.variable or "device-libraries",
        "error",
        # clang has places of its own to look in.
        "predicted" if chain.folder else "suspected",
        f"HIP kernels cannot be compiled for {processor}: ROCm's device libraries are missing",
        cause=f"{where} lacks {absent[0]}." if chain.folder else f"None were found for {chain.compiler}.",
        files=[chain.compiler, chain.folder],
        remedies=[advice(f"Install a rocm-device-libs that knows {processor}")],
    )


def _too_new(chain: Toolchain, writer: str | None) -> Finding | None:
    if chain.llvm is None or (bitcode.llvm_major(writer) or 0) <= chain.llvm:
        return None
    return finding(
        "rocm.bitcode-too-new",
        chain.variable or "device-libraries",
        "error",
        "suspected",
        "HIP kernels cannot be compiled: the device libraries are newer than the clang that reads them",
        cause=f"{writer} wrote the bitcode in {chain.folder}, and {chain.compiler} is "
        f"{f'LLVM {chain.llvm}' if chain.llvm else 'older'}. LLVM reads older bitcode, but seldom newer.",
        files=[chain.compiler, f"{chain.folder}/ocml.bc"],
        remedies=[advice("Install rocm-device-libs and the compiler from one ROCm release")],
    )


def _other_folders(root: Root, chain: Toolchain, processor: str) -> Iterator[tuple[Remedy, str]]:
    for folder in chain.installed:
        readable = _too_new(chain, _producer(root, folder)) is None
        if folder != chain.folder and readable and not _absent(root, folder, processor):
            name = chain.variable or _VARIABLES[-1]
            yield remedy(f"Set {name}={folder}", Change("set-variable", name, folder)), folder


def _absent(root: Root, folder: str | None, processor: str) -> list[str]:
    names = (*_ALWAYS_LINKED, f"oclc_isa_version_{processor.removeprefix('gfx')}.bc")
    return [name for name in names if not (folder and root.is_file(f"{folder}/{name}"))]


def _producer(root: Root, folder: str | None) -> str | None:
    try:
        return bitcode.producer(root.read_bytes(f"{folder}/ocml.bc", bitcode.HEAD)) if folder else None
    except OSError:
        return None


def _canary(
    target: Target, chain: Toolchain, processor: str, folder: str | None, *, link: bool = True
) -> Canary:
    arguments = {"compiler": chain.compiler, "folder": folder, "link": link, "target": processor}
    scenario = replace(target.scenario, executable=None, opens=())
    return Canary(scenario, (Step("device_libraries", arguments),), "with the device libraries")


def _toolchain(audit: Audit, target: Target, env: Mapping[str, str]) -> Toolchain | None:
    """None where nothing would read the libraries: no hipcc, and no variable that points clang at them."""
    root = audit.root
    search = [f"{target.prefix}/bin"] if target.prefix else _search_path(env)
    variable = next((name for name in _VARIABLES if env.get(name)), None)
    hipcc = _program(root, "hipcc", search)
    if env.get("HIP_PLATFORM") == "nvidia" or not (hipcc or variable):
        return None
    prefix = os.path.dirname(os.path.dirname(hipcc)) if hipcc else None
    if (compiler := _compiler(root, hipcc, prefix, env, search)) is None:
        return None
    home = os.path.dirname(os.path.dirname(compiler))
    llvm = _llvm_of(audit, compiler, home)
    patterns = [
        f"{glob.escape(base)}/{name.format(llvm=llvm)}"
        for base in (home, prefix)
        if base
        for name in _RESOURCES
    ]
    patterns += [
        f"{glob.escape(base)}/{name}" for base in (env.get("ROCM_PATH"), prefix) if base for name in _FOLDERS
    ]
    files = (path for pattern in patterns for path in root.glob(f"{pattern}/ocml.bc"))
    installed = tuple(dict.fromkeys(root.realpath(os.path.dirname(path)) for path in files))
    folder = env[variable].partition(":")[0] if variable else next(iter(installed), None)
    return Toolchain(compiler, llvm, variable, folder, installed)


def _search_path(env: Mapping[str, str]) -> list[str]:
    folders = [*env.get("PATH", "/usr/bin").split(":"), f"{env.get('ROCM_PATH', '/opt/rocm')}/bin"]
    return list(filter(os.path.isabs, folders))


def _program(root: Root, name: str, folders: Sequence[str]) -> str | None:
    return next((root.realpath(path) for folder in folders if root.is_file(path := f"{folder}/{name}")), None)


def _compiler(
    root: Root, hipcc: str | None, prefix: str | None, env: Mapping[str, str], search: Sequence[str]
) -> str | None:
    folders = [env["HIP_CLANG_PATH"]] if env.get("HIP_CLANG_PATH") else []
    if hipcc is None:
        return _program(root, "clang", [*folders, *search])
    # Debian builds the name of one clang into hipcc.
    text = "".join(root.read_text(path) or "" for path in (hipcc, f"{hipcc}.pl"))
    if version := re.search(r"clang\+\+(-[0-9]+)", text):
        return _program(root, f"clang{version[1]}", [*folders, f"{prefix}/bin", "/usr/bin"])
    return _program(root, "clang", [*folders, *(os.path.dirname(f"{prefix}/{name}") for name in _COMPILERS)])


def _llvm_of(audit: Audit, compiler: str, home: str) -> int | None:
    """From the name of the program, of its LLVM, or of its one folder of resources."""
    elf = audit.linker.readable(compiler)
    names = [os.path.basename(compiler), *(elf.needed if elf else ())]
    if len(resources := audit.root.listdir(f"{home}/lib/clang")) == 1:
        names.append(f"clang-{resources[0]}")
    versions = (re.match(r"(?:clang-|libLLVM-|libLLVM\.so\.)([0-9]{1,3})(?![0-9])", name) for name in names)
    return next((int(version[1]) for version in versions if version), None)
