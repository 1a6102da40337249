"""From a fault that a canary showed to a finding, with its cause and tested remedies."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence

from envaudit.audit.context import Audit
from envaudit.audit.findings import finding, package_remedies, remedy
from envaudit.audit.target import Target
from envaudit.audit.targets.wrapper import find_program
from envaudit.canary.lab import hung_on_gpu, side_by_side
from envaudit.canary.spec import Outcome, telling_frame
from envaudit.data import read_table
from envaudit.report.records import Change, Evidence, Finding, Remedy

from ..numeric.cures import variable_remedies
from .bitcode_rules import Flaw
from .install import Install
from .trials import Fault, shown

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
_LINKERS = ("/opt/rocm*/llvm/bin/ld.lld", "/usr/lib64/rocm/llvm/bin/ld.lld", "/usr/bin/ld.lld-*")


def flaw_behind(fault: Fault, flaws: Sequence[Flaw]) -> Flaw | None:
    outcome = fault.proof.outcome
    if outcome is None or outcome.stage not in ("link bitcode", "llir"):
        return None
    linked = outcome.facts.get("triton.bitcode")
    fitting = (flaw for flaw in flaws if flaw.file.backend in fault.plan.backends)
    return next(
        (flaw for flaw in fitting if flaw.file.damage or not linked or flaw.file.path in linked), None
    )


def explained(audit: Audit, target: Target, install: Install, fault: Fault, flaw: Flaw | None) -> Finding:
    outcome = fault.proof.outcome
    assert outcome
    text = f"{outcome.detail}\n{outcome.output}"
    signs = read_table(__file__, "failures.toml")["sign"]
    sign = next((row for row in signs if re.search(row["pattern"], text)), None)
    tested = _tested(audit, fault, outcome)
    refusals = list(_refusals(audit, install)) if fault.kind == "import" else []
    stage = _STAGES.get(outcome.stage or "", f'the stage "{outcome.stage}"')
    if flaw or sign or refusals:
        cause = flaw.cause if flaw else sign["cause"] if sign else refusals[0].text
    elif tested:
        cause = f"It works with another value of {tested[0].changes[0].subject}."
    else:
        cause = "The cause is not established."
    suspects = [flaw.file.path] if flaw else _suspects(outcome)
    advice = [remedy(sign["advice"], Change("advice", sign["advice"]))] if sign else []
    return finding(
        flaw.rule if flaw else f"triton.{fault.kind}-fails",
        "triton" if fault.kind == "import" else flaw.file.backend if flaw else "+".join(fault.plan.backends),
        "error",
        fault.proof,
        _title(install, fault),
        target=target,
        cause=cause if fault.kind == "import" else f"It fails in {stage}. {cause}",
        files=[*suspects, install.main_file, *(edge.target for edge in refusals)],
        evidence=refusals,
        remedies=tested or [*advice, *package_remedies(audit.owners, [install.main_file], reinstall=True)],
    )


def _title(install: Install, fault: Fault) -> str:
    if fault.kind == "import":
        return f"{install.label} cannot be imported"
    if fault.kind == "math":
        return f"{install.label} fails on {shown(fault.kernels)} {fault.plan.place}, though addition works"
    return f"{install.label} fails on {shown(fault.kernels)} {fault.plan.place}"


def _suspects(outcome: Outcome) -> list[str | None]:
    frame = telling_frame(outcome.crash) if outcome.crash else None
    files = [frame.library] if frame else []
    if outcome.stage == "link bitcode":
        files += outcome.facts.get("triton.bitcode", [])
    elif outcome.stage in ("hsaco", "front end"):
        files.append(outcome.facts.get("triton.linker"))
    return files


def _refusals(audit: Audit, install: Install) -> Iterator[Evidence]:
    """Why the loader would refuse the native module."""
    if install.scenario and install.native:
        for failure in audit.linker.load(install.scenario.opening(install.native)).opened[-1].failures[:1]:
            source = failure.requester.path if failure.requester else None
            yield Evidence("load", failure.message, source, failure.path, failure.name, bad=True)


def _tested(audit: Audit, fault: Fault, outcome: Outcome) -> list[Remedy]:
    trial = fault.trial
    if fault.proof.verdict != "confirmed" or hung_on_gpu(trial, outcome):
        return []
    ideas = list(variable_remedies(trial.scenario.env, ("TRITON_", "DISABLE_LLVM_OPT", "PTXAS_OPTIONS")))
    if fault.kind != "import" and "CC" in trial.scenario.env and fault.plan.launch:
        ideas.append(remedy("Unset CC", Change("unset-variable", "CC")))
    tools: dict[str, list[str | None]] = {}
    if outcome.stage == "find linker" or ("triton.linker" in outcome.facts and fault.kind == "compile"):
        tools["TRITON_HIP_LLD_PATH"] = [
            path for pattern in _LINKERS for path in audit.root.glob(pattern)[-1:]
        ]
    if outcome.stage == "cubin" or "ptxas" in outcome.detail:
        tools["TRITON_PTXAS_PATH"] = [find_program("ptxas", trial.scenario) or "/usr/local/cuda/bin/ptxas"]
    for name, paths in tools.items():
        found = [path for path in paths if path and audit.root.is_file(path)]
        ideas += [remedy(f"Set {name}={path}", Change("set-variable", name, path)) for path in found]

    def whole(result: Outcome) -> bool:
        return not result.facts.get("triton.skipped") or fault.kind == "math"

    results = side_by_side(lambda idea: audit.lab.try_remedy(idea, trial, cured=whole), ideas)
    return [result for result in results if result and result.tested]
