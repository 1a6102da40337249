"""The compilers, and the device libraries that they read."""

from __future__ import annotations

from envaudit import Canary, Finding, Outcome, new_finding
from envaudit.toolkit import (
    Severity,
    advice,
)

from .. import remedies
from ..facts import Facts
from ..facts.code import Toolchain
from ..facts.gpus import (
    COMMON_TARGET,
)
from ..facts.libraries import Stack
from . import crashed_in, libraries_of, meaning, named_folder


def bitcode_missing(facts: Facts, chain: Toolchain) -> Finding | None:
    processor, folder = facts.view.processors[0], chain.in_use
    if folder is None:
        cause = f"None were found for {chain.compiler}."
    elif missing := folder.missing(processor):
        cause = f"{named_folder(folder.path, chain.variable)} lacks {missing[0]}."
    else:
        return None
    install = advice(f"Install a rocm-device-libs that knows {processor}")
    return new_finding(
        "rocm.bitcode-missing",
        chain.variable or "device-libraries",
        "error",
        # clang has places of its own to look in.
        "predicted" if folder else "suspected",
        f"HIP kernels cannot be compiled for {processor}: ROCm's device libraries are missing",
        target=facts.target,
        cause=cause,
        files=[chain.compiler, folder.path if folder else None],
        remedies=[*remedies.other_device_libraries(chain, processor), install],
    )


def bitcode_too_new(facts: Facts, chain: Toolchain, outcome: Outcome) -> Finding | None:
    # LLVM's error names the producer of bitcode that it cannot read.
    refused = outcome.failed and "Producer:" in outcome.detail
    folder = chain.in_use
    if not (folder and folder.producer and (refused or folder.are_newer_than(chain.llvm))):
        return None
    age = f"LLVM {chain.llvm}" if folder.are_newer_than(chain.llvm) else "older"
    install = advice("Install rocm-device-libs and the compiler from one ROCm release")
    return new_finding(
        "rocm.bitcode-too-new",
        chain.variable or "device-libraries",
        "error",
        "suspected",
        "HIP kernels cannot be compiled: the device libraries are newer than the clang that reads them",
        target=facts.target,
        cause=f"{folder.producer} wrote the bitcode in {folder.path}, and {chain.compiler} is {age}. "
        "LLVM reads older bitcode, but seldom newer.",
        files=[chain.compiler, f"{folder.path}/ocml.bc"],
        remedies=[*remedies.other_device_libraries(chain, facts.view.processors[0]), install],
    )


def compile_fails(facts: Facts, stack: Stack, canary: Canary, outcome: Outcome) -> Finding:
    role, cause = canary.steps[0].driver, ""
    if tmpdir := canary.steps[0].arguments.get("tmpdir"):
        cause = f"comgr compiles in a folder below TMPDIR, and {tmpdir} does not exist."
    elif stack.first("comgr") is None:
        cause = "HIP opens libamd_comgr to compile and to load code, and the loader finds none."
    return new_finding(
        "rocm.compile-fails",
        role,
        _compiler_severity(facts, canary),
        "suspected",
        f"{role} cannot compile a kernel",
        target=facts.target,
        cause=cause or meaning(outcome),
        established=bool(cause),
        files=[*libraries_of(stack, canary), crashed_in(outcome)],
        remedies=[remedies.unset("TMPDIR"), advice(f"Create {tmpdir}")] if tmpdir else [],
    )


def gpu_unsupported(facts: Facts, stack: Stack, canary: Canary, outcome: Outcome) -> Finding:
    """For a compiler that fails for this GPU, and works for the common target."""
    processor = canary.steps[0].arguments["target"]
    return new_finding(
        "rocm.gpu-unsupported",
        processor,
        _compiler_severity(facts, canary),
        "suspected",
        f"This ROCm cannot compile for the {processor}",
        target=facts.target,
        cause=f"It compiles for {COMMON_TARGET}, so it does not know this GPU.",
        files=[*libraries_of(stack, canary), crashed_in(outcome)],
        remedies=[advice(f"Install a ROCm release that supports {processor}")],
    )


def _compiler_severity(facts: Facts, canary: Canary) -> Severity:
    """Programs use the first GPU unless they choose."""
    return "error" if canary.steps[0].arguments["target"] == facts.view.processors[0] else "info"
