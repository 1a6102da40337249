"""Compiling the 128-bit cases with one LLVM, in as few processes as its crashes allow."""

from __future__ import annotations

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace

from envaudit import Canary, Outcome, Step
from envaudit.toolkit import AT_EXIT, Lab, Proof, experiment, side_by_side

from .facts import CASES, Case, Llvm


@dataclass
class Results:
    version: str | None
    absent: Sequence[str]
    """The back ends that it was built without."""
    passed: set[Case] = field(default_factory=set)
    failed: dict[Case, tuple[Canary, Outcome]] = field(default_factory=dict)
    gap: str = ""
    """Why the remaining cases were not tried."""


def canary(llvm: Llvm, cases: Iterable[Case], variant: str = "", label: str = "") -> Canary:
    assert llvm.scenario
    way = {"llvmlite": llvm.llvmlite} if llvm.llvmlite else {"library": llvm.elf.path}
    step = Step("llvm", {**way, "cases": [case.stage + variant for case in cases]})
    return Canary(llvm.scenario, (step,), label)


def compile_all(lab: Lab, llvm: Llvm) -> Results:
    """A defect ends its process, so a new one goes on from the next case."""
    control = lab.run(_control(llvm))
    results = Results(control.facts.get("llvm.version") or llvm.version, control.facts.get("llvm.absent", ()))
    if not control.passed:
        results.gap = f"even {control.stage} fails: {control.detail}" if control.failed else control.detail
        return results
    left = [case for case in CASES if case.back_end not in results.absent]
    while left:
        trial = canary(llvm, left, label=f"{llvm.name}: 128-bit cases")
        outcome = lab.run(trial)
        if outcome.passed or outcome.stage == AT_EXIT:
            results.passed.update(left)
            break
        at = next((index for index, case in enumerate(left) if case.stage == outcome.stage), None)
        if at is None or not outcome.failed:
            results.gap = outcome.detail
            break
        results.passed.update(left[:at])
        results.failed[left[at]] = replace(trial, label=f"{left[at].what} for {left[at].back_end}"), outcome
        left = left[at + 1 :]
    return results


def prove(lab: Lab, llvm: Llvm, results: Results, repeated: Sequence[Case]) -> Proof:
    """The best verdict on the `repeated` cases, with the record of every case that failed."""
    proofs = side_by_side(lambda case: lab.prove(results.failed[case][0], _control(llvm)), repeated)
    proof = min(proofs, key=lambda each: each.verdict != "confirmed")
    records = [each for each in proof.experiments if each.role == "control"]
    for case, (trial, outcome) in results.failed.items():
        record = experiment(trial.label, "trial", lab.repeat(trial) if case in repeated else [outcome])
        fatal = re.search(r"^(?:LLVM ERROR|error): .*", outcome.output, re.MULTILINE)
        records.append(replace(record, detail=fatal[0]) if fatal else record)
    return replace(proof, experiments=tuple(records))


def _control(llvm: Llvm) -> Canary:
    return canary(llvm, CASES, "-64", f"{llvm.name}: the same with 64 bits")
