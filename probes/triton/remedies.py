"""The changes that Triton's rules offer. None is tested yet."""

from __future__ import annotations

from envaudit import Change, Remedy
from envaudit.toolkit import remedy_of

from .canaries import Fault
from .facts import LIBDEVICE_VARIABLE, Bitcode, Facts, Install


def own_bitcode(install: Install, file: Bitcode | None) -> list[Remedy]:
    """Going back to Triton's own copy, if a variable has put this file in its place."""
    if file and file.backend == "cuda" and install.scenario and install.scenario.env.get(LIBDEVICE_VARIABLE):
        return [remedy_of(Change("unset-variable", LIBDEVICE_VARIABLE))]
    return []


def other_tools(facts: Facts, fault: Fault) -> list[Remedy]:
    """Another linker, assembler or C compiler, where the fault may lie in that tool."""
    outcome, changes = fault.outcome, []
    if fault.kind != "import" and fault.plan.launch and "CC" in fault.plan.scenario.env:
        changes.append(Change("unset-variable", "CC"))
    if outcome.stage == "find linker" or ("triton.linker" in outcome.facts and fault.kind == "compile"):
        changes += [Change("set-variable", "TRITON_HIP_LLD_PATH", path) for path in facts.linkers]
    if outcome.stage == "cubin" or "ptxas" in outcome.detail:
        changes += [Change("set-variable", "TRITON_PTXAS_PATH", path) for path in facts.assemblers]
    return [remedy_of(change) for change in changes]
