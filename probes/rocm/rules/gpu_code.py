"""The GPU code in programs and libraries, and in the folders of rocBLAS and hipBLASLt."""

from __future__ import annotations

import os
import re
from collections.abc import Iterable, Iterator, Sequence

from envaudit import Canary, Evidence, Finding, Outcome, Remedy, new_finding
from envaudit.toolkit import (
    Loaded,
    Severity,
    advice,
    counted,
    listed,
)

from .. import remedies
from ..facts import Facts, isa
from ..facts.code import DATA_VARIABLES, Code
from ..facts.gpus import (
    Gpu,
    View,
)
from ..facts.libraries import Stack, role_of
from . import libraries_of, meaning, named_folder


def no_code_object(facts: Facts, codes: Sequence[Code], hip: Loaded | None) -> Iterator[Finding]:
    """At most one finding, for all the files. Its first culprit is the file that it describes."""
    target, readable = facts.target, [code for code in codes if not code.damage]
    if not (lacking := [code for code in readable if facts.view.unserved_by(code.targets)]):
        return
    lacking = [code for code in lacking if not is_optional(code)] or lacking
    first = lacking[0]
    gpus = facts.view.unserved_by(first.targets)
    # A program need never call the kernels of a library that it links to.
    vital = target.kind != "folder" and (lacking == readable or first.path in target.files)
    others = f" and {counted(len(lacking) - 1, 'other file')} hold" if lacking[1:] else " holds"
    doubt = _fallback(facts, hip.path if hip else readable[0].path, gpus, first)
    isas = listed(sorted({str(gpu.isa) for gpu in gpus}))
    rebuild = advice(f"Get a build for this GPU, or rebuild with --offload-arch={','.join(_names(gpus))}")
    too_old = not facts.habits.takes_portable and any(map(isa.is_portable, first.targets))
    since = " HIP loads generic code and SPIR-V only from release 6.4 on." if too_old else ""
    failing = gpus
    if facts.habits.needs_code_for_all and len(gpus) < len(facts.view.gpus):
        failing = list(facts.view.gpus)
        since += " Before release 6.3 they then fail on the other GPUs too."
    yield new_finding(
        "rocm.no-code-object",
        "+".join(_names(gpus)),
        "info" if doubt else _severity(facts.view, failing, "error" if vital else "warning"),
        "suspected" if doubt else "predicted",
        f"{os.path.basename(first.path)}{others} no code for the {isas}",
        target=target,
        cause=f"It was built for {listed(first.targets, 8)}. HIP cannot translate that for another GPU, "
        f"so its kernels fail with hipErrorNoBinaryForGpu or hipErrorInvalidDeviceFunction.{since}",
        caveat=doubt,
        files=[code.path for code in lacking],
        evidence=[Evidence("note", f"{code.path} holds {', '.join(code.targets)}") for code in lacking],
        remedies=[*remedies.use_other_code(facts, first), rebuild],
    )


def code_unloadable(
    code: Code,
    launch: Outcome,
    path_at_fault: bool,
    facts: Facts,
    stack: Stack,
    canary: Canary,
    outcome: Outcome,
) -> Finding:
    """For code for the right GPU. `launch` is the outcome of the kernel that this HIP compiled itself."""
    version, known = outcome.facts.get("hip.code_version"), launch.facts.get("hip.code_version")
    cause, fix = "", "Build it with this ROCm's compiler, or install the release that it was built with"
    if path_at_fault and re.search(r"\s", code.path):
        cause = "HIP reads the file's path from /proc/self/maps, and takes it to end at the first blank."
        fix = "Move it to a path without a blank; a symbolic link is not enough"
    elif code.sample and code.sample.compressed and stack.hip_is_before(6, 2):
        cause = "The code is compressed (--offload-compress), which HIP reads only from release 6.2 on."
    elif version and known and version > known:
        cause = f"Its code objects are of version {version}, and this ROCm's own are of version {known}."
    return new_finding(
        "rocm.code-unloadable",
        os.path.basename(code.path),
        "error" if code.path in facts.target.files else "warning",
        "suspected",
        f"HIP cannot load the GPU code of {os.path.basename(code.path)}",
        target=facts.target,
        cause=cause or meaning(outcome),
        established=bool(cause),
        files=[code.path, *libraries_of(stack, canary)],
        remedies=[advice(fix)] if cause else [],
    )


