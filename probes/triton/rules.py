"""Triton's rules: device bitcode that it cannot link, and the failures of its canaries."""

from __future__ import annotations

import re
from collections.abc import Iterable, Mapping, Sequence

from envaudit import Canary, Finding, Outcome, Remedy, new_finding
from envaudit.toolkit import Proof, experiment, llvm_major, read_table, refusal_evidence, telling_frame

from .canaries import Fault, shown
from .facts import Bitcode, Install

_STAGES = {
    "front end": "the front end",
    "ttir": "the ttir stage (Triton IR)",
    "ttgir": "the ttgir stage (Triton GPU IR)",
    "llir": "the llir stage (LLVM IR)",
    "link bitcode": "the llir stage, while it links device bitcode",
    "amdgcn": "the amdgcn stage (AMD assembly)",
    "ptx": "the ptx stage",
    "hsaco": "the hsaco stage (the linker)",
    "cubin": "the cubin stage (ptxas)",
    "build launcher": "the build of its launcher (the C compiler)",
}


def suspect_bitcode(install: Install) -> list[Bitcode]:
    """For each back end, at most one file that is damaged or comes from a newer LLVM than Triton's."""
    found: dict[str, Bitcode] = {}
    own = llvm_major(f"LLVM{install.llvm}")
    for file in sorted(install.bitcode, key=lambda file: (not file.damage, "ockl" in file.name)):
        if file.damage or (own and (llvm_major(file.producer) or 0) > own):
            found.setdefault(file.backend, file)
    return list(found.values())


def bad_bitcode(install: Install, file: Bitcode, remedies: Iterable[Remedy] = ()) -> Finding:
    """As far as the files show."""
    if file.damage:
        title = f"{install.label} cannot compile math functions: {file.name} {file.damage}"
        cause = f"Triton takes functions such as tl.sin from {file.path}, which {file.damage}."
        proof = Proof("predicted")
    else:
        title = f"{install.label} links {file.name} from a newer LLVM than its own"
        cause = f"{file.name} was written by {file.producer}, and Triton reads it with LLVM {install.llvm}. "
        cause += "LLVM reads older bitcode, but not newer. Plain arithmetic needs none of it."
        proof = Proof("suspected", "only a compilation shows whether the file uses anything new")
    return new_finding(
        _bitcode_rule(file),
        file.backend,
        "error" if file.damage else "warning",
        proof,
        title,
        target=install.target,
        cause=cause,
        files=[file.path, install.main_file],
        remedies=remedies,
    )


def readable_bitcode(install: Install, file: Bitcode, canary: Canary, outcome: Outcome) -> Finding:
    """For a suspect file that a passed canary has linked."""
    proof = Proof("cleared", experiments=(experiment(canary.label, "trial", [outcome]),))
    rule, title = _bitcode_rule(file), f"{install.label} can read {file.name}"
    return new_finding(rule, file.backend, "info", proof, title, target=install.target, files=[file.path])


def _bitcode_rule(file: Bitcode) -> str:
    return "triton.bitcode-damaged" if file.damage else "triton.bitcode-too-new"


def bitcode_behind(fault: Fault, suspects: Sequence[Bitcode]) -> Bitcode | None:
    """The suspect file that the canary was linking when it failed."""
    if fault.outcome.stage not in ("link bitcode", "llir"):
        return None
    linked = fault.outcome.facts.get("triton.bitcode")
    fitting = (file for file in suspects if file.backend in fault.plan.backends)
    return next((file for file in fitting if file.damage or not linked or file.path in linked), None)


def known_error(outcome: Outcome) -> Mapping[str, str]:
    """The `cause` and `advice` for Triton's own error message. Empty if the table lacks it."""
    text = f"{outcome.detail}\n{outcome.output}"
    rows = read_table(__file__, "failures.toml")["sign"]
    return next((row for row in rows if re.search(row["pattern"], text)), {})


def fails(install: Install, fault: Fault, file: Bitcode | None, remedies: Iterable[Remedy]) -> Finding:
    """`file` is the bitcode that is behind the fault, if any is."""
    outcome, refusals = fault.outcome, install.refusals if fault.kind == "import" else ()
    rule, subject = f"triton.{fault.kind}-fails", "+".join(fault.plan.backends)
    cause = known_error(outcome).get("cause") or next((each.message for each in refusals), "")
    if file:
        rule, subject, cause = _bitcode_rule(file), file.backend, bad_bitcode(install, file).cause
    explanation = cause or "The cause is not established."
    if fault.kind == "import":
        subject, title = "triton", f"{install.label} cannot be imported"
    else:
        though = ", though addition works" if fault.kind == "math" else ""
        title = f"{install.label} fails on {shown(fault.kernels)} {fault.plan.place}{though}"
        stage = _STAGES.get(outcome.stage or "", f'the stage "{outcome.stage}"')
        explanation = f"It fails in {stage}. {explanation}"
    suspects = [file.path] if file else _files_at_work(outcome)
    return new_finding(
        rule,
        subject,
        "error",
        "suspected",
        title,
        target=install.target,
        cause=explanation,
        established=bool(cause),
        files=[*suspects, install.main_file, *(each.path for each in refusals)],
        evidence=map(refusal_evidence, refusals),
        remedies=remedies,
    )


def _files_at_work(outcome: Outcome) -> list[str | None]:
    frame = telling_frame(outcome.crash) if outcome.crash else None
    files = [frame.library] if frame else []
    if outcome.stage == "link bitcode":
        files += outcome.facts.get("triton.bitcode", [])
    elif outcome.stage in ("hsaco", "front end"):
        files.append(outcome.facts.get("triton.linker"))
    return files
