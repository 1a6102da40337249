"""The probe `triton`: arithmetic against math functions, in the user's own Triton."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from envaudit import Audit, Checked, Component, Finding, Item, NotChecked, Outcome, Probe, Step, Target
from envaudit.toolkit import Result, advice, package_remedies

from . import remedies, rules
from .canaries import CONTROL, MATH, PATIENCE, Fault, Plan, ahead_of_time, narrow_down, unknown_gpu
from .facts import Bitcode, Facts, Install, gather

# Up to here the GPU's own stack is at work, and its faults are for other probes to explain.
_BEFORE_TRITON = ("import torch", "load libcuda", "cuInit", "cuDeviceGet")


def examine(audit: Audit) -> Iterator[Result]:
    every = [audit.facts(gather, target) for target in audit.targets]
    could_hold_one = any(target.kind in ("host", "python") for target in audit.targets)
    if could_hold_one and not any(facts.installs for facts in every):
        yield NotChecked("triton", "no Triton is installed")
    for facts in every:
        for install in facts.installs:
            yield from _examine(audit, facts, install)


def components(audit: Audit, target: Target) -> Iterator[Component]:
    """One kernel, ahead of time, which goes through Triton's LLVM and needs no GPU."""
    facts = audit.facts(gather, target) if target.kind == "python" else Facts()
    for install in facts.installs:
        if install.native and install.scenario:
            targets = ahead_of_time(install.scenario, facts.gpus).targets[-1:]
            step = Step("triton", {"kernels": ["exp"], "targets": list(targets)})
            yield Component("triton", install.label, step, (install.native,), site=True, patience=PATIENCE)


def _examine(audit: Audit, facts: Facts, install: Install) -> Iterator[Result]:
    name = install.target.name
    yield Item("triton", "library", "triton", name, install.main_file, install.version)
    for file in install.bitcode:
        yield Item("triton", "library", file.name, name, file.path, file.producer, state=file.damage)
    if install.scenario is None:
        yield NotChecked("triton", f"no Python here can import the Triton in {install.site}", name)
        yield from (_from_files(audit, install, file) for file in rules.suspect_bitcode(install))
        return
    plan = ahead_of_time(install.scenario, facts.gpus)
    if facts.gpus and not audit.lab.closed_because:
        on_gpu = audit.lab.run(replace(plan, launch=True).canary(CONTROL, *MATH))
        if on_gpu.passed or (on_gpu.failed and on_gpu.stage not in _BEFORE_TRITON):
            plan = replace(plan, launch=True)
        else:
            reason = f"{on_gpu.stage}: {on_gpu.detail}" if on_gpu.failed else on_gpu.detail
            yield NotChecked("triton", f"{install.label}'s kernels were not run: {reason}", name, on_gpu.gap)
    yield from _try(audit, facts, install, plan)


def _try(audit: Audit, facts: Facts, install: Install, plan: Plan) -> Iterator[Result]:
    suspects = [file for file in rules.suspect_bitcode(install) if file.backend in plan.backends]
    canary = plan.canary(CONTROL, *MATH)
    outcome = audit.lab.run(canary)
    yield from _coverage(facts, install, outcome)
    for fault in narrow_down(audit.lab, plan) if outcome.failed else ():
        if unknown_gpu(audit.lab, fault):
            reason = f"{install.label} does not compile {fault.plan.place}"
            yield NotChecked("triton", reason, install.target.name)
            continue
        culprit = rules.bitcode_behind(fault, suspects)
        suspects = [file for file in suspects if file is not culprit]
        yield _settled(audit, facts, install, fault, culprit)
    for file in suspects:
        if not outcome.passed:
            yield _from_files(audit, install, file)
        elif file.path in outcome.facts.get("triton.bitcode", ()):
            yield rules.readable_bitcode(install, file, canary, outcome)
        else:
            caveat = "the trial passed, but never linked this file"
            yield replace(_from_files(audit, install, file), verdict="suspected", caveat=caveat)


def _settled(audit: Audit, facts: Facts, install: Install, fault: Fault, file: Bitcode | None) -> Finding:
    """The finding with the changes that were seen to cure it, or else with advice."""
    offers = [*remedies.own_bitcode(install, file), *remedies.other_tools(facts, fault)]
    found = audit.settle(rules.fails(install, fault, file, offers), fault.trial, controls=fault.controls)
    if found.verdict == "confirmed" and (cures := tuple(each for each in found.remedies if each.tested)):
        return replace(found, remedies=cures)
    known = rules.known_error(fault.outcome)
    reinstall = package_remedies(audit.owners, [install.main_file], reinstall=True)
    return replace(found, remedies=(advice(known["advice"]), *reinstall) if known else tuple(reinstall))


def _from_files(audit: Audit, install: Install, file: Bitcode) -> Finding:
    reinstall = package_remedies(audit.owners, [install.main_file], reinstall=True)
    return rules.bad_bitcode(install, file, remedies.own_bitcode(install, file) or reinstall)


def _coverage(facts: Facts, install: Install, outcome: Outcome) -> Iterator[Result]:
    name = install.target.name
    if outcome.kind == "unavailable":
        yield NotChecked("triton", f"{install.label} was not tried: {outcome.detail}", name, outcome.gap)
        return
    yield Item("triton", "canary", "Triton kernels", name, state=outcome.kind)
    if linker := outcome.facts.get("triton.linker"):
        yield Item("triton", "library", "ld.lld", name, linker)
    for reason in outcome.facts.get("triton.skipped", ()):
        yield NotChecked("triton", f"{install.label}, {reason}", name)
    if outcome.passed:
        yield Checked("triton", f"{install.label}: {outcome.detail}", name)
    if outcome.passed and not facts.gpus:
        yield NotChecked("triton", "the kernels' values: there is no GPU to run them", name, "no-hardware")


PROBE = Probe(
    "triton",
    "Triton compiles and runs arithmetic and math functions",
    examine,
    Path(__file__).with_name("pages"),
    components,
    gather=gather,
    libraries=("libtriton*",),
    early=True,
)
