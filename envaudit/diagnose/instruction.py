"""What an illegal instruction on x86-64 was, and the finding if the processor lacks its instruction set."""

from __future__ import annotations

import os
import re
from collections.abc import Collection
from dataclasses import replace
from typing import NamedTuple

from ..audit.cause.candidates import remedy_of
from ..audit.findings import advice, finding
from ..canary.proof import Proof
from ..canary.stack.crash import headline
from ..linker.loader import cpu_flags
from ..report.records import Change, Crash, Evidence, Experiment, Finding
from ..report.words import listed
from ..startup import variables_in
from .failure import Failure

# The extensions that programs are built for: iced-x86's name, and after a colon the flag in /proc/cpuinfo
# where that is not the same word (Linux, arch/x86/include/asm/cpufeatures.h).
_EXTENSIONS = """
    SSE3:pni SSSE3 SSE4_1 SSE4_2 SSE4A POPCNT CMPXCHG16B:cx16 MOVBE F16C BMI1 BMI2 ADX TBM D3NOW:3dnow
    AVX AVX2 FMA FMA4 XOP AVX_VNNI AVX_VNNI_INT8 AVX_VNNI_INT16 AVX_IFMA AVX_NE_CONVERT
    AVX512F AVX512VL AVX512BW AVX512DQ AVX512CD AVX512ER AVX512PF AVX512_IFMA:avx512ifma
    AVX512_VBMI:avx512vbmi AVX512_VBMI2 AVX512_VNNI AVX512_BITALG AVX512_VPOPCNTDQ AVX512_BF16 AVX512_FP16
    AVX512_VP2INTERSECT AVX512_4FMAPS AVX512_4VNNIW AMX_TILE AMX_INT8 AMX_BF16 AMX_FP16 AMX_COMPLEX
    AES VAES PCLMULQDQ VPCLMULQDQ GFNI SHA:sha_ni SHA512 SM3 SM4 RDRAND RDSEED RDTSCP RDPID RTM XSAVE
    FSGSBASE CLFLUSHOPT CLWB MOVDIRI MOVDIR64B SERIALIZE WAITPKG MONITORX:mwaitx PKU
"""
_FLAGS = {word.partition(":")[0]: word.rpartition(":")[2].lower() for word in _EXTENSIONS.split()}
_TRAPS = ("ud0", "ud1", "ud2")
# Each makes its library use the code for a named processor, whatever this one is.
_FORCING = {
    "OPENBLAS_CORETYPE": "openblas",
    "BLIS_ARCH_TYPE": "blis",
    "MKL_DEBUG_CPU_TYPE": "mkl",
    "ATEN_CPU_CAPABILITY": "torch",
}
# What varies between builds in a file's name: auditwheel's hash, and all from the first dot.
_BUILD = re.compile(r"(-[0-9a-f]{8})?\..*")


class Instruction(NamedTuple):
    mnemonic: str
    needs: tuple[str, ...]
    """Its extensions."""
    lacking: tuple[str, ...]
    """Those of them that the processor does not report."""

    @property
    def is_trap(self) -> bool:
        return self.mnemonic in _TRAPS


def decode(code: bytes, flags: Collection[str]) -> Instruction | None:
    """The first instruction, for a processor with these flags. None if it is unknown, or with no decoder."""
    try:
        import iced_x86
    except ImportError:
        return None
    decoded = iced_x86.Decoder(64, code).decode()
    if decoded.is_invalid:
        return None
    features = decoded.cpuid_features()
    needs = tuple(name for name in _FLAGS if getattr(iced_x86.CpuidFeature, name) in features)
    mnemonic = iced_x86.Formatter(iced_x86.FormatterSyntax.INTEL).format_mnemonic(decoded)
    return Instruction(mnemonic, needs, tuple(name for name in needs if _FLAGS[name] not in flags))


def instruction_of(crash: Crash) -> Instruction | None:
    """The instruction that this machine's processor refused, if the crash was of that kind."""
    flags = cpu_flags() if crash.instruction else None
    return decode(bytes.fromhex(crash.instruction), flags) if flags else None


def missing_extension(failure: Failure) -> Finding | None:
    """The finding for a crash at an instruction of an extension that the processor lacks."""
    crash, program = failure.crash, failure.program
    instruction = instruction_of(crash) if crash else None
    if not (crash and instruction and instruction.lacking):
        return None
    path = crash.frames[0].library if crash.frames else None
    name, sets = os.path.basename(path or program or ""), listed(instruction.lacking)
    if path:
        title = f"{name} uses {sets}, which this processor lacks"
        fix = f"Install a build of {name} without {sets}, or rebuild it on this machine with -march=native"
    else:
        title = f"Code that {name} generated uses {sets}, which this processor lacks"
        fix = "Clear the caches of its just-in-time compiler, and unset any variable that names a processor"
    env = variables_in(failure.death["environ"]) if failure.death else {}
    forcing = [
        variable for variable, library in _FORCING.items() if variable in env and library in (path or "")
    ]
    cause = f"The processor refused the instruction {instruction.mnemonic}, which needs {sets}."
    cause += "".join(f" {variable}={env[variable]} chooses that library's code." for variable in forcing)
    unsetting = [remedy_of(Change("unset-variable", variable)) for variable in forcing]
    virtual = f"If the host of this virtual machine has {sets}, give the guest the host's processor model"
    flags = listed(_FLAGS[extension] for extension in instruction.lacking)
    trial = Experiment("as it was run", "trial", "signal", headline(crash), None, 1, 1, crash)
    result = finding(
        "run.instruction-set",
        _BUILD.sub("", name),
        "error",
        Proof("confirmed", experiments=(trial,)),
        title,
        cause=cause,
        variant="+".join(instruction.lacking),
        files=[path],
        evidence=[Evidence("note", f"/proc/cpuinfo does not list {flags}")],
        remedies=[*unsetting, advice(fix), advice(virtual) if "hypervisor" in cpu_flags() else None],
    )
    return replace(result, target=program)