def no_hipblaslt_data(facts: Facts, library: str) -> Iterator[Finding]:
    """It is built for few GPUs, so only a variable that names the wrong folder is a fault."""
    data, variable = facts.tensile_data[library], DATA_VARIABLES["hipblaslt"]
    if data is None or not (gpus := facts.view.unserved_by(data.targets)):
        return
    named = variable if variable in facts.env else None
    yield new_finding(
        "rocm.no-rocblas-data",
        "+".join(["hipblaslt", *_names(gpus)]),
        _severity(facts.view, gpus, "warning") if named else "info",
        "predicted",
        f"hipBLASLt has no kernels for the {listed(_names(gpus))}",
        target=facts.target,
        cause=f"{named_folder(data.path, named)} holds {_held(data)}. hipBLASLt prints "
        '"Cannot read TensileLibrary", and a caller that does not fall back on rocBLAS fails.',
        files=[library, data.path],
        remedies=[remedies.unset(variable) if named else None],
    )


def no_rocblas_data(facts: Facts, library: str, other_copies: Iterable[Remedy]) -> Iterator[Finding]:
    data, variable = facts.tensile_data[library], DATA_VARIABLES["rocblas"]
    if data is None or not (gpus := facts.view.unserved_by(data.targets)):
        return
    doubt, named = _fallback(facts, library, gpus, data), variable if variable in facts.env else None
    yield new_finding(
        "rocm.no-rocblas-data",
        "+".join(_names(gpus)),
        "info" if doubt else _severity(facts.view, gpus, "error"),
        "suspected" if doubt else "predicted",
        f"rocBLAS has no kernels for the {listed(_names(gpus))}",
        target=facts.target,
        cause=f"{named_folder(data.path, named)} holds {_held(data)}. "
        'rocBLAS aborts at its first matrix product, with "Cannot read TensileLibrary.dat".',
        caveat=doubt,
        files=[library, data.path],
        remedies=[
            *other_copies,
            remedies.unset(variable) if named else None,
            *remedies.use_other_code(facts, data),
            advice(f"Install or build a rocBLAS for {listed(_names(gpus))}"),
        ],
    )


def _severity(view: View, gpus: Sequence[Gpu], worst: Severity) -> Severity:
    """An integrated GPU beside the card that programs use is common, and harmless until one picks it."""
    if view.gpus[0] not in gpus:
        return "info"
    return worst if len(gpus) == len(view.gpus) else "warning"


def _fallback(facts: Facts, library: str, gpus: Sequence[Gpu], code: Code) -> str:
    """Why this HIP or rocBLAS may run the code all the same (github.com/NixOS/nixpkgs/pull/298388)."""
    if is_optional(code):
        return "hipBLASLt is built for few GPUs, and PyTorch uses rocBLAS on the others"
    patched = facts.on_debian and library.startswith("/usr/")
    if patched and all(isa.stand_in(processor, code.targets) for processor in _names(gpus)):
        return "Debian's builds fall back on the code of a near relative, which is there"
    return ""


def is_optional(code: Code) -> bool:
    """Whether its callers do without it on a GPU that it lacks (github.com/pytorch/pytorch/pull/128753)."""
    return role_of(code.path) == "hipblaslt"


def _held(data: Code) -> str:
    return f"kernels for {listed(data.targets, 8)}" if data.targets else "no kernels at all"


def _names(gpus: Sequence[Gpu]) -> list[str]:
    return sorted({gpu.isa.processor for gpu in gpus if gpu.isa})
